"""Reads Livox's own message type.

Its points are viewed as an array, where a general deserialiser would make objects.
"""

import struct

import numpy as np

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.clouds import check_count, read_records
from terrain_recon.messages.types import Cloud

_POINT = [("offset_time", "u4"), ("x", "f4"), ("y", "f4"), ("z", "f4"), ("reflectivity", "u1")]
_PACKED_BYTES = 19  # A point takes so many in ROS 1, with its tag and its line.
_CDR_BYTES = 20  # In ROS 2 it is padded to so many.
_BEFORE_POINTS = 16  # bytes of the time base, the count of points, the lidar's id and a reserve


def read_livox(data: bytes | memoryview, stamp: int) -> Cloud:
    """Read the CDR bytes of a Livox CustomMsg."""
    order = "<" if data[1] & 1 else ">"
    (length,) = struct.unpack_from(order + "I", data, 12)
    frame = bytes(data[16 : 16 + length]).rstrip(b"\0").decode()
    start = 4 + _aligned(12 + length) + _BEFORE_POINTS
    (count,) = struct.unpack_from(order + "I", data, start)
    check_count(count)
    body = bytes(data[start + 4 : start + 4 + count * _CDR_BYTES]) + b"\0"  # the last point has no padding
    if len(body) < count * _CDR_BYTES:
        raise BadMessageError("short_buffer", f"{count} Livox points do not fit in {len(data)} bytes")
    names, formats = zip(*((name, order + kind) for name, kind in _POINT), strict=True)
    layout = np.dtype({"names": names, "formats": formats, "itemsize": _CDR_BYTES})
    return read_records(np.frombuffer(body, layout, count), stamp, frame)


def livox_from_ros1(data: memoryview) -> bytes:
    """Convert the ROS 1 bytes of a Livox CustomMsg to CDR. Raises ValueError or struct.error if they are damaged."""
    (length,) = struct.unpack_from("<I", data, 12)
    header = bytes(data[4:12]) + struct.pack("<I", length + 1) + bytes(data[16 : 16 + length]) + b"\0"
    start = 16 + length + _BEFORE_POINTS + 4
    points = np.pad(np.frombuffer(data[start:], np.uint8).reshape(-1, _PACKED_BYTES), ((0, 0), (0, 1)))
    return b"".join(
        [b"\0\1\0\0", header.ljust(_aligned(len(header)), b"\0"), data[16 + length : start], points.tobytes()]
    )


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8
