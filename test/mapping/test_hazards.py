"""What would stop the vehicle stays in the map: thin things, holes, and whatever the latest drive saw."""

import numpy as np
import pytest
import shapely
from fusing import Fuser
from scenes import MAST, START, beams, box, ranges

from terrain_recon.config.vehicle import COVERAGE, VehicleSettings
from terrain_recon.driving.collision import check_area
from terrain_recon.driving.traversability import read_layers
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import heights_at, read_structure
from terrain_recon.messages.types import SECOND

VEHICLE = VehicleSettings()
DAY = 86_400 * SECOND
ROCK = box((3, 4), (2, 3), (0, 0.6))
SIXTEEN_BEAMS = beams(900, 16, elevations=(-0.26, 0.26))
LIDARS = {
    "16 beams": SIXTEEN_BEAMS,
    "48 beams": beams(),
    "tilted": beams() @ Transform.from_euler((0, 0, 0), 0.5).rotation,
}


def drive(fuser, boxes=(), start=-6, end=12, **options):
    for x in np.arange(start, end, 0.37):
        fuser.look(boxes, x, **options)
    return fuser.atlas.graph


def verdict(graph, *bounds):
    return check_area(graph, shapely.box(*bounds), VEHICLE).verdict


def coverage(graph, *bounds):
    return {COVERAGE[index] for index in np.unique(read_layers(graph, *cell_span(bounds, 0.1), VEHICLE).coverage)}


def lost_where(is_lost):
    """Rays that would meet the ground at these places return nothing."""

    def spoil(origin, directions, distances):
        with np.errstate(invalid="ignore"):
            x, y, z = (origin + directions * distances[:, None]).T
            return np.where((z < 0.01) & is_lost(x, y), np.inf, distances)

    return spoil


def pit(west, east, south, north, depth):
    """Rays that would meet the ground in this rectangle go on to its walls or its floor."""

    def spoil(origin, directions, distances):
        with np.errstate(invalid="ignore", divide="ignore"):
            x, y, z = (origin + directions * distances[:, None]).T
            inside = (z < 0.01) & (west < x) & (x < east) & (south < y) & (y < north)
            exits = np.fmax(((west, south, -depth) - origin) / directions, ((east, north, 0) - origin) / directions)
            return np.where(inside, exits.min(axis=1), distances)

    return spoil


@pytest.mark.parametrize("lidar", LIDARS)
def test_booms_and_posts_block_however_they_lie(lidar):
    along = box((1, 5), (3.02, 3.07), (0.92, 0.97))
    across = box((3.02, 3.08), (-5, -1.5), (1.07, 1.13))
    post = box((7.02, 7.07), (2.52, 2.57), (0, 1.1))
    graph = drive(Fuser(directions=LIDARS[lidar]), [along, across, post])
    ways = [(2.6, 2, 3.4, 4), (2, -3.9, 4, -3.1), (6.5, 2, 7.5, 3)]
    assert [verdict(graph, *way) for way in ways] == ["blocked"] * 3
    assert verdict(graph, 0, -1, 6, 1) == "free"


def test_a_boom_outlasts_a_long_wait_with_no_beam_on_it():
    boom = box((6.02, 6.08), (-1, 1), (1.04, 1.1))
    fuser = Fuser(directions=SIXTEEN_BEAMS)
    drive(fuser, [boom], -4, 1.5)
    assert not np.isin(True, ranges(np.array([1.3, 0, MAST]), SIXTEEN_BEAMS, [boom]) < 5.5)
    fuser.look([boom], 1.3, times=100)
    assert verdict(fuser.atlas.graph, 5.5, -0.4, 6.5, 0.4) == "blocked"


@pytest.mark.parametrize(("distance", "driven"), ((1.0, 0), (2.5, 0), (5.0, 2)))
def test_a_person_who_stood_against_the_sky_and_left_does_not_block(distance, driven):
    """From afar, some of the person's voxels lie between the beams, until the vehicle has moved."""
    person = box((distance, distance + 0.4), (-0.2, 0.2), (0, 1.8))
    place = (distance - 0.3, -0.5, distance + 0.7, 0.5)
    fuser = Fuser()
    drive(fuser, start=-4, end=0)
    fuser.look([person], times=30)
    assert verdict(fuser.atlas.graph, *place) == "blocked"
    for x in np.linspace(0, driven, 20 * (1 + driven)):
        fuser.look(x=x)
    assert verdict(fuser.atlas.graph, *place) != "blocked"


