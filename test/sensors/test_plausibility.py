"""The check of the first frames: what is wrong is named, and what is merely unusual is not."""

import json
import math

import numpy as np
import pytest
from made_messages import write_ros2
from scenes import START, beams, box, ranges, scan

from benchmarks.trials import draw_trial
from terrain_recon.cli.info import info
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.inputs import CameraTopics, Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Decoded, FrameLinks, Picture, PoseReading
from terrain_recon.pipeline.synchronizer import Synchronizer

ODOMETRY = PoseInput("pose", "/odom")
SHEDS = [box((x, x + 1.5), (y, y + 1.5), (0, 1.5)) for x, y in ((3, 3), (-2, -5), (8, -4), (12, 4), (7, 6), (15, -6))]
ROOM = [box((-9, 20), (-9, 9), (2.6, 3)), *(box((-9, 20), (y, y + 1), (0, 3)) for y in (-4, 3))]
DOWNWARD, UPWARD = beams(240, 20, elevations=(-0.5, 0.05)), beams(240, 20, elevations=(-0.12, 0.9))
LEVEL = beams(720, 1, elevations=(0, 0))


def at(x=0.0, z=0.0, **degrees):
    return Transform.from_euler((x, 0, z), **{name: math.radians(angle) for name, angle in degrees.items()})


ROOF, OPTICAL, SAME = at(0.2, 1.4), at(roll=-90, yaw=-90), at()


def link(stamp, parent, child, pose):
    return PoseReading(stamp, parent, child, pose.translation, pose.quaternion)


def drive(sense, mounts, world=SAME, told=lambda pose: pose):
    """10 m along x. `sense` gives the topics and messages of a stamp and the vehicle's true pose."""
    links = tuple(link(START, "base_link", frame, pose) for frame, pose in mounts.items())
    yield Decoded("/tf_static", FrameLinks(links, True), START)
    for step in range(14):
        stamp, pose = START + step * SECOND // 4, at(0.8 * step)
        yield Decoded("/odom", link(stamp, "odom", "base_link", world @ told(pose)), stamp)
        yield from (Decoded(topic, message, stamp) for topic, message in sense(stamp, pose))


def lidar(mount=ROOF, directions=DOWNWARD, boxes=SHEDS, slope=0.0, topic="/points", frame="lidar"):
    return lambda stamp, pose: [(topic, Cloud(stamp, frame, scan(pose @ mount, directions, boxes, slope)))]


def depth_camera(mount, centre=(39.5, 29.5), focal=50.0):
    v, u = np.mgrid[:60, :80].reshape(2, -1)
    rays = np.c_[(u - 39.5) / 50, (v - 29.5) / 50, np.ones(u.size)]
    k = np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])

    def sense(stamp, pose):
        camera = pose @ mount @ OPTICAL
        depths = ranges(camera.translation, rays @ camera.rotation.T, SHEDS).reshape(60, 80).astype(np.float32)
        info = Calibration(stamp, "camera", 80, 60, k, np.zeros(5), "plumb_bob", np.eye(3), k @ np.eye(3, 4))
        return [("/info", info), ("/depth", Picture(stamp, "camera", depths, "32FC1"))]

    return sense


def run(messages, **sensors):
    warnings = []
    front = Synchronizer(Settings().updated({"heading.correction": "never"}), warnings.append)
    front.use_inputs(Inputs(ODOMETRY, ("/tf_static",), **(sensors or {"clouds": ("/points",)})))
    frames = [placed for message in messages for placed in front.feed(message)] + [*front.finish()]
    assert warnings == list(front.problems.values())
    return front, frames


def problems(messages, **sensors):
    return run(messages, **sensors)[0].problems


