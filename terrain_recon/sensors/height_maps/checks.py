"""Finds height and colour maps that hold the wrong data.

Whatever is judged against the past gives way once it lasts, so a real change always gets in.
"""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.messages.types import SECOND, Picture
from terrain_recon.sensors.frames import Drop, HeightFrame
from terrain_recon.sensors.height_maps.comparison import (
    COLOR,
    GAP,
    MAP_COLOR,
    SIGMA,
    Plane,
    Samples,
    color_misfit,
    height_misfits,
    hue_gap,
    middle,
)
from terrain_recon.sensors.height_maps.layout import ENCODINGS, Layout

_PATIENCE = 4  # frames in a row that are refused before the change is believed
_LEAST_SAMPLES = 100
_WILDEST_GROUND = 0.25  # m; the median bend between three pixels in a row, beyond the sensor's noise
_SAME_SURFACE = 5.0  # sigmas
_SAME_HEIGHT = 0.002  # m; the median gap to the map of an image with no noise
_SAME_COLOR = 2.0  # of 255
_MOVED = 0.05  # m, or rad times 10 m
_REMEMBERED = 600  # frames
_REWOUND = 3 * SECOND


class Baseline:
    """What a score normally is, and whether one is far above that."""

    def __init__(self, factor: float, allowance: float, patience: int = _PATIENCE) -> None:
        self._factor, self._allowance, self._patience = factor, allowance, patience
        self.level: float | None = None
        self.refused = 0

    def accepts(self, score: float, fading: float = 0.1) -> bool:
        if math.isnan(score):
            return True
        if self.level is not None and score > self._factor * self.level + self._allowance:
            self.refused += 1
            if self.refused <= self._patience:
                return False
            self.level = score
        level = score if self.level is None else self.level
        self.level = level + (score - level) * (0.3 if score > level else fading)
        self.refused = 0
        return True

    def state(self) -> dict[str, Any]:
        return {"level": self.level, "refused": self.refused}

    def restore(self, state: dict[str, Any]) -> None:
        self.level, self.refused = state["level"], state["refused"]


class StreamFormat:
    """A stream's size or encoding. Another is believed when it lasts, or when this one never did."""

    def __init__(self) -> None:
        self.form = ""
        self.seen = self.refused = 0

    def accepts(self, form: str) -> bool:
        if form != self.form:
            self.refused += 1
            if self.seen > 1 and self.refused <= _PATIENCE:
                return False
            self.form, self.seen = form, 0
        self.seen += 1
        self.refused = 0
        return True

    def state(self) -> dict[str, Any]:
        return {"form": self.form, "seen": self.seen, "refused": self.refused}

    def restore(self, state: dict[str, Any]) -> None:
        self.form, self.seen, self.refused = state["form"], state["seen"], state["refused"]


def form_fault(frame: HeightFrame) -> Drop | None:
    """What makes a pair unusable in any stream."""
    height, color = frame.height, frame.color
    if height.encoding not in ENCODINGS:
        return Drop("bad_encoding", f"A height map is {height.encoding}; it must be 16SC1, mono16 or 32FC1.")
    if color and color.encoding not in ("rgb8", "mono8"):
        return Drop("bad_encoding", f"A colour map is {color.encoding}; it must have 8 bits a channel.")
    if color and color.pixels.shape[:2] != height.pixels.shape:
        sizes = f"A height map is {_size(height)} and its colour map {_size(color)}"
        return Drop("bad_size", f"{sizes}; check that both topics come from one source.")
    return None


