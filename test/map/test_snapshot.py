"""Snapshots of the tiles stay as they were, say what changed between them, and share the rest."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_maps import make_atlas, make_submaps

from terrain_recon.geometry.transform import Transform
from terrain_recon.map import composed_graph
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.copy_on_write import TileIndex
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, MapFile
from terrain_recon.map.region import heights_at
from terrain_recon.map.saver import Saver
from terrain_recon.map.submap import Submap

TWO_TILES = (0, 0, 12.8, 6.4)
WEST, EAST = (3, 3), (9, 3)


def level_ground(height):
    return make_submaps(lambda x, y: 0 * x + height, TWO_TILES)


def heights(tiles):
    return heights_at(tiles, [WEST, EAST]).tolist()


def test_a_snapshot_is_not_changed_by_fusion_a_move_or_a_removal():
    atlas = make_atlas(level_ground(1)[1:])
    atlas.add(active := level_ground(1)[0], 0, active=True)
    before = atlas.graph.snapshot()

    active.height_cells.hypotheses["height"] += 0.5  # in place, as the kernels do
    atlas.touch({(0, 0): 7})
    fused = atlas.graph.snapshot()
    atlas.move({0: Transform.from_euler((0, 0, 2))})
    atlas.replace(1, None)
    moved = atlas.graph.snapshot()

    assert heights(moved) == pytest.approx([3.5, np.nan], abs=0.01, nan_ok=True)
    assert heights(fused) == pytest.approx([1.5, 1], abs=0.01)
    assert heights(before) == pytest.approx([1, 1], abs=0.01)
    assert (before.keys(), moved.keys()) == ([(1, 0), (0, 0)], [(0, 0)])
    assert (before.first.key, moved.first.key) == ((1, 0), (0, 0))
    assert fused.changes_since(before) == ({(0, 0): 7}, {})
    was, now = moved.changes_since(fused).moves[0, 0]
    assert (was.translation[2], now.translation[2]) == (0, 2)
    assert set(moved.changes_since(fused).flips_by_tile) == {(0, 0), (1, 0)}


def test_a_snapshot_keeps_a_submap_that_was_paged_out_and_then_replaced_in_the_file(tmp_path):
    atlas = make_atlas(level_ground(1))
    saver = Saver(atlas, MapFile(MapLock(tmp_path / "a.terrain")), lambda: {"resolution": 0.1}, period=60)
    saver.write()
    before = atlas.graph.snapshot()
    atlas.replace(1, level_ground(4)[0])
    saver.write()
    assert heights(before) == pytest.approx([1, 1], abs=0.01)
    assert heights(atlas.graph.snapshot()) == pytest.approx([4, 1], abs=0.01)
    saver.close(Ending.FINISHED)


def test_a_lag_delays_changes_to_an_active_submap_but_never_a_new_one():
    atlas = Atlas(0.1, 2.0)
    empty = atlas.graph.snapshot(lag=1e6)
    atlas.activate((0, 0), 0.0)
    first = atlas.graph.snapshot(lag=1e6)
    assert list(first.changes_since(empty).flips_by_tile) == first.keys() == [(0, 0)]
    atlas.touch({(0, 0): 3})
    assert atlas.graph.snapshot(lag=1e6).changes_since(first).flips_by_tile == {}
    atlas.touch({(0, 0): 4})
    assert atlas.graph.snapshot().changes_since(first).flips_by_tile == {(0, 0): 7}


def test_distant_submaps_lag_longer_than_near_ones_and_are_copied_together(monkeypatch):
    atlas = Atlas(0.1, 2.0)
    near, far, other = (1, 0), (5, 0), (0, -6)

    def changed_at(now, touched=()):
        monkeypatch.setattr(composed_graph, "time", SimpleNamespace(monotonic=lambda: now))
        atlas.touch(dict.fromkeys(touched, 1))
        snapshots.append(atlas.graph.snapshot(lag=0.05))
        return set(snapshots[-1].changes_since(snapshots[-2]).flips_by_tile)

    snapshots = [atlas.graph.snapshot()]
    for key in (near, far, other):
        atlas.activate(key, 0.0)
    assert changed_at(0.0) == {near, far, other}
    assert changed_at(0.1, touched=[near, far]) == set()
    assert changed_at(0.2) == {near}
    assert changed_at(0.9, touched=[other]) == set()
    assert changed_at(1.0) == {far, other}


def test_a_snapshot_takes_no_more_memory_in_a_larger_map():
    def bytes_for_a_snapshot(side):
        atlas = make_atlas([Submap(key, 0.0, 0.0) for key in np.ndindex(side, side)])
        atlas.activate((0, 0), 0.0)
        before = atlas.graph.snapshot()
        tracemalloc.start()
        atlas.touch({(0, 0): 1})
        assert atlas.graph.snapshot().changes_since(before).flips_by_tile == {(0, 0): 1}
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert bytes_for_a_snapshot(96) < 1.3 * bytes_for_a_snapshot(16)


COORDINATES = st.sampled_from([-513, -512, -1, 0, 15, 16, 511, 512])


@given(st.lists(st.dictionaries(st.tuples(COORDINATES, COORDINATES), st.none() | st.builds(object)), max_size=5))
def test_frozen_indexes_behave_as_copies_of_a_dict(rounds):
    index, plain = TileIndex(), {}
    copies = [(index.freeze(), {})]
    for changes in rounds:
        for key, value in changes.items():
            index.put(key, value)
        plain = {key: value for key, value in (plain | changes).items() if value}
        copies.append((index.freeze(), plain))
    for frozen, expected in copies:
        assert (dict(frozen.items()), len(frozen)) == (expected, len(expected))
        differing = {key for key in plain | expected if plain.get(key) is not expected.get(key)}
        assert {key for key, _, _ in frozen.differences(index)} == differing
