"""Which returns become ground, which structure, and which nothing."""

import numpy as np
import pytest
from made_maps import make_atlas, make_submaps

from terrain_recon.map.compose.elevation import BARE_GROUND, OBSTACLE, POINT, points_to_voxels
from terrain_recon.map.region import heights_at, read_structure
from terrain_recon.map.submap import Submap

X, Y = (axis.ravel() for axis in np.meshgrid(*[np.arange(0.05, 6.4, 0.1)] * 2))


def voxels(x, y, z, kind=BARE_GROUND, sigma=0.015, views=10, log_odds=12):
    points = np.zeros(np.broadcast(x, y, z).size, POINT)
    points["x"], points["y"], points["z"], points["kind"] = x, y, z, kind
    points["sigma"], points["variance"] = sigma, sigma**2 / views
    found = points_to_voxels(points, 0.1, 0.1, -1.0)
    found["log_odds"] = log_odds
    return found


def road(but=(), heights=0.03):
    """Without the cells at these places."""
    kept = np.all([X > 0, *(np.hypot(X - x, Y - y) > 0.04 for x, y in but)], axis=0)
    return voxels(X[kept], Y[kept], np.broadcast_to(heights, X.shape)[kept])


def composed(*parts):
    return make_atlas([Submap((0, 0), -1.0, 0.0, np.concatenate(parts, dtype=parts[0].dtype))]).graph


def structure(graph):
    return read_structure(graph, 0, 0, 64, 64).points


@pytest.mark.parametrize("height", [0.25, 0.9, -0.3])
def test_one_return_that_passed_for_ground_leaves_no_spike_and_no_pit(height):
    graph = composed(road(but=[(3.05, 3.05)]), voxels(3.05, 3.05, height, views=1, log_odds=1))
    assert heights_at(graph, [(3.05, 3.05)], "ground") == pytest.approx(0.03, abs=0.005)
    assert not len(structure(graph))


def test_a_roof_that_passed_for_ground_stands_on_it():
    covered = (abs(X - 3) < 0.6) & (abs(Y - 3) < 0.4)
    graph = composed(voxels(X[~covered], Y[~covered], 0.03), voxels(X[covered], Y[covered], 1.05, views=1, log_odds=1))
    assert heights_at(graph, [(3.05, 3.05)], "ground") == pytest.approx(0.03, abs=0.005)
    assert heights_at(graph, [(3.05, 3.05)], "height") == pytest.approx(1.05, abs=0.005)


@pytest.mark.parametrize("rise", [0.1, 0.6])
def test_a_kerb_and_a_terrace_are_ground_up_to_their_edge(rise):
    graph = composed(road(heights=0.03 + rise * (X > 3)))
    assert heights_at(graph, [(2.95, 3), (3.05, 3)], "ground") == pytest.approx([0.03, 0.03 + rise], abs=0.005)
    assert not len(structure(graph))


def test_a_far_view_gives_way_to_near_ones_on_both_sides():
    graph = composed(road(but=[(3.05, 3.05)]), voxels(3.05, 3.05, 0.09, sigma=0.06))
    assert heights_at(graph, [(3.05, 3.05)], "ground") == pytest.approx(0.03, abs=0.005)


@pytest.mark.parametrize("log_odds, length, stays", [(1, 1, False), (1, 12, True), (12, 1, True), (-1, 12, False)])
def test_a_thing_needs_many_scans_or_neighbours(log_odds, length, stays):
    post = voxels(3.05, 3.05, 0.55 + 0.1 * np.arange(length), OBSTACLE, log_odds=log_odds)
    assert len(structure(composed(road(), post))) == length * stays


def test_a_hole_in_height_maps_stays_open():
    graph = make_atlas(make_submaps(lambda x, y: np.where(np.hypot(x - 3, y - 3) < 1, np.nan, 0), (0, 0, 6, 6))).graph
    assert np.isnan(heights_at(graph, [(3, 3)], "ground")).all()
