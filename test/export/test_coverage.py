"""The layer that says how each cell is known."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from scenes import MAST, beams, scan

from terrain_recon import MapBuilder, open_map
from terrain_recon.export.layer_colors import COVERAGE_PALETTE
from terrain_recon.geometry.transform import Transform


def test_a_stored_map_exports_what_is_measured_interpolated_unseen_and_a_possible_drop(tmp_path):
    points = scan(Transform.from_euler((0, 0, MAST)), beams())
    with MapBuilder(
        tmp_path / "quay.terrain", {"mounts.lidar": [0, 0, MAST, 0, 0, 0], "laser.max_range": 12}
    ) as builder:
        builder.add_pose(1.0, (0, 0, 0))
        builder.add_points(1.0, points[points[:, 1] < 3], frame="lidar")
    with open_map(tmp_path / "quay.terrain") as terrain:
        terrain.export(tmp_path / "coverage.tif", layer="coverage")
        terrain.export(tmp_path / "coverage.png", layer="coverage", legend=True)
        assert terrain.check(path=[(0, 2.5), (0, 5)])["possible_drop"][1] == pytest.approx(3, abs=0.2)

    with rasterio.open(tmp_path / "coverage.tif") as raster:
        beneath, water = (value[0] for value in raster.sample([(0, 0), (0, 5)]))
        road = {value[0] for value in raster.sample([(x, 0) for x in np.arange(3, 4.5, 0.1)])}
    assert (np.isnan(beneath), water, road) == (True, 3, {1, 2})
    colors = {tuple(pixel) for pixel in np.array(Image.open(tmp_path / "coverage.png").convert("RGB")).reshape(-1, 3)}
    assert set(COVERAGE_PALETTE.colors.values()) <= colors
