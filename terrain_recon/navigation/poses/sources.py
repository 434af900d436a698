"""Turns pose messages, or fixes with an IMU, into checked samples in stamp order."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Callable

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Fix, PoseReading
from terrain_recon.navigation.poses.course import CourseAttitude
from terrain_recon.navigation.poses.geodesy import UtmZone, on_sphere
from terrain_recon.navigation.poses.imu import MAX_GAP, Imu
from terrain_recon.navigation.poses.outlier_gate import CandidatePose, OutlierGate
from terrain_recon.navigation.rotations import (
    FORWARD,
    NO_ROTATION,
    ZERO,
    Quaternion,
    Vector,
    finite,
    inverse,
    multiply,
    rotate,
    turned,
    unit,
)
from terrain_recon.navigation.sample import PoseSample
from terrain_recon.navigation.tf.tree import VEHICLE_FRAMES, FrameTree, is_named
from terrain_recon.navigation.tf.upright import Upright

PATIENCE = SECOND // 2  # how long a pose waits for its IMU reading or its mounts
_FIXES_BEFORE_THE_IMU = 2  # These give no warning, since one live topic connects a little before the other.
_MAX_ALTITUDE = 100_000.0  # m
_STATUS_NOT_SET = -2  # NavSatStatus's default since Jazzy


class Source:
    """Gates readings for outliers, then holds each until the IMU has caught up, so that arrival order is immaterial."""

    def __init__(self, tree: FrameTree, has_imu: bool, warn: Callable[[str], None]) -> None:
        self.frame = ""  # in which the poses are given
        self.child_frame = ""
        self.imu = Imu()
        self.skipped: Counter[str] = Counter()
        self.gate = OutlierGate(self.skipped, warn)
        self._tree = tree
        self._has_imu = has_imu
        self._warn = warn
        self._waiting: deque[CandidatePose] = deque()
        self._first_stamp: int | None = None
        self._last_stamp = 0
        self._mounts: dict[str, tuple[Transform, Quaternion, Vector]] = {}

    @property
    def body(self) -> str:
        """The frame whose pose the samples give."""
        return self.child_frame or self._tree.vehicle

    def release(self) -> list[PoseSample]:
        """Return the samples that have all they need."""
        samples = []
        while self._waiting and not self._must_wait(self._waiting[0].stamp):
            samples += self._complete(self._waiting.popleft())
        return samples

    def flush(self, until: int | None = None) -> list[PoseSample]:
        """Return the waiting samples, at the end or because a frame with the stamp `until` can wait no longer."""
        self._waiting += self.gate.flush(until)
        waiting = self._waiting
        self._waiting = deque()
        return [sample for candidate in waiting for sample in self._complete(candidate)]

    def start_over(self) -> None:
        """Prepare for the same readings to come again."""
        self.skipped.clear()
        self.gate = OutlierGate(self.skipped, self._warn)

    def attitude(self, stamp: int) -> Quaternion | None:
        """Return the sensed attitude at a stamp, if this source knows it more often than the position."""
        return None

    def _offer(self, candidate: CandidatePose) -> None:
        self._waiting += self.gate.add(candidate)

    def _must_wait(self, stamp: int) -> bool:
        """Return whether the IMU's reading or the mounts for a pose at this stamp may still come."""
        if self._first_stamp is None:
            self._first_stamp = stamp
        now = max(self._waiting[-1].stamp, self.imu.newest or 0)
        if not self._has_imu or not 0 <= now - stamp < PATIENCE or self._waiting[-1].stamp < stamp:
            return False
        if 0 <= now - self._first_stamp < PATIENCE and not self._has_mounts():
            return True
        return self.imu.newest is not None and 0 < stamp - self.imu.newest <= MAX_GAP

    def _has_mounts(self) -> bool:
        return self.imu.newest is not None and self._mount(self.imu.frame) is not None

    def _mount(self, frame: str) -> tuple[Quaternion, Vector] | None:
        """Return a frame's rotation and position on the body, if TF or the settings give them."""
        pose = self._tree.mount(self.body, frame or self.body)
        if pose is None:
            return None
        if frame not in self._mounts or self._mounts[frame][0] is not pose:
            self._mounts[frame] = (pose, unit(pose.quaternion) or NO_ROTATION, finite(pose.translation) or ZERO)
        return self._mounts[frame][1:]

    def _complete(self, candidate: CandidatePose) -> list[PoseSample]:
        """Make the sample of a reading that has passed the gate, with the gyro's rate of turn."""
        since = max(self._last_stamp, candidate.stamp - SECOND)
        self._last_stamp = candidate.stamp
        sample = self._sample(candidate)
        if sample is None:
            return []
        sample.jumped = candidate.jumped
        if rate := self.imu.mean_rate(since, candidate.stamp):
            sample.yaw_rate = self._vertical_rate(sample, rate)
        return [sample]

    def _vertical_rate(self, sample: PoseSample, rate: Vector) -> float:
        """Return the part of the IMU's angular velocity that is about the world's vertical."""
        if mount := self._mount(self.imu.frame):
            return rotate(multiply(sample.quaternion, mount[0]), rate)[2]
        # With no mount, the IMU's own attitude tells which way is up; a turn shows on some axis in any case.
        attitude = self.imu.attitude(sample.stamp)
        return rotate(attitude, rate)[2] if attitude else max(rate, key=abs)

    def _sample(self, candidate: CandidatePose) -> PoseSample | None:
        raise NotImplementedError


