import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_maps import make_graph

from terrain_recon.map.cells import cell_index, cell_span, empty_tile, tile_at
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import heights_at, read_region
from terrain_recon.map.trajectory import steps_driven

keys = st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4)), min_size=1, max_size=30, unique=True)


def graph_of(tiles):
    graph = TileGraph(0.1)
    for key in tiles:
        graph.write(key, empty_tile())
    return graph


def test_cell_edges_lie_on_multiples_of_the_resolution():
    assert [cell_index(x, 0.1) for x in (0.0, 0.3, -0.01, -0.1, 5_500_000.1)] == [0, 3, -1, -1, 55_000_001]
    assert [tile_at(x, -x, 0.1) for x in (0.01, 6.39, 6.41)] == [(0, -1), (0, -1), (1, -2)]
    assert cell_span((-0.2, 0.05, 0.3, 0.25), 0.1) == (-2, 0, 5, 3)


@given(keys)
def test_links_are_undirected_and_join_tiles_that_share_an_edge(tiles):
    graph = graph_of(tiles)
    for key in tiles:
        expected = {other for other in tiles if abs(other[0] - key[0]) + abs(other[1] - key[1]) == 1}
        assert {node.key for node in graph.node(key).neighbors} == expected
    assert (graph.first.key, graph.last_updated.key) == (tiles[0], tiles[-1])


@given(keys)
def test_a_walk_visits_every_tile_once_islands_included(tiles):
    walk = [node.key for node in graph_of(tiles).breadth_first()]
    assert walk[0] == tiles[0]
    assert sorted(walk) == sorted(tiles)


def test_a_walk_goes_outward():
    graph = graph_of([(x, y) for x in range(-2, 3) for y in range(-2, 3)])
    steps = [abs(node.key[0]) + abs(node.key[1]) for node in graph.breadth_first(graph.node((0, 0)))]
    assert steps == sorted(steps)
    assert graph.node((-2, 1)).bounds == pytest.approx((-12.8, 6.4, -6.4, 12.8))


def test_points_off_the_map_have_no_height():
    graph = make_graph(lambda x, y: x, (0, 0, 6, 6))
    assert heights_at(graph, [(1.05, 1), (np.nan, 0), (1e300, 0)]) == pytest.approx([1.05, np.nan, np.nan], nan_ok=True)


def test_small_gaps_are_filled_and_kept_apart_from_measured_cells():
    def lines(x, y):
        return np.where((np.floor(x * 10) % 4 == 0) & (np.abs(x - 8) > 1), 0.2 * x + (y > 6.4), np.nan)

    graph = make_graph(lines, (0, 0, 12.8, 12.8))
    region = read_region(graph, -10, 0, 140, 128, fill=True)
    x, y = np.meshgrid(*region.centers())
    between = (x > 0) & (x < 6.8)
    assert region.height[between] == pytest.approx((0.2 * x + (y > 6.4))[between], abs=1e-5)
    assert np.isnan(region.height[(x < 0) | (np.abs(x - 8) < 1)]).all()
    assert np.array_equal(region.measured, np.isfinite(read_region(graph, -10, 0, 140, 128).height))
    piece = read_region(graph, 61, 60, 7, 9, fill=True)
    assert np.array_equal(piece.height, region.height[60:69, 71:78], equal_nan=True)


def test_the_leap_between_two_drives_is_not_driven():
    rows = np.array([(0, 0, 0, 0), (1, 3, 4, 0), (900, 3, 14, 0), (901, 3, 16, 0), (902, 300, 16, 0)], float)
    assert np.nansum(steps_driven(rows)) == 7
