import numpy as np
import pytest
from made_maps import make_map

from terrain_recon.config.film import RenderOptions
from terrain_recon.driving.routes import Route
from terrain_recon.errors import InputError
from terrain_recon.map.terrain_map import open_map
from terrain_recon.render.flight import Chase, Flight, drive_route, waypoint_route

SHARES = np.linspace(0, 1, 400)


def slope(x, y):
    return 50 + 0.1 * x


def with_tower(x, y):
    return slope(x, y) + 9 * ((abs(x - 30) < 0.2) & (abs(y) < 3))


def drive(xs, y=0.0):
    return [(step * 10**8, x, y, slope(x, y) + 0.9, 0, 0, 0, 1) for step, x in enumerate(xs)]


def opened(folder, height, trajectory=(), **structure):
    return open_map(make_map(folder / "a.terrain", height, (0, -5, 60, 5), trajectory=trajectory, **structure))


def block(x, y, z):
    """The voxels of a box, with heights from the ground."""
    points = np.stack(np.meshgrid(*(np.arange(low + 0.05, high, 0.1) for low, high in (x, y, z))), -1).reshape(-1, 3)
    return points + np.outer(slope(*points.T[:2]), (0, 0, 1))


def assert_even(points):
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert steps == pytest.approx(steps.mean(), rel=0.02)


def test_the_camera_follows_an_uneven_drive_evenly_at_its_height(tmp_path):
    with opened(tmp_path, slope, drive(np.r_[2:10:0.1, [10] * 50, 10:58:2.0])) as terrain:
        flight = Flight(terrain, drive_route(terrain, pytest.fail), 6.0, RenderOptions(height=6))
    eyes = np.array([flight.camera(share).pose.translation for share in SHARES])
    assert_even(eyes)
    assert eyes[[0, -1], 0] == pytest.approx([2, 56], abs=0.1)
    assert eyes[:, 2] - slope(*eyes.T[:2]) == pytest.approx(6, abs=0.05)
    ahead, left, up = flight.camera(0.5).pose.rotation.T
    assert (ahead[0] > 0.9, ahead[2] < 0, left[2], up[2] > 0.9) == (True, True, pytest.approx(0), True)


@pytest.mark.parametrize("heights", [None, np.array([52.0, 20.0])], ids=["over the ground", "into the ground"])
def test_the_camera_clears_a_thin_wall(tmp_path, heights):
    with opened(tmp_path, with_tower) as terrain:
        route = waypoint_route(terrain, Route(np.array([(2.0, 0), (58, 1)]), heights))
        flight = Flight(terrain, route, 4.0 if heights is None else 0.0, RenderOptions())
    eyes = np.array([flight.camera(share).pose.translation for share in SHARES])
    assert_even(eyes)
    assert (eyes[:, 2] - with_tower(*eyes.T[:2])).min() > 0.95
    assert eyes[abs(eyes[:, 0] - 30) < 1, 2].min() > 62.9


def test_a_vehicle_keeps_to_the_ground_and_its_camera_swings_round_when_it_reverses(tmp_path):
    with opened(tmp_path, slope, drive(np.r_[20:40:0.5, 40:20:-0.5])) as terrain:
        chase = Chase(terrain, drive_route(terrain, pytest.fail), 2.0, RenderOptions())
    places = np.array([chase.vehicle(share).translation for share in SHARES])
    assert places[:, 2] - slope(*places.T[:2]) == pytest.approx(0.05, abs=0.1)
    cameras = [chase.camera(share).pose for share in SHARES]
    assert np.abs(np.diff([camera.rotation for camera in cameras], axis=0)).max() < 0.05
    ahead, left, up = np.array([camera.inverse().apply(place) for camera, place in zip(cameras, places, strict=True)]).T
    assert (np.hypot(left, up) < 0.35 * ahead).all()


def test_a_parked_vehicle_has_no_route(tmp_path):
    with opened(tmp_path, slope, drive(5 + np.sin(np.arange(99)) / 10)) as terrain:
        assert drive_route(terrain, pytest.fail) is None


def test_of_two_drives_far_apart_the_wider_is_followed(tmp_path):
    warnings = []
    with opened(tmp_path, slope, drive(np.r_[5e5 : 5e5 + 9, 10:50])) as terrain:
        assert drive_route(terrain, warnings.append).length == pytest.approx(39.2, abs=0.2)
    assert "2 drives" in warnings[0]


@pytest.mark.parametrize(
    ("points", "words"),
    [([(1, 1)], "two different"), ([(1, 1)] * 2, "two different"), ([(1, 1), (5e5, 0)], "2 lies far")],
)
def test_waypoints_that_make_no_path_are_refused(tmp_path, points, words):
    with opened(tmp_path, slope) as terrain, pytest.raises(InputError, match=words):
        waypoint_route(terrain, Route(np.array(points, float)))


@pytest.mark.parametrize(("bottom", "ducks"), [(3.5, True), (0.0, False)], ids=["a crown", "a wall"])
def test_the_camera_ducks_under_what_leaves_room_and_climbs_over_the_rest(tmp_path, bottom, ducks):
    obstacle = block((30, 30.4), (-3, 3), (bottom, 6))
    with opened(tmp_path, slope, drive(range(2, 58)), structure=obstacle) as terrain:
        flight = Flight(terrain, drive_route(terrain, pytest.fail), 4.0, RenderOptions())
    eyes = np.array([flight.camera(share).pose.translation for share in SHARES])
    heights = eyes[:, 2] - slope(*eyes.T[:2])
    assert np.linalg.norm(eyes[:, None] - obstacle[::7], axis=-1).min() > 0.9
    assert (heights.min() > 1, heights.max() < 4.1, heights[0]) == (True, ducks, pytest.approx(4, abs=0.1))


def test_a_vehicle_stays_on_the_ground_and_swerves_round_a_parked_car(tmp_path):
    with opened(tmp_path, slope, drive(range(2, 58)), structure=block((28, 32), (-1.5, 0.3), (0.2, 1))) as terrain:
        chase = Chase(terrain, drive_route(terrain, pytest.fail), 2.0, RenderOptions())
    x, y, z = np.array([chase.vehicle(share).translation for share in SHARES]).T
    assert z == pytest.approx(slope(x, y), abs=0.1)
    assert y[np.abs(x - 30) < 2].min() > 0.85
    assert np.abs(y[np.abs(x - 30) > 15]).max() < 0.05