class PoseSource(Source):
    """Takes Odometry, PoseStamped and PoseWithCovarianceStamped messages."""

    # A twist that has only ever been zero was never filled in.
    _has_velocity = False
    _has_rate = False
    _upright: Upright | None = None

    def add(self, reading: PoseReading) -> None:
        position = finite(reading.position)
        if position is None or unit(reading.quaternion) is None:
            self.skipped["not_finite" if position is None else "bad_quaternion"] += 1
            return
        if not self.frame:
            self._given = (reading.frame, reading.child_frame)
            self._upright = Upright.of(reading, self._tree)
            if self._upright:
                self._warn(f"The poses in {reading.frame!r} have z down, so the map is in {self._upright.frame!r}.")
        if self._upright and (reading.frame, reading.child_frame) == self._given:
            reading = self._upright.apply(reading)
            position = finite(reading.position) or position
        if not self.frame:
            self.frame = reading.frame or "map"
            self.child_frame = reading.child_frame
            self._tree.set_body(self.child_frame)
        if reading.frame not in ("", self.frame) or reading.child_frame not in ("", self.child_frame):
            self.skipped["other_frame"] += 1
            self._warn(
                f"Poses of {reading.child_frame!r} in {reading.frame!r} are skipped, since the first was of "
                f"{self.child_frame!r} in {self.frame!r}. Check that one node alone publishes the pose topic."
            )
            return
        self._offer(CandidatePose(reading.stamp, position, reading))

    def _sample(self, candidate: CandidatePose) -> PoseSample:
        reading: PoseReading = candidate.reading
        sample = PoseSample(candidate.stamp, candidate.position, unit(reading.quaternion) or NO_ROTATION)
        # The pose may be that of a sensor which does not face forward.
        vehicle = None if is_named(self.body, VEHICLE_FRAMES) else self._mount(VEHICLE_FRAMES[0])
        axes = vehicle[0] if vehicle else NO_ROTATION
        sample.at_vehicle = is_named(self.body, VEHICLE_FRAMES)
        sample.forward = rotate(axes, FORWARD)
        if (velocity := finite(reading.linear_velocity)) and (any(velocity) or self._has_velocity):
            self._has_velocity = True
            sample.velocity = rotate(inverse(axes), velocity)[:2]
        if (rate := finite(reading.angular_velocity)) and (any(rate) or self._has_rate):
            self._has_rate = True
            sample.yaw_rate = rotate(sample.quaternion, rate)[2]
        return sample


