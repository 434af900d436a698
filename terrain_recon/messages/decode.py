"""Decodes serialised ROS messages into the pipeline's own types."""

import dataclasses
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.clouds import check_count, read_cloud, read_scan
from terrain_recon.messages.images import check_size, read_compressed_image, read_image
from terrain_recon.messages.livox import read_livox
from terrain_recon.messages.scalars import read_scalar
from terrain_recon.messages.types import (
    SECOND,
    Calibration,
    Cloud,
    Decoded,
    Fix,
    FrameLinks,
    ImuReading,
    Incoming,
    Message,
    PackedPicture,
    Picture,
    PoseReading,
)


def decode(raw: Incoming) -> Message:
    """Decode a message. Raises BadMessageError, and nothing else, for one that cannot be used."""
    if raw.ready:
        return raw.ready.pop()
    try:
        if isinstance(raw, Decoded):
            return _within_limits(raw.message)
        if raw.type not in ros_types.READABLE_TYPES:
            raise BadMessageError("bad_message", f"{raw.type} is not a type that terrain_recon reads")
        if raw.type in ros_types.LIVOX_TYPES:
            cloud = read_livox(raw.data, peek_stamp(raw) or 0)
            return dataclasses.replace(cloud, frame=frame_name(cloud.frame))
        if raw.type in ros_types.SCALAR_FIELDS:
            scalar = read_scalar(raw.type, raw.data)
            return dataclasses.replace(scalar, frame=frame_name(scalar.frame))
        message = ros_types.typestore().deserialize_cdr(memoryview(raw.data), raw.type)
        if raw.type == ros_types.TF_MESSAGE:
            return FrameLinks(tuple(map(_read_link, message.transforms)), ros_types.is_static_tf(raw.topic))
        return _READERS[raw.type](message, *_read_header(message))
    except BadMessageError:
        raise
    except MemoryError:
        raise BadMessageError("too_large", "the message does not fit in memory") from None
    except Exception as error:  # the deserialiser and OpenCV each fail in many ways on arbitrary bytes
        name = "image" if isinstance(raw, Decoded) else raw.type.rpartition("/")[2]
        raise BadMessageError("bad_message", f"its bytes are not a valid {name}") from error


def peek_stamp(raw: Incoming) -> int | None:
    """Return the header's stamp without decoding the rest. For TF it is the stamp of the first transform."""
    if isinstance(raw, Decoded):
        return raw.received if isinstance(raw.message, FrameLinks) else raw.message.stamp
    offset = 8 if raw.type == ros_types.TF_MESSAGE else 4
    if len(raw.data) < offset + 8 or raw.type not in ros_types.READABLE_TYPES or raw.type in ros_types.HEADERLESS_TYPES:
        return None
    seconds, nanoseconds = struct.unpack_from("<iI" if raw.data[1] & 1 else ">iI", raw.data, offset)
    return int(seconds * SECOND + nanoseconds)


def size_of(raw: Incoming) -> int:
    """Return about how many bytes of memory a message takes."""
    if isinstance(raw, Decoded):
        return sum(part.nbytes for part in vars(raw.message).values() if isinstance(part, np.ndarray))
    return len(raw.data)


def _within_limits(message: Message | PackedPicture) -> Message:
    """Apply the limits of size to a message that was never serialised, and unpack it if it is compressed."""
    if isinstance(message, PackedPicture):
        return read_compressed_image(message, message.stamp, message.frame)
    if isinstance(message, Cloud):
        check_count(len(message.points))
    elif isinstance(message, Picture):
        check_size(*message.pixels.shape[1::-1])
    return message


def _read_header(message: Any) -> tuple[int, str]:
    header = message.header
    return header.stamp.sec * SECOND + header.stamp.nanosec, frame_name(header.frame_id)


def frame_name(name: str) -> str:
    """Return a frame id with no leading slash. Control characters are escaped, so that it is safe to print."""
    name = name.strip().lstrip("/")
    return name if name.isprintable() else repr(name)[1:-1]


def _vector(value: Any) -> NDArray[np.float64]:
    return np.array((value.x, value.y, value.z))


