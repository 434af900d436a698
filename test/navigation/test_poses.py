"""Pose sources, interpolation, bad poses and bad stamps."""

import dataclasses
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_poses import TF, apart, feed, mount, reading, straight

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import SECOND, FrameLinks, PoseReading, StampedPose
from terrain_recon.navigation.navigator import Placement
from terrain_recon.simulation.odometry import stamp_of


def place(found):
    assert isinstance(found, Placement), found
    return pytest.approx(found.sensor.translation.tolist(), abs=1e-6)


def on_tf(readings):
    return [FrameLinks((pose,), static=False) for pose in readings]


def test_odometry_a_bare_pose_and_tf_give_the_same_placement():
    lidar = mount("lidar", (1, 0, 2))
    feds = [
        feed([lidar, *straight(3)]),
        feed([lidar, *straight(3, child="")]),
        feed([lidar, *on_tf(straight(3))], TF),
    ]
    for fed in feds:
        assert place(fed.at(1.03, "lidar", force=False)) == [3.06, 0, 2]
        assert (fed.navigator.frame_id, len(fed.finish().poses), fed.warnings) == ("odom", 31, [])


@pytest.mark.parametrize("map_first", [True, False])
def test_tf_alone_gives_poses_in_the_map_frame_whichever_link_comes_first(map_first):
    messages = [mount("base_link", (0, 0, 0.2), parent="base_footprint")]
    for pose in straight(3, child="base_footprint"):
        time = (pose.stamp - stamp_of(0)) / SECOND
        links = [reading(time, (10, time, 0), frame="map", child="odom"), pose]
        wheel = reading(time, yaw=90 * time, frame="base_link", child="wheel")
        messages += on_tf([*links[:: 1 if map_first else -1], wheel])
    fed = feed(messages, TF)
    assert place(fed.at(1.55)) == [13.1, 1.55, 0.2]
    assert fed.navigator.frame_id == "map"


def test_the_mappers_own_display_frames_are_not_the_vehicle():
    ghost = on_tf(straight(2, speed=9, frame="terrain", child="terrain_vehicle"))
    real = on_tf(straight(2, child="rover"))
    fed = feed([message for pair in zip(ghost, real, strict=True) for message in pair], TF)
    assert place(fed.at(1, "rover")) == [2, 0, 0]


@pytest.mark.parametrize("own", ["terrain_vehicle", "terrain_view"])
def test_the_mappers_own_display_frames_are_not_taken_for_a_vehicle_deeper_in_tf(own):
    ghost = on_tf(straight(2, speed=9, frame="terrain", child=own))
    real = on_tf(straight(2, child="rover"))
    fed = feed([mount("odom", parent="map"), *(m for pair in zip(ghost, real, strict=True) for m in pair)], TF)
    assert fed.navigator.body_frame == "rover"
    assert place(fed.at(1, "rover")) == [2, 0, 0]


def test_tf_that_never_moves_is_a_fixed_pose():
    fed = feed([mount("base_link", (5, 0, 0), parent="map"), mount("lidar", (0, 0, 2))], TF)
    assert place(fed.at(7, "lidar")) == [5, 0, 2]


def test_a_frame_waits_for_the_pose_after_it_and_is_extrapolated_only_a_little():
    fed = feed(straight(1))
    assert fed.at(1.05, force=False).may_wait
    assert place(fed.at(1.05)) == [2.1, 0, 0]
    assert place(fed.at(-0.05, force=False)) == [-0.1, 0, 0]
    late = fed.at(2)
    assert (late.reason, late.may_wait) == ("no_pose", False)


def test_a_gap_is_not_bridged_unless_the_vehicle_stood_still():
    moving = [pose for pose in straight(10) if not stamp_of(2) < pose.stamp < stamp_of(7)]
    assert "gap" in feed(moving).at(4).hint
    assert place(feed(moving).at(8)) == [16, 0, 0]
    assert feed(moving).warnings == []
    assert place(feed([reading(time, (1, 2, 0)) for time in (0, 0.1, 0.2, 20, 20.1, 20.2)]).at(9)) == [1, 2, 0]


def test_heading_passes_through_180_degrees_without_a_glitch():
    fed = feed([reading(step / 10, yaw=(173 + 2 * step + 180) % 360 - 180) for step in range(8)])
    for time in np.arange(0, 0.7, 0.025):
        assert apart(math.degrees(fed.at(time).body.yaw), 173 + 20 * time) < 1e-6


def test_utm_sized_coordinates_keep_their_precision():
    fed = feed([reading(step / 10, (500_000.001 + step / 5, 5_500_000.002, 100)) for step in range(20)])
    assert place(fed.at(1.05)) == [500_002.101, 5_500_000.002, 100]