class GnssSource(Source):
    """Takes NavSatFix messages and projects them to UTM. The attitude is an IMU's, or else that of the course."""

    def __init__(self, tree: FrameTree, has_imu: bool, warn: Callable[[str], None]) -> None:
        super().__init__(tree, has_imu, warn)
        self.frame = "utm"
        self.zone: UtmZone | None = None
        self.course = CourseAttitude()
        self._antenna = ""
        self._altitude = 0.0
        self._convergence = 0.0

    @property
    def body(self) -> str:
        """The vehicle's frame where TF has one, and otherwise whatever the IMU is fixed to."""
        frame = self.imu.frame or self._antenna
        if self._tree.route(self._tree.vehicle, frame) or not self._tree.has_tf:
            return self._tree.vehicle
        return self._tree.ancestry(frame, fixed_only=True)[-1] if frame in self._tree.frames else self._tree.vehicle

    @property
    def uses_course(self) -> bool:
        """Whether the attitude comes from successive positions, because no IMU gives one."""
        return not self.imu.attitudes

    def add(self, fix: Fix) -> None:
        if (fix.status < 0 and fix.status != _STATUS_NOT_SET) or fix.latitude == fix.longitude == 0:
            self.skipped["no_fix"] += 1
            return
        if not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 360):
            self.skipped["not_finite"] += 1
            return
        if abs(fix.altitude) < _MAX_ALTITUDE:
            self._altitude = fix.altitude
        else:
            self._warn("Some fixes have no altitude; the last one known stands in, so the map's heights may be off.")
            fix = dataclasses.replace(fix, altitude=self._altitude)
        self._antenna = fix.frame
        self._offer(CandidatePose(fix.stamp, on_sphere(fix.latitude, fix.longitude, fix.altitude), fix))

    def flush(self, until: int | None = None) -> list[PoseSample]:
        return super().flush(until) + self.course.flush()

    def attitude(self, stamp: int) -> Quaternion | None:
        attitude = self.imu.attitude(stamp)
        if attitude and (mount := self._mount(self.imu.frame)):
            attitude = multiply(attitude, inverse(mount[0]))
        return turned(attitude, self._convergence) if attitude else None

    def _has_mounts(self) -> bool:
        return super()._has_mounts() and self._mount(self._antenna) is not None

    def _complete(self, candidate: CandidatePose) -> list[PoseSample]:
        samples = super()._complete(candidate)
        if not self.uses_course:
            return self.course.flush() + samples
        return [done for sample in samples for done in self.course.add(sample)]

    def _sample(self, candidate: CandidatePose) -> PoseSample | None:
        fix: Fix = candidate.reading
        self.zone = self.zone or UtmZone.containing(fix.latitude, fix.longitude)
        position = finite((*self.zone.project(fix.latitude, fix.longitude), fix.altitude))
        if position is None:
            self.skipped["not_finite"] += 1
            return None
        self._convergence = self.zone.convergence(fix.latitude, fix.longitude)
        attitude = NO_ROTATION if self.uses_course else self.attitude(fix.stamp)
        if attitude is None:
            self.skipped["no_attitude"] += 1
            if self.skipped["no_attitude"] > _FIXES_BEFORE_THE_IMU:
                self._warn(
                    "Fixes with no IMU attitude at their stamp are skipped. Check that both run on one clock, or set "
                    "topics.imu to none to take the heading from the positions."
                )
            return None
        self._check_mounts(attitude)
        antenna = self._mount(fix.frame)
        return PoseSample(fix.stamp, position, attitude, antenna[1] if antenna else ZERO, at_vehicle=bool(antenna))

    def _check_mounts(self, attitude: Quaternion) -> None:
        """Warn if the IMU gives no attitude, seems to be mounted otherwise than is known, or is missing from TF."""
        if self._has_imu and self.uses_course:
            self._warn("The IMU gives no attitude, so heading and pitch come from successive positions.")
        elif self._has_imu and rotate(attitude, (0.0, 0.0, 1.0))[2] < math.cos(math.radians(60)):
            self._warn(
                f"By its IMU the vehicle lies on its side or upside down. If that is how {self.imu.frame!r} is "
                f"mounted, publish it on /tf_static or set mounts.{self.imu.frame or '<frame>'}."
            )
        for frame in (self._antenna, self.imu.frame):
            if self._tree.has_tf and self._mount(frame) is None:
                self._warn(
                    f"TF does not link {frame!r} to {self.body!r}, so the two are taken to be the same; "
                    f"set mounts.{frame} if they are not."
                )
