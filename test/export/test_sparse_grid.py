"""Interpolation in a grid that has holes."""

import numpy as np

from terrain_recon.export.change.sparse_grid import SparseGrid


def test_a_regular_grid_of_places_gets_what_each_place_would_alone():
    random = np.random.default_rng(0)
    points = np.array([point for point in np.ndindex(6, 5) if point != (2, 3)]) - 2
    grid = SparseGrid(points, random.normal(size=(len(points), 3)), spacing=2.5, first=0.3)
    xs = np.linspace(-7, 9, 23)
    ys = np.linspace(-4, 6.1, 17)
    alone = grid.at(np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)).reshape(17, 23, 3)
    assert 0 < np.isnan(alone).mean() < 0.8
    np.testing.assert_allclose(grid.at_crossings(xs, ys), alone, atol=1e-12)
