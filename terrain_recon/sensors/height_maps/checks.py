"""Finds height and colour maps that hold the wrong data, after the checks of Baek and others (2010).

A test that compares a frame with the past gives way if the difference lasts, so that a real change gets in. The
exception is a source that turns flat in a way that no terrain can.
"""

import math
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages.types import SECOND, Picture
from terrain_recon.sensors.frames import Drop, HeightFrame
from terrain_recon.sensors.height_maps.comparison import (
    COLOR,
    GAP,
    MAP_COLOR,
    SIGMA,
    HeightCorrection,
    Samples,
    color_misfit,
    height_misfits,
    hue_gap,
    upper_median,
)
from terrain_recon.sensors.height_maps.layout import ENCODINGS, PixelLayout

_PATIENCE = 4  # This many frames in a row are refused before a change is accepted.
_MIN_SAMPLES = 100
_ROUGHEST_GROUND = 0.25  # m. It is the median second difference of three pixels in a row, beyond the sensor's noise.
_SAME_SURFACE = 5.0  # Standard deviations.
_SAME_HEIGHT = 0.002  # m. It is the median gap to the map of an image that has no noise.
_SAME_COLOR = 2.0  # Of 255.
_MOVED = 0.05  # m. A turn counts as the distance that it moves a point 10 m away.
_MOST_REMOVED = 0.25  # The share of a frame that might really be levelled between one frame and the next.
_REMEMBERED_FRAMES = 600
_REWOUND = 3 * SECOND  # A stamp that goes back by more than this means that a bag has looped.

_FLAT = Drop("flat", "The height maps have turned flat, where the terrain was not; check that their source is live.")


class Tolerance(NamedTuple):
    """A score is refused if it exceeds `factor` times its usual level plus `margin`, at most `patience` times."""

    factor: float
    margin: float
    patience: int = _PATIENCE


_ROUGHNESS = Tolerance(3.0, 1.0)  # The score is in standard deviations.
_HEIGHT_MISFIT = Tolerance(3.0, 1.5)  # In standard deviations.
_COLOR_MISFIT = Tolerance(3.0, 0.04)  # It is one less a correlation.
# These two are tighter, but give way at the second frame, so a false alarm costs only one.
_SLIGHT_HEIGHT_MISFIT = Tolerance(2.0, 0.4, patience=1)  # In standard deviations.
_HUE_GAP = Tolerance(1.5, 1.0, patience=1)  # Of 255.


@dataclass
class Baseline:
    """The usual level of a score, as an exponential moving average."""

    level: float | None = None
    refused: int = 0  # Scores in a row.

    def accepts(self, score: float, tolerance: Tolerance, decay: float = 0.1) -> bool:
        """Return whether a score is usual, and learn from it if so. The level falls towards it by the share `decay`."""
        if math.isnan(score):
            return True
        if self.level is not None and score > tolerance.factor * self.level + tolerance.margin:
            self.refused += 1
            if self.refused <= tolerance.patience:
                return False
            self.level = score
        level = score if self.level is None else self.level
        self.level = level + (score - level) * (0.3 if score > level else decay)
        self.refused = 0
        return True


@dataclass
class StreamFormat:
    """The size or the encoding that a stream's images usually have."""

    form: str = ""
    seen: int = 0  # Images that had it.
    refused: int = 0  # Images in a row that had another.

    def accepts(self, form: str) -> bool:
        """Return whether an image may have this form. Another is accepted if it lasts, or if the first never did."""
        if form != self.form:
            self.refused += 1
            if self.seen > 1 and self.refused <= _PATIENCE:
                return False
            self.form = form
            self.seen = 0
        self.seen += 1
        self.refused = 0
        return True


def form_fault(frame: HeightFrame) -> Drop | None:
    """Return what makes a pair of images unusable in any stream, if anything does."""
    height = frame.height
    color = frame.color
    if height.encoding not in ENCODINGS:
        return Drop("bad_encoding", f"A height map is {height.encoding}; it must be 16SC1, mono16 or 32FC1.")
    if color and color.encoding not in ("rgb8", "mono8"):
        return Drop("bad_encoding", f"A colour map is {color.encoding}; it must have 8 bits a channel.")
    if color and color.pixels.shape[:2] != height.pixels.shape:
        sizes = f"A height map is {_size(height)} and its colour map {_size(color)}"
        return Drop("bad_size", f"{sizes}; check that both topics come from one source.")
    return None


