"""Submaps and state as the bytes that a map file holds."""

import io
import json
import struct
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import zstandard

from terrain_recon.map.cells import TileKey
from terrain_recon.map.submap import CELLS_SHAPE, HYPOTHESIS, SHOWN, VOXEL, Records, Submap, copy_records

_MAGIC = b"PAT2"  # a tile of format 1 begins as a zstd frame does
_HEADER = struct.Struct("<dddI?")  # base, ground_altitude, nearest, the number of voxels, and whether cells follow
_MOST_BYTES = 2**30
_QUICK_LEVEL = -5
_ARRAY = "$array"


class DamageError(Exception):
    """The bytes are no submap."""


def encode_submap(submap: Submap, quickly: bool = False) -> bytes:
    """Done `quickly`, it takes a third of the time and a third more room."""
    voxels = copy_records(submap.voxels)
    voxels["key"][1:] = np.diff(voxels["key"])
    header = _HEADER.pack(submap.base, submap.ground_altitude, submap.nearest, len(voxels), submap.cells is not None)
    blocks = [_planes(part) for part in (voxels, submap.cells) if part is not None]
    if quickly:
        return _MAGIC + packed(b"".join([header, *(block.tobytes() for block in blocks)]), _QUICK_LEVEL)
    planes = [plane for block in blocks for plane in block]
    packer = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(len(header) + sum(map(len, planes)))
    parts = [_MAGIC, packer.compress(header)]
    for plane in planes:  # a block for each, so that each gets a code of its own
        parts += packer.compress(plane.data), packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return b"".join([*parts, packer.flush()])


def decode_submap(key: TileKey, blob: bytes) -> Submap:
    try:
        if not blob.startswith(_MAGIC):
            cells = _records(unpacked(blob), HYPOTHESIS).reshape(CELLS_SHAPE)
            heights = cells[SHOWN]["height"][cells[SHOWN]["support"] > 0]
            return Submap(key, 0.0, float(np.median(heights)) if len(heights) else 0.0, cells=cells)
        data = unpacked(blob[len(_MAGIC) :])
        base, ground_altitude, nearest, count, has_cells = _HEADER.unpack_from(data)
        end = _HEADER.size + count * VOXEL.itemsize
        voxels = _records(data[_HEADER.size : end], VOXEL)
        voxels["key"] = np.cumsum(voxels["key"], dtype=np.uint32)
        found = _records(data[end:], HYPOTHESIS).reshape(CELLS_SHAPE) if has_cells else None
        return Submap(key, base, ground_altitude, voxels, found, nearest)
    except (struct.error, ValueError, TypeError, AttributeError) as error:
        raise DamageError from error


def to_json(meta: Mapping[str, Any]) -> tuple[dict[str, str], bytes | None]:
    """Each value as JSON, and the arrays that those refer to as one .npz."""
    arrays: list[Any] = []

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)
        return {_ARRAY: f"arr_{len(arrays) - 1}"}

    texts = {key: json.dumps(value, default=refer) for key, value in meta.items()}
    if not arrays:
        return texts, None
    np.savez(stream := io.BytesIO(), *arrays)
    return texts, packed(stream.getbuffer())


def from_json(value: Any, arrays_frame: bytes | None) -> Any:
    """Put the arrays back into a value. Raises ValueError if they are damaged."""
    try:
        arrays = np.load(io.BytesIO(unpacked(arrays_frame))) if arrays_frame else {}
        return json.loads(json.dumps(value), object_hook=lambda item: arrays[item[_ARRAY]] if _ARRAY in item else item)
    except (zipfile.BadZipFile, KeyError, TypeError) as error:
        raise ValueError("arrays") from error


def packed(data: bytes | memoryview, level: int = 1) -> bytes:
    return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(data)


def unpacked(frame: bytes) -> memoryview:
    """Raises ValueError if it is damaged."""
    try:
        if not 0 < zstandard.frame_content_size(frame) <= _MOST_BYTES:
            raise ValueError("size")
        return memoryview(zstandard.ZstdDecompressor().decompress(frame))
    except zstandard.ZstdError as error:
        raise ValueError("frame") from error


def _planes(records: Records) -> Records:
    """Plane k holds byte k of every record. Planes compress far better than records do."""
    return np.ascontiguousarray(records.view(np.uint8).reshape(-1, records.itemsize).T)


def _records(planes: memoryview, kind: np.dtype[Any]) -> Records:
    rows = np.frombuffer(planes, np.uint8).reshape(kind.itemsize, len(planes) // kind.itemsize)
    return rows.T.copy().ravel().view(kind)
