"""Keeps an IMU's recent readings, and cuts out those that the odometry needs for a frame."""

import math
from collections.abc import Callable

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import GRAVITY, ImuWindow
from terrain_recon.messages.types import SECOND, ImuReading
from terrain_recon.navigation.tf.tree import FrameTree
from terrain_recon.navigation.timeline import MAX_LENGTH, REWIND

_WINDOW = 3 * SECOND  # of earlier readings, which bridge lost frames and serve to check the IMU
_LONGEST_GAP = SECOND // 4  # between readings that are integrated
_LARGEST_RATE = 6000.0  # It allows for a gyro that reads in degrees a second.
_LARGEST_FORCE = 500.0  # m/s²
_ONE_G = (0.7, 1.4)  # A typical force outside this has had gravity taken out, or is no force.
_SAME_UP = math.cos(math.radians(45))
_RATE = slice(0, 3)
_FORCE = slice(3, 6)
_UP = slice(6, 9)


class ImuBuffer:
    """One IMU's readings in stamp order, from which `window` takes those for a frame."""

    def __init__(self, tree: FrameTree, warn: Callable[[str], None]) -> None:
        self.clock_offset = 0.0  # s by which the IMU's stamps are late, as the odometry has found
        self.rotation: np.ndarray | None = None  # body_from_imu, once a frame has used the readings
        self._tree = tree
        self._warn = warn
        self._frame = ""
        self._stamps = np.zeros(256, np.int64)
        self._rows = np.zeros((256, 9))  # rate, force and up in the IMU's axes; up is zero where there is no attitude
        self._count = 0
        self._is_expected = True

    def add(self, reading: ImuReading, span: int) -> None:
        """Append a reading. Those older than twice `span` nanoseconds may be forgotten."""
        gap = reading.stamp - int(self._stamps[self._count - 1]) if self._count else math.inf
        if -REWIND < gap <= 0:
            return
        if gap < 0:
            self._count = 0
        if self._count == len(self._stamps):
            self._make_room(reading.stamp - 2 * span)
        row = self._rows[self._count]
        row[:] = self._rows[self._count - 1] if self._count else 0.0
        if reading.angular_velocity is not None and math.hypot(*reading.angular_velocity) < _LARGEST_RATE:
            row[_RATE] = reading.angular_velocity
        if reading.acceleration is not None and math.hypot(*reading.acceleration) < _LARGEST_FORCE:
            row[_FORCE] = reading.acceleration
        row[_UP] = _up_by_attitude(reading)
        self._stamps[self._count] = reading.stamp
        self._count += 1
        self._frame = reading.frame

    def must_wait(self, end: int, force: bool) -> bool:
        """Tell whether readings up to `end` are yet to come.

        Once an IMU has kept a frame waiting in vain, it is not waited for until it has caught up.
        """
        if self._count and self._stamps[self._count - 1] >= self._on_imu_clock(end):
            self._is_expected = True
            return False
        self._is_expected = self._is_expected and not force
        return self._is_expected

    def window(self, body: str, sensor: str, stamp: int, start: int, end: int) -> ImuWindow | None:
        """Return the readings for a frame, from the frame before it to its sweep's end, or None if none can be used."""
        stamps = self._stamps[: self._count]
        first = int(np.searchsorted(stamps, min(start, stamp) - _WINDOW))
        last = int(np.searchsorted(stamps, self._on_imu_clock(end))) + 1
        breaks = np.flatnonzero(np.diff(stamps[first:last]) > _LONGEST_GAP)
        first += int(breaks[-1]) + 1 if len(breaks) else 0
        stamps = stamps[first:last]
        if not len(stamps) or not stamps[0] - _LONGEST_GAP <= stamp <= stamps[-1] + _LONGEST_GAP:
            return None
        if (mount := self._mount(body, sensor)) is None:
            return None
        self.rotation = mount.rotation
        times = (stamps - stamp) / SECOND
        rows = (self._rows[first:last][: len(stamps)].reshape(-1, 3) @ mount.rotation.T).reshape(-1, 9)
        rates = rows[:, _RATE].copy() if rows[:, _RATE].any() or rows[:, _FORCE].any() else None
        forces = self._in_si_units(rows[:, _FORCE])
        up = np.array([np.interp(0.0, times, column) for column in rows[:, _UP].T])
        # An attitude in north, east, down contradicts the accelerometers.
        has_up = up @ up > 0.9 and (forces is None or up @ forces[-20:].mean(axis=0) > _SAME_UP * GRAVITY)
        return ImuWindow(stamp, times, rates, forces, up if has_up else None, mount.translation)

    def _on_imu_clock(self, stamp: int) -> int:
        return stamp + round(max(self.clock_offset, 0.0) * SECOND)

    def _make_room(self, oldest: int) -> None:
        first = max(int(np.searchsorted(self._stamps, oldest)), self._count - MAX_LENGTH)
        self._count -= first
        size = max(2 * self._count, 256)
        self._stamps = np.resize(self._stamps[first:], size)
        self._rows = np.resize(self._rows[first:], (size, 9))

    def _in_si_units(self, forces: np.ndarray) -> np.ndarray | None:
        typical = float(np.sqrt(np.einsum("ij,ij->i", forces, forces)).mean())
        if _ONE_G[0] < typical / GRAVITY < _ONE_G[1]:
            return forces.copy()
        if _ONE_G[0] < typical < _ONE_G[1]:
            self._warn("The IMU's accelerations are in g, as Livox gives them; they are converted to m/s².")
            return forces * GRAVITY
        return None

    def _mount(self, body: str, sensor: str) -> Transform | None:
        """Return the IMU's pose on the body. Where nothing links the sensor to the body, its root frame stands in."""
        tree = self._tree
        frame = self._frame or body
        mount = tree.mount(body, frame)
        if mount is None and not tree.route(body, sensor):
            mount = tree.mount(tree.ancestry(sensor, fixed_only=True)[-1], frame)
        if mount is None:
            self._warn(
                f"Nothing says how the IMU's frame {frame!r} sits on the vehicle, so it is not used for tracking; "
                f"publish it on /tf_static or set mounts.{frame} to [x, y, z, roll, pitch, yaw]."
            )
        return mount


def _up_by_attitude(reading: ImuReading) -> tuple[float, float, float]:
    """Return the vertical in the IMU's axes, or zeros. Drivers with no attitude often leave it at the identity."""
    if reading.quaternion is None:
        return 0.0, 0.0, 0.0
    x, y, z, w = map(float, reading.quaternion)
    squared = x * x + y * y + z * z + w * w
    if not 0.01 < squared < 100 or x == y == z == 0:
        return 0.0, 0.0, 0.0
    return 2 * (x * z - w * y) / squared, 2 * (y * z + w * x) / squared, 1 - 2 * (x * x + y * y) / squared
