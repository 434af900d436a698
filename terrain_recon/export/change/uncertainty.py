"""Sums a volume of cut or fill, and bounds its error at 95% confidence.

The noise of single cells averages out, so what matters are the errors that whole areas share:

- Their level is off by about as much as the unchanged ground around them is.
- Their area is off by the error of the poses' scale.
- A part that one visit missed is left out, though it is probably as deep as its surroundings.
- A gentle change has a skirt that is too faint to be sure of, and that the alignment may partly take out.
- A part that is patchy, as the lines of one tilted scan are, may not be there at all.

The first two are standard deviations, which are combined and doubled. The others are added in full.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from terrain_recon.export.change.sparse_grid import Floats

Mask = NDArray[np.bool_]

_COVERAGE_FACTOR = 2.0  # standard deviations, for 95%
_SURROUNDINGS = (5, 30)  # cells from a change, between which unchanged ground shows the error of its level
_LEVEL_GROWTH = 0.001  # m of error for each metre from unchanged ground, where nothing holds the alignment
_LEAST_AREA_ERROR = 0.01  # Both visits may have the same error of scale, which comparing them does not show.
_GAP_REACH = 5  # cells beside a change, in which unseen ground is taken to have changed too
_SOLID = 5  # cells along the side of a square that has changed in every cell; what lies far from one is patchy
_SOLID_REACH = 10  # cells
_NOTABLE_SHARE = 0.1  # of a volume
_NOTABLE_VOLUME = 0.5  # m³


class JudgedChange(NamedTuple):
    """The change of a rectangle of cells, and what was decided about each."""

    change: Floats  # m; NaN where either visit did not see
    smooth: Floats  # the same, blurred
    direction: NDArray[np.int8]  # -1 for cut, 1 for fill and otherwise 0
    seen: Mask  # by either visit
    least: float  # m, of a change that counts


@dataclass
class ErrorBudget:
    """The volume of cut or of fill, and the parts of its error. All are in cubic metres."""

    sign: int  # -1 for cut and 1 for fill
    cell_size: float  # m
    stretch: float  # the share by which the two visits differ in the area that they give the same ground
    volume: float = 0.0
    level_error: float = 0.0
    unseen: float = 0.0
    faint: float = 0.0
    patchy: float = 0.0

    @property
    def name(self) -> str:
        return "fill" if self.sign > 0 else "cut"

    @property
    def uncertainty(self) -> float:
        area_error = max(self.stretch, _LEAST_AREA_ERROR) * self.volume
        return _COVERAGE_FACTOR * math.hypot(self.level_error, area_error) + self.unseen + self.faint + self.patchy

    def add(self, judged: JudgedChange, within: Mask) -> None:
        """Add the cells `within`. The others only inform the estimate."""
        changed = judged.direction == self.sign
        if not changed.any():
            return
        area = self.cell_size**2
        depth = np.where(changed, self.sign * np.nan_to_num(judged.change), 0)
        self.volume += float(depth[within].sum()) * area

        distance, nearest = ndimage.distance_transform_edt(~changed, return_indices=True)
        is_unchanged = (judged.direction == 0) & np.isfinite(judged.smooth)
        around = judged.smooth[is_unchanged & (distance > _SURROUNDINGS[0]) & (distance <= _SURROUNDINGS[1])]
        level = math.sqrt(np.mean(around**2)) if len(around) else judged.least
        inland = _distance_to(is_unchanged)[changed & within] * self.cell_size
        self.level_error += float(np.hypot(level, _LEVEL_GROWTH * inland).sum()) * area

        is_shallow = is_unchanged | (changed & (self.sign * judged.smooth < judged.least))
        skirt = within & is_shallow & (distance <= _SURROUNDINGS[1])
        self.faint += max(self.sign * float(judged.change[skirt].sum()), 0.0) * area

        is_gap = np.isnan(judged.change) & ((distance <= _GAP_REACH) | ndimage.binary_fill_holes(changed))
        self.unseen += float(np.abs(depth[tuple(nearest)])[is_gap & within].sum()) * area

        clear = (depth > judged.least / 2).astype(np.uint8)
        solid = cv2.morphologyEx(clear, cv2.MORPH_OPEN, np.ones((_SOLID, _SOLID), np.uint8)) > 0
        self.patchy += float(np.abs(depth[within & (_distance_to(solid) > _SOLID_REACH)]).sum()) * area

    def doubts(self) -> Iterator[str]:
        """Yield a warning for each part of the error that is large and has a cure."""
        notable = max(_NOTABLE_SHARE * self.volume, _NOTABLE_VOLUME)
        if self.unseen > notable:
            yield (
                f"One visit missed ground in or beside the {self.name}, which may hold {self.unseen:,.1f} m³ more. "
                "Drive where the sensor sees all of it."
            )
        if self.faint > notable:
            yield f"The {self.name} fades out so gently that its edge is uncertain, and much of it may be left out."
        if self.patchy > notable:
            yield (
                f"{self.patchy:,.1f} m³ of the {self.name} is patchy, as a badly placed scan would be. Look at it with "
                "--picture, and --crop to the works."
            )


def _distance_to(mask: Mask) -> Floats:
    """Return each cell's distance to the nearest one of the mask, in cells. With none, it is the grid's side."""
    return ndimage.distance_transform_edt(~mask) if mask.any() else np.full(mask.shape, float(len(mask)))