@dataclass
class ContentCheck:
    """Checks a frame against itself, the frames before it and the map. The fields are stored for resuming."""

    size: StreamFormat = field(default_factory=StreamFormat)
    height_encoding: StreamFormat = field(default_factory=StreamFormat)
    color_encoding: StreamFormat = field(default_factory=StreamFormat)
    roughness: Baseline = field(default_factory=Baseline)
    height_misfit: Baseline = field(default_factory=Baseline)
    color_misfit: Baseline = field(default_factory=Baseline)
    slight_height_misfit: Baseline = field(default_factory=Baseline)
    hue_gap: Baseline = field(default_factory=Baseline)
    # A place is an x, a y and a heading. These are where each recent image was taken, by its checksum.
    places: dict[int, list[float]] = field(default_factory=dict)
    last_place: list[float] | None = None
    # The height maps and the colour maps in a row that were repeats. The counts start high, because a stream that has
    # never given a new image may rightly be all the same.
    repeats: list[int] = field(default_factory=lambda: [_PATIENCE, _PATIENCE])
    is_textured: bool = False  # Whether noise or relief showed in most pixels of the last image that passed.
    flat_frames: int = 0  # In a row.
    is_dead: bool = False  # Whether one of those frames cannot have been real.
    stayed_flat: bool = False  # Whether the source was ever flat for longer than a glitch.
    last_stamp: int = field(default=0, init=False)

    @property
    def problems(self) -> dict[str, str]:
        """What makes the map doubtful, by cause."""
        return {_FLAT.reason: _FLAT.hint} if self.stayed_flat else {}

    @property
    def has_history(self) -> bool:
        """Whether any frame has passed."""
        return self.last_place is not None

    def stream_fault(self, frame: HeightFrame) -> Drop | None:
        """Refuse a size or an encoding that is valid, but is not this stream's."""
        if frame.height.stamp < self.last_stamp - _REWOUND:  # Every image will rightly come again.
            self.places = {}
        self.last_stamp = frame.height.stamp
        if not self.size.accepts(size := _size(frame.height)):
            return Drop("bad_size", f"A height map is {size} in a stream of {self.size.form}; check its publisher.")
        for picture, expected in ((frame.height, self.height_encoding), (frame.color, self.color_encoding)):
            if picture and not expected.accepts(picture.encoding):
                return Drop("bad_encoding", f"An image is {picture.encoding} in a stream of {expected.form}.")
        return None

    def noise_fault(self, heights: NDArray[np.float32], layout: PixelLayout) -> Drop | None:
        """Refuse an image of noise, and one that has suddenly lost all its noise, as when a source fails to zeros.

        Terrain has small second differences from pixel to pixel, however steep it is.
        """
        step = max(1, int(math.sqrt(heights.size / 900)))
        bends = np.abs(heights[::step, :-2:step] - 2 * heights[::step, 1:-1:step] + heights[::step, 2::step])
        xs = layout.front - layout.pixel * step * np.arange(bends.shape[0])
        ys = layout.left - layout.pixel * step * np.arange(bends.shape[1])
        known = ~np.isnan(bends)
        # The median second difference of pure sensor noise is 1.65 standard deviations.
        expected = 1.65 * (layout.sigma + layout.sigma_growth * (xs[:, None] ** 2 + ys**2))[known]
        if len(expected) < _MIN_SAMPLES // 2:
            return None
        if self.is_textured and not bends[known].any():
            return self._flat_fault(is_certain=True)
        is_too_rough = upper_median(bends[known] - 2 * expected) > max(_ROUGHEST_GROUND, 2 * layout.pixel)
        if is_too_rough or not self.roughness.accepts(upper_median(bends[known] / (expected + 0.01)), _ROUGHNESS):
            return Drop(
                "noise",
                "A height map is noise, not terrain; check its source and height_map.scale, or raise height_map.noise.",
            )
        self.is_textured = upper_median(bends[known]) > 0
        return None

    def relief_fault(self, share_flattened: float) -> Drop | None:
        """Refuse a frame that is a bare plane, if the map has relief in this share of it.

        The only rock on a plain may really have been taken away, so a small difference that lasts gets in.
        """
        if share_flattened:
            return self._flat_fault(is_certain=share_flattened > _MOST_REMOVED)
        self.flat_frames = 0
        self.is_dead = False
        return None

    def map_fault(
        self,
        heights: NDArray[np.float32],
        colors: NDArray[np.uint8] | None,
        place: list[float],
        samples: Samples,
        alignment: HeightCorrection,
    ) -> Drop | None:
        """Refuse a frame that is an old one or does not fit the map, and remember one that passes.

        `place` is the frame's x, y and heading, and `samples` are cells that it shares with the map.
        """
        has_overlap = len(samples) >= _MIN_SAMPLES
        checksums = [_checksum(heights)] + ([] if colors is None else [_checksum(colors)])
        repeats = [self._count_repeats(image, checksum, place) for image, checksum in enumerate(checksums)]
        misfits = height_misfits(samples, alignment)
        if repeats[0] and (_is_stale(samples, misfits, repeats[0]) if has_overlap else _has_relief(heights)):
            return Drop("repeated", "An old height map came again under a new stamp; check that its source is live.")
        # Scores are lowest while the vehicle stands, and that must not become the standard for driving.
        decay = 0.1 if _moved(self.last_place, place) else 0.0
        if has_overlap and not self._heights_fit(upper_median(misfits), decay):
            return Drop("height_mismatch", "A height map does not fit the map; check its stamps and the poses.")
        # Only cells whose height fits are compared, because a passing car rightly has another colour than the road.
        if colors is not None and not self._colors_fit(samples[misfits < _SAME_SURFACE], repeats[1], decay):
            return Drop("color_mismatch", "A colour map belongs to another frame; check how its source stamps it.")
        for checksum in checksums:
            self.places.pop(checksum, None)
            self.places[checksum] = place
        while len(self.places) > 2 * _REMEMBERED_FRAMES:
            del self.places[next(iter(self.places))]
        self.last_place = place
        return None

    def _flat_fault(self, is_certain: bool) -> Drop | None:
        self.flat_frames += 1
        self.is_dead = self.is_dead or is_certain
        if self.flat_frames <= _PATIENCE:
            return _FLAT
        self.stayed_flat = True
        return _FLAT if self.is_dead else None

    def _count_repeats(self, image: int, checksum: int, place: list[float]) -> int:
        """Return how many images in a row were seen before at another place, or 0 if this one was not."""
        if _moved(self.places.get(checksum), place):
            self.repeats[image] += 1
            return self.repeats[image]
        if self.has_history and checksum not in self.places:
            self.repeats[image] = 0
        return 0

    def _heights_fit(self, misfit: float, decay: float) -> bool:
        fits_roughly = self.height_misfit.accepts(misfit, _HEIGHT_MISFIT)
        fits_closely = self.slight_height_misfit.accepts(misfit, _SLIGHT_HEIGHT_MISFIT, decay)
        return fits_roughly and fits_closely

    def _colors_fit(self, samples: Samples, repeats: int, decay: float) -> bool:
        misfit = color_misfit(_without_worst_colors(samples), _MIN_SAMPLES)
        gap = hue_gap(samples, _MIN_SAMPLES)
        # A repeat that fits as well as ever comes from a standing vehicle whose pose has slipped.
        fits_worse = misfit > max(1e-3, self.color_misfit.level or 0)
        if repeats and fits_worse and (repeats <= _PATIENCE or gap > _SAME_COLOR):
            return False
        correlates = self.color_misfit.accepts(misfit, _COLOR_MISFIT, decay)
        has_same_hue = self.hue_gap.accepts(gap, _HUE_GAP, decay)
        return correlates and has_same_hue


