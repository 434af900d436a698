"""Encodes the pipeline's messages as serialised ROS messages."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages import ros_types
from terrain_recon.messages.ros_types import new
from terrain_recon.messages.types import (
    SECOND,
    Calibration,
    Cloud,
    Fix,
    FrameLinks,
    ImuReading,
    Incoming,
    Message,
    PackedPicture,
    Picture,
    PoseReading,
    RawMessage,
    Scalar,
)

_FLOAT32 = 7  # PointField's code
_DIAGONAL_KNOWN = 2  # NavSatFix's covariance type


def encode(
    topic: str,
    message: Message | PackedPicture,
    type: str | None = None,
    pose_covariance: NDArray[np.float64] | None = None,
    twist_covariance: NDArray[np.float64] | None = None,
) -> RawMessage:
    """Serialise a message, as if it had been recorded at its own stamp.

    `type` chooses among the pose types, where Odometry is the default. For a picture, CompressedImage gives a PNG.
    The covariances are (6, 6) matrices, for the pose types that carry them.
    """
    if isinstance(message, FrameLinks):
        transforms = new(ros_types.TF_MESSAGE, [_link(link) for link in message.links])
        return ros_types.serialize(topic, transforms, max((link.stamp for link in message.links), default=0))
    header = make_header(message.stamp, message.frame)
    if isinstance(message, Cloud):
        body = _cloud(header, message)
    elif isinstance(message, Picture):
        body = _png(header, message) if type == ros_types.COMPRESSED_IMAGE else _image(header, message)
    elif isinstance(message, PackedPicture):
        body = new(ros_types.COMPRESSED_IMAGE, header, message.format, message.data)
    elif isinstance(message, Calibration):
        body = _camera_info(header, message)
    elif isinstance(message, PoseReading):
        body = _pose(header, message, type or ros_types.ODOMETRY, pose_covariance, twist_covariance)
    elif isinstance(message, Fix):
        body = _fix(header, message)
    elif isinstance(message, Scalar):
        body = new("sensor_msgs/msg/Temperature", header, message.value, 0.0)
    else:
        body = _imu(header, message)
    if type not in (None, body.__msgtype__):
        raise ValueError(f"a {message.__class__.__name__} cannot be written as {type}")
    return ros_types.serialize(topic, body, message.stamp)


def serialized(raw: Incoming) -> RawMessage:
    """Return a message in its serialised form, with the time at which it was received."""
    if isinstance(raw, RawMessage):
        return raw
    return dataclasses.replace(encode(raw.topic, raw.message), received=raw.received)


def make_header(stamp: int, frame: str) -> Any:
    """Return a std_msgs/Header."""
    return new("std_msgs/msg/Header", new("builtin_interfaces/msg/Time", *divmod(int(stamp), SECOND)), frame)


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def _cloud(header: Any, cloud: Cloud) -> Any:
    """Lay a cloud out as a PointCloud2 of float32 fields. A colour is 0x00RRGGBB in the bits of `rgb`, as in PCL."""
    extras = {name: part for name, part in (("intensity", cloud.intensity), ("time", cloud.times)) if part is not None}
    extras |= {name: cloud.fields[name] for name in cloud.fields if name not in ("x", "y", "z", "rgb", *extras)}
    names = ["x", "y", "z", *extras]
    if cloud.colors is not None:
        names.append("rgb")
    table = np.zeros((len(cloud.points), len(names)), np.float32)
    table[:, :3] = cloud.points
    for column, values in enumerate(extras.values(), start=3):
        table[:, column] = values
    if cloud.colors is not None:
        table.view(np.uint8)[:, -4:-1] = cloud.colors[:, ::-1]
    fields = [new("sensor_msgs/msg/PointField", name, 4 * column, _FLOAT32, 1) for column, name in enumerate(names)]
    data = _as_bytes(table)
    return new(ros_types.POINT_CLOUD, header, 1, len(table), fields, False, 4 * len(names), len(data), data, False)


def _image(header: Any, picture: Picture) -> Any:
    height, width = picture.pixels.shape[:2]
    data = _as_bytes(picture.pixels)
    return new(ros_types.IMAGE, header, height, width, picture.encoding, 0, len(data) // max(height, 1), data)


def _png(header: Any, picture: Picture) -> Any:
    import cv2

    if picture.pixels.itemsize > 2:
        raise ValueError(f"a PNG cannot hold {picture.encoding}")
    in_color = picture.pixels.ndim == 3
    pixels = picture.pixels[..., ::-1] if in_color else picture.pixels.view(f"u{picture.pixels.itemsize}")
    form = f"{picture.encoding}; png compressed {'bgr8' if in_color else ''}"
    return new(ros_types.COMPRESSED_IMAGE, header, form, cv2.imencode(".png", pixels)[1].reshape(-1))


def _camera_info(header: Any, camera: Calibration) -> Any:
    matrices = (camera.distortion, camera.intrinsics, camera.rectification, camera.projection)
    flat = (np.asarray(matrix, float).reshape(-1) for matrix in matrices)
    whole = new("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    return new(ros_types.CAMERA_INFO, header, camera.height, camera.width, camera.distortion_model, *flat, 0, 0, whole)


def _geometry(name: str, *fields: Any) -> Any:
    return new(f"geometry_msgs/msg/{name}", *fields)


def _vector(values: NDArray[np.float64] | None) -> Any:
    return _geometry("Vector3", *((0.0, 0.0, 0.0) if values is None else values))


def _link(link: PoseReading) -> Any:
    transform = _geometry("Transform", _vector(link.position), _geometry("Quaternion", *link.quaternion))
    return _geometry("TransformStamped", make_header(link.stamp, link.frame), link.child_frame, transform)


def _pose(
    header: Any,
    reading: PoseReading,
    type: str,
    covariance: NDArray[np.float64] | None,
    twist_covariance: NDArray[np.float64] | None,
) -> Any:
    pose = _geometry("Pose", _geometry("Point", *reading.position), _geometry("Quaternion", *reading.quaternion))
    if type == ros_types.POSE_STAMPED:
        return new(type, header, pose)
    pose = _geometry("PoseWithCovariance", pose, np.zeros(36) if covariance is None else covariance.reshape(36))
    if type == ros_types.POSE_WITH_COVARIANCE:
        return new(type, header, pose)
    twist = _geometry("Twist", _vector(reading.linear_velocity), _vector(reading.angular_velocity))
    twist = _geometry(
        "TwistWithCovariance", twist, np.zeros(36) if twist_covariance is None else twist_covariance.reshape(36)
    )
    return new(ros_types.ODOMETRY, header, reading.child_frame, pose, twist)


def _fix(header: Any, fix: Fix) -> Any:
    status = new("sensor_msgs/msg/NavSatStatus", fix.status, 1)
    covariance = np.eye(3).reshape(-1) * np.square(fix.horizontal_sigma or 0.0)
    known = _DIAGONAL_KNOWN if fix.horizontal_sigma else 0
    return new(ros_types.NAV_SAT_FIX, header, status, fix.latitude, fix.longitude, fix.altitude, covariance, known)


def _imu(header: Any, reading: ImuReading) -> Any:
    def covariance(quantity: object) -> NDArray[np.float64]:
        return np.array([-1.0 if quantity is None else 0.0] + [0.0] * 8)

    quaternion = (0.0, 0.0, 0.0, 1.0) if reading.quaternion is None else reading.quaternion
    return new(
        ros_types.IMU,
        header,
        _geometry("Quaternion", *quaternion),
        covariance(reading.quaternion),
        _vector(reading.angular_velocity),
        covariance(reading.angular_velocity),
        _vector(reading.acceleration),
        covariance(reading.acceleration),
    )
