import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from terrain_recon.geometry.transform import Transform


def test_a_rotation_gives_its_quaternion_also_at_half_a_turn():
    halves = Rotation.from_rotvec(np.pi * np.r_[np.eye(3), [[0.6, -0.8, 0]]])
    for rotation in (*Rotation.from_rotvec(np.random.default_rng(0).normal(0, 2, (50, 3))), *halves):
        found = Transform(rotation.as_matrix(), np.zeros(3)).quaternion
        assert abs(found @ rotation.as_quat()) == pytest.approx(1, abs=1e-12)
        assert found[3] >= 0
