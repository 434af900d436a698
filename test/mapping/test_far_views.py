"""A thing that was seen only from afar has left, if the ground beneath it was later seen from close by."""

import numpy as np
import pytest

from terrain_recon.map.cells import TILE_SHIFT
from terrain_recon.map.compose.occupancy import find_occupied
from terrain_recon.map.submap import CONFIDENT_LOG_ODDS, LEVEL_BITS, SIGMAS, VOXEL, ZERO_LEVEL

CLOSE, FAR = 0.016, 0.06  # m, the standard deviations of a height


def voxels(places, log_odds, sigma, is_ground=False):
    result = np.zeros(len(places), VOXEL)
    result["key"] = [(row << TILE_SHIFT | column) << LEVEL_BITS | ZERO_LEVEL + level for row, column, level in places]
    result["log_odds"] = log_odds
    result["sigma"] = np.searchsorted(SIGMAS, sigma)
    result["ground_share"] = 255 * is_ground
    return result


def is_kept(thing, ground_sigma, without=()):
    cells = [(row, column, 0) for row in range(20) for column in range(20) if (row, column) not in without]
    ground = voxels(cells, CONFIDENT_LOG_ODDS, ground_sigma, is_ground=True)
    return find_occupied(np.concatenate([thing, ground]), 0.1, 0.1)[: len(thing)].tolist()


@pytest.mark.parametrize(("ground_sigma", "expected"), [(CLOSE, False), (FAR, True)])
def test_one_voxel_with_several_far_hits_does_not_confirm_itself(ground_sigma, expected):
    assert is_kept(voxels([(10, 10, 4)], CONFIDENT_LOG_ODDS, FAR), ground_sigma) == [expected]


def test_a_boom_with_several_far_hits_stays():
    boom = voxels([(10, column, 10) for column in range(5, 15)], CONFIDENT_LOG_ODDS, FAR)
    assert all(is_kept(boom, CLOSE))


@pytest.mark.parametrize(("ground_sigma", "expected"), [(CLOSE, False), (FAR, True)])
def test_ground_between_two_scan_lines_counts_as_seen(ground_sigma, expected):
    scan_line = [(10, column) for column in range(20)]
    thing = voxels([(10, column, 4) for column in range(8, 13)], 1, FAR)
    assert is_kept(thing, ground_sigma, without=scan_line) == [expected] * 5
