import numpy as np
import pytest

from terrain_recon.geometry.bezier import patches_over, tessellate
from terrain_recon.geometry.bezier_path import BezierPath

ROUTES = {
    "uneven legs": [(0, 0, 0), (1, 0, 0), (40, 10, 5), (42, 30, 2), (0, 35, 0)],
    "through west": [(0, 0, 0), (-10, 1, 0), (-20, -1, 0), (-30, 1, 0)],
    "there and back": [(0, 0, 0), (20, 0, 0), (20, 0, 0), (0, 0, 0)],
    "straight up": [(0, 0, 0), (0, 0, 20)],
    "over the top": [(0, 0, 0), (10, 0, 5), (10, 0, 15), (0, 0, 20)],
}


def test_neighbouring_patches_share_heights_and_slopes():
    for grid in tessellate(patches_over(np.random.default_rng(0).normal(size=(7, 8))), 5):
        assert grid[:, :-1, :, -1] == pytest.approx(grid[:, 1:, :, 0])
        assert grid[:-1, :, -1] == pytest.approx(grid[1:, :, 0])


def test_patches_reproduce_a_plane():
    y, x = np.mgrid[-1:3, -1:3]
    value, along_x, along_y = tessellate(patches_over(2.0 * x - 3 * y)[0, 0], 2)
    assert value == pytest.approx(np.array([[0, 1, 2], [-1.5, -0.5, 0.5], [-3, -2, -1]]))
    assert (along_x, along_y) == (pytest.approx(2), pytest.approx(-3))


def test_a_path_meets_its_waypoints_at_an_even_speed_facing_its_way():
    path = BezierPath.through(ROUTES["uneven legs"])
    distances = np.linspace(0, path.length, 2000)
    points = path.positions(distances)
    assert max(np.linalg.norm(points - waypoint, axis=1).min() for waypoint in ROUTES["uneven legs"]) < 0.03
    steps = np.diff(points, axis=0) / distances[1]
    assert np.linalg.norm(steps, axis=1) == pytest.approx(1, abs=0.02)
    assert np.abs(path.frames(distances[1:])[..., 0] - steps).max() < 0.05


@pytest.mark.parametrize("route", ROUTES)
def test_the_frame_stays_upright_and_never_flips(route):
    path = BezierPath.through(ROUTES[route])
    frames = path.frames(np.arange(0, path.length, 0.1))
    assert frames @ frames.swapaxes(1, 2) == pytest.approx(np.broadcast_to(np.eye(3), frames.shape))
    assert np.linalg.det(frames) == pytest.approx(1)
    assert frames[:, 2, 1] == pytest.approx(0)
    assert (frames[:, 2, 2] > 0.1).all()
    assert np.abs(np.diff(frames, axis=0)).max() < 0.1


def test_a_fitted_path_ignores_stops_and_jitter():
    angles = np.r_[np.linspace(0, 1, 100), np.full(500, 1.0), np.linspace(1, 2, 30)]
    track = 20 * np.c_[np.cos(angles), np.sin(angles), 0 * angles] + np.random.default_rng(0).normal(0, 0.03, (630, 3))
    path = BezierPath.fitted(track, 3.0)
    assert path.length == pytest.approx(40, abs=1)
    assert np.linalg.norm(path.positions(np.linspace(0, path.length)), axis=1) == pytest.approx(20, abs=0.2)


def test_a_fitted_path_skips_backing_up_but_keeps_a_way_back():
    def fitted_xs(xs):
        path = BezierPath.fitted(np.c_[xs, np.linspace(0, 2, len(xs)), 0 * xs], 3.0)
        return path.positions(np.linspace(0, path.length, 101))[:, 0]

    assert fitted_xs(np.r_[0:20:0.1, 20:14:-0.1, 14:40:0.1]) == pytest.approx(np.linspace(0, 39.9, 101), abs=0.1)
    start, turn, end = fitted_xs(np.r_[0:10:0.1, 10:0:-0.1])[::50]
    assert (start, end) == pytest.approx((0, 0.1), abs=1e-6)
    assert turn > 10 - 3.0  # a corner is rounded by less than the spacing


def test_one_place_is_no_path():
    with pytest.raises(ValueError, match="two different points"):
        BezierPath.through([(1, 2, 3)] * 3)
