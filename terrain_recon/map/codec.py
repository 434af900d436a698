"""Turns submaps and state into the bytes that a map file holds, and back. `docs/map-format.md` gives the layout."""

import io
import json
import math
import struct
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import zstandard

from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.channels import ExtraChannel, Records, extra_channels, fields_of, with_channels
from terrain_recon.map.height_cells import CELLS_SHAPE, HYPOTHESIS, HeightCells
from terrain_recon.map.sighting import Sighting
from terrain_recon.map.submap import MAX_EXTENT, VOXEL, Submap, copy_records

_MAGIC = b"PAT3"
_FORMAT_2_MAGIC = b"PAT2"
# A submap's base, ground altitude and nearest distance, the number of its voxels, and whether height cells follow.
_HEADER = struct.Struct("<dddI?")
# Whether the submap has a sighting, that sighting, and whether upper bounds follow. Format 2 lacks this.
_SECOND_HEADER = struct.Struct("<?qqq?")
_VOXEL_BYTES = 18  # The rest of a voxel's record is padding.
_FORMAT_2_VOXEL_BYTES = 16  # These lack the width and the tallness.
_MOST_BYTES = 2**30
_QUICK_LEVEL = -5
_ARRAY = "$array"


class DamageError(Exception):
    """The bytes are not those of a submap."""


def encode_submap(submap: Submap, quickly: bool = False) -> bytes:
    """Return a submap's bytes. Done `quickly`, it takes a third of the time and a third more room."""
    voxels = copy_records(with_channels(submap.voxels, ()))
    voxels["key"][1:] = np.diff(voxels["key"])
    has_cells = submap.height_cells is not None
    header = _HEADER.pack(submap.base, submap.ground_altitude, submap.nearest, len(voxels), has_cells)
    has_bounds = submap.upper_bounds is not None
    header += _SECOND_HEADER.pack(submap.seen is not None, *(submap.seen or (0, 0, 0)), has_bounds)
    blocks = [_planes(voxels)[:_VOXEL_BYTES]]
    if submap.height_cells:
        blocks.append(_planes(submap.height_cells.hypotheses))
    if submap.upper_bounds is not None:
        blocks.append(_planes(submap.upper_bounds))
    blocks += _encode_extra_channels(submap.voxels)
    if quickly:
        return _MAGIC + packed(b"".join([header, *(block.tobytes() for block in blocks)]), _QUICK_LEVEL)
    planes = [plane for block in blocks for plane in block]
    packer = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(len(header) + sum(map(len, planes)))
    parts = [_MAGIC, packer.compress(header)]
    for plane in planes:  # Each plane is a block of its own, so that it gets an entropy code of its own.
        parts += packer.compress(plane.data), packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return b"".join([*parts, packer.flush()])


def decode_submap(key: TileKey, blob: bytes) -> Submap:
    """Return the submap that has these bytes, or raise `DamageError`."""
    try:
        if not blob.startswith((_MAGIC, _FORMAT_2_MAGIC)):
            raise DamageError
        data = io.BytesIO(unpacked(blob[len(_MAGIC) :]))
        base, ground_altitude, nearest, count, has_cells = _HEADER.unpack(data.read(_HEADER.size))
        if blob.startswith(_MAGIC):
            is_dated, *sighting, has_bounds = _SECOND_HEADER.unpack(data.read(_SECOND_HEADER.size))
            voxels = read_planes(data, VOXEL, (count,), _VOXEL_BYTES)
        else:
            is_dated = has_bounds = False
            voxels = read_planes(data, VOXEL, (count,), _FORMAT_2_VOXEL_BYTES)
            voxels["width"] = voxels["tallness"] = MAX_EXTENT
        voxels["key"] = np.cumsum(voxels["key"], dtype=np.uint32)
        height_cells = HeightCells(read_planes(data, HYPOTHESIS, CELLS_SHAPE)) if has_cells else None
        bounds = read_planes(data, np.dtype("<f4"), (TILE_SIZE, TILE_SIZE)) if has_bounds else None
        voxels = _decode_extra_channels(data, voxels)
        seen = Sighting(*sighting) if is_dated else None
        return Submap(key, base, ground_altitude, voxels, height_cells, nearest, seen, bounds)
    except (struct.error, ValueError, TypeError, AttributeError) as error:
        raise DamageError from error


def to_json(meta: Mapping[str, Any]) -> tuple[dict[str, str], bytes | None]:
    """Return each value as JSON, and the arrays that those refer to as one compressed .npz file."""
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
    """Return the data as a zstd frame with a checksum."""
    frame = zstandard.ZstdCompressor(level=level, write_checksum=True).compress(data)
    return bytes(memoryview(frame))  # Without the copy, it would keep all the memory that the worst case needs.


def unpacked(frame: bytes) -> memoryview:
    """Return the data of a zstd frame. Raises ValueError if it is damaged."""
    try:
        if not 0 < zstandard.frame_content_size(frame) <= _MOST_BYTES:
            raise ValueError("size")
        return memoryview(zstandard.ZstdDecompressor().decompress(frame))
    except zstandard.ZstdError as error:
        raise ValueError("frame") from error


def _encode_extra_channels(voxels: Records) -> list[Records]:
    """Return the blocks of the voxels' extra channels, if they have any: a line that lists them, and their fields."""
    channels = extra_channels(voxels.dtype)
    if not channels:
        return []
    listing = np.frombuffer(channels_to_json(channels) + b"\n", np.uint8)
    return [listing[None], *(_planes(voxels[name].copy()) for name, _ in fields_of(channels))]


def _decode_extra_channels(data: io.BytesIO, voxels: Records) -> Records:
    """Return the voxels with the extra channels that follow in `data`, if any do."""
    if listing := data.readline():
        channels = channels_from_json(listing)
        voxels = with_channels(voxels, channels)
        for name, kind in fields_of(channels):
            voxels[name] = read_planes(data, np.dtype(kind), voxels.shape)
    return voxels


def channels_to_json(channels: Iterable[ExtraChannel]) -> bytes:
    """Return the names and the kinds of channels as one line of JSON."""
    return json.dumps([[channel.name, channel.kind] for channel in channels]).encode()


def channels_from_json(listing: bytes) -> tuple[ExtraChannel, ...]:
    """Return the channels that `channels_to_json` listed."""
    return tuple(ExtraChannel(name, kind) for name, kind in json.loads(listing))


def _planes(records: Records) -> Records:
    """Return planes of bytes, of which plane k holds byte k of every record. They compress far better than records."""
    return np.ascontiguousarray(records.view(np.uint8).reshape(-1, records.itemsize).T)


def read_planes(data: io.BytesIO, kind: np.dtype[Any], shape: tuple[int, ...], stored: int | None = None) -> Records:
    """Read the planes of an array of records. Raises ValueError if the data end too soon.

    If only the first `stored` bytes of each record were written, the others are zero.
    """
    count = math.prod(shape)
    stored = stored or kind.itemsize
    planes = np.frombuffer(data.read(count * stored), np.uint8).reshape(stored, count)
    records = np.zeros((count, kind.itemsize), np.uint8)
    records[:, :stored] = planes.T
    return records.ravel().view(kind).reshape(shape)
