from collections import Counter

import numpy as np
import pytest
from made_maps import make_graph
from mesh_checks import sample_meshes

from terrain_recon.map.region import read_region
from terrain_recon.mesh.photo_colors import camera_colors
from terrain_recon.mesh.shading import base_colors, shade
from terrain_recon.mesh.triangulation import triangulate


def shaded_colors(region):
    return shade(region, base_colors(region))


def rough(x, y):
    noise = np.random.default_rng(1).normal(0, 0.008, x.shape)
    return np.sin(x / 2) * np.cos(y / 3) + 0.15 * (y > 0.4 * x + 1) + noise


def holed(x, y):
    speckle = (np.random.default_rng(2).random(x.shape) < 0.3) & (x < -3)
    return np.where((np.hypot(x - 2, y - 3) < 1.5) | speckle, np.nan, rough(x, y))


def stripes(x, y):
    return np.where((np.abs(x - y) < 0.15)[..., None], (250, 250, 250), (60, 70, 80))


def region_of(height, columns=150, rows=131):
    return read_region(make_graph(height, (-6, -4, 10, 10), color=stripes), -60, -40, columns, rows)


@pytest.mark.parametrize("tolerance", [0.0, 0.02, 0.05, 0.3])
def test_every_cell_is_within_the_tolerance(tolerance):
    region = region_of(rough)
    for side in sample_meshes([triangulate(region, tolerance)], region):
        assert np.abs(side[..., 0] - region.height).max() <= tolerance + 1e-5


def test_exactly_the_squares_with_three_known_corners_are_covered():
    region = region_of(holed)
    mesh = triangulate(region, 0.05)
    known = np.isfinite(region.height).astype(int)
    corners = known[1:, 1:] + known[1:, :-1] + known[:-1, 1:] + known[:-1, :-1]
    a, b, c = mesh.vertices[mesh.triangles].astype(float).transpose(1, 0, 2)
    areas = np.cross(b - a, c - a)[:, 2] / 2
    assert areas.min() > 0
    assert areas.sum() == pytest.approx(0.01 * ((corners == 4).sum() + (corners == 3).sum() / 2), rel=1e-5)
    assert np.isnan(sample_meshes([mesh], region)[0][..., 0][known == 0]).all()


def test_flat_ground_takes_few_triangles_and_keeps_a_painted_line():
    region = region_of(lambda x, y: 0.1 * x)
    plain, painted = triangulate(region, 0.02), triangulate(region, 0.02, color_tolerance=10)
    assert len(plain.triangles) < len(painted.triangles) < 0.15 * 2 * region.height.size
    assert np.abs(sample_meshes([painted], region)[0][..., 1:] - region.color).max() <= 10.01


def test_pieces_that_share_a_column_join_edge_to_edge():
    graph = make_graph(rough, (0, 0, 14, 7))
    edges = Counter()
    for ix, tolerance in ((0, 0.02), (64, 0.2)):
        mesh = triangulate(read_region(graph, ix, 0, 65, 65), tolerance)
        cells = ((mesh.vertices[:, :2] + mesh.origin) / 0.1).astype(int)
        for triangle in cells[mesh.triangles].tolist():
            edges.update(frozenset((tuple(triangle[i - 1]), tuple(triangle[i]))) for i in range(3))
    open_ends = [point for edge, count in edges.items() if count != 2 for point in edge]
    assert all(x in (0, 128) or y in (0, 64) for x, y in open_ends)


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (2, 2)])
def test_tiny_regions_give_valid_meshes(size):
    assert len(triangulate(region_of(rough, *size), 0.05).triangles) == (2 if size == (2, 2) else 0)


def test_shading_is_the_same_in_any_rectangle():
    graph = make_graph(holed, (-6, -4, 10, 10))
    whole, part = (shaded_colors(read_region(graph, i, i, n, n)) for i, n in ((-30, 100), (-10, 50)))
    assert np.array_equal(whole[21:69, 21:69], part[1:-1, 1:-1])


def test_level_ground_keeps_its_colour_and_slopes_are_lit_from_the_north_west():
    level, facing, away = (region_of(lambda x, y, s=s: s * (x - y)) for s in (0, 0.3, -0.3))
    assert np.array_equal(shaded_colors(level), level.color)
    assert shaded_colors(facing).mean() > level.color.mean() > shaded_colors(away).mean()
    assert len(np.unique(base_colors(facing, "height").reshape(-1, 3), axis=0)) > 50


def test_ground_that_no_camera_saw_is_gray_by_its_intensity_but_a_lone_cell_is_not():
    region = region_of(lambda x, y: 0.0)
    region.has_color[10, 100] = region.has_color[50:, :20] = False
    region.intensity[55:, :10], region.intensity[55:, 10:20] = 0.1, 0.8
    colors = base_colors(region)
    assert np.array_equal(colors[10, 100], region.color[10, 101])
    assert np.ptp(colors[52:, :18], axis=-1).max() < 8
    assert colors[56, 5, 0] + 30 < colors[53, 5, 0] < colors[56, 15, 0] - 30


def painted_where(is_painted):
    region = region_of(lambda x, y: 0.0)
    region.color[:] = (40, 160, 40)
    region.has_color[:] = is_painted(*np.indices(region.height.shape))
    return region


def test_a_mesh_shows_the_photo_between_far_scan_lines():
    region = painted_where(lambda row, column: (row + column) % 10 == 0)
    assert (camera_colors(region)[15:-15, 15:-15] == (40, 160, 40)).all()


def test_a_mesh_shows_no_photo_in_specks_nor_where_a_car_stood_nor_past_its_edge():
    def is_painted(row, column):
        return ((column < 60) & ~((abs(row - 30) < 9) & (abs(column - 30) < 20))) | ((row == 30) & (column == 90))

    colors = camera_colors(painted_where(is_painted))
    assert np.ptp(colors[25:36, 15:46], axis=-1).max() < 8
    assert np.ptp(colors[:, 61:], axis=-1).max() < 8
    assert (colors[:15, :58] == (40, 160, 40)).all()


def test_a_photo_does_not_fade_where_the_map_ends():
    region = painted_where(lambda row, column: row == 30)
    region.height[~region.has_color] = np.nan
    assert (camera_colors(region)[30] == (40, 160, 40)).all()
