"""All that the odometry carries from one frame to the next, beside its local map."""

from dataclasses import dataclass, field

import numpy as np

from terrain_recon.geometry.rotations import Doubles
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import StampedPose
from terrain_recon.odometry.drift import DriftModel, PoseAgreement
from terrain_recon.odometry.imu_check import ImuCheck
from terrain_recon.odometry.kalman import FilterState
from terrain_recon.odometry.parameters import PARAMETERS

LEAST_ACCELERATIONS = 0.1 * np.repeat(PARAMETERS.acceleration, 3) ** 2
_PARTNER_AXIS = [1, 0, 2, 4, 3, 5]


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
class Track:
    """The filter works in the frame of the local map. `pose` is its pose less the drift, in the local frame."""

    given: StampedPose  # the body's given pose in the middle of the last sweep
    has_poses: bool
    state: FilterState
    pose: Transform
    world: Transform  # The given poses are levelled and raised by this before they are compared.
    found: int  # the stamp of the last frame that was not lost
    is_levelled_by_imu: bool = False
    knows_velocity: bool = False
    noise: LearntNoise = field(default_factory=LearntNoise)
    drift: DriftModel = field(default_factory=DriftModel)
    agreement: PoseAgreement = field(default_factory=PoseAgreement)
    imu: ImuCheck = field(default_factory=ImuCheck)
    sensors: dict[str, SensorHistory] = field(default_factory=dict)  # by topic
    # Over recent steps, the dot and cross products of the given direction of travel and the one that the scans show.
    course: Doubles = field(default_factory=lambda: np.zeros(2))


def _averaged(mean: Doubles, sample: Doubles, expected: Doubles) -> Doubles:
    """Move a running mean square towards a sample. The horizontal axes share theirs, and one wild sample is clipped."""
    sample = np.minimum((sample + sample[_PARTNER_AXIS]) / 2, PARAMETERS.gate**4 * expected)
    return mean + (sample - mean) / PARAMETERS.noise_memory