def test_a_boom_stays_when_a_person_who_leant_on_it_leaves():
    boom = box((3.02, 3.08), (-1, 1), (1.04, 1.1))
    fuser = Fuser()
    drive(fuser, [boom], -4, 0)
    fuser.look([boom, box((2.95, 3.35), (-0.2, 0.2), (0, 1.8))], times=30)
    fuser.look([boom], times=20)
    assert verdict(fuser.atlas.graph, 2.9, -0.1, 3.2, 0.1) == "blocked"


def test_a_wire_fence_blocks_along_its_length():
    wires = [box((-9, 20), (3.02, 3.03), (height, height + 0.01)) for height in (0.45, 0.85, 1.25)]
    graph = drive(Fuser(), wires)
    assert {verdict(graph, x, 2, x + 0.7, 4) for x in np.arange(0, 6, 0.35)} == {"blocked"}


@pytest.mark.parametrize("share", [0.005, 0.03])
def test_rain_leaves_the_lane_free_and_a_post_standing(share):
    random = np.random.default_rng(1)

    def rain(origin, directions, distances):
        drops = 0.8 + random.exponential(2.5, len(distances))
        return np.where(random.random(len(distances)) < share, np.minimum(distances, drops), distances)

    fuser = Fuser(directions=beams(512, 32, elevations=(-0.45, 0.2)))
    graph = drive(fuser, [box((3.02, 3.08), (2.52, 2.58), (0, 1))], spoil=rain)
    assert (verdict(graph, -2, -0.8, 8, 0.8), verdict(graph, 2.5, 2, 3.5, 3)) == ("free", "blocked")


def test_water_is_a_possible_drop_and_lethal_from_the_first_scan():
    fuser = Fuser()
    fuser.look(spoil=lost_where(lambda x, y: y > 3))
    graph = fuser.atlas.graph
    assert coverage(graph, -2, 3.3, 2, 6) == {"possible drop"}
    assert (read_layers(graph, *cell_span((-2, 3.3, 2, 6), 0.1), VEHICLE).costs() == 100).all()
    assert "possible drop" not in coverage(graph, -12, -12, 12, 2)
    assert "a possible drop at" in check_area(graph, shapely.box(-1, 2.5, 1, 4), VEHICLE).describe()


def test_the_shadow_of_a_ditch_is_a_possible_drop_from_the_first_scan():
    fuser = Fuser()
    fuser.look(spoil=pit(5, 6, -9, 9, 0.8))
    assert coverage(fuser.atlas.graph, 5.2, -1, 5.7, 1) == {"possible drop"}
    assert coverage(fuser.atlas.graph, -1, -1, 1, 1) == {"unseen"}
    assert coverage(fuser.atlas.graph, 3, -1, 4.5, 1) == {"measured", "interpolated"}


@pytest.mark.parametrize("directions", [beams(elevations=(-0.9, -0.3)), beams(200, view=0.6), SIXTEEN_BEAMS])
def test_what_lies_outside_the_field_of_view_is_no_drop(directions):
    fuser = Fuser(directions=directions @ Transform.from_euler((0, 0, 0), pitch=-0.15).rotation)
    fuser.look([ROCK])
    assert "possible drop" not in coverage(fuser.atlas.graph, -12, -12, 12, 12)


def test_a_kerb_that_leads_down_is_no_drop():
    fuser = Fuser()
    fuser.look(spoil=pit(4, 99, -99, 99, 0.12))
    assert "possible drop" not in coverage(fuser.atlas.graph, -12, -12, 12, 12)


@pytest.mark.parametrize("spoil", [pit(2, 6, 1.5, 4.5, 3), lost_where(lambda x, y: np.hypot(x - 4, y - 3) < 1.5)])
def test_a_later_drive_that_finds_a_hole_removes_the_ground_and_one_that_finds_it_filled_restores_it(spoil):
    fuser = Fuser()
    for day, state in enumerate([{}, {"spoil": spoil}, {}]):
        fuser.stamp = START + day * DAY
        graph = drive(fuser, **state)
        assert (verdict(graph, 3.6, 2.6, 4.4, 3.4) == "free") == (not state)
        assert np.isnan(heights_at(graph, [(4, 3)], "ground")[0]) == bool(state)