def _quaternion(value: Any) -> NDArray[np.float64]:
    return np.array((value.x, value.y, value.z, value.w))


def _read_link(link: Any) -> PoseReading:
    pose = _vector(link.transform.translation), _quaternion(link.transform.rotation)
    return PoseReading(*_read_header(link), frame_name(link.child_frame_id), *pose)


def _read_odometry(message: Any, stamp: int, frame: str) -> PoseReading:
    pose = message.pose.pose
    twist = message.twist.twist
    place = _vector(pose.position), _quaternion(pose.orientation)
    velocities = _vector(twist.linear), _vector(twist.angular)
    return PoseReading(stamp, frame, frame_name(message.child_frame_id), *place, *velocities)


def _read_pose(message: Any, stamp: int, frame: str) -> PoseReading:
    pose = getattr(message.pose, "pose", message.pose)
    return PoseReading(stamp, frame, "", _vector(pose.position), _quaternion(pose.orientation))


def _read_fix(message: Any, stamp: int, frame: str) -> Fix:
    variance = (float(message.position_covariance[0]) + float(message.position_covariance[4])) / 2
    sigma = math.sqrt(variance) if message.position_covariance_type and 0 < variance < math.inf else None
    return Fix(stamp, frame, message.latitude, message.longitude, message.altitude, message.status.status, sigma)


def _read_imu(message: Any, stamp: int, frame: str) -> ImuReading:
    # A covariance that starts with -1 marks a quantity as not provided.
    return ImuReading(
        stamp,
        frame,
        None if message.orientation_covariance[0] == -1 else _quaternion(message.orientation),
        None if message.angular_velocity_covariance[0] == -1 else _vector(message.angular_velocity),
        None if message.linear_acceleration_covariance[0] == -1 else _vector(message.linear_acceleration),
    )


def _read_calibration(message: Any, stamp: int, frame: str) -> Calibration:
    """Read a CameraInfo, fill in the matrices that it leaves empty, and apply its binning and its region."""
    intrinsics = message.k.astype(float).reshape(3, 3)
    rectification = message.r.astype(float).reshape(3, 3)
    projection = message.p.astype(float).reshape(3, 4)
    distortion = message.d.astype(float)
    if not projection[0, 0]:
        projection = np.column_stack([intrinsics, np.zeros(3)])
    elif not intrinsics[0, 0]:
        intrinsics = projection[:, :3].copy()
    finite = all(np.isfinite(part).all() for part in (intrinsics, rectification, projection, distortion))
    if not finite or min(intrinsics[0, 0], intrinsics[1, 1], projection[0, 0], projection[1, 1]) <= 0:
        raise BadMessageError("bad_message", "the CameraInfo has no focal length; calibrate the camera")
    region = message.roi
    bin_x = max(message.binning_x, 1)
    bin_y = max(message.binning_y, 1)
    for matrix in (intrinsics, projection):
        matrix[2, :3] = 0, 0, 1
        matrix[0] = (matrix[0] - region.x_offset * matrix[2]) / bin_x
        matrix[1] = (matrix[1] - region.y_offset * matrix[2]) / bin_y
    width = (region.width or message.width) // bin_x
    height = (region.height or message.height) // bin_y
    rectification = rectification if rectification.any() else np.eye(3)
    model = message.distortion_model
    return Calibration(stamp, frame, width, height, intrinsics, distortion, model, rectification, projection)


_READERS: dict[str, Callable[[Any, int, str], Message]] = {
    ros_types.POINT_CLOUD: read_cloud,
    ros_types.LASER_SCAN: read_scan,
    ros_types.IMAGE: read_image,
    ros_types.COMPRESSED_IMAGE: read_compressed_image,
    ros_types.CAMERA_INFO: _read_calibration,
    ros_types.NAV_SAT_FIX: _read_fix,
    ros_types.IMU: _read_imu,
    ros_types.ODOMETRY: _read_odometry,
    ros_types.POSE_STAMPED: _read_pose,
    ros_types.POSE_WITH_COVARIANCE: _read_pose,
}
