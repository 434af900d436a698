"""Defines the messages that flow through the pipeline, without importing ROS.

Stamps are integer nanoseconds. Frame ids carry no leading slash. Arrays may be read-only views.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

SECOND = 1_000_000_000
STAMP_LIMIT = 2**31 * SECOND  # a ROS header holds only earlier stamps


@dataclass(frozen=True)
class RawMessage:
    """A serialised (CDR) message, from DDS or a recording."""

    topic: str
    type: str  # such as "sensor_msgs/msg/Image"
    data: bytes | memoryview
    received: int  # when it was recorded, or when it arrived
    # What was decoded ahead of time. The first `decode` takes it, so that a frame that is kept stays small.
    ready: list["Message"] = field(default_factory=list, init=False, compare=False, repr=False)


@dataclass(frozen=True)
class Cloud:
    """A PointCloud2 or a LaserScan. Points that are NaN or (0, 0, 0) mean no return."""

    stamp: int
    frame: str
    points: NDArray[np.float32]  # (n, 3), with any strides
    times: NDArray[np.float32] | None = None  # (n,) seconds after the stamp
    colors: NDArray[np.uint8] | None = None  # (n, 3) RGB
    intensity: NDArray[np.float32] | None = None  # (n,) in the driver's units; from 0 to 1 once in a Frame
    # The fields of its points as they came, by their names in lower case. Each is (n,).
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Picture:
    """An Image or a CompressedImage: "rgb8" (h, w, 3), or one channel (h, w) in native byte order.

    One-channel encodings are "mono8", "mono16", "16UC1", "16SC1", "32SC1" and "32FC1".
    """

    stamp: int
    frame: str
    pixels: NDArray[Any]
    encoding: str


@dataclass(frozen=True)
class PackedPicture:
    """A CompressedImage, not yet unpacked."""

    stamp: int
    frame: str
    data: NDArray[np.uint8]
    format: str


@dataclass(frozen=True)
class Calibration:
    """A CameraInfo, with binning and region of interest already applied."""

    stamp: int
    frame: str
    width: int
    height: int
    intrinsics: NDArray[np.float64]  # K, (3, 3)
    distortion: NDArray[np.float64]  # D
    distortion_model: str
    rectification: NDArray[np.float64]  # R, (3, 3); the identity where it was left empty
    projection: NDArray[np.float64]  # P, (3, 4); made from K where it was left empty

    @classmethod
    def ideal(cls, stamp: int, frame: str, size: tuple[int, int], projection: NDArray[np.float64]) -> "Calibration":
        """A pinhole camera without distortion. `size` is width and height."""
        return cls(stamp, frame, *size, projection[:, :3].copy(), np.zeros(5), "plumb_bob", np.eye(3), projection)


@dataclass(frozen=True)
class PoseReading:
    """An Odometry, a PoseStamped or a PoseWithCovarianceStamped, not yet checked."""

    stamp: int
    frame: str
    child_frame: str  # empty where the message has none
    position: NDArray[np.float64]
    quaternion: NDArray[np.float64]  # x, y, z, w
    linear_velocity: NDArray[np.float64] | None = None  # in the child frame
    angular_velocity: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Fix:
    """A NavSatFix, not yet checked."""

    stamp: int
    frame: str
    latitude: float
    longitude: float
    altitude: float
    status: int
    horizontal_sigma: float | None = None


@dataclass(frozen=True)
class ImuReading:
    """An Imu. What the message marks as not provided is None."""

    stamp: int
    frame: str
    quaternion: NDArray[np.float64] | None  # x, y, z, w
    angular_velocity: NDArray[np.float64] | None
    acceleration: NDArray[np.float64] | None


@dataclass(frozen=True)
class Scalar:
    """One measured number, such as a Temperature. A type with no header gives a stamp of 0 and no frame."""

    stamp: int
    frame: str
    value: float


@dataclass(frozen=True)
class FrameLinks:
    """A TFMessage: each link is the pose of `child_frame` in `frame`."""

    links: tuple[PoseReading, ...]
    static: bool


@dataclass(frozen=True)
class StampedPose:
    """A checked pose in the map frame."""

    stamp: int
    pose: Transform


NavigationMessage = PoseReading | Fix | ImuReading | FrameLinks
Message = Cloud | Picture | Calibration | Scalar | NavigationMessage


@dataclass(frozen=True)
class Decoded:
    """A message that was never serialised: from plain files, or from a program's own arrays."""

    topic: str
    message: Message | PackedPicture
    received: int
    ready: list[Message] = field(default_factory=list, init=False, compare=False, repr=False)


Incoming = RawMessage | Decoded
