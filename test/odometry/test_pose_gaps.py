"""Scans that come while the given poses have a gap."""

import numpy as np
import pytest
from tracking import Tracked, drifting, weave

from terrain_recon.geometry.rotations import pose_difference


class PosesPause(Tracked):
    """A drive whose poses stop after 2.5 s, until `until` seconds."""

    until = 5.5

    def feed(self, topic, message, time):
        if topic != "/odom" or not 2.5 < time < self.until:
            super().feed(topic, message, time)


def error_at(run, frame):
    return np.linalg.norm(pose_difference(weave(frame / 10), run.poses[frame])[:3])


@pytest.mark.parametrize("rolling", [False, True])
def test_scans_carry_the_track_through_a_gap_and_exact_poses_are_kept_after_it(rolling):
    run = PosesPause().drive(range(70), rolling=rolling).finish()
    assert len(run.poses) == 70
    assert run.errors()[0] < 0.1
    assert max(error_at(run, frame) for frame in range(56, 70)) < 0.02
    assert ["poses have a gap" in warning for warning in run.warnings] == [True]
    assert run.quality["verdict"] == "good"


def test_wheel_odometry_is_still_corrected_after_a_gap():
    run = PosesPause().drive(range(70), told=drifting).finish()
    assert len(run.poses) == 70
    assert run.errors()[0] < 0.3


def test_a_drive_whose_poses_never_return_is_mapped_to_its_end():
    run = PosesPause()
    run.until = np.inf
    run.drive(range(70)).finish()
    assert len(run.poses) == 70
    assert run.errors()[0] < 0.15


def test_scans_of_bare_ground_are_not_placed_by_a_guess():
    run = PosesPause().drive(range(70), world=[]).finish()
    assert set(range(29, 52)).isdisjoint(run.poses)
    assert set(range(55, 70)) <= set(run.poses)
    assert run.errors()[0] < 0.1
