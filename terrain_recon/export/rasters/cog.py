"""Lays out a cloud-optimised GeoTIFF from the blocks that hold data.

GDAL's driver visits every block of the bounding box, which takes it half an hour for a thin route of 40 km.
"""

import struct
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Tags = dict[int, NDArray[Any]]  # by TIFF tag number; the array's type is the field's

_FIELD_TYPES = {"uint8": 2, "uint16": 3, "uint32": 4, "float64": 12, "uint64": 16}  # bytes are ASCII

# These are the numbers of TIFF tags.
_SUBFILE = 254
_WIDTH = 256
_HEIGHT = 257
_BITS = 258
_COMPRESSION = 259
_PHOTOMETRIC = 262
_BANDS = 277
_PLANAR = 284
_PREDICTOR = 317
_TILE_WIDTH = 322
_TILE_HEIGHT = 323
_OFFSETS = 324
_SIZES = 325
_SAMPLE_FORMAT = 339
_NO_DATA = 42113

_IS_OVERVIEW = 1  # a flag of the subfile type
_IS_MASK = 4  # a flag of the subfile type
_DEFLATE = 8  # a kind of compression
_FLOATS = {_BITS: [32], _PHOTOMETRIC: [1], _BANDS: [1], _PREDICTOR: [3], _SAMPLE_FORMAT: [3]}
_COLORS = {_BITS: [8, 8, 8], _PHOTOMETRIC: [2], _BANDS: [3], _PREDICTOR: [2]}
_MASK = {_BITS: [1], _PHOTOMETRIC: [4], _BANDS: [1]}
_LAYOUT = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\nBLOCK_TRAILER=LAST_4_BYTES_REPEATED\n"
    "KNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_MOST_CLASSIC_BYTES = 3 << 30  # of blocks; more takes a BigTIFF


