"""Plots what heading correction saw and did."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import TerrainError
from terrain_recon.navigation.sample import FAST, SLOW, STILL, PoseSample

try:
    from matplotlib.figure import Figure
except ImportError as error:
    raise TerrainError("The plot needs matplotlib; install it with `pip install matplotlib`.") from error

_MAX_POINTS = 20_000
_CHORD = 2.0  # m
_REGIME_COLORS = {STILL: "#f6c9c4", SLOW: "#fbeec1", FAST: "#d9ecd9"}
_SENSED = "#c8442f"
_COURSE = "#8a8a8a"
_CORRECTED = "#1f5fa8"


def plot_heading(samples: Sequence[PoseSample], path: Path) -> None:
    """Write a plot of the headings over time, and below it one of their differences from the corrected heading."""
    samples = samples[:: len(samples) // _MAX_POINTS + 1]
    times = np.array([sample.seconds for sample in samples]) - samples[0].seconds
    sensed = np.unwrap([sample.attitude[0] for sample in samples])
    corrected = sensed - [sample.correction for sample in samples]
    regimes = np.array([sample.regime for sample in samples])
    slip = _course_less_heading(np.array([sample.body_position[:2] for sample in samples]), corrected, regimes != STILL)

    figure = Figure(figsize=(10, 5.6), layout="constrained")
    absolute, relative = figure.subplots(2, sharex=True)
    for axes, base in ((absolute, corrected), (relative, np.zeros(len(samples)))):
        axes.plot(times, np.degrees(base + slip), ".", color=_COURSE, markersize=2.5, label="course")
        axes.plot(times, np.degrees(base + sensed - corrected), color=_SENSED, linewidth=1.1, label="sensed")
        axes.plot(times, np.degrees(base), color=_CORRECTED, linewidth=1.1, label="corrected")
        for regime, color in _REGIME_COLORS.items():
            within = (regimes == regime) | np.roll(regimes == regime, 1) & (times != 0)
            band = {"transform": axes.get_xaxis_transform(), "linewidth": 0, "zorder": 0}
            axes.fill_between(times, 0, 1, where=within, color=color, label=regime, **band)
        axes.margins(x=0)
    absolute.set_ylabel("heading (°)")
    relative.set_ylabel("less the corrected heading (°)")
    relative.set_xlabel("time (s)")
    figure.legend(*absolute.get_legend_handles_labels(), loc="upper center", ncols=6, frameon=False, markerscale=3)
    figure.get_layout_engine().set(rect=(0, 0, 1, 0.94))  # type: ignore[union-attr, call-arg]
    figure.savefig(path, dpi=100)


def _course_less_heading(
    positions: NDArray[np.float64], headings: NDArray[np.float64], moving: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the course minus the heading, over a chord centred on each pose, or NaN where there is none.

    Reversing counts as driving forwards.
    """
    steps = np.where(moving, np.diff(positions @ [1, 1j], prepend=positions[0] @ [1, 1j]), 0)
    along = np.cumsum(steps * np.exp(-1j * (headings + np.r_[headings[0], headings[:-1]]) / 2))
    driven = np.cumsum(np.abs(steps))
    ends = (np.minimum(np.searchsorted(driven, driven + side * _CHORD / 2), len(steps) - 1) for side in (-1, 1))
    first, last = ends
    chords = along[last] - along[np.maximum(first - 1, 0)]
    return np.where(moving & (np.abs(chords) > _CHORD / 2), np.angle(chords**2) / 2, np.nan)
