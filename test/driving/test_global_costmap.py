import dataclasses

import numpy as np
import pytest
from made_maps import make_atlas, make_submaps

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.global_costmap import MOST_CELLS, GlobalCostmap
from terrain_recon.driving.local_costmap import LocalCosts
from terrain_recon.driving.window import read_window
from terrain_recon.geometry.transform import Transform

VEHICLE = VehicleSettings()


def with_rock(x0, y0):
    return lambda x, y: 0.3 * (np.hypot(x - x0, y - y0) < 0.4)


def read_all(grid, atlas, vehicle=VEHICLE):
    grid.follow(atlas.graph.snapshot(), vehicle, [], (0.0, 0.0))
    while not grid.is_complete:
        grid.read_a_block()
    return grid


def cost(grid, x, y):
    column, row = np.floor(np.array([x, y]) / grid.cell_size).astype(int) - grid.corner
    return grid.costs[row, column]


@pytest.mark.parametrize("far", [300, 5000, 2_000_000])
def test_a_growing_map_is_coarsened_and_loses_no_obstacle(far):
    atlas = make_atlas(make_submaps(with_rock(-3, 2), (-10, -10, 10, 10)))
    grid = read_all(GlobalCostmap(0.1), atlas)
    assert (grid.scale, cost(grid, -3, 2), cost(grid, 5, 5), cost(grid, 20, 0)) == (1, 100, 0, -1)
    for submap in make_submaps(with_rock(far + 5, 105), (far, 100, far + 10, 110)):
        atlas.add(submap, 0)
    read_all(grid, atlas)
    assert grid.scale > 1 and grid.costs.size <= MOST_CELLS and max(grid.costs.shape) < 2**15
    assert (cost(grid, -3, 2), cost(grid, far + 5, 105), cost(grid, far / 2, 0)) == (100, 100, -1)


def test_other_limits_hold_for_the_whole_map():
    atlas = make_atlas(make_submaps(with_rock(-3, 2), (-10, -10, 10, 10)))
    grid = read_all(GlobalCostmap(0.1), atlas)
    assert read_all(grid, atlas, dataclasses.replace(VEHICLE, max_step=0.6, max_slope=80)).costs.max() < 100


def test_what_is_seen_now_is_laid_over_the_map_however_odometry_is_turned():
    grid = read_all(GlobalCostmap(0.1), make_atlas(make_submaps(with_rock(-3, 2), (-10, -10, 10, 10))))
    today = make_atlas(make_submaps(with_rock(2, -1), (-10, -10, 10, 10))).graph
    map_from_poses = Transform.from_euler((40, -7, 0), yaw=0.7)
    window = read_window(today, Transform.identity(), map_from_poses, 160, VEHICLE)
    grid.paste(LocalCosts(window.costs(), window, None), map_from_poses)
    rows, columns = np.nonzero(grid.costs == 100)
    blocked = (np.column_stack([columns, rows]) + grid.corner + 0.5) * grid.cell_size
    assert len(blocked) > 40
    assert np.linalg.norm(blocked - (2, -1), axis=1).max() < 0.7