@pytest.mark.parametrize(
    ("starts", "stays"),
    [
        ((START, START + DAY), False),
        ((START + DAY, START), True),
        ((START, START), True),  # The stamps cannot tell.
        ((500 * SECOND, 100 * SECOND), True),  # Nor can a clock that counts from power-on.
    ],
)
def test_a_rock_goes_only_if_a_drive_without_it_is_surely_the_later(starts, stays):
    fuser = Fuser()
    for start, boxes in zip(starts, ([ROCK], []), strict=True):
        fuser.stamp = start
        fuser.atlas.add_keyframe(Transform.identity())
        graph = drive(fuser, boxes)
    assert verdict(graph, 2.5, 1.5, 4.5, 3.5) == ("blocked" if stays else "free")


def test_a_later_drive_that_stayed_far_away_erases_no_boom():
    fuser = Fuser(directions=SIXTEEN_BEAMS, reach=30.0)
    drive(fuser, [box((1, 5), (3.02, 3.07), (0.92, 0.97))])
    before = len(read_structure(fuser.atlas.graph, *cell_span((1, 2, 5, 4), 0.1)).points)
    fuser.stamp += DAY
    graph = drive(fuser, start=-20, end=-12)
    assert len(read_structure(graph, *cell_span((1, 2, 5, 4), 0.1)).points) == before > 30


def test_the_ground_runs_on_under_a_flat_rock():
    graph = drive(Fuser(), [box((3, 4.5), (3, 4.5), (0, 0.4))])
    x, y = np.meshgrid(*[np.arange(3.25, 4.3, 0.1)] * 2)
    assert np.abs(heights_at(graph, np.dstack([x, y]), "ground")).max() < 0.05


def test_a_floor_that_mirrors_the_ceiling_in_places_has_no_pits():
    def mirror(origin, directions, distances):
        with np.errstate(invalid="ignore"):
            x, y, z = (origin + directions * distances[:, None]).T
            is_glossy = (z < 0.01) & (np.sin(2 * x) * np.sin(2.6 * y) > 0)
            return np.where(is_glossy, distances * (1 + 2.4 / MAST), distances)

    graph = drive(Fuser(directions=beams(300, 90, view=0.7, elevations=(-0.9, 0))), spoil=mirror)
    x, y = np.meshgrid(np.arange(0, 8, 0.1), np.arange(-1.5, 1.5, 0.1))
    heights = heights_at(graph, np.dstack([x, y]))
    assert np.isfinite(heights).mean() > 0.4
    assert np.nanmax(np.abs(heights)) < 0.1


def test_legs_within_the_footprint_leave_nothing():
    fuser = Fuser(directions=beams(200, 90, view=0.9, elevations=(-1.45, -0.8)))
    for x in np.arange(0, 3, 0.1):
        fuser.look([box((x + 0.38, x + 0.44), (0.1, 0.16), (0, 0.22))], x)
    x, y = np.meshgrid(np.arange(0.6, 3.5, 0.1), np.arange(-0.25, 0.3, 0.1))
    assert np.abs(heights_at(fuser.atlas.graph, np.dstack([x, y]))).max() < 0.03


def test_of_thousands_of_returns_from_a_cloud_of_dust_hardly_any_stay():
    random = np.random.default_rng(3)

    def dust(origin, directions, distances):
        specks = 3 + random.exponential(15, len(distances))
        inside = np.linalg.norm(directions * specks[:, None] - (3.5, 2.5, -0.5), axis=1) < 1.2
        return np.where(inside, np.minimum(distances, specks), distances)

    graph = drive(Fuser(), spoil=dust)
    assert len(read_structure(graph, *cell_span((-1, 1, 12, 4), 0.1)).points) < 20
    assert verdict(graph, -1, -1, 12, 1) == "free"


def test_rain_above_a_ditch_does_not_make_its_far_wall_a_reflection():
    random = np.random.default_rng(4)
    ditch = pit(5, 5.6, -9, 9, 0.8)

    def rain(origin, directions, distances):
        drops = np.where(random.random(len(distances)) < 0.06, 0.8 + random.exponential(2.5, len(distances)), np.inf)
        return np.minimum(ditch(origin, directions, distances), drops)

    fuser = Fuser()
    fuser.look(spoil=rain)
    assert set(fuser.voxels_in(box((5.5, 5.7), (-2, 2), (-0.8, -0.06)))["log_odds"].tolist()) == {1}
    assert "possible drop" in coverage(fuser.atlas.graph, 5.2, -0.3, 5.4, 0.3)
