"""Assembles large messages as CDR bytes. Making a Python object of each point would take a hundred times as long."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages.types import SECOND

LINE_LIST = 5
SPHERE_LIST = 7
TEXT = 9
TRIANGLE_LIST = 11
ADD = 0
DELETE = 2
DELETE_ALL = 3
_LITTLE_ENDIAN_CDR = b"\0\1\0\0"
_UNUSED_ID = -1
_BYTES_A_MARKER = 512  # besides its arrays
_MOST_MESSAGE_BYTES = 4_000_000  # Bridges such as Foxglove's refuse larger messages.

Color = tuple[float, float, float, float]


@dataclass(frozen=True)
class Marker:
    """The fields of a visualization_msgs/Marker that vary. Its stamp is zero, so RViz uses the latest transform."""

    namespace: str
    id: int
    type: int = TRIANGLE_LIST
    action: int = ADD
    position: Sequence[float] = (0.0, 0.0, 0.0)
    orientation: Sequence[float] = (0.0, 0.0, 0.0, 1.0)
    scale: float = 1.0
    color: Color = (1.0, 1.0, 1.0, 1.0)
    points: NDArray[Any] | None = None  # (n, 3)
    colors: NDArray[np.float32] | None = None  # (n, 4)
    text: str = ""
    jpeg: bytes = b""  # a texture
    uv: NDArray[np.float32] | None = None  # (n, 2)

    @property
    def size(self) -> int:
        """The most bytes that it takes in a message."""
        arrays = ((self.points, 24), (self.colors, 16), (self.uv, 8))
        return _BYTES_A_MARKER + len(self.jpeg) + sum(len(rows) * size for rows, size in arrays if rows is not None)


CLEAR = Marker("", _UNUSED_ID, action=DELETE_ALL)


def rgba(colors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Convert (n, 3) colours of bytes to opaque (n, 4) colours from 0 to 1."""
    opaque = np.ones((len(colors), 4), np.float32)
    opaque[:, :3] = colors / np.float32(255)
    return opaque


class _CdrWriter:
    """Appends the fields of a message, each padded to its alignment."""

    def __init__(self) -> None:
        self._parts: list[Any] = [_LITTLE_ENDIAN_CDR]
        self._size = 0

    def numbers(self, code: str, *values: float) -> None:
        """Append numbers of the type that a `struct` code names."""
        self.block(struct.pack(f"<{len(values)}{code}", *values), struct.calcsize(code))

    def block(self, data: bytes | memoryview, alignment: int) -> None:
        padding = -self._size % alignment
        self._parts += (bytes(padding), data)
        self._size += padding + len(data)

    def text(self, text: str) -> None:
        encoded = text.encode() + b"\0"
        self.block(struct.pack("<I", len(encoded)) + encoded, 4)

    def header(self, stamp: int, frame: str) -> None:
        self.numbers("i", *divmod(stamp, SECOND))
        self.text(frame)

    def rows(self, rows: NDArray[Any] | None, dtype: str) -> None:
        """Append a sequence whose elements are the rows of an array."""
        self.numbers("I", 0 if rows is None else len(rows))
        if rows is not None and len(rows):
            self.block(np.ascontiguousarray(rows, dtype).data.cast("B"), np.dtype(dtype).itemsize)

    def finish(self) -> bytes:
        return b"".join(self._parts)


def marker_array(frame: str, markers: Sequence[Marker]) -> bytes:
    """Serialise a visualization_msgs/MarkerArray, in the layout that Humble, Jazzy and Kilted share."""
    out = _CdrWriter()
    out.numbers("I", len(markers))
    for marker in markers:
        out.header(0, frame)
        out.text(marker.namespace)
        out.numbers("i", marker.id, marker.type, marker.action)
        width = 0.0 if marker.type == LINE_LIST else marker.scale
        out.numbers("d", *marker.position, *marker.orientation, marker.scale, width, width)
        out.numbers("f", *marker.color)
        out.numbers("i", 0, 0)  # lifetime
        out.numbers("B", 0)  # frame_locked
        out.rows(marker.points, "<f8")
        out.rows(marker.colors, "<f4")
        scheme = "embedded" if marker.jpeg else "loaded"  # RViz reads `uv` only if some texture is named.
        out.text("" if marker.uv is None else f"{scheme}://{marker.id}.jpg")  # texture_resource
        out.header(0, "")  # texture: header, format, data
        out.text("jpeg" if marker.jpeg else "")
        out.rows(np.frombuffer(marker.jpeg, np.uint8), "u1")
        out.rows(marker.uv, "<f4")
        out.text(marker.text)
        out.text("")  # mesh_resource
        out.text("")  # mesh_file: name, data
        out.numbers("I", 0)
        out.numbers("B", 0)  # mesh_use_embedded_materials
    return out.finish()


def marker_arrays(frame: str, markers: Sequence[Marker]) -> Iterator[bytes]:
    """Serialise markers, in their order, as few messages as stay within 4 MB."""
    first = 0
    size = 0
    for index, marker in enumerate(markers):
        size += marker.size
        if size > _MOST_MESSAGE_BYTES and index > first:
            yield marker_array(frame, markers[first:index])
            first = index
            size = marker.size
    if markers:
        yield marker_array(frame, markers[first:])


def path(stamp: int, frame: str, stamps: Sequence[int], poses: NDArray[np.float64]) -> bytes:
    """Serialise a nav_msgs/Path from rows of x, y, z, qx, qy, qz and qw."""
    out = _CdrWriter()
    out.header(stamp, frame)
    out.numbers("I", len(poses))
    for pose_stamp, pose in zip(stamps, poses.astype("<f8"), strict=True):
        out.header(pose_stamp, frame)
        out.block(pose.tobytes(), 8)
    return out.finish()
