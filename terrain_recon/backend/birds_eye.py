"""Bird's-eye views of level clouds, which give a descriptor for retrieval and an alignment with no first guess.

Both follow the Fourier-Mellin method (Reddy and Chatterji, "An FFT-based technique for translation, rotation, and
scale-invariant image registration", 1996): the magnitude of an image's spectrum gives the yaw whatever the
translation is, and phase correlation then gives the translation.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.arrays import Doubles, Indices

Image = NDArray[np.float32]

RINGS = 16
SECTORS = 45  # They span half a turn, after which a spectrum's magnitude repeats.
YAW_STEP_RAD = math.pi / SECTORS

_SIDE_PX = 144
_CLOUD_RADIUS_PX = 40  # Pixels are sized so that most of a cloud lies within this radius.
_FINEST_PIXEL_M = 0.2
_COARSEST_PIXEL_M = 0.6
_HIGHEST_POINT_M = 2.5  # over the ground; how much more of a wall or a tree is seen depends on the viewpoint.
_FINE_BLUR_PX = 0.7  # Only the relief between this scale and the next is compared.
_BROAD_BLUR_PX = 3.0
_FAINTEST_RELIEF_M = 0.02
_PEAK_RADIUS_PX = 3
_PEAK_RADIUS_RAD = 2.5 * YAW_STEP_RAD


class CorrelationPeak(NamedTuple):
    correlation: float
    yaw: float  # rad
    translation: Doubles  # x and y in metres


@dataclass(frozen=True)
class BirdsEyeView:
    """The images are indexed [y, x], with the cloud's origin in their middle."""

    pixel_size: float  # m
    ground: Image  # The height of each pixel's lowest point, or infinity.
    relief: Image  # Band-passed and saturated heights, in which bare hills count as much as walls.

    @staticmethod
    def of(points: Doubles, pixel_size: float) -> "BirdsEyeView":
        # These flat images have one more pixel, which takes the points that fall outside.
        pixels = _pixels_of(points, pixel_size)
        heights = points[:, 2].astype(np.float32)
        lowest = np.full(_SIDE_PX**2 + 1, np.inf, np.float32)
        np.minimum.at(lowest, pixels, heights)
        ground = lowest[:-1].reshape(_SIDE_PX, _SIDE_PX)
        ground_nearby = np.append(cv2.erode(ground, np.ones((5, 5), np.uint8)), -np.inf)
        is_low = heights < ground_nearby[pixels] + _HIGHEST_POINT_M
        highest = np.full(_SIDE_PX**2 + 1, -np.inf, np.float32)
        np.maximum.at(highest, pixels[is_low], heights[is_low])
        return BirdsEyeView(pixel_size, ground, _relief_of(highest[:-1].reshape(_SIDE_PX, _SIDE_PX)))

    def ground_under(self, points: Doubles) -> Image:
        """Return the ground's height under each point, or infinity where the cloud saw nothing."""
        return np.append(self.ground, np.float32(np.inf))[_pixels_of(points, self.pixel_size)]

    @functools.cached_property
    def whitened(self) -> Image:
        """The relief with a flattened spectrum, as long walls and regular rows would drown what tells places apart."""
        spectrum = np.fft.fft2(self.relief)
        power = np.fft.ifftshift(_blurred(np.fft.fftshift(np.abs(spectrum) ** 2), 1.0))
        image = np.fft.ifft2(spectrum / (np.sqrt(power) + np.sqrt(power.mean()) + 1e-9)).real
        return (image / (np.linalg.norm(image) + 1e-9)).astype(np.float32)


def pixel_size_for(points: Doubles) -> float:
    radius = np.percentile(np.hypot(points[:, 0], points[:, 1]), 90)
    return float(np.clip(radius / _CLOUD_RADIUS_PX, _FINEST_PIXEL_M, _COARSEST_PIXEL_M))