def test_first_pose_puts_the_start_at_the_origin_facing_x():
    poses = [reading(step / 10, (100, 50 + step / 5, 7), yaw=90) for step in range(20)]
    fed = feed(poses, settings={"origin": "first_pose"})
    assert place(fed.at(1)) == [2, 0, 0]
    assert fed.at(1).body.yaw == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("index", [0, 1, 2, 15, 29, 30])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"position": np.array([500.0, 0, 0])}, "outlier"),
        ({"position": np.array([math.nan, 0, 0])}, "not_finite"),
        ({"position": np.array([1e300, 0, 0])}, "not_finite"),
        ({"quaternion": np.zeros(4)}, "bad_quaternion"),
        ({"quaternion": np.full(4, math.nan)}, "bad_quaternion"),
        ({"stamp": 0}, None),
        ({"stamp": stamp_of(1e6)}, None),
    ],
)
def test_one_bad_pose_is_skipped_and_counted(index, change, reason):
    poses = straight(3)
    poses[index] = dataclasses.replace(poses[index], **change)
    fed = feed(poses).finish()
    if change.get("stamp") and index == 30:
        return  # nothing tells it from a pose after a long gap
    assert [stamped.stamp for stamped in fed.poses] == [pose.stamp for pose in poses[:index] + poses[index + 1 :]]
    assert sum(fed.counts["skipped"].values()) == 1
    assert reason is None or fed.counts["skipped"] == {reason: 1}
    assert place(fed.at(index / 10)) == [index / 5, 0, 0]
    assert (fed.warnings, fed.navigator.restarts) == ([], 0)


def test_a_burst_of_stray_poses_is_skipped():
    poses = straight(3)
    poses[10:14] = [reading(step / 10, (step / 5, 300, 0)) for step in range(10, 14)]
    fed = feed(poses).finish()
    assert fed.counts["skipped"] == {"outlier": 4}
    assert place(fed.at(1.2)) == [2.4, 0, 0]


def test_a_frame_that_cannot_wait_is_not_placed_on_a_stray_pose():
    fed = feed([*straight(1), reading(1.1, (500, 0, 0))])
    assert place(fed.at(1.1)) == [2.2, 0, 0]


