"""Which of the ground's points in one column gives the cell its height."""

import numpy as np
import pytest

from terrain_recon.map.compose.elevation import BARE_GROUND, POINT, extract_ground

SIGMA = 0.015
ROAD = (1.0, 30)


def ground_height(*heights_and_returns):
    points = np.zeros(len(heights_and_returns), POINT)
    points["z"], returns = np.transpose(heights_and_returns)
    points["x"] = points["y"] = 0.05
    points["sigma"], points["variance"], points["kind"] = SIGMA, SIGMA**2 / returns, BARE_GROUND
    return extract_ground(points, 0.1, 0.0).ground["z"][0, 0]


def test_a_poorer_measurement_of_the_road_makes_no_pit():
    assert ground_height(ROAD, (0.88, 5)) == pytest.approx(1.0)


def test_a_few_returns_from_the_wall_of_a_hole_give_its_depth_and_a_single_one_does_not():
    assert ground_height(ROAD, (0.7, 5)) == pytest.approx(0.7)
    assert ground_height(ROAD, (0.7, 1)) == pytest.approx(1.0)
