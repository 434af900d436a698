"""The log-odds of voxels after hits and misses, and the running means that hits update."""

import numpy as np
import pytest
from fusing import Fuser
from scenes import box

from terrain_recon.map.compose.elevation import voxels_to_points
from terrain_recon.map.region import read_structure
from terrain_recon.map.submap import MAX_LOG_ODDS, SIGMAS

WALL = box((10.05, 10.5), (-8, 8), (0, 4))
CRATE = box((4.05, 5), (-0.5, 0.5), (0, 1.2))
CRATE_FACE = box((4.0, 4.1), (-0.3, 0.3), (0.5, 1.0))


def log_odds(fuser, where=CRATE_FACE):
    return set(fuser.voxels_in(where)["log_odds"].tolist())


def shows_the_crate(fuser):
    return bool(len(read_structure(fuser.atlas.graph, 40, -3, 1, 6).points))


def test_each_scan_is_one_hit_however_many_returns_it_has_and_the_sum_is_clamped():
    fuser = Fuser()
    for scans in range(1, MAX_LOG_ODDS + 3):
        fuser.look([WALL, CRATE])
        assert log_odds(fuser) == {min(scans, MAX_LOG_ODDS)}


def test_a_miss_takes_two_hits_away_down_to_a_clamp_and_the_map_follows():
    fuser = Fuser({"fusion.confirm_time": 0.5})
    fuser.look([WALL, CRATE], times=20)
    for expected in (10, 8, 6, 4, 2):
        fuser.look([WALL])
        assert log_odds(fuser) == {expected}
        assert shows_the_crate(fuser)
    fuser.look([WALL])
    assert max(log_odds(fuser)) <= 0
    assert not shows_the_crate(fuser)
    fuser.look([WALL], times=5)
    assert log_odds(fuser) == {-4}


def test_a_cleared_voxel_needs_the_confirm_time_to_show_again():
    fuser = Fuser({"fusion.confirm_time": 0.5})
    fuser.look([WALL, CRATE])
    fuser.look([WALL], times=10)
    fuser.look([WALL, CRATE], times=4)
    assert log_odds(fuser) == {0}
    assert not shows_the_crate(fuser)
    fuser.look([WALL, CRATE])
    assert shows_the_crate(fuser)


def test_a_new_voxel_gets_the_misses_of_earlier_scans():
    fuser = Fuser({"fusion.confirm_time": 0.5})
    fuser.look([WALL], times=10)
    fuser.look([WALL, CRATE])
    assert log_odds(fuser) == {-2}


def test_an_occluded_voxel_gets_no_miss():
    fuser = Fuser()
    fuser.look([WALL, CRATE], times=3)
    fuser.look([WALL, box((2.05, 2.5), (-2, 2), (0, 3))], times=5)
    assert log_odds(fuser) == {3}


def test_a_ray_that_does_not_return_is_no_miss():
    fuser = Fuser()
    fuser.look([box((4.05, 5), (-0.5, 0.5), (0, 3))], times=3)
    fuser.look(times=5)
    assert log_odds(fuser, box((4.0, 4.1), (-0.3, 0.3), (1.8, 2.8))) == {3}


def test_rays_that_graze_the_ground_do_not_clear_it():
    fuser = Fuser()
    for x in np.arange(0, 3, 0.3):
        fuser.look([WALL], x=x)
    assert min(log_odds(fuser, box((4, 9), (-3, 3), (-0.1, 0.1)))) > 0


@pytest.mark.parametrize(("altitude_error", "kept"), [(-0.15, 1.0), (-0.4, 0.0)])
def test_ground_is_cleared_only_by_rays_that_end_well_beneath_it(altitude_error, kept):
    fuser = Fuser()
    fuser.look()
    fuser.look(altitude_error=altitude_error)
    ground = fuser.voxels_in(box((3, 5), (-3, 3), (-0.02, 0.02)))
    assert np.mean(ground["log_odds"] > 0) == pytest.approx(kept, abs=0.1)


def test_clearing_can_be_switched_off():
    fuser = Fuser({"fusion.clearing": False})
    fuser.look([WALL, CRATE], times=3)
    fuser.look([WALL], times=5)
    assert log_odds(fuser) == {3}


def test_driving_through_a_voxel_is_one_miss():
    fuser = Fuser({"vehicle.height": 1.5})
    fuser.look([box((1.05, 1.1), (-0.2, 0.2), (0, 1.2))], times=6)
    beneath_the_lowest_beam = box((1.0, 1.1), (-0.2, 0.2), (0.85, 1.2))
    assert log_odds(fuser, beneath_the_lowest_beam) == {6}
    fuser.look(x=1.0)
    assert log_odds(fuser, beneath_the_lowest_beam) == {4}


def test_hits_are_averaged_and_the_variance_falls():
    fuser = Fuser()
    variances = []
    for x in (4.02, 4.08):
        fuser.look([box((x, 5), (-0.5, 0.5), (0, 1.2))])
        points = voxels_to_points(fuser.voxels_in(CRATE_FACE), 0.1, 0.1, 0.0)
        variances.append(np.median(points["variance"]))
    assert np.median(points["x"]) == pytest.approx(4.05, abs=0.005)
    assert variances[1] == pytest.approx(variances[0] / 2, rel=0.1)


def test_the_sigma_of_a_height_follows_the_noise_along_the_beam_and_in_its_direction():
    fuser = Fuser()
    fuser.look()
    for run in (3.0, 10.0):
        sigmas = SIGMAS[fuser.voxels_in(box((run - 0.5, run + 0.5), (-0.3, 0.3), (-0.1, 0.1)))["sigma"]]
        expected = np.linalg.norm([0.02 * 1.6 / np.hypot(run, 1.6), 0.002 * run, 0.01])
        assert np.median(sigmas) == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(("height", "log_odds_after"), [(0.12, 1), (0.26, -1)])
def test_driving_through_clears_false_ground_that_the_vehicle_could_not_have_driven_over(height, log_odds_after):
    fuser = Fuser()
    fuser.look([box((6.0, 6.3), (-0.15, 0.15), (0, height))])
    for submap in (active.submap for active in fuser.atlas.active.values()):
        submap.voxels["ground_share"] = 255
    top = box((6.0, 6.3), (-0.15, 0.15), (height - 0.05, height + 0.02))
    assert log_odds(fuser, top) == {1}
    for x in (5.2, 5.9, 6.6):  # It is in the blind disc from here on, so no ray clears it.
        fuser.look(x=x)
    assert log_odds(fuser, top) == {log_odds_after}
