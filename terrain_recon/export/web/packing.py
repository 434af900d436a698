"""Packs columns of whole numbers as compressed text, which assets/unpacking.js unpacks."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def packed_columns(columns: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """Pack each column. One that repeats an earlier column holds only that column's name."""
    result: dict[str, Any] = {}
    for name, values in columns.items():
        same = next((earlier for earlier in result if np.array_equal(columns[earlier], values)), None)
        result[name] = {"same": same} if same else _packed(values)
    return result


def _packed(values: NDArray[Any]) -> dict[str, Any]:
    """Pack a column by delta encoding, splitting it into planes of bytes, zlib and base64.

    Anything wider than a byte becomes int32 in zigzag encoding, which has the sign in the lowest bit.
    """
    if values.dtype == np.uint8:
        planes = np.diff(values, prepend=np.uint8(0))[None]
    else:
        steps: NDArray[Any] = np.diff(values.astype(np.int32), prepend=np.int32(0))
        planes = ((steps << 1) ^ (steps >> 31)).astype("<i4").view(np.uint8).reshape(-1, 4).T
    # In planes of deltas, looking for runs alone is over twice as fast as a full search, and packs as well.
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    return {"width": len(planes), "data": base64.b64encode(packer.compress(planes.tobytes()) + packer.flush()).decode()}
