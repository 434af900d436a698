"""Decodes RVL, the depth coding of compressedDepth (Wilson, "Fast Lossless Depth Image Compression", 2017)."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import BadMessageError
from terrain_recon.runtime.jit import inlined, kernel


def unpack_rvl(data: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint16]:
    """Decode a depth image. Raises BadMessageError if the data are cut short or damaged."""
    words = np.frombuffer(data[: len(data) // 4 * 4].tobytes(), "<u4")
    pixels = np.zeros(height * width, np.uint16)
    if not _unpack(words, pixels):
        raise BadMessageError("short_buffer", "the RVL depth image is cut short or damaged")
    return pixels.reshape(height, width)


@inlined
def _number(words: NDArray[np.uint32], nibble: int) -> tuple[int, int]:
    """Return the number that starts at a nibble, or -1 if it is damaged, and the index of the nibble after it.

    Each nibble holds three bits of the number, and a flag that says whether more follow.
    """
    value = 0
    for shift in range(0, 33, 3):
        if nibble >> 3 >= len(words):
            break
        bits = (int(words[nibble >> 3]) >> (28 - 4 * (nibble & 7))) & 15
        nibble += 1
        value |= (bits & 7) << shift
        if bits < 8:
            return value, nibble
    return -1, nibble


@kernel
def _unpack(words: NDArray[np.uint32], pixels: NDArray[np.uint16]) -> bool:
    """Decode runs of zeros and of zigzag-coded differences into `pixels`. Returns whether the data were whole."""
    nibble = filled = depth = 0
    while filled < len(pixels):
        zeros, nibble = _number(words, nibble)
        run, nibble = _number(words, nibble)
        if zeros < 0 or run < 0 or filled + zeros + run > len(pixels):
            return False
        filled += zeros
        for _ in range(run):
            zigzag, nibble = _number(words, nibble)
            if zigzag < 0:
                return False
            depth += (zigzag >> 1) ^ -(zigzag & 1)
            pixels[filled] = depth & 0xFFFF
            filled += 1
    return True
