"""Says how recorded topics and types appear on the network."""

import functools
import importlib
import re
import struct
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from terrain_recon.errors import BadMessageError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import RawMessage

_BYTES_TYPE = "std_msgs/msg/UInt8MultiArray"
_BYTES_HEADER = struct.Struct("<4sIII")


def latched(depth: int = 1) -> QoSProfile:
    """Return the QoS with which a late subscriber still gets the last messages."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@functools.cache
def message_class(type: str) -> Any:
    """Return the rclpy class of a message type, or None where its package is not installed."""
    module, _, name = type.rpartition("/")
    try:
        return getattr(importlib.import_module(module.replace("/", ".")), name)
    except ImportError:
        return None


def is_for_display(raw: RawMessage, frame: str) -> bool:
    """Return whether a message is one of the TF messages that a mapper publishes for its display frame."""
    if raw.type != ros_types.TF_MESSAGE or frame.encode() not in bytes(raw.data):
        return False
    try:
        links: Any = decode(raw)
    except BadMessageError:
        return False
    children = {link.child_frame for link in links.links}
    return children == {frame} or bool({f"{frame}_vehicle", f"{frame}_view"} & children)


class Carrier:
    """Carries a recorded topic under a name that ROS 2 allows. A type that is not installed travels as plain bytes."""

    def __init__(self, topic: str, type: str, as_bytes: bool) -> None:
        words = (re.sub(r"_+", "_", re.sub(r"\W", "_", word, flags=re.ASCII)) for word in topic.split("/") if word)
        self.name = "".join(f"/_{word}" if word[0].isdigit() else f"/{word}" for word in words)
        self.name += "/bytes" if as_bytes else ""
        self.message_class = message_class(_BYTES_TYPE if as_bytes else type)
        self._as_bytes = as_bytes

    def pack(self, data: bytes | memoryview) -> bytes:
        """Return the bytes to publish for a recorded message."""
        if self._as_bytes:
            return _BYTES_HEADER.pack(b"\0\1\0\0", 0, 0, len(data)) + bytes(data)
        return bytes(data).ljust(8, b"\0")  # DDS carries no message shorter than its header

    def unpack(self, data: bytes) -> bytes:
        """Return the recorded message within the bytes that arrived."""
        return data[_BYTES_HEADER.size :] if self._as_bytes else data
