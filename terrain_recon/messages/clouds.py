"""Reads PointCloud2 and LaserScan messages as points, without a copy where the layout allows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.types import SECOND, Cloud

MAX_POINTS = 10_000_000

_DATATYPES = {
    (order, code): np.dtype(order + kind)
    for order in "<>"
    for code, kind in enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), start=1)
}
_TIME_FIELDS = ("time", "t", "timestamp", "offset_time", "time_stamp", "time_offset", "timestamps", "stamp", "stamps")
_NANOSECOND_FIELDS = ("t", "offset_time", "time_stamp")  # As integers, from Ouster, Livox and Autoware.
_INTENSITY_FIELDS = ("intensity", "intensities", "i", "scalar_intensity", "reflectivity", "reflectance", "remission")
_LONGEST_SWEEP = 1.1  # s
_TIME_SAMPLES = 61


class _Field(NamedTuple):
    dtype: np.dtype[Any]
    offset: int


class _PointBuffer(NamedTuple):
    """A cloud's bytes, with the layout that is needed to view its fields as arrays."""

    fields: dict[str, _Field]
    data: NDArray[np.uint8]
    shape: tuple[int, int]
    strides: tuple[int, int]

    def column(self, name: str) -> NDArray[Any]:
        """Return one field of every point."""
        dtype, offset = self.fields[name]
        return np.ndarray(self.shape, dtype, self.data, offset, self.strides).reshape(-1)

    def block(self, offset: int, dtype: np.dtype[Any], width: int) -> NDArray[Any]:
        """Return `width` adjacent values of every point."""
        strides = (*self.strides, dtype.itemsize)
        return np.ndarray((*self.shape, width), dtype, self.data, offset, strides).reshape(-1, width)


class _Columns(Mapping[str, NDArray[Any]]):
    """A cloud's fields by name. Each is read only when it is asked for."""

    def __init__(self, table: _PointBuffer) -> None:
        self._table = table

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._table.column(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.fields)

    def __len__(self) -> int:
        return len(self._table.fields)


def read_cloud(message: Any, stamp: int, frame: str) -> Cloud:
    """Read a deserialised PointCloud2. Raises BadMessageError if it is cut short, too large or has no positions."""
    count = message.height * message.width
    row = message.width * message.point_step
    size = len(message.data)
    if not count:
        return Cloud(stamp, frame, np.zeros((0, 3), np.float32))
    check_count(count)
    if size < message.height * row:
        raise BadMessageError(
            "short_buffer", f"{count} points of {message.point_step} bytes do not fit in {size} bytes"
        )
    # Fields of unknown types, or that lie outside the point, are left out.
    fields = {
        field.name.strip("\0 ").lower(): _Field(dtype, field.offset)
        for field in message.fields
        if (dtype := _DATATYPES.get((">" if message.is_bigendian else "<", field.datatype))) is not None
        and field.offset + dtype.itemsize <= message.point_step
    }
    # Some drivers leave row_step at zero or fill it with nonsense, so it counts only where it fits.
    padded = message.row_step > row and (message.height - 1) * message.row_step + row <= size
    strides = (message.row_step if padded else row, message.point_step)
    return _cloud(_PointBuffer(fields, message.data, (message.height, message.width), strides), stamp, frame)


def read_records(records: NDArray[Any], stamp: int, frame: str) -> Cloud:
    """Read a structured array whose fields are named as a PointCloud2's would be."""
    if not len(records):
        return Cloud(stamp, frame, np.zeros((0, 3), np.float32))
    layout: Any = records.dtype.fields or {}
    fields = {
        name.lower(): _Field(dtype, offset) for name, (dtype, offset, *_) in layout.items() if dtype.kind in "iuf"
    }
    data = np.ascontiguousarray(records).view(np.uint8)
    return _cloud(_PointBuffer(fields, data, (1, len(records)), (len(data), records.itemsize)), stamp, frame)


def read_scan(message: Any, stamp: int, frame: str) -> Cloud:
    """Read a deserialised LaserScan as points in its plane. A beam with no return gives a point of NaN."""
    ranges = message.ranges
    check_count(len(ranges))
    if not np.isfinite([message.angle_min, message.angle_increment]).all():
        raise BadMessageError("bad_message", "the scan's angles are not numbers")
    beams = np.arange(len(ranges))
    angles = message.angle_min + beams * message.angle_increment
    farthest = message.range_max if message.range_max > 0 else np.inf
    points = np.zeros((len(ranges), 3), np.float32)
    with np.errstate(all="ignore"):
        # Many drivers report no return as range_max itself.
        ranges = np.where((ranges >= message.range_min) & (ranges > 0) & (ranges < farthest), ranges, np.nan)
        points[:, 0] = ranges * np.cos(angles)
        points[:, 1] = ranges * np.sin(angles)
    timed = 0 < abs(message.time_increment) * len(ranges) <= _LONGEST_SWEEP
    times = (beams * message.time_increment).astype(np.float32) if timed else None
    intensity = np.asarray(message.intensities, np.float32) if len(message.intensities) == len(ranges) else None
    return Cloud(stamp, frame, points, times, intensity=intensity)


