"""Checking a path where one road crosses over another."""

import numpy as np
import pytest
from made_maps import make_atlas, make_submaps

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.checking import check_shapes
from terrain_recon.geometry.transform import Transform


def road(box_at):
    """Return the submaps of level ground with a box 1 m high at this x."""
    return make_submaps(lambda x, y: 1.0 * ((abs(x - box_at) < 0.5) & (abs(y - 6) < 0.5)), (0, 0, 25.6, 12.8))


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
    assert np.round(sorted((each.z, each.x) for each in found.obstacles)) == pytest.approx(
        np.array([(1, 6), (6, 19)]), abs=1
    )
