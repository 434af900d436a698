"""The encodings of a height map, and where its pixels lie."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.messages.types import Picture
from terrain_recon.runtime.jit import kernel, plain

f32 = np.float32

ENCODINGS = ("16SC1", "mono16", "16UC1", "32FC1")
NO_DATA = -0x8000
_NOISE_DISTANCE = 15.0  # m. The second value of `height_map.noise` applies at this distance.
_TALLEST = 1000.0  # m. A floating-point pixel beyond this is garbage.


class PixelLayout(NamedTuple):
    """Where a height map's pixels lie in its frame, and how noisy they are."""

    pixel: float  # The side of a pixel, in metres.
    front: float  # The x of the centre of row 0.
    left: float  # The y of the centre of column 0.
    sigma: float  # The standard deviation of a height at the frame's origin.
    sigma_growth: float  # It grows by this times the squared distance.


def layout_of(shape: tuple[int, ...], settings: HeightMapSettings) -> PixelLayout:
    """Return the layout of a height map with these rows and columns."""
    near, far = settings.noise
    front, left = (
        (size / 2 - 0.5) * settings.resolution + center for size, center in zip(shape, settings.center, strict=True)
    )
    return PixelLayout(settings.resolution, front, left, near, max(far - near, 0) / _NOISE_DISTANCE**2)


def reach_of(shape: tuple[int, ...], settings: HeightMapSettings) -> float:
    """Return the distance from the image's centre to its corners."""
    return math.hypot(*shape) / 2 * settings.resolution


@kernel
def _scale_heights(units: NDArray[np.int16], scale: float, metres: NDArray[np.float32]) -> None:
    for index in range(len(units)):
        metres[index] = f32(np.nan) if units[index] == NO_DATA else f32(units[index]) * f32(scale)


def to_metres(picture: Picture, scale: float) -> NDArray[np.float32]:
    """Return the heights of a height map in metres, with NaN for no data."""
    if picture.encoding == "32FC1":
        return np.where(np.abs(picture.pixels) < _TALLEST, picture.pixels, f32(np.nan))
    metres = np.empty(picture.pixels.shape, np.float32)
    _scale_heights(plain(picture.pixels.view(np.int16), np.int16).ravel(), scale, metres.ravel())
    return metres


def to_rgb(picture: Picture) -> NDArray[np.uint8]:
    """Return the pixels of a colour or grey image as RGB."""
    if picture.encoding == "mono8":
        return np.repeat(picture.pixels[..., None], 3, axis=2)
    return picture.pixels
