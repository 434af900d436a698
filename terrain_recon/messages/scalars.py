"""Reads the messages that hold one measured number, such as a temperature."""

import math

from terrain_recon.messages import ros_types
from terrain_recon.messages.types import SECOND, Scalar


def read_scalar(type: str, data: bytes | memoryview) -> Scalar:
    """Read a serialised message of one of the types in `SCALAR_FIELDS`. A vector gives its length."""
    deserialize = ros_types.typestore().deserialize_cdr
    try:
        message = deserialize(memoryview(data), type)
    except Exception:
        if type != ros_types.RANGE:
            raise
        message = deserialize(bytes(data) + bytes(4), type)  # Before ROS 2 Iron, a Range did not end in a variance.
    value = getattr(message, ros_types.SCALAR_FIELDS[type])
    number = math.hypot(value.x, value.y, value.z) if hasattr(value, "x") else float(value)
    if type in ros_types.HEADERLESS_TYPES:
        return Scalar(0, "", number)
    header = message.header
    return Scalar(header.stamp.sec * SECOND + header.stamp.nanosec, header.frame_id, number)