class ContentCheck:
    """Judges a frame against itself, the frames before it and the map."""

    def __init__(self) -> None:
        self._size, self._height_encoding, self._color_encoding = StreamFormat(), StreamFormat(), StreamFormat()
        self._roughness = Baseline(factor=3.0, allowance=1.0)  # in sigmas
        self._height_misfit = Baseline(factor=3.0, allowance=1.5)  # in sigmas
        self._color_misfit = Baseline(factor=3.0, allowance=0.04)
        # A slight misfit is believed at its second showing, so a false alarm costs one frame.
        self._slight_height_misfit = Baseline(factor=2.0, allowance=0.4, patience=1)  # in sigmas
        self._hue_gap = Baseline(factor=1.5, allowance=1.0, patience=1)  # of 255
        self._places: dict[int, list[float]] = {}  # where each recent image was taken, by its checksum
        self._repeats = [_PATIENCE, _PATIENCE]  # of heights and colours; no new image has come yet either
        self._last_place: list[float] | None = None
        self._last_stamp = 0

    @property
    def has_history(self) -> bool:
        return self._last_place is not None

    def stream_fault(self, frame: HeightFrame) -> Drop | None:
        """A size or an encoding that would do, but is not this stream's."""
        if frame.height.stamp < self._last_stamp - _REWOUND:  # the bag looped, so every image comes again
            self._places = {}
        self._last_stamp = frame.height.stamp
        if not self._size.accepts(size := _size(frame.height)):
            return Drop("bad_size", f"A height map is {size} in a stream of {self._size.form}; check its publisher.")
        for picture, expected in ((frame.height, self._height_encoding), (frame.color, self._color_encoding)):
            if picture and not expected.accepts(picture.encoding):
                return Drop("bad_encoding", f"An image is {picture.encoding} in a stream of {expected.form}.")
        return None

    def noise_fault(self, heights: NDArray[np.float32], layout: Layout) -> Drop | None:
        """Terrain bends little from pixel to pixel, however steep it is."""
        step = max(1, int(math.sqrt(heights.size / 900)))
        bends = np.abs(heights[::step, :-2:step] - 2 * heights[::step, 1:-1:step] + heights[::step, 2::step])
        xs = layout.front - layout.pixel * step * np.arange(bends.shape[0])
        ys = layout.left - layout.pixel * step * np.arange(bends.shape[1])
        known = ~np.isnan(bends)
        # The median bend of pure sensor noise is 1.65 sigma.
        expected = 1.65 * (layout.sigma + layout.sigma_growth * (xs[:, None] ** 2 + ys**2))[known]
        if len(expected) < _LEAST_SAMPLES // 2:
            return None
        wild = middle(bends[known] - 2 * expected) > max(_WILDEST_GROUND, 2 * layout.pixel)
        if wild or not self._roughness.accepts(middle(bends[known] / (expected + 0.01))):
            return Drop(
                "noise",
                "A height map is noise, not terrain; check its source and height_map.scale, or raise height_map.noise.",
            )
        return None

    def map_fault(
        self,
        heights: NDArray[np.float32],
        colors: NDArray[np.uint8] | None,
        place: list[float],
        samples: Samples,
        alignment: Plane,
    ) -> Drop | None:
        """`place` is x, y and heading. A frame that passes is remembered."""
        enough = len(samples) >= _LEAST_SAMPLES
        checksums = [_checksum(heights)] + ([] if colors is None else [_checksum(colors)])
        repeats = [self._count_repeats(image, checksum, place) for image, checksum in enumerate(checksums)]
        misfits = height_misfits(samples, alignment)
        if repeats[0] and (_is_stale(samples, misfits, repeats[0]) if enough else _has_relief(heights)):
            return Drop("repeated", "An old height map came again under a new stamp; check that its source is live.")
        # Scores are lowest while standing, which must not become the standard for driving.
        fading = 0.1 if _moved(self._last_place, place) else 0.0
        if enough and not self._heights_fit(middle(misfits), fading):
            return Drop("height_mismatch", "A height map does not fit the map; check its stamps and the poses.")
        # What has come or gone, such as a passing car, rightly has another colour.
        if colors is not None and not self._colors_fit(samples[misfits < _SAME_SURFACE], repeats[1], fading):
            return Drop("color_mismatch", "A colour map belongs to another frame; check how its source stamps it.")
        for checksum in checksums:
            self._places.pop(checksum, None)
            self._places[checksum] = place
        while len(self._places) > 2 * _REMEMBERED:
            del self._places[next(iter(self._places))]
        self._last_place = place
        return None

    def _count_repeats(self, image: int, checksum: int, place: list[float]) -> int:
        """How many images in a row were seen before at another place; 0 if this one was not."""
        if _moved(self._places.get(checksum), place):
            self._repeats[image] += 1
            return self._repeats[image]
        if self.has_history and checksum not in self._places:
            self._repeats[image] = 0
        return 0

    def _heights_fit(self, misfit: float, fading: float) -> bool:
        return self._height_misfit.accepts(misfit) & self._slight_height_misfit.accepts(misfit, fading)

    def _colors_fit(self, samples: Samples, repeats: int, fading: float) -> bool:
        misfit, gap = color_misfit(_without_worst_colors(samples), _LEAST_SAMPLES), hue_gap(samples, _LEAST_SAMPLES)
        # A repeat that fits as well as ever comes from a standing vehicle whose pose has slipped.
        if (
            repeats
            and misfit > max(1e-3, self._color_misfit.level or 0)
            and (repeats <= _PATIENCE or gap > _SAME_COLOR)
        ):
            return False
        return self._color_misfit.accepts(misfit, fading) & self._hue_gap.accepts(gap, fading)

    def state(self) -> dict[str, Any]:
        baselines = {name: baseline.state() for name, baseline in self._baselines.items()}
        places = {"places": list(self._places.items()), "last_place": self._last_place}
        return {"habits": baselines, "repeats": list(self._repeats)} | places

    def restore(self, state: dict[str, Any]) -> None:
        baselines = state["habits"]
        for name, baseline in self._baselines.items():
            baseline.restore(baselines[name])
        self._places, self._last_place = dict(state["places"]), state["last_place"]
        self._repeats = list(state["repeats"])

    @property
    def _baselines(self) -> dict[str, Baseline | StreamFormat]:
        return {
            "size": self._size,
            "height_encoding": self._height_encoding,
            "color_encoding": self._color_encoding,
            "roughness": self._roughness,
            "height_misfit": self._height_misfit,
            "color_misfit": self._color_misfit,
            "slight_height_misfit": self._slight_height_misfit,
            "hue_gap": self._hue_gap,
        }


def _without_worst_colors(samples: Samples) -> Samples:
    """A few cells at the edge of a bright thing would swing a correlation; a wrong image is wrong all over."""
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
    """Ground that is the same all along, seen with no noise, rightly gives the same image again and again."""
    if np.std(samples[:, GAP]) <= 2 * _SAME_HEIGHT:
        return False
    return repeats <= _PATIENCE or middle(misfits * samples[:, SIGMA]) > _SAME_HEIGHT


def _has_relief(heights: NDArray[np.float32]) -> bool:
    return bool(np.fmax.reduce(heights, axis=None) - np.fmin.reduce(heights, axis=None) > 0.02)
