"""Poses as misconfigured robots publish them."""

import dataclasses
import math

import numpy as np
import pytest
from made_poses import FIXES, GNSS, TF, apart, as_gnss, feed, mount, reading, straight

from terrain_recon.cli.info import _tree_lines
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, FrameLinks, ImuReading
from terrain_recon.simulation.odometry import stamp_of

NED = Transform.from_euler((0, 0, 0), math.pi, 0, math.pi / 2)
FRD = Transform.from_euler((0, 0, 0), math.pi)


def northward(seconds):
    return [reading(step / 10, (0, step / 5, 0), yaw=90) for step in range(seconds * 10)]


def test_an_imu_that_never_leaves_the_identity_gives_way_to_the_course():
    livox = {"quaternion": np.array([0, 0, 0, 1.0]), "acceleration": np.array([0, 0, 1.0])}
    messages = (dataclasses.replace(m, **livox) if isinstance(m, ImuReading) else m for m in as_gnss(northward(6)))
    fed = feed(messages, GNSS).finish()
    assert len(fed.poses) == 60 and apart(fed.headings, 90).max() < 1


@pytest.mark.parametrize(("status", "used"), [(-2, 30), (-1, 0)])
def test_fixes_with_a_status_that_was_never_set_are_used(status, used):
    fixes = (dataclasses.replace(fix, status=status) for fix in as_gnss(northward(3), imu=False))
    assert len(feed(fixes, FIXES).finish().poses) == used


@pytest.mark.parametrize("frame", ["odom_ned", "flipped"])
def test_poses_with_z_down_are_turned_upright(frame):
    def given(true):
        pose = NED @ Transform.from_quaternion(true.position, true.quaternion) @ FRD
        place = {"position": pose.translation, "quaternion": pose.quaternion}
        return dataclasses.replace(true, frame=frame, child_frame="frd", **place)

    links = [mount("frd", roll=180), mount("lidar", (0, 0, 2))]
    links += [mount(frame, parent="odom", roll=180, yaw=90)] * (frame == "flipped")
    fed = feed([*links, *map(given, northward(3))]).finish()
    assert (fed.navigator.frame_id, fed.navigator.body_frame) == ("odom", "base_link")
    assert fed.at(2, "lidar").sensor.apply((1, 0, 0)) == pytest.approx((0, 5, 2))


@pytest.mark.parametrize("every", [1, 5])
def test_two_publishers_of_one_pose_are_named(every):
    rival = [reading(step / 10 + 0.05, (step / 5 + 0.1, 0.8, 0)) for step in range(0, 60, every)]
    poses = sorted(straight(6) + rival, key=lambda pose: pose.stamp)
    assert "two tracks 0.8 m apart" in feed(poses).navigator.problems["poses_conflict"]
    assert "poses_conflict" in feed((FrameLinks((pose,), False) for pose in poses), TF).navigator.problems


def test_a_frame_with_two_parents_is_named():
    both = (pose for pair in zip(straight(2), straight(2, frame="map"), strict=True) for pose in pair)
    assert "two parents" in feed((FrameLinks((pose,), False) for pose in both), TF).navigator.problems["poses_conflict"]


def test_noisy_poses_are_no_conflict():
    noise = np.random.default_rng(0).normal(0, 0.5, (601, 3))
    poses = [dataclasses.replace(p, position=p.position + n) for p, n in zip(straight(60), noise, strict=True)]
    assert not feed(poses).navigator.problems


@pytest.mark.parametrize(("later", "words"), [([], "stopped at"), ([math.nan] * 3, "NaN")])
def test_poses_that_stop_or_turn_nan_are_not_put_down_to_the_clocks(later, words):
    fed = feed()
    for step in range(80):
        stamp = stamp_of(step / 10)
        if step < 20 or later:
            fed.navigator.add("/odom", reading(step / 10, (step / 5, 0, 0) if step < 20 else later), stamp)
        fed.navigator.align("/points", stamp, stamp)
    assert words in (hint := fed.at(7).hint) and "time_offset" not in hint


@pytest.mark.parametrize(("pace", "cure", "no_cure"), [(0.6, "use_sim_time", "offset"), (1, "uncertain", "sim_time")])
def test_simulated_time_is_told_from_an_offset(pace, cure, no_cure):
    fed, said = feed(), []
    for step, pose in enumerate(straight(6)):
        fed.navigator.add("/odom", pose, pose.stamp)
        said.append(fed.navigator.align("/points", round((50 + pace * step / 10) * SECOND), pose.stamp))
    hints = [refusal.hint for refusal in said if not refusal.is_guess]
    assert hints and all(cure in hint and no_cure not in hint for hint in hints)


def test_a_chain_of_frames_up_to_the_limit_is_followed_and_more_are_left_out():
    links = [reading(0, (0, 0, 1e-3), frame=f"f{n}" if n else "base_link", child=f"f{n + 1}") for n in range(10_001)]
    fed = feed([FrameLinks(tuple(links), True), *straight(1)]).finish()
    assert fed.at(0.5, "f10000").sensor.translation[2] == pytest.approx(10)
    assert "limit of 10,000 frames" in fed.warnings[0]
    lines = list(_tree_lines([{"parent": at.frame, "child": at.child_frame, "static": True} for at in links]))
    assert len(lines) == 10_002 and max(map(len, lines)) < 100


@pytest.mark.parametrize("sideways", [3.5, -4.0, 12.0])
def test_fixes_that_jump_for_good_give_one_warning_and_no_pose_in_between(sideways):
    track = [reading(step / 10, (0.4 * step, sideways * (step > 25), 0)) for step in range(60)]
    fed = feed(as_gnss(track), GNSS).finish()
    assert (fed.counts["used"], fed.counts["jumps"], len(fed.warnings)) == (60, 1, 1)
