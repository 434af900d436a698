"""What an IMU adds to the poses, or gives in their stead: turns, and the direction of gravity."""

from collections.abc import Callable

from terrain_recon.geometry.transform import Transform
from terrain_recon.navigation.inertia import ImuIntegrator, Up
from terrain_recon.navigation.rotations import NO_ROTATION, ZERO, Quaternion, inverse, multiply, rotate, unit
from terrain_recon.navigation.tf.tree import FrameTree


class Aiding:
    def __init__(self, tree: FrameTree, warn: Callable[[str], None]) -> None:
        self.imu = ImuIntegrator()
        self._tree, self._warn = tree, warn
        self._is_expected = True
        self._mounts: dict[tuple[str, str], tuple[Transform, Quaternion]] = {}

    def must_wait(self, stamp: int, force: bool) -> bool:
        """Once an IMU has kept a frame waiting in vain, it is not waited for until it has caught up."""
        if not self.imu.is_behind(stamp):
            self._is_expected = True
            return False
        self._is_expected = self._is_expected and not force
        return self._is_expected

    def attitude(self, body: str, sensor: str, stamp: int) -> Transform:
        """The body at the origin, turned as the gyro says."""
        if (mount := self._mount(body, sensor)) is None:
            return Transform.identity()
        return Transform.from_quaternion(ZERO, multiply(multiply(mount, self.imu.turn(stamp)), inverse(mount)))

    def turns_since(self, body: str, sensor: str, stamp: int) -> int | None:
        """The stamp from which `attitude` has followed the vehicle up to this one."""
        usable = self.imu.has_gyro and self.imu.covers(stamp) and self._mount(body, sensor)
        return self.imu.since if usable else None

    def up(self, body: str, sensor: str, stamp: int) -> Up | None:
        """In the body's frame."""
        if (up := self.imu.up(stamp)) is None:
            return None
        if (mount := self._mount(body, sensor)) is None:
            frame = self.imu.frame
            self._warn(
                f"Nothing says how the IMU's frame {frame!r} sits on the vehicle, so it does not level the map; "
                f"publish it on /tf_static or set mounts.{frame} to [x, y, z, roll, pitch, yaw]."
            )
            return None
        return Up(rotate(mount, up.direction), up.is_force)

    def _mount(self, body: str, sensor: str) -> Quaternion | None:
        """Where nothing links the sensor to the body, the root of the sensor's frames is taken for it."""
        tree, frame = self._tree, self.imu.frame or body
        pose = tree.mount(body, frame)
        if pose is None and not tree.route(body, sensor):
            pose = tree.mount(tree.ancestry(sensor, fixed_only=True)[-1], frame)
        if pose is None:
            return None
        if (known := self._mounts.get((body, frame))) is None or known[0] is not pose:
            self._mounts = {(body, frame): (pose, unit(pose.quaternion) or NO_ROTATION)}
        return self._mounts[body, frame][1]
