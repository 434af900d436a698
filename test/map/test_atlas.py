"""Tiles are composed from submaps, which keyframes can move."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from made_maps import make_atlas, make_submaps

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import cell_span
from terrain_recon.map.checkpoint import AtlasCheckpoint
from terrain_recon.map.codec import decode_submap, encode_submap
from terrain_recon.map.compose.elevation import BARE_GROUND, POINT, points_to_voxels
from terrain_recon.map.editing import plan_clearing
from terrain_recon.map.region import heights_at, read_region, read_structure
from terrain_recon.map.sighting import Sighting
from terrain_recon.map.submap import VOXEL, Submap
from terrain_recon.map.submap_merging import merge_submaps

YARD = (0, 0, 19.2, 12.8)


def ramp(x, y):
    return 0.1 * x - 0.05 * y


def lattice(x, y, z):
    return np.stack(np.meshgrid(*(np.arange(low + 0.05, high, 0.1) for low, high in (x, y, z))), -1).reshape(-1, 3)


POST = lattice((3, 3.2), (3, 3.2), (0.3, 3.5))


def region(graph, bounds, layer="height"):
    return read_region(graph, *cell_span(bounds, 0.1), layer=layer)


def visit(atlas, submaps, correction=None):
    keyframe = atlas.add_keyframe(correction or Transform.identity())
    for submap in submaps:
        atlas.add(submap, keyframe)
    return keyframe


def test_the_three_layers_tell_ground_what_stands_and_what_hangs():
    wall, canopy = lattice((2, 2.1), (1, 5), (0.2, 4)), lattice((8, 10), (2, 4), (3, 3.3))
    graph = make_atlas(make_submaps(lambda x, y: 0 * x, YARD, structure=np.r_[wall, canopy])).graph
    places = [(2.05, 3), (9, 3), (5, 3)]
    found = {layer: heights_at(graph, places, layer) for layer in ("ground", "height", "surface")}
    assert found["ground"] == pytest.approx([0, 0, 0], abs=1e-3)
    assert found["height"] == pytest.approx([3.95, 0, 0], abs=1e-3)
    assert found["surface"] == pytest.approx([3.95, 3.25, 0], abs=1e-3)
    assert len(read_structure(graph, *cell_span(YARD, 0.1)).points) == len(wall) + len(canopy)


def test_the_ground_goes_on_under_a_car_across_a_tiles_edge_but_not_past_its_outline():
    def seen(x, y):
        return np.where((np.abs(x - 6.4) < 2.2) & (np.abs(y - 6.4) < 0.9), np.nan, ramp(x, y))

    corners = np.array([(x, y, 5) for x in (0.1, 10.9) for y in (0.1, 12.7)])  # a laser's map has structure
    graph = make_atlas(make_submaps(seen, (0, 0, 11, 12.8), structure=corners)).graph
    under = region(graph, (4.2, 5.5, 8.6, 7.3), "ground")
    assert np.abs(under.height - ramp(*np.meshgrid(*under.centers()))).max() < 0.02
    assert not under.measured.any()
    assert under.variance[9, 22] > 4 * under.variance[0, 22]
    assert np.isnan(region(graph, (4.2, 5.5, 8.6, 7.3)).height).all()
    assert np.isnan(region(graph, (11.5, 0, 12.8, 12.8), "ground").height).all()


def test_a_moved_keyframe_takes_its_ground_and_structure_along_and_says_which_tiles_changed():
    atlas = make_atlas(make_submaps(ramp, YARD, structure=POST))
    before, earlier = set(atlas.graph.keys()), atlas.graph.snapshot()
    move = Transform.from_euler((500_000.03, 5_500_000, 100), 0.01, -0.02, 0.7)
    atlas.move({0: move})
    assert set(atlas.graph.snapshot().changes_since(earlier).flips_by_tile) == before | set(atlas.graph.keys())
    assert not before & set(atlas.graph.keys())
    found = read_region(atlas.graph, *cell_span(atlas.graph.bounds(), 0.1), layer="ground")
    x, y = (axis[found.measured] for axis in np.meshgrid(*found.centers()))
    x, y, z = move.inverse().apply(np.c_[x, y, found.height[found.measured]]).T
    assert len(z) == pytest.approx(192 * 128, rel=0.01)
    assert np.abs(z - ramp(x, y)).max() < 0.01
    post = read_structure(atlas.graph, *cell_span(atlas.graph.bounds(), 0.1))
    assert move.inverse().apply(post.points + np.r_[post.origin, 0])[:, :2] == pytest.approx(3.1, abs=0.06)


def test_a_hidden_keyframe_is_no_part_of_the_map():
    atlas = make_atlas(make_submaps(ramp, YARD))
    other = visit(atlas, make_submaps(lambda x, y: 1 + 0 * x, (0, 0, 30, 6)))
    atlas.hide([other])
    assert heights_at(atlas.graph, [(2.05, 2.05), (25, 2)]) == pytest.approx([ramp(2.05, 2.05), np.nan], nan_ok=True)
    atlas.hide([other], False)
    assert heights_at(atlas.graph, [(2.05, 2.05), (25, 2)]) == pytest.approx([1, 1])


def test_a_later_visit_removes_what_it_finds_gone_and_keeps_what_it_did_not_see():
    other_post = np.add(POST, (12, 0, 0))
    atlas = make_atlas(make_submaps(lambda x, y: 0 * x, YARD, structure=np.r_[POST, other_post]))
    visit(atlas, make_submaps(lambda x, y: -0.5 * (np.hypot(x - 7, y - 8) < 2), (0, 0, 10, 12.8)))
    assert heights_at(atlas.graph, [(3.05, 3.05), (15.05, 3.05), (7, 8)], "surface") == pytest.approx(
        [0, 3.45, -0.5], abs=1e-3
    )


def test_a_road_over_another_keeps_both(rig):
    vehicle = rig(settings={"position.correction": "never"})
    vehicle.look(times=2)
    vehicle.look(1.0, times=2)
    submaps = [active.submap.copy() for active in vehicle.pipeline.atlas.active.values()]
    atlas = make_atlas(submaps)
    visit(atlas, submaps, Transform.from_euler((0, 0, 5)))
    for graph, altitude in ((atlas.graph, 0), (atlas.graph.at_level(0.5), 0), (atlas.graph.at_level(5.5), 5)):
        found = region(graph, (-5, -5, 5, 5))
        assert found.measured.sum() > 2000
        assert np.nanmax(np.abs(found.height - altitude)) < 0.03
    assert np.nanmedian(region(atlas.graph, (-5, -5, 5, 5), "surface").height) == pytest.approx(5, abs=0.03)


def test_laps_are_absorbed_and_leave_the_map_as_it_was():
    atlas = make_atlas(make_submaps(ramp, (-6.4, -6.4, 25.6, 19.2), structure=POST))
    submaps, turn = len(atlas), Transform.from_euler((0.33, -0.21, 0), yaw=0.02)

    def drifted(x, y):
        return ramp(*np.moveaxis(turn.apply(np.stack([x, y, 0 * x], -1))[..., :2], -1, 0))

    for _ in range(3):
        lap = visit(atlas, make_submaps(drifted, YARD, structure=turn.inverse().apply(POST)), turn)
        assert len(atlas.tied_to([lap])) == 6
        merge_submaps(atlas, {lap: 0})
        assert not atlas.tied_to([lap])
    found = region(atlas.graph, YARD, "ground")
    assert len(atlas) == submaps
    assert np.abs(found.height - ramp(*np.meshgrid(*found.centers()))).max() < 0.01
    assert len(read_structure(atlas.graph, *cell_span(YARD, 0.1)).points) == pytest.approx(len(POST), rel=0.1)


def test_laps_that_see_past_the_first_add_its_missing_submaps_once():
    atlas, counts = make_atlas(make_submaps(ramp, (0, 0, 6.4, 6.4))), []
    for lap in range(1, 5):
        shift = Transform.from_euler((1.3 * lap, 0.9 * lap, 0))
        x0, y0, _ = shift.translation
        seen = make_submaps(lambda x, y, x0=x0, y0=y0: ramp(x + x0, y + y0), (-x0, -y0, 19.2 - x0, 12.8 - y0))
        merge_submaps(atlas, {visit(atlas, seen, shift): 0})
        counts.append(len(atlas))
    found = region(atlas.graph, YARD, "ground")
    assert counts == [6] * 4
    assert np.abs(found.height - ramp(*np.meshgrid(*found.centers()))).max() < 0.01


@pytest.mark.parametrize("drift", [Transform.identity(), Transform.from_euler((0.7, -0.4, 0), yaw=0.05)])
def test_merging_laps_of_height_maps_leaves_a_pond_open_and_a_post_standing(drift):
    def site(x, y):
        post = 1.5 * ((np.abs(x - 12) < 0.15) & (np.abs(y - 3) < 0.15))
        return np.where(np.hypot(x - 6, y - 6) < 1.5, np.nan, ramp(x, y) + post)

    def drifted(x, y):
        return site(*np.moveaxis(drift.apply(np.stack([x, y, 0 * x], -1))[..., :2], -1, 0))

    def green(x, y):
        return (20, 160, 40)

    atlas = make_atlas(make_submaps(site, YARD, color=green))
    for _ in range(2):
        lap = visit(atlas, make_submaps(drifted, YARD, color=green), drift)
        merge_submaps(atlas, {lap: 0})
        assert not atlas.tied_to([lap])
    for layer in ("ground", "height"):
        assert np.isnan(region(atlas.graph, (5.2, 5.2, 6.8, 6.8), layer).height).all()
    assert heights_at(atlas.graph, [(12, 3)]) == pytest.approx(ramp(12, 3) + 1.5, abs=0.02)
    bank = region(atlas.graph, (1, 1, 4, 10))
    assert np.abs(bank.height - ramp(*np.meshgrid(*bank.centers()))).max() < 0.01
    assert (bank.color == green(0, 0)).all()


def test_a_cell_on_a_slope_has_the_height_of_its_middle():
    random, points = np.random.default_rng(0), np.zeros(64 * 64, POINT)
    points["y"], points["x"] = (np.indices((64, 64)).reshape(2, -1) + random.random((2, len(points)))) * 0.1
    points["z"], points["kind"], points["sigma"], points["variance"] = (
        8 * ramp(points["x"], points["y"]),
        BARE_GROUND,
        0.01,
        1e-5,
    )
    submap = Submap((0, 0), 0.0, 0.0, points_to_voxels(points, 0.1, 0.1, 0.0))
    found = region(make_atlas([submap]).graph, (0.3, 0.3, 6, 6))
    assert (found.height - 8 * ramp(*np.meshgrid(*found.centers()))).std() < 0.007  # as they fell, it is 0.026


def test_an_undo_leaves_the_atlas_as_it_was():
    atlas = make_atlas(make_submaps(ramp, (0, 0, 6, 6)))
    atlas.records["kept"] = b"old"
    checkpoint = AtlasCheckpoint(atlas)
    atlas.replace(1, None)
    visit(atlas, make_submaps(ramp, (32, 32, 33, 33)))
    atlas.move({0: Transform.from_euler((0, 0, 9))})
    atlas.records["kept"], atlas.records["new"] = b"changed", b"new"
    earlier = atlas.graph.snapshot()
    checkpoint.roll_back()
    assert (atlas.graph.keys(), len(atlas.keyframes), dict(atlas.records)) == ([(0, 0)], 1, {"kept": b"old"})
    assert heights_at(atlas.graph, [(1.05, 1.05)]) == pytest.approx(ramp(1.05, 1.05))
    assert set(atlas.graph.snapshot().changes_since(earlier).flips_by_tile) == {(0, 0), (5, 5)}


@pytest.mark.parametrize("structure_only, left", [(True, 0.0), (False, np.nan)])
def test_erasing_takes_the_structure_or_all(structure_only, left):
    atlas = make_atlas(make_submaps(lambda x, y: 0 * x, YARD, structure=POST))
    plan_clearing(atlas, shapely.box(2, 2, 4, 4), structure_only).apply()
    assert heights_at(atlas.graph, [(3.05, 3.05), (5, 5)], "surface") == pytest.approx([left, 0], nan_ok=True)


@given(st.binary(max_size=50 * VOXEL.itemsize), st.floats(-9000, 9000), st.booleans())
def test_a_submap_is_stored_exactly(data, base, quickly):
    voxels = np.frombuffer(data, VOXEL, len(data) // VOXEL.itemsize).copy()
    seen, bounds = Sighting(2**62, -5, 7), np.resize(np.float32([base, np.nan, 1]), (64, 64))
    found = decode_submap((1, 2), encode_submap(Submap((1, 2), base, 3.0, voxels, None, 7.0, seen, bounds), quickly))
    assert (found.voxels.tolist(), found.base, found.ground_altitude, found.nearest) == (voxels.tolist(), base, 3, 7)
    assert (found.seen, found.upper_bounds.tobytes()) == (seen, bounds.tobytes())
