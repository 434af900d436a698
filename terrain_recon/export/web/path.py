"""Thins the vehicle's trajectory to the path that the page draws and rides along."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.map.trajectory import steps_driven

_SPACING = 0.5  # m between the points of the path, at the least
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class DrivenPath:
    """The part of the trajectory that lies within a cutout."""

    runs: list[NDArray[np.float64]]  # Each is an unbroken run of thinned rows of stamp (s), x, y and z.
    stamps: NDArray[np.float64]  # of all the poses, in seconds
    length: float  # m

    @staticmethod
    def of(cutout: Cutout) -> "DrivenPath":
        rows = cutout.terrain.trajectory()
        within = cutout.crop is None or shapely.intersects_xy(cutout.crop, rows[:, 1], rows[:, 2])
        numbers = np.flatnonzero(np.isfinite(rows).all(axis=1) & within)
        rows = rows[numbers]
        steps = steps_driven(rows)
        breaks = np.isnan(steps) | (np.diff(numbers) > 1)
        along = np.r_[0, np.cumsum(np.where(breaks, 0, steps))][: len(rows)]
        length = float(along.max(initial=0))
        marks = along // max(_SPACING, length / _MOST_POINTS)
        runs = np.split(np.arange(len(rows)), np.flatnonzero(breaks) + 1)
        kept = [run[np.unique(marks[run], return_index=True)[1]] for run in runs]
        return DrivenPath([rows[run, :4] for run in kept if len(run) > 1], rows[:, 0], length)

    def legs_during(self, start: float, end: float) -> list[tuple[int, int, int]]:
        """Return the parts that were driven between two stamps, as a run's number, its first point and its last."""
        parts = []
        for number, run in enumerate(self.runs):
            if len(legs := np.flatnonzero((run[:-1, 0] <= end) & (run[1:, 0] > start))):
                parts.append((number, int(legs[0]), int(legs[-1]) + 1))
        return parts

    def described(self, origin: NDArray[np.float64]) -> list[Any]:
        """Return each run as a list of points that count from `origin`."""
        return [(run[:, 1:] - origin).round(2).tolist() for run in self.runs]
