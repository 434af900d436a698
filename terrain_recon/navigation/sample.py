"""Defines the records that navigation passes along."""

import math
from dataclasses import dataclass

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.rotations import FORWARD, ZERO, Quaternion, Vector, minus, rotate, turned

STILL = "stationary"
SLOW = "low speed"
FAST = "high speed"


@dataclass(frozen=True)
class Placement:
    """Says where a sensor and the body were, in the frame of the given poses."""

    sensor: Transform  # given_from_sensor
    body: Transform  # given_from_body


@dataclass(frozen=True)
class Unplaced:
    """Says why a frame has no pose."""

    reason: str  # "no_pose" or "no_transform"
    hint: str
    may_wait: bool = False  # Later messages may still supply what is missing.
    is_guess: bool = False  # Later messages may show another cause, so it is too early to warn.


@dataclass(slots=True)
class PoseSample:
    """Holds one good pose as it was sensed, and what heading correction made of it."""

    stamp: int
    position: Vector  # of the point whose position is measured, such as an antenna
    quaternion: Quaternion
    lever: Vector = ZERO  # that point in the body frame
    forward: Vector = FORWARD  # the vehicle's direction of travel in the body frame
    yaw_rate: float | None = None  # from a gyro
    velocity: tuple[float, float] | None = None  # forward and leftward, where a twist is filled in
    at_vehicle: bool = True  # Less its lever, the position is the vehicle's own and not some antenna's.
    jumped: bool = False  # Its position does not follow from the one before.
    guessed: bool = False  # Its attitude stands in for one that only later positions will tell.
    correction: float = 0.0  # subtracted from the sensed heading
    regime: str = SLOW
    held_since: float | None = None  # s; when the vehicle came to rest, while its heading from then is held

    @property
    def seconds(self) -> float:
        return self.stamp / SECOND

    @property
    def attitude(self) -> tuple[float, float]:
        """The sensed heading, and the angle at which the nose points up."""
        x, y, z = rotate(self.quaternion, self.forward)
        return math.atan2(y, x), math.atan2(z, math.hypot(x, y))

    @property
    def body_position(self) -> Vector:
        return self.position if self.lever == ZERO else minus(self.position, rotate(self.quaternion, self.lever))

    @property
    def pose(self) -> Transform:
        return corrected_pose(self.position, self.quaternion, self.lever, self.correction)


def corrected_pose(position: Vector, quaternion: Quaternion, lever: Vector, correction: float) -> Transform:
    """Return the body's pose, with the heading correction applied about the point that was measured."""
    quaternion = turned(quaternion, -correction)
    return Transform.from_quaternion(minus(position, rotate(quaternion, lever)), quaternion)
