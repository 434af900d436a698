"""How recorded topics and types appear on the network."""

import functools
import importlib
import re
import struct
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from terrain_recon.messages import ros_types

BULKY_TYPES = (ros_types.POINT_CLOUD, ros_types.LASER_SCAN, *ros_types.IMAGE_TYPES)
_CRATE = "std_msgs/msg/UInt8MultiArray"
_CRATE_HEADER = struct.Struct("<4sIII")


def latched(depth: int = 1) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@functools.cache
def message_class(type: str) -> Any:
    """None where the type's package is not installed."""
    module, _, name = type.rpartition("/")
    try:
        return getattr(importlib.import_module(module.replace("/", ".")), name)
    except ImportError:
        return None


class Carrier:
    """A recorded topic under a name that ROS 2 allows. A type that is not installed travels as plain bytes."""

    def __init__(self, topic: str, type: str, crated: bool) -> None:
        words = (re.sub(r"_+", "_", re.sub(r"\W", "_", word, flags=re.ASCII)) for word in topic.split("/") if word)
        self.name = "".join(f"/_{word}" if word[0].isdigit() else f"/{word}" for word in words)
        self.name += "/bytes" if crated else ""
        self.message_class = message_class(_CRATE if crated else type)
        self._crated = crated

    def pack(self, data: bytes | memoryview) -> bytes:
        if self._crated:
            return _CRATE_HEADER.pack(b"\0\1\0\0", 0, 0, len(data)) + bytes(data)
        return bytes(data).ljust(8, b"\0")  # DDS carries no message shorter than its header

    def unpack(self, data: bytes) -> bytes:
        return data[_CRATE_HEADER.size :] if self._crated else data