def check_count(count: int) -> None:
    """Raise BadMessageError if a cloud has more points than the limit."""
    if count > MAX_POINTS:
        raise BadMessageError("too_large", f"{count:,} points are more than the limit of {MAX_POINTS:,}")


def _cloud(table: _PointBuffer, stamp: int, frame: str) -> Cloud:
    with np.errstate(all="ignore"):
        points = _points(table)
        return Cloud(stamp, frame, points, _times(table, stamp), _colors(table), _intensity(table), _Columns(table))


def _points(table: _PointBuffer) -> NDArray[np.float32]:
    if not table.fields.keys() >= {"x", "y", "z"}:
        names = ", ".join(list(table.fields)[:12]) or "none"
        raise BadMessageError("bad_encoding", f"the cloud has no usable x, y and z fields (its fields: {names})")
    x, y, z = (table.fields[axis] for axis in "xyz")
    if x.dtype == y.dtype == z.dtype == np.float32 and (y.offset, z.offset) == (x.offset + 4, x.offset + 8):
        points = table.block(x.offset, x.dtype, 3)
        if points.flags.aligned:
            return points
    points = np.empty((table.shape[0] * table.shape[1], 3), np.float32)
    for index, axis in enumerate("xyz"):
        points[:, index] = table.column(axis)
    return points


def _intensity(table: _PointBuffer) -> NDArray[np.float32] | None:
    name = next((name for name in _INTENSITY_FIELDS if name in table.fields), None)
    return None if name is None else np.asarray(table.column(name), np.float32)


def _colors(table: _PointBuffer) -> NDArray[np.uint8] | None:
    """Return each point's RGB colour, from one packed field or from three, or None if there is none."""
    for name in ("rgb", "rgba"):
        # Read as bytes: as a float, an opaque colour can be a NaN.
        if name in table.fields and table.fields[name].dtype.itemsize == 4:
            packed = table.block(table.fields[name].offset, np.dtype(np.uint8), 4)
            return packed[:, 1:] if table.fields[name].dtype.byteorder == ">" else packed[:, 2::-1]
    for names in (("r", "g", "b"), ("red", "green", "blue")):
        if all(name in table.fields for name in names):
            colors = np.nan_to_num(np.stack([table.column(name) for name in names], axis=1))
            brightest = colors.max()
            scale = 255 if colors.dtype.kind == "f" and brightest <= 1 else 1 / 257 if brightest > 255 else 1
            return np.clip(colors * float(scale) + 0.5, 0, 255).astype(np.uint8)
    return None


def _times(table: _PointBuffer, stamp: int) -> NDArray[np.float32] | None:
    """Return each point's time in seconds after the stamp, or None if the cloud has no usable times.

    Drivers differ in the field's name, unit and origin. A sample of the values tells which are meant.
    """
    name = next((name for name in _TIME_FIELDS if name in table.fields), None)
    if name is None:
        return None
    values = table.column(name)
    sample = [value for value in values[:: (len(values) // _TIME_SAMPLES) | 1].tolist() if math.isfinite(value)]
    timed = [value for value in sample if value]  # A point with no return may have a time of zero.
    if not timed:
        return None
    first = min(timed)
    last = max(timed)
    if first == last and len(timed) == len(sample):
        return None
    in_nanoseconds = name in _NANOSECOND_FIELDS and values.dtype.kind != "f"
    units = (1e-9,) if in_nanoseconds else (1.0, 1e-3, 1e-6, 1e-9)
    unit = next((unit for unit in units if (last - first) * unit <= _LONGEST_SWEEP), None)
    if unit is None:
        return None
    if max(abs(first), abs(last)) * unit <= _LONGEST_SWEEP:
        if unit == 1 and values.dtype == np.float32 and values.flags.aligned:
            return values
        return np.multiply(values, unit, dtype=np.float32, casting="unsafe")
    if values.dtype.kind == "f" and np.spacing(values.dtype.type(abs(last))) * unit > 1e-3:
        return None  # A time since 1970 in a float32 is too coarse to tell the points apart.
    same_clock = abs(first * unit - stamp / SECOND) <= _LONGEST_SWEEP
    origin = stamp / SECOND / unit if same_clock else first
    times = (np.subtract(values, origin, dtype=float) * unit).astype(np.float32)
    times[~(np.abs(times) <= 2 * _LONGEST_SWEEP)] = 0
    return times
