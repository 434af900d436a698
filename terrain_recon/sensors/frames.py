"""A frame is one measurement of the terrain: it is either fused, or dropped for a reason."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.imu_window import ImuWindow
from terrain_recon.messages.types import Calibration, Cloud, Fix, Incoming, Picture
from terrain_recon.sensors.cameras.feature_image import FeatureImage

_FARTHEST_MOUNT = 10.0  # m from the vehicle


@dataclass(frozen=True)
class Drop:
    reason: str
    hint: str  # what happened and what to check, as a sentence


class RangeModel(NamedTuple):
    """A range sensor's limits and noise."""

    min_range: float
    max_range: float
    range_sigma: float  # m along the beam
    range_sigma_growth: float  # added to that, times the range squared


@dataclass(frozen=True)
class PointFrame:
    cloud: Cloud
    model: RangeModel
    planar: bool = False  # a LaserScan
    image: FeatureImage | None = None  # of a stereo pair, or of a depth camera that also gives pictures


@dataclass(frozen=True)
class HeightFrame:
    height: Picture
    color: Picture | None


@dataclass(frozen=True)
class Shot:
    """A colour camera's image. It is decoded only if a scan picks it."""

    stamp: int
    raw: Incoming
    calibration: Calibration | None = None


@dataclass
class Frame:
    """A frame that is ready to be placed, again if the heading bias turns out to matter."""

    topic: str
    stamp: int  # on the poses' clock
    frame_id: str
    content: PointFrame | HeightFrame
    size: int  # bytes that it holds on to
    seconds: float  # spent on it so far
    span: tuple[float, float] | None = None  # of its points' times
    follows: int | None = None  # the stamp of the frame before it, of any sensor
    shots: tuple[Shot, ...] = ()  # at most one of each camera
    fix: Fix | None = None  # the last one on `topics.gnss` since the frame before
    antenna: tuple[float, ...] = (0.0, 0.0, 0.0)  # in the body's frame


# Where the sensor was at two or three times of a scan, in seconds after its stamp.
Sweep = dict[float, Transform]


class Aiding(NamedTuple):
    """What the odometry can use beside a frame's points and its given poses."""

    has_poses: bool = True  # Without given poses, those of the frame stay at the origin.
    imu: ImuWindow | None = None
    heading_correction: float = 0.0  # rad that have been taken off the sensed heading


@dataclass(frozen=True)
class PosedFrame:
    frame: Frame
    sensor: Transform
    body: Transform
    sweep: Sweep | None
    aiding: Aiding = Aiding()

    @property
    def is_mounted(self) -> bool:
        """False for a cloud in a world frame, whose origin is far from the vehicle."""
        return math.dist(self.sensor.translation, self.body.translation) <= _FARTHEST_MOUNT