def test_a_lasting_jump_is_reported_once_and_loses_no_pose():
    fed = feed([reading(step / 10, (step / 5, 40 * (step // 20), 0)) for step in range(60)]).finish()
    assert (len(fed.poses), fed.counts["jumps"], fed.counts["skipped"]) == (60, 2, {})
    assert len(fed.warnings) == 1 and "jumped by 40.0 m" in fed.warnings[0]
    assert place(fed.at(2.55)) == [5.1, 40, 0]
    assert fed.at(1.95).reason == "no_pose"


@pytest.mark.parametrize(("speed", "rate"), [(200, 10), (30, 1), (3, 0.2), (40, 200)])
def test_fast_or_rare_poses_are_no_strays(speed, rate):
    fed = feed(straight(20 / rate, speed, rate)).finish()
    assert (len(fed.poses), fed.warnings) == (21, [])
    assert place(fed.at(10.5 / rate)) == [10.5 * speed / rate, 0, 0]


def test_repeated_and_overtaken_poses_are_skipped():
    poses = straight(2)
    fed = feed([*poses[:8], poses[7], poses[9], poses[8], *poses[10:]]).finish()
    assert (len(fed.poses), fed.counts["skipped"], fed.navigator.restarts) == (20, {"out_of_order": 2}, 0)


@pytest.mark.parametrize("seconds", [1, 60])
@pytest.mark.parametrize("over_tf", [False, True])
def test_a_looping_recording_resets_the_buffers_and_goes_on(seconds, over_tf):
    lap = on_tf(straight(seconds)) if over_tf else straight(seconds)
    fed = feed([mount("lidar"), *lap, *lap, *lap[:8]], *([TF] if over_tf else []))
    assert fed.navigator.restarts == 2
    assert place(fed.at(0.35, "lidar", force=False)) == [0.7, 0, 0]
    assert len(fed.finish().poses) == 2 * len(lap) + 8
    assert len(fed.warnings) == 1


def test_poses_in_a_second_frame_are_skipped_and_named():
    fed = feed([*straight(1), reading(1.05, frame="map")]).finish()
    assert fed.counts["skipped"] == {"other_frame": 1}
    assert "'map'" in fed.warnings[0]


def arrive(fed, seconds, stamp_at):
    """What becomes of the stamps of frames that arrive with each pose."""
    results = []
    for pose in straight(seconds):
        fed.navigator.add("/odom", pose, received=pose.stamp + 777 * SECOND)
        results.append((pose.stamp, fed.navigator.align("/points", stamp_at(pose.stamp), pose.stamp + 777 * SECOND)))
    return results


@pytest.mark.parametrize(("offset", "words"), [(-5, "5.0 s behind"), (5, "5.0 s ahead of")])
def test_stamps_five_seconds_off_are_refused_with_the_cure(offset, words):
    for _, result in arrive(feed(), 10, lambda stamp: stamp + offset * SECOND):
        assert words in result.hint and f"pose.time_offset to {-offset}.00" in result.hint
    cured = feed(settings={"pose.time_offset": -offset})
    assert all(true == result for true, result in arrive(cured, 2, lambda stamp: stamp))


@pytest.mark.parametrize("stamp_at", [lambda stamp: 0, lambda stamp: stamp // SECOND * SECOND])
def test_stamps_of_zero_or_whole_seconds_give_way_to_the_arrival_time(stamp_at):
    fed = feed()
    assert all(true == result for true, result in arrive(fed, 3, stamp_at))
    assert len(fed.warnings) == 1


def test_a_frame_that_is_only_delayed_keeps_its_stamp():
    fed = feed()
    arrive(fed, 12, lambda stamp: stamp)
    assert fed.navigator.align("/points", stamp_of(2.1), stamp_of(12 + 777)) == stamp_of(2.1)


def test_poses_that_were_never_stamped_go_by_their_arrival():
    fed = feed()
    for pose in straight(2):
        fed.navigator.add("/odom", dataclasses.replace(pose, stamp=0), received=pose.stamp)
    assert place(fed.at(1.05)) == [2.1, 0, 0]
    assert len(fed.warnings) == 1


def test_a_backlog_of_frames_is_mapped_with_a_warning():
    fed = feed()
    for pose in straight(10):
        fed.navigator.add("/odom", pose, received=0)
    assert fed.navigator.align("/points", stamp_of(0.1), 0) == stamp_of(0.1)
    assert "come late" in fed.warnings[0]


def test_a_frame_of_the_next_lap_vouches_for_its_first_pose():
    lap = straight(60)
    assert place(feed([*lap, lap[0]]).at(0)) == [0, 0, 0]


def test_a_trajectory_replaces_the_poses_and_is_kept_whole():
    poses = [StampedPose(stamp_of(step), Transform.from_euler((3 * step, 0, 0), yaw=0.1)) for step in range(200)]
    fed = feed([mount("lidar", (0, 0, 2))], PoseInput("trajectory"), trajectory=poses)
    assert fed.navigator.settled
    assert place(fed.at(1.5, "lidar", force=False)) == [4.5, 0, 2]
    assert fed.at(150).body.yaw == pytest.approx(0.1)
    beyond = fed.at(300, force=False)
    assert not beyond.may_wait and "trajectory covers" in beyond.hint


@pytest.mark.parametrize("correction", ["auto", "always"])
def test_a_long_trajectory_is_read_only_around_its_frames_and_places_them_alike(correction):
    steps = [step for step in np.arange(0, 600, 0.1) if not 200 < step < 290]
    poses = [StampedPose(stamp_of(step), Transform.from_euler((3 * step, 0, 0), yaw=0.1)) for step in steps]
    source, settings = PoseInput("trajectory"), {"heading.correction": correction}
    whole, part = (feed((), source, settings, trajectory=poses, gives_poses=gives) for gives in (True, False))
    assert f"{poses[-1].stamp / SECOND:.2f} s" in part.at(-50).hint
    assert part.counts["used"] < len(poses) / 5
    for time in (1.55, 195.05, 199.85, 190, 500.01, 599.8, 3.33, 400):
        assert place(part.at(time)) == whole.at(time).body.translation.tolist()
        assert part.at(time).body.yaw == pytest.approx(whole.at(time).body.yaw, abs=1e-4)
        if time == 599.8:
            assert len(part.navigator._history.track) < len(poses) / 5
    assert "gap" in part.at(250).hint
    assert part.warnings == whole.warnings


def test_a_long_drive_keeps_only_its_last_poses():
    fed = feed(straight(300, rate=5))
    assert fed.at(200).reason == "no_pose"
    assert place(fed.at(280)) == [560, 0, 0]


numbers = st.floats() | st.floats(-3, 3)
wild_poses = st.builds(
    PoseReading,
    st.integers(0, 2**62) | st.integers(0, 40).map(lambda step: stamp_of(step / 10)),
    st.sampled_from(["odom", "", "base_link"]),
    st.sampled_from(["base_link", "", "odom"]),
    st.tuples(numbers, numbers, numbers).map(np.array),
    st.tuples(numbers, numbers, numbers, numbers).map(np.array),
    st.tuples(numbers, numbers, numbers).map(np.array),
    st.tuples(numbers, numbers, numbers).map(np.array),
)


@given(st.lists(wild_poses, max_size=40), st.booleans())
def test_any_poses_give_finite_results_and_a_state_that_json_takes(poses, over_tf):
    fed = feed(on_tf(poses), TF) if over_tf else feed(poses)
    for time in (0, 1.55, 9):
        found = fed.at(time)
        assert np.isfinite(found.sensor.translation).all() if isinstance(found, Placement) else not found.may_wait
    assert all(np.isfinite(stamped.pose.rotation).all() for stamped in fed.finish().poses)
    assert over_tf or len(fed.poses) + sum(fed.counts["skipped"].values()) == len(poses)
    json.dumps([fed.navigator.state(), fed.navigator.report()], allow_nan=False)


def test_a_late_first_frame_on_a_whole_second_is_no_fault_of_its_driver():
    fed = feed([])
    for step in range(5):
        fed.navigator.align("/points", stamp_of(step / 10), stamp_of(0.4 + step / 10))
    assert not fed.warnings
    for step in range(2):
        fed.navigator.align("/points", stamp_of(1), stamp_of(1.4 + step / 10))
    assert "whole seconds" in fed.warnings[0]