class CogWriter:
    """Writes one cloud-optimised GeoTIFF (OGC 21-026) from square blocks.

    Blocks come in any order and wait, compressed, in `spool`. Level 0 is the full image, and each further level is half
    as wide as the one before.
    """

    def __init__(self, shape: tuple[int, int], side: int, is_picture: bool, spool: IO[bytes]) -> None:
        self.shapes = [shape]
        while max(self.shapes[-1]) > side:
            self.shapes.append((-(-self.shapes[-1][0] // 2), -(-self.shapes[-1][1] // 2)))
        self._side = side
        self._spool = spool
        self._planes = (_COLORS, _MASK) if is_picture else (_FLOATS,)
        self._blocks: dict[tuple[int, int, int, int], tuple[int, int]] = {}  # in the file's order, once sorted

    def add(self, level: int, row: int, column: int, pixels: NDArray[Any]) -> None:
        """Add one whole block of float32 or of RGBA."""
        for plane, predicted in enumerate(_predicted(pixels)):
            data = zlib.compress(predicted.tobytes(), 1)
            self._blocks[-level, row, column, plane] = self._spool.tell(), len(data)
            self._spool.write(data)

    def write(self, file: IO[bytes], geo_tags: Mapping[int, NDArray[Any]]) -> None:
        """Write the header, the directories and then all blocks, with the coarsest level first."""
        is_big = self._spool.tell() > _MOST_CLASSIC_BYTES
        layout = _LAYOUT + ("MASK_INTERLEAVED_WITH_IMAGERY=YES\n" if len(self._planes) > 1 else "")
        # GDAL reads this text after the header, its "ghost area", to learn that the file is optimised.
        ghost = f"GDAL_STRUCTURAL_METADATA_SIZE={len(layout):06d} bytes\n{layout}".encode()
        ghost += b"\0" * (len(ghost) % 2)
        header = b"II+\0" + struct.pack("<HHQ", 8, 0, 16 + len(ghost)) if is_big else b"II*\0"
        header += ghost if is_big else struct.pack("<I", 8 + len(ghost)) + ghost
        order = [(level, plane) for plane in range(len(self._planes)) for level in range(len(self.shapes))]
        order.sort(key=lambda image: image[0] > 0)
        images = {image: self._tags(*image, is_big) for image in order}
        images[0, 0] |= geo_tags
        file.write(header)
        _write_directories(file, list(images.values()), is_big)  # to take up their room
        for (depth, row, column, plane), (start, size) in sorted(self._blocks.items()):
            self._spool.seek(start)
            data = self._spool.read(size)
            tags = images[-depth, plane]
            tags[_OFFSETS][row, column] = file.tell() + 4
            tags[_SIZES][row, column] = size
            file.write(struct.pack("<I", size) + data + data[-4:])
        file.seek(len(header))
        _write_directories(file, list(images.values()), is_big)

    def _tags(self, level: int, plane: int, is_big: bool) -> Tags:
        """Return the TIFF tags of one image, with its tables of blocks still empty. Plane 1 is a picture's mask."""
        rows, columns = self.shapes[level]
        shorts = {_COMPRESSION: [_DEFLATE], _PLANAR: [1], _TILE_WIDTH: [self._side], _TILE_HEIGHT: [self._side]}
        subfile = (_IS_OVERVIEW if level else 0) | (_IS_MASK if plane else 0)
        longs = {_SUBFILE: subfile, _WIDTH: columns, _HEIGHT: rows}
        tags: Tags = {tag: np.array(values, "<u2") for tag, values in (shorts | self._planes[plane]).items()}
        tags |= {tag: np.array([value], "<u4") for tag, value in longs.items()}
        if self._planes[plane] is _FLOATS:
            tags[_NO_DATA] = ascii_field("nan")
        grid = -(-rows // self._side), -(-columns // self._side)
        return tags | {_OFFSETS: np.zeros(grid, "<u8" if is_big else "<u4"), _SIZES: np.zeros(grid, "<u4")}


def ascii_field(text: str) -> NDArray[np.uint8]:
    """Return the bytes of a TIFF field of text."""
    return np.frombuffer(text.encode("latin-1") + b"\0", np.uint8)


def _predicted(pixels: NDArray[Any]) -> list[NDArray[np.uint8]]:
    """Return the bytes of each plane, after TIFF's horizontal or floating-point predictor."""
    if pixels.ndim == 3:
        return [np.diff(pixels[..., :3], axis=1, prepend=np.uint8(0)), np.packbits(pixels[..., 3] > 0, axis=1)]
    by_significance = pixels.astype(">f4").view(np.uint8).reshape(*pixels.shape, 4).transpose(0, 2, 1)
    return [np.diff(by_significance.reshape(len(pixels), -1), axis=1, prepend=np.uint8(0))]


def _write_directories(file: IO[bytes], images: list[Tags], is_big: bool) -> None:
    """Write all directories, and then the values that are too long for their entries, with the block tables last."""
    count, word = (struct.Struct("<Q"),) * 2 if is_big else (struct.Struct("<H"), struct.Struct("<I"))
    ends = file.tell() + np.cumsum([count.size + len(tags) * (4 + 2 * word.size) + word.size for tags in images])
    apart = [(index, tag) for index, tags in enumerate(images) for tag in tags if tags[tag].nbytes > word.size]
    apart.sort(key=lambda field: field[1] in (_OFFSETS, _SIZES))
    starts = ends[-1] + np.cumsum([0] + [(images[index][tag].nbytes + 1) // 2 * 2 for index, tag in apart])
    places = dict(zip(apart, starts, strict=False))
    for index, tags in enumerate(images):
        file.write(count.pack(len(tags)))
        for tag, values in sorted(tags.items()):
            file.write(struct.pack("<HH", tag, _FIELD_TYPES[values.dtype.name]) + word.pack(values.size))
            place = places.get((index, tag))
            file.write(word.pack(place) if place else values.tobytes().ljust(word.size, b"\0"))
        file.write(word.pack(ends[index] if index + 1 < len(images) else 0))
    for index, tag in apart:
        file.write(images[index][tag].tobytes() + b"\0" * (images[index][tag].nbytes % 2))