@pytest.mark.parametrize(
    "messages",
    [
        drive(lidar(), {"lidar": ROOF}),
        drive(lidar(), {"lidar": ROOF}, world=at(pitch=-30, roll=15)),
        drive(lidar(slope=0.6), {"lidar": ROOF}),
        drive(lidar(at(0, 1.4, roll=180), UPWARD), {"lidar": at(0, 1.4, roll=180)}),
        drive(lidar(directions=UPWARD, boxes=ROOM), {"lidar": ROOF}),
        drive(lidar(at(0, 0.3), LEVEL), {"lidar": at(0, 0.3)}),
        drive(lidar(at(0, 1, pitch=25), LEVEL), {"lidar": at(0, 1, pitch=25)}),
    ],
    ids=["plain", "on a hill", "before a hill", "hung", "under a ceiling", "level 2D", "tilted 2D"],
)
def test_a_healthy_drive_gets_no_warning(messages):
    assert problems(messages) == {}


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        (at(roll=180), "overhead"),
        (at(roll=90), "like a wall"),
        (at(pitch=10), "leans 10 degrees"),
        (at(roll=15), "leans 15 degrees"),
        (at(yaw=90), "askew"),
        (at(yaw=180), "askew"),
    ],
)
def test_a_wrong_mount_is_named(turn, words):
    found = problems(drive(lidar(), {"lidar": ROOF @ turn}))
    assert list(found) == ["axes"] and words in found["axes"] and "mounts.lidar" in found["axes"]


def test_poses_in_another_unit_conflict_with_the_scans():
    feet = drive(lidar(), {"lidar": ROOF}, told=lambda pose: at(pose.translation[0] / 0.3048))
    assert list(problems(feet)) == ["poses_conflict"]


@pytest.mark.parametrize("seed", [0, 37], ids=["rings on a hillside", "a car ahead in rain"])
def test_what_travels_with_the_vehicle_does_not_speak_against_the_poses(seed):
    trial, _ = draw_trial(seed)
    trial.length = 10.0
    assert problems(trial) == {}


def test_points_past_the_range_name_its_setting():
    assert "laser.max_range" in problems(drive(lidar(at(0, 30)), {"lidar": at(0, 30)}))["range"]


def test_a_cameras_body_frame_and_stale_intrinsics_are_told_apart():
    mount, depths = at(0.3, 1, pitch=20), (CameraTopics("/depth", "/info"),)
    assert problems(drive(depth_camera(mount), {"camera": mount @ OPTICAL}), depths=depths) == {}
    found = problems(drive(depth_camera(mount), {"camera": mount}), depths=depths)
    assert "mounts.camera to [0.3, 0, 1, -1.92, 0, -1.571]" in found["axes"]
    stale = depth_camera(mount, (20, 15), 25)
    assert list(problems(drive(stale, {"camera": mount @ OPTICAL}), depths=depths)) == ["intrinsics"]


@pytest.mark.parametrize("rear", [at(-0.5, 0.9), at(0.2, 1.4, yaw=180)])
def test_two_lidars_under_one_frame_id_disagree(rear):
    def both(frame):
        front, back = lidar(), lidar(rear, topic="/rear", frame=frame)
        return drive(lambda *now: front(*now) + back(*now), {"lidar": ROOF, "rear": rear})

    assert problems(both("rear"), clouds=("/points", "/rear")) == {}
    assert "both carry" in problems(both("lidar"), clouds=("/points", "/rear"))["sensors_disagree"]


def test_info_gives_the_cause(tmp_path, capsys):
    write_ros2(tmp_path / "bag", map(serialized, drive(lidar(), {"lidar": ROOF @ at(roll=180)})))
    info(tmp_path / "bag", as_json=True)
    facts = json.loads(capsys.readouterr().out)
    assert facts["causes"] == ["axes"] and "overhead" in facts["problems"][0]


def test_point_times_from_0_to_1_are_shares_of_the_period():
    def sense(stamp, pose):
        points = scan(pose @ ROOF, DOWNWARD[:1000])
        return [("/points", Cloud(stamp, "lidar", points, np.linspace(0, 1, 1000, dtype=np.float32)))]

    _, frames = run(drive(sense, {"lidar": ROOF}))
    assert [placed.frame.content.cloud.times[-1] for placed in frames] == pytest.approx([0.25] * 14)


def test_frames_wait_for_a_late_static_transform():
    mount, *messages = drive(lidar(), {"lidar": ROOF})
    _, frames = run([*messages, mount])
    assert [placed.sensor.translation[2] for placed in frames] == pytest.approx([1.4] * 14)
