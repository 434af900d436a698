"""A level cloud seen from above, which finds its yaw and shift against another with no first guess."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Image = NDArray[np.float32]

SIZE = 144  # pixels a side
RINGS, SECTORS = 16, 45  # of a descriptor
YAW_STEP = math.pi / SECTORS

_COARSEST, _FINEST = 0.6, 0.2  # m a pixel
_RADIUS = 40  # pixels that a cloud should span from its middle
_HEADROOM = 2.5  # m; how much more of a wall or a tree is seen depends on where it is seen from
_SMOOTH, _BROAD = 0.7, 3.0  # pixels; what lies between these scales is compared
_FAINTEST = 0.02  # m; lower relief is noise
_PEAK_RADIUS, _PEAK_YAW = 3, 2.5 * YAW_STEP  # pixels and rad that belong to one peak


class Peak(NamedTuple):
    height: float
    yaw: float
    shift: Doubles  # x and y


@dataclass(frozen=True)
class BirdsEye:
    """Indexed [y, x], with the cloud's origin in the middle."""

    pixel: float
    floor: Image  # the lowest point; infinite where there is none
    relief: Image  # high-passed and saturated heights, so that bare hills count as much as walls

    @staticmethod
    def of(points: Doubles, pixel: float) -> "BirdsEye":
        pixels, heights = _pixels(points, pixel), points[:, 2].astype(np.float32)
        floor, top = np.full(SIZE * SIZE + 1, np.inf, np.float32), np.full(SIZE * SIZE + 1, -np.inf, np.float32)
        np.minimum.at(floor, pixels, heights)
        ground = np.append(cv2.erode(floor[:-1].reshape(SIZE, SIZE), np.ones((5, 5), np.uint8)), -np.inf)
        low = heights < ground[pixels] + _HEADROOM
        np.maximum.at(top, pixels[low], heights[low])
        seen = np.isfinite(top[:-1]).reshape(SIZE, SIZE)
        known, values = seen.astype(np.float32), np.where(seen, top[:-1].reshape(SIZE, SIZE), np.float32(0))
        relief = known * (values - _blurred(values, _BROAD) / (_blurred(known, _BROAD) + 1e-6))
        usual = max(float(np.percentile(np.abs(relief[seen]), 70)) if seen.any() else 0.0, _FAINTEST)
        return BirdsEye(pixel, floor[:-1].reshape(SIZE, SIZE), _blurred(np.tanh(relief / usual), _SMOOTH))

    def floor_under(self, points: Doubles) -> Image:
        return np.append(self.floor, np.float32(np.inf))[_pixels(points, self.pixel)]

    @functools.cached_property
    def detail(self) -> Image:
        """The relief, whitened: long walls and regular rows would drown the little that tells places apart."""
        spectrum = np.fft.fft2(self.relief)
        power = np.fft.ifftshift(_blurred(np.fft.fftshift(np.abs(spectrum) ** 2), 1.0))
        detail = np.fft.ifft2(spectrum / (np.sqrt(power) + np.sqrt(power.mean()) + 1e-9)).real
        return (detail / (np.linalg.norm(detail) + 1e-9)).astype(np.float32)


def pixel_for(points: Doubles) -> float:
    reach = np.percentile(np.hypot(points[:, 0], points[:, 1]), 90)
    return float(np.clip(reach / _RADIUS, _FINEST, _COARSEST))


def describe(points: Doubles) -> Image:
    """The spectrum's magnitude in rings and sectors. A shift leaves it alone, and a turn rolls the sectors."""
    spectrum = _blurred(np.fft.fftshift(np.abs(np.fft.fft2(BirdsEye.of(points, _COARSEST).relief))), 0.8)
    spots = np.linspace(4, SIZE / 4, RINGS)[:, None] * np.exp(1j * YAW_STEP * np.arange(SECTORS))
    x, y = (SIZE // 2 + part.astype(np.float32) for part in (spots.real, spots.imag))
    rings = np.asarray(cv2.remap(spectrum, x, y, cv2.INTER_LINEAR), np.float32)
    rings = rings / (rings.mean(axis=1, keepdims=True) + 1e-9) - 1
    rings -= 0.7 * rings.mean(axis=0)  # any street is a line; what tells streets apart is the rest
    return rings / (np.linalg.norm(rings) + np.float32(1e-9))


def likeness(descriptor: Image, others: NDArray[np.floating]) -> tuple[Image, Doubles]:
    """Of one descriptor to each of many, and the yaw that makes it so, give or take half a turn."""
    turned = np.stack([np.roll(descriptor, step, axis=1).ravel() for step in range(SECTORS)], axis=1)
    scores = others.reshape(len(others), -1) @ turned
    return scores.max(axis=1), scores.argmax(axis=1) * YAW_STEP


def two_peaks(moving: BirdsEye, fixed: BirdsEye, yaws: Doubles) -> list[Peak]:
    """The best and the next best way to turn, by one of `yaws`, and then shift `moving` onto `fixed`."""
    spectrum, middle = cv2.dft(fixed.detail), (SIZE / 2 - 0.5,) * 2
    scores = np.empty((len(yaws), SIZE, SIZE), np.float32)
    for layer, yaw in zip(scores, yaws, strict=True):
        turned = cv2.warpAffine(moving.detail, cv2.getRotationMatrix2D(middle, -math.degrees(yaw), 1), (SIZE, SIZE))
        product = cv2.mulSpectrums(spectrum, cv2.dft(turned), 0, conjB=True)
        layer[:] = cv2.idft(product, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    found, around = [], np.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1)
    for _ in range(2):
        step, row, column = np.unravel_index(scores.argmax(), scores.shape)
        shift = (np.array([column, row]) + SIZE // 2) % SIZE - SIZE // 2
        found.append(Peak(float(scores[step, row, column]), float(yaws[step]), shift * fixed.pixel))
        alike = np.cos(yaws - yaws[step]) > math.cos(_PEAK_YAW)
        scores[np.ix_(alike, (row + around) % SIZE, (column + around) % SIZE)] = -1
    return found


def _pixels(points: Doubles, pixel: float) -> NDArray[np.int64]:
    """Flat indices; one past the end for a point outside."""
    column, row = (np.floor(points[:, axis] / pixel).astype(np.int64) + SIZE // 2 for axis in (0, 1))
    return np.where((column >= 0) & (column < SIZE) & (row >= 0) & (row < SIZE), row * SIZE + column, SIZE * SIZE)


def _blurred(image: NDArray[np.floating], sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)
