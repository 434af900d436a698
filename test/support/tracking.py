"""A tracker behind the real front end, with nothing fused, in scenes of boxes."""

import numpy as np
from scenes import START, beams, box, scan

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.rotations import pose_difference, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, Decoded, ImuReading, PoseReading
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import Drop

ODOMETRY, NO_POSES = PoseInput("pose", "/odom"), PoseInput("none")
MAST = Transform.from_euler((0, 0, 1.5))
_PLOTS = [
    (-9, 5, 5),
    (-4, -11, 4),
    (1, 7, 6),
    (6, -9, 3),
    (12, 4, 3),
    (15, -12, 6),
    (21, 6, 5),
    (27, -7, 4),
    (33, 1, 3),
]
YARD = [box((x, x + side), (y, y + side), (0, 4)) for x, y, side in _PLOTS]
CORRIDOR = [box((-500, 500), (y, y + 1), (0, 3)) for y in (-4, 3)]


def weave(time, speed=4.0):
    x = speed * time
    return Transform.from_euler((x, 0.5 * np.sin(x / 4), 0), yaw=np.arctan(np.cos(x / 4) / 8))


def straight(time, speed=4.0):
    return Transform.from_euler((speed * time, 0, 0))


def drifting(time):
    """`weave` as wheels tell it: 5% long, and turning away."""
    pose = Transform.from_euler((0, 0, 0), yaw=0.015 * time) @ weave(time)
    return Transform(pose.rotation, 1.05 * pose.translation)


class Tracked:
    def __init__(self, source=ODOMETRY, settings=None, planar=False, mount=MAST):
        mounts = {"mounts.lidar": [*mount.translation, *mount.euler], "heading.correction": "never"}
        self.settings = Settings().updated(mounts | (settings or {}))
        self.warnings, self.poses, self.dropped = [], {}, []
        self.front = Synchronizer(self.settings, self.warnings.append, keeps_pose_gaps=True)
        self.front.use_inputs(Inputs(source, ("/tf",), **{"scans" if planar else "clouds": ("/points",)}))
        self.tracker = Odometry(self.settings, self.warnings.append)
        self.directions = beams(360, 1, elevations=(0, 0)) if planar else beams(200, 20, elevations=(-0.5, 0.2))
        self._first_frames = []
        self._source, self._mount, self._random = source, mount, np.random.default_rng(0)

    def feed(self, topic, message, time):
        self._take(self.front.feed(Decoded(topic, message, stamp_at(time))))

    def drive(self, frames, path=weave, told=None, world=YARD, imu=None, rolling=False):
        """`told` gives the odometry, `imu` a reading, and `world` may give the boxes, each for a time."""
        for frame in frames:
            for time in (frame + np.arange(4) / 4) / 10:
                if imu:
                    self.feed("/imu", imu(time), time)
                if self._source.kind == "pose":
                    pose = (told or path)(time)
                    reading = PoseReading(stamp_at(time), "odom", "base_link", pose.translation, pose.quaternion)
                    self.feed("/odom", reading, time)
            time = frame / 10
            boxes = world(time) if callable(world) else world
            sectors = np.array_split(np.argsort(np.arctan2(*self.directions.T[1::-1])), 10 if rolling else 1)
            parts = [
                scan(path(time + index / 100) @ self._mount, self.directions[rows], boxes, random=self._random)
                for index, rows in enumerate(sectors)
            ]
            times = np.repeat(np.arange(len(parts)) / 100, [len(part) for part in parts]).astype(np.float32)
            self.feed(
                "/points", Cloud(stamp_at(time), "lidar", np.concatenate(parts), times if rolling else None), time
            )
        return self

    def finish(self):
        self._take(self.front.finish())
        while self._first_frames:
            self._track_first_frames_again()
        return self

    def errors(self, path=weave, from_first=False):
        """The largest error of a position in m, and of an attitude in degrees."""
        first = min(self.poses)
        onto = path(first / 10) @ self.poses[first].inverse() if from_first else Transform.identity()
        steps = np.array([pose_difference(path(frame / 10), onto @ pose) for frame, pose in self.poses.items()])
        return np.linalg.norm(steps[:, :3], axis=1).max(), np.degrees(np.linalg.norm(steps[:, 3:], axis=1).max())

    @property
    def quality(self):
        return self.tracker.report()["quality"]

    def _take(self, frames):
        for placed in frames:
            frame = round((placed.frame.stamp - START) * 10 / SECOND)
            if isinstance(estimate := self.tracker.estimate(placed), Drop):
                self.tracker.count_drop(estimate)
                self.dropped.append(frame)
            else:
                self.tracker.commit(estimate)
                self.last_estimate = estimate
                self.poses[frame] = estimate.frame.body
            if self._first_frames is not None:
                self._first_frames.append(placed)
                if self.tracker.is_initialized:
                    self._track_first_frames_again()

    def _track_first_frames_again(self):
        """As the pipeline's provisional fusion does."""
        frames, self._first_frames = self._first_frames, None
        if frames and (hindsight := self.tracker.hindsight):
            self.tracker.restore(None)
            self.tracker.begin_with(hindsight)
            self.dropped.clear()
            self._first_frames = None if hindsight.is_final else []
            self._take(frames)


def stamp_at(time):
    return START + round(time * SECOND)


def imu_on(path, oriented=True, one_g=9.81, frame="base_link"):
    def read(time):
        before, now, after = (path(time + offset) for offset in (-0.01, 0, 0.01))
        rate = so3_log(before.rotation.T @ after.rotation) / 0.02
        acceleration = (before.translation - 2 * now.translation + after.translation) / 0.01**2
        force = (acceleration / 9.81 + (0, 0, 1)) @ now.rotation * one_g
        return ImuReading(stamp_at(time), frame, now.quaternion if oriented else None, rate, force)

    return read


class LowBeams(Tracked):
    """A drive with a lidar whose beams all point 0.3° lower than its driver says."""

    def feed(self, topic, message, time):
        if isinstance(message, Cloud):
            message.points[:, 2] -= np.radians(0.3) * np.hypot(*message.points[:, :2].T)
        super().feed(topic, message, time)
