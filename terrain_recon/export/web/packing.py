"""Columns of whole numbers as compressed text. assets/site.js unpacks them."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def packed(values: NDArray[Any]) -> dict[str, Any]:
    """Differences, in planes of bytes. Anything wider than a byte is int32, with its sign in the lowest bit."""
    if values.dtype == np.uint8:
        planes = np.diff(values, prepend=np.uint8(0))[None]
    else:
        steps: NDArray[Any] = np.diff(values.astype(np.int32), prepend=np.int32(0))
        planes = ((steps << 1) ^ (steps >> 31)).astype("<i4").view(np.uint8).reshape(-1, 4).T
    return {"width": len(planes), "data": base64.b64encode(zlib.compress(planes.tobytes())).decode()}
