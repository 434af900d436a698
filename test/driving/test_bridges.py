"""Checking a path where one road crosses over another."""

import numpy as np
import pytest
from made_maps import make_atlas, make_submaps

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.checking import check_shapes
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.compose.elevation import BARE_GROUND, OBSTACLE, POINT, points_to_voxels


def road(box_at):
    """Return the submaps of level ground with a box 1 m high at this x, as a lidar maps them."""
    x, y = np.mgrid[0.05:25.6:0.1, 0.05:12.8:0.1].reshape(2, -1)
    submaps = make_submaps(lambda x, y: 0 * x, (0, 0, 25.6, 12.8))
    for submap in submaps:
        inside = (x // 6.4 == submap.key[0]) & (y // 6.4 == submap.key[1])
        points = np.zeros(inside.sum(), POINT)
        points["x"], points["y"] = x[inside] % 6.4, y[inside] % 6.4
        points["z"] = (abs(x[inside] - box_at) < 0.5) & (abs(y[inside] - 6) < 0.5)
        points["variance"], points["sigma"] = 1e-4, 0.01
        points["kind"] = np.where(points["z"], OBSTACLE, BARE_GROUND)
        submap.height_cells = None
        submap.voxels = points_to_voxels(points, 0.1, 0.1, submap.base)
    return submaps


@pytest.fixture(scope="module")
def verdict():
    """A lower road is blocked at x = 6, and one 5 m above it at x = 19."""
    atlas = make_atlas(road(6))
    upper = atlas.add_keyframe(Transform.from_euler((0, 0, 5)))
    for submap in road(19):
        atlas.add(submap, upper)

    def check(path, margin=0.0):
        return check_shapes(atlas.graph, None, VehicleSettings(), None, path, (), margin, pytest.fail)

    return check


@pytest.mark.parametrize("margin", [0.0, 0.5])
@pytest.mark.parametrize(("z", "west", "east"), [(0.4, "blocked", "free"), (5.4, "free", "blocked")])
def test_a_path_with_heights_is_checked_on_its_own_level(verdict, z, west, east, margin):
    assert verdict([(4, 6, z), (9, 6, z)], margin).verdict == west
    assert verdict(f"16,6,{z} 21,6,{z}", margin).verdict == east


def test_a_path_without_heights_is_checked_on_the_lower_road(verdict):
    assert [verdict([(x, 6), (x + 5, 6)]).verdict for x in (4, 16)] == ["blocked", "free"]


def test_a_path_that_passes_a_place_on_both_levels_meets_what_stands_on_each(verdict):
    found = verdict([(4, 6, 0.4), (21, 6, 0.4), (21, 6, 5.4), (4, 6, 5.4)])
    assert {(round(each.z), each.x > 12) for each in found.obstacles} == {(1, False), (6, True)}
