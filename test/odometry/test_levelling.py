"""Finding the ground in a first scan."""

import numpy as np
import pytest

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.levelling import ground_normal


@pytest.mark.parametrize("seed", range(8))
def test_sparse_ground_outvotes_a_slanted_cut_through_dense_walls(seed):
    random = np.random.default_rng(seed)
    ground = np.c_[random.uniform(-18, 18, (150, 2)), random.normal(-1.6, 0.01, 150)]
    # The walls' returns lie on the rings of a few beams, as they do for a spinning lidar.
    corners = np.repeat(random.uniform((2, -10), (16, 10), (8, 2)), 110, axis=0)
    along = np.c_[random.uniform(0, 2, len(corners)), np.zeros(len(corners))]
    walls = np.c_[corners + along, -1.6 + 0.02 * corners[:, 0] + 0.3 * random.integers(0, 6, len(corners))]
    tilt = Transform.from_euler((0, 0, 0), 0.04, -0.03)
    assert ground_normal(tilt.apply(np.r_[ground, walls])) == pytest.approx(tilt.rotation[:, 2], abs=0.003)