def describe(points: Doubles) -> Image:
    """Return the spectrum's magnitude in rings and sectors. Translation leaves it alone, and yaw rolls the sectors."""
    relief = BirdsEyeView.of(points, _COARSEST_PIXEL_M).relief
    spectrum = _blurred(np.fft.fftshift(np.abs(np.fft.fft2(relief))), 0.8)
    polar_grid = np.linspace(4, _SIDE_PX / 4, RINGS)[:, None] * np.exp(1j * YAW_STEP_RAD * np.arange(SECTORS))
    x = _SIDE_PX // 2 + polar_grid.real.astype(np.float32)
    y = _SIDE_PX // 2 + polar_grid.imag.astype(np.float32)
    rings = np.asarray(cv2.remap(spectrum, x, y, cv2.INTER_LINEAR), np.float32)
    rings = rings / (rings.mean(axis=1, keepdims=True) + 1e-9) - 1
    # Any street shows as one bright sector. Most of that is taken out, as the rest tells streets apart.
    rings -= 0.7 * rings.mean(axis=0)
    return rings / (np.linalg.norm(rings) + np.float32(1e-9))


def compare_descriptors(descriptor: Image, others: NDArray[np.floating]) -> tuple[Image, Doubles]:
    """Return the cosine similarity to each of the others at the best yaw, and that yaw give or take half a turn."""
    at_each_yaw = np.stack([np.roll(descriptor, step, axis=1).ravel() for step in range(SECTORS)], axis=1)
    similarities = others.reshape(len(others), -1) @ at_each_yaw
    return similarities.max(axis=1), similarities.argmax(axis=1) * YAW_STEP_RAD


def two_best_alignments(source: BirdsEyeView, target: BirdsEyeView, yaws: Doubles) -> list[CorrelationPeak]:
    """Correlate the views at each yaw, and return the highest peak and the highest that lies apart from it."""
    target_spectrum = cv2.dft(target.whitened)
    middle = (_SIDE_PX / 2 - 0.5, _SIDE_PX / 2 - 0.5)
    correlations = np.empty((len(yaws), _SIDE_PX, _SIDE_PX), np.float32)
    for index, yaw in enumerate(yaws):
        rotation = cv2.getRotationMatrix2D(middle, -math.degrees(yaw), 1)
        rotated = cv2.warpAffine(source.whitened, rotation, (_SIDE_PX, _SIDE_PX))
        product = cv2.mulSpectrums(target_spectrum, cv2.dft(rotated), 0, conjB=True)
        correlations[index] = cv2.idft(product, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    peaks = []
    offsets = np.arange(-_PEAK_RADIUS_PX, _PEAK_RADIUS_PX + 1)
    for _ in range(2):
        best, row, column = np.unravel_index(correlations.argmax(), correlations.shape)
        pixels = (np.array([column, row]) + _SIDE_PX // 2) % _SIDE_PX - _SIDE_PX // 2
        correlation = float(correlations[best, row, column])
        peaks.append(CorrelationPeak(correlation, float(yaws[best]), pixels * target.pixel_size))
        # Non-maximum suppression.
        is_near_yaw = np.cos(yaws - yaws[best]) > math.cos(_PEAK_RADIUS_RAD)
        correlations[np.ix_(is_near_yaw, (row + offsets) % _SIDE_PX, (column + offsets) % _SIDE_PX)] = -1
    return peaks


def _relief_of(tops: Image) -> Image:
    """Band-pass an image of heights that is infinite where nothing was seen, and saturate it at its usual size."""
    is_seen = np.isfinite(tops)
    heights = np.where(is_seen, tops, np.float32(0))
    local_mean = _blurred(heights, _BROAD_BLUR_PX) / (_blurred(is_seen.astype(np.float32), _BROAD_BLUR_PX) + 1e-6)
    relief = np.where(is_seen, heights - local_mean, np.float32(0))
    usual = float(np.percentile(np.abs(relief[is_seen]), 70)) if is_seen.any() else 0.0
    return _blurred(np.tanh(relief / max(usual, _FAINTEST_RELIEF_M)), _FINE_BLUR_PX)


def _pixels_of(points: Doubles, pixel_size: float) -> Indices:
    """Return each point's index in a flat image, or one past the end if it lies outside."""
    column, row = np.floor(points[:, :2].T / pixel_size).astype(np.int64) + _SIDE_PX // 2
    is_inside = (column >= 0) & (column < _SIDE_PX) & (row >= 0) & (row < _SIDE_PX)
    return np.where(is_inside, row * _SIDE_PX + column, _SIDE_PX**2)


def _blurred(image: NDArray[np.floating], sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)
