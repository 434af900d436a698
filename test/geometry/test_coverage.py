import numpy as np
import pytest
import shapely

from terrain_recon.geometry.coverage import cell_cover, touched_cells

GRID, SIZE = (-7, -4, 15, 11), 0.25
X, Y = np.meshgrid(np.arange(-7, 8) * SIZE, np.arange(-4, 7) * SIZE)
CELLS = shapely.box(X, Y, X + SIZE, Y + SIZE)


@pytest.mark.parametrize("seed", range(20))
def test_the_cover_is_that_of_clipping_each_cell(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(-3, 3, (12, 2))
    tangle = shapely.make_valid(shapely.Polygon(np.round(corners * 4) / 4 if seed % 2 else corners))
    area = tangle.difference(shapely.Point(0, 0).buffer(0.4))
    wanted = shapely.area(shapely.intersection(CELLS, area)) / SIZE**2
    np.testing.assert_allclose(cell_cover(area, GRID, SIZE), wanted, atol=1e-8)


def test_a_shape_far_larger_than_the_grid_costs_no_more():
    assert cell_cover(shapely.Point(0, 0).buffer(1e8), GRID, SIZE).min() == 1


@pytest.mark.parametrize(
    "shape",
    [shapely.LineString([(-9, -3.1), (1.1, 1.3), (0.6, -5)]), shapely.Point(0.3, 0.4), shapely.Point(1, 1).buffer(0.9)],
)
def test_the_touched_cells_are_those_that_the_shape_meets(shape):
    np.testing.assert_array_equal(touched_cells(shape, GRID, SIZE), shapely.intersects(CELLS, shape))
