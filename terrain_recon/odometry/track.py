"""All that the odometry carries from one frame to the next, beside its local map."""

import math
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.geometry.rotations import Doubles, norm
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import StampedPose
from terrain_recon.odometry.drift import PARTNER_AXIS, DriftModel, PoseAgreement
from terrain_recon.odometry.imu_check import ImuCheck
from terrain_recon.odometry.kalman import FilterState
from terrain_recon.odometry.parameters import PARAMETERS

LEAST_ACCELERATIONS = 0.1 * np.repeat(PARAMETERS.acceleration, 3) ** 2


@dataclass(frozen=True)
class LearntNoise:
    """Noise that is estimated from the filter's innovations (covariance matching; Mehra, 1972)."""

    # The variances that a second adds to each axis of the twist. They begin high, as for a sensor carried by hand.
    accelerations: Doubles = field(default_factory=lambda: 10 * LEAST_ACCELERATIONS)
    # The mean square errors of the given poses' steps.
    steps: Doubles = field(default_factory=lambda: np.zeros(6))

    def updated(self, accelerations: Doubles, steps: Doubles, nominal_steps: Doubles) -> "LearntNoise":
        return LearntNoise(
            np.maximum(_averaged(self.accelerations, accelerations, self.accelerations), LEAST_ACCELERATIONS),
            _averaged(self.steps, steps, self.steps + nominal_steps),
        )


@dataclass(frozen=True)
class SensorHistory:
    """What one sensor's last frames were like."""

    pose: Transform  # the body's at its last frame, in the filter's frame
    inlier_shares: Doubles | None = None  # as `ScanFit` has them, once a frame has overlapped the map
    # A lidar whose beams all point a little low sees level ground as a cone, which bends the drive into a bowl.
    elevation: float = 0.0  # rad by which its beams are raised


@dataclass(frozen=True)
class CourseComparison:
    """Compares the given steps with those that the scans measured, in their direction and their length.

    The fields are fading sums in metres. The first two are the given steps' components along and across the scans'.
    """

    along: float = 0.0
    across: float = 0.0
    given: float = 0.0  # the length of the given steps that did not slip
    missed: float = 0.0  # by how much the scans' steps were longer than those

    @property
    def heading_bias(self) -> float | None:
        """The sensed heading less the true one, in radians, once the scans have seen enough travel."""
        is_known = math.hypot(self.along, self.across) > PARAMETERS.course_evidence
        return math.atan2(self.across, self.along) if is_known else None

    @property
    def scale(self) -> float:
        """True distances over given ones, as from a worn tyre. It stays near 1 until there is evidence."""
        return 1 + self.missed / (self.given + PARAMETERS.course_evidence)

    def updated(self, seen: complex, given: complex) -> "CourseComparison":
        """Take in a step as ahead + i·left, by the scans and by the given poses."""
        fade = math.exp(-abs(seen) / PARAMETERS.trust_memory)
        turn = seen * given.conjugate() / max(abs(seen), abs(given), 1e-9)
        missed = abs(seen) - abs(given)
        has_slipped = abs(missed) > PARAMETERS.largest_scale_error * abs(given)
        return CourseComparison(
            along=fade * self.along + turn.real,
            across=fade * self.across + turn.imag,
            given=fade * self.given + (0.0 if has_slipped else abs(given)),
            missed=fade * self.missed + (0.0 if has_slipped else missed),
        )


@dataclass(frozen=True)
class Excursion:
    """Tells whether the vehicle heads for new ground, or comes back over ground that it has lately mapped."""

    offset: Doubles = field(default_factory=lambda: np.zeros(3))  # the position, less a fading mean of earlier ones
    farthest: float = 0.0  # m; a fading maximum of that offset's length

    @property
    def is_on_new_ground(self) -> bool:
        return self.farthest - norm(self.offset) < PARAMETERS.least_return

    def updated(self, shift: Doubles) -> "Excursion":
        fade = math.exp(-norm(shift) / PARAMETERS.map_memory)
        offset = fade * (self.offset + shift)
        return Excursion(offset, max(fade * self.farthest, norm(offset)))


@dataclass(frozen=True)
class Track:
    """The odometry's state at the last frame. All its poses are the body's in the middle of that frame's sweep."""

    given: StampedPose  # in the frame of the given poses
    has_poses: bool
    state: FilterState  # Its pose is in the filter's frame, that of the local map, which drifts.
    pose: Transform  # in the local frame: the filter's motion, less the drift that has been found
    levelled_from_given: Transform  # Given poses are levelled by this before they are compared with `pose`.
    last_tracked_stamp: int  # that of the last frame that was not lost
    is_levelled_by_imu: bool = False
    knows_velocity: bool = False
    noise: LearntNoise = field(default_factory=LearntNoise)
    drift: DriftModel = field(default_factory=DriftModel)
    agreement: PoseAgreement = field(default_factory=PoseAgreement)
    imu: ImuCheck = field(default_factory=ImuCheck)
    sensors: dict[str, SensorHistory] = field(default_factory=dict)  # by topic
    course: CourseComparison = field(default_factory=CourseComparison)
    excursion: Excursion = field(default_factory=Excursion)


def _averaged(mean: Doubles, sample: Doubles, expected: Doubles) -> Doubles:
    """Move a running mean square towards a sample. The horizontal axes share theirs, and one wild sample is clipped."""
    sample = np.minimum((sample + sample[PARTNER_AXIS]) / 2, PARAMETERS.gate**4 * expected)
    return mean + (sample - mean) / PARAMETERS.noise_memory
