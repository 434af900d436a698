"""A frame is one measurement of the terrain: it is either fused, or dropped for a reason."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.channels import PointValues
from terrain_recon.messages.imu_window import ImuWindow
from terrain_recon.messages.types import Calibration, Cloud, Fix, Incoming, Picture
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.layer_readings import Reading

_FARTHEST_MOUNT = 10.0  # m from the vehicle


@dataclass(frozen=True)
class Drop:
    """Says why a frame is not used."""

    reason: str
    hint: str  # what happened and what to check, as a sentence


class RangeModel(NamedTuple):
    """Holds a range sensor's limits and noise."""

    min_range: float
    max_range: float
    range_sigma: float  # m along the beam
    range_sigma_growth: float  # added to that, times the range squared

    @property
    def is_camera(self) -> bool:
        """Whether ranges are triangulated, which is what makes their noise grow with the squared range."""
        return self.range_sigma_growth > 0


@dataclass(frozen=True)
class PointFrame:
    """Holds what a lidar, a depth camera or a stereo pair measured, as points in the sensor's frame."""

    cloud: Cloud
    model: RangeModel
    planar: bool = False  # a LaserScan
    image: FeatureImage | None = None  # of a stereo pair, or of a depth camera that also gives pictures


@dataclass(frozen=True)
class HeightFrame:
    """Holds a height map, and its colour map if there is one."""

    height: Picture
    color: Picture | None


@dataclass(frozen=True)
class Shot:
    """Holds a colour camera's image, which is decoded only if a scan picks it."""

    stamp: int
    raw: Incoming
    calibration: Calibration | None = None
    # If the image is the left one of a stereo pair beside a lidar, this matches it, once decoded, with the right one.
    match_stereo: Callable[[Picture], FeatureImage | None] | None = None


@dataclass
class Frame:
    """Holds a decoded frame that has no pose yet. It is posed a second time if the heading bias turns out to matter."""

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
    point_values: PointValues = field(default_factory=dict)  # of the user's layers, from the cloud's fields
    readings: tuple[Reading, ...] = ()  # for the user's layers, measured up to this frame's stamp


# A sweep says where the sensor was at two or three times of a scan, in seconds after its stamp.
Sweep = dict[float, Transform]


class Aiding(NamedTuple):
    """Holds what the odometry can use beside a frame's points and its given poses."""

    has_poses: bool = True  # Without given poses, those of the frame stay at the origin.
    imu: ImuWindow | None = None
    heading_correction: float = 0.0  # rad that have been taken off the sensed heading
    missing_pose: str = ""  # why this frame has no pose, if it lies in a gap of a drive's given poses


@dataclass(frozen=True)
class PosedFrame:
    """Holds a frame with the poses at which it was measured.

    All its poses are in one frame of reference, which depends on the stage. From `placing.place` up to odometry, that
    is the frame of the given poses. Odometry returns a copy whose poses are in the local frame, and mapping and the
    back end get that copy.
    """

    frame: Frame
    sensor: Transform  # At the frame's stamp: given_from_sensor before odometry, and local_from_sensor after it.
    body: Transform  # Likewise given_from_body, and then local_from_body.
    sweep: Sweep | None  # It is None if the points have no times, or the poses do not cover them.
    aiding: Aiding = Aiding()
    beam_elevation: float = 0.0  # rad by which a lidar's beams must be raised, as odometry has found.

    @property
    def is_mounted(self) -> bool:
        """Whether the sensor is on the vehicle. A cloud in a world frame has its origin far from it."""
        return math.dist(self.sensor.translation, self.body.translation) <= _FARTHEST_MOUNT