def _without_worst_colors(samples: Samples) -> Samples:
    """Drop the worst twentieth, since a few cells at a bright edge can swing a correlation."""
    gaps = np.abs(samples[:, COLOR : COLOR + 3] - samples[:, MAP_COLOR : MAP_COLOR + 3]) @ np.ones(3, np.float32)
    known = np.sort(gaps[gaps >= 0])
    return samples[gaps <= known[len(known) * 19 // 20]] if len(known) else samples


def _size(picture: Picture) -> str:
    return f"{picture.pixels.shape[1]}x{picture.pixels.shape[0]}"


def _checksum(image: NDArray[Any]) -> int:
    rows = image[:: max(1, len(image) // 24)].tobytes()
    return zlib.crc32(rows) << 16 | zlib.adler32(rows) >> 16


def _moved(before: list[float] | None, now: list[float]) -> bool:
    if before is None:
        return False
    return math.dist(before[:2], now[:2]) + 10 * abs(math.remainder(before[2] - now[2], math.tau)) > _MOVED


def _is_stale(samples: Samples, misfits: NDArray[np.float32], repeats: int) -> bool:
    """Return whether a repeated image is an old one. Uniform ground without noise rightly gives the same image."""
    if np.std(samples[:, GAP]) <= 2 * _SAME_HEIGHT:
        return False
    return repeats <= _PATIENCE or upper_median(misfits * samples[:, SIGMA]) > _SAME_HEIGHT


def _has_relief(heights: NDArray[np.float32]) -> bool:
    return bool(np.fmax.reduce(heights, axis=None) - np.fmin.reduce(heights, axis=None) > 0.02)
