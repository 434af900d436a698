"""Reads one scan from a PCD, PLY, LAS, LAZ or KITTI file."""

import os
import re
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.messages.clouds import check_count, read_records
from terrain_recon.messages.types import Cloud

MAX_FILE_BYTES = 1_000_000_000
_HEADER_BYTES = 65_536
_MOST_COLUMNS = 2048
_LAZ_BIT = 0x80
_LAS_RECORD_BYTES = 54
_LONGEST_SWEEP = 1.0  # s


def read_scan_file(path: Path, stamp: int, frame: str) -> Cloud:
    """Return the scan. Any fault raises an InputError that names the file."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise BadMessageError("too_large", f"its {size:,} bytes are more than the limit of {MAX_FILE_BYTES:,}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return read_records(READERS[path.suffix.lower()](path), stamp, frame)
    except (BadMessageError, OSError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the libraries fail in many ways, and LAZ's by a panic, which is no Exception
        raise InputError(f"Cannot read {path}: it is cut short, or no {path.suffix[1:].upper()} file.") from error


def _read_bin(path: Path) -> NDArray[Any]:
    names = ["x", "y", "z", "intensity"]
    if path.name.endswith(".pcd.bin"):  # nuScenes has a fifth field.
        names.append("ring")
    layout = np.dtype([(name, "<f4") for name in names])
    count, rest = divmod(path.stat().st_size, layout.itemsize)
    if rest:
        raise BadMessageError("short_buffer", f"it is cut short, or its points are not float32 {' '.join(names)}")
    check_count(count)
    return np.fromfile(path, layout)


def _read_pcd(path: Path) -> NDArray[Any]:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file:
        end = re.search(rb"^DATA\s+\w+[ \t\r]*\n?", head := file.read(_HEADER_BYTES), re.MULTILINE)
        header = MetaData.parse_header(head[: end.end() if end else 0].decode("latin-1").splitlines())
        check_count(header.points)
        if end is None or sum(header.count) > _MOST_COLUMNS:
            raise ValueError
        if header.data != "ascii" or not header.points:
            file.seek(0)
            records = PointCloud.from_fileobj(file).pc_data
        else:  # the library takes single spaces only
            file.seek(end.end())
            records = np.loadtxt(file, header.build_dtype(), ndmin=1)
    return _complete(records, header.points)


def _read_ply(path: Path) -> NDArray[Any]:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        count = int(re.findall(rb"element\s+vertex\s+(\d+)", file.read(_HEADER_BYTES))[0])
        check_count(count)
        if not count:
            return np.zeros(0)
        file.seek(0)
        data = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]["data"]
    return _complete(_records(data) if isinstance(data, dict) else data, count)


def _read_las(path: Path) -> NDArray[Any]:
    import laspy

    _check_las_counts(path)
    with laspy.open(path, read_evlrs=False, laz_backend=laspy.LazBackend.Lazrs) as reader:
        check_count(count := reader.header.point_count)
        points = reader.read_points(count)
    names = ["x", "y", "z", *({"intensity", "red", "green", "blue"} & {*points.point_format.dimension_names})]
    columns = {name: points[name] for name in names}
    columns |= {name: points[name] for name in ("classification", *points.point_format.extra_dimension_names)}
    columns = {name: values for name, values in columns.items() if np.ndim(values) == 1}
    if "red" in columns and not any(columns[name].any() for name in ("red", "green", "blue")):
        del columns["red"]  # the point format has room for a colour, but none was written
    if count and "gps_time" in points.point_format.dimension_names and np.ptp(points["gps_time"]) < _LONGEST_SWEEP:
        columns["time"] = points["gps_time"]
    return _complete(_records(columns), count)


def _check_las_counts(path: Path) -> None:
    """Refuse counts that the file is too small for. Wild ones hang laspy, or abort the process."""
    with path.open("rb") as file:
        start, records, point_format = struct.unpack("<96xIIB", file.read(105))
        size = path.stat().st_size
        chunks = 0
        if point_format & _LAZ_BIT:
            (table,) = struct.unpack("<q", os.pread(file.fileno(), 8, start))
            if table <= start:  # a writer that could not seek put it last
                (table,) = struct.unpack("<q", os.pread(file.fileno(), 8, size - 8))
            (chunks,) = struct.unpack("<4xI", os.pread(file.fileno(), 8, min(max(table, 0), size)))
    if max(start, records * _LAS_RECORD_BYTES, chunks) > size:
        raise ValueError


def _records(columns: dict[str, Any]) -> NDArray[Any]:
    return np.rec.fromarrays([np.ravel(np.asarray(column)) for column in columns.values()], names=list(columns))  # type: ignore[call-overload]


def _complete(records: NDArray[Any], count: int) -> NDArray[Any]:
    if len(records) != count:
        raise BadMessageError("short_buffer", f"it holds {len(records):,} points, but its header says {count:,}")
    return records


READERS: dict[str, Callable[[Path], NDArray[Any]]] = {
    ".pcd": _read_pcd,
    ".ply": _read_ply,
    ".las": _read_las,
    ".laz": _read_las,
    ".bin": _read_bin,
}
