"""What frames that fit nowhere mean for the verdict."""

import numpy as np
import pytest

from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.quality import FrameQuality, QualityLog


@pytest.mark.parametrize(
    ("lost", "has_poses", "verdict"),
    [
        ([50], False, "good"),
        ([50], True, "fair"),  # It is in the map, at a pose that nothing has confirmed.
        ([50, 51], False, "fair"),
        ([50, 60], False, "fair"),
        ([99], False, "fair"),  # The track was not found again.
        (range(1, 99, 2), False, "poor"),
    ],
)
def test_only_a_lone_frame_that_is_left_out_does_no_harm(lost, has_poses, verdict):
    log = QualityLog()
    for index in range(100):
        position = np.array([0.2 * index, 0, 0])
        log.add(FrameQuality(index * SECOND // 10, position, has_poses, lost=index in lost, distance=0.01), print)
    quality = log.report()["quality"]
    assert (quality["verdict"], len(quality["stretches"])) == (verdict, int(verdict != "good"))
