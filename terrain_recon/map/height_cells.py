"""How a submap holds what height maps measured.

A height map has one height a pixel and no rays, so it can neither fill nor clear voxels. Each cell keeps two
hypotheses of its height instead: the one that the map shows, and a candidate to replace it. Only this module,
`mapping.height_maps`, which fuses them, and `compose.height_cells`, which reads them into an elevation grid, use
the fields of a hypothesis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE

HYPOTHESIS = np.dtype(
    [
        ("height", "<f4"),
        ("variance", "<f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),  # The distance of the nearest camera, in steps of COLOR_RANGE_STEP; 0 for no colour.
        ("best_sigma", "<u2"),  # The standard deviation of the best single measurement, in steps of SIGMA_STEP.
        ("support", "u1"),  # The frames for it, less the frames against it. Zero means that there is no hypothesis.
        ("flags", "u1"),
    ],
    align=True,
)
COLOR_RANGE_STEP = 0.25  # m
SIGMA_STEP = 1e-4  # m
MAX_SUPPORT = 40  # frames
HAS_CANDIDATE = 1  # A flag of the shown hypothesis: its candidate is in use. It spares most cells a look at that.
RAISED = 2  # A flag: this height appeared above one that was known before.

SHOWN = 0
CANDIDATE = 1
CELLS_SHAPE = (2, TILE_SIZE, TILE_SIZE)


@dataclass(frozen=True, eq=False)
class HeightCells:
    """The height-map cells of one submap."""

    hypotheses: NDArray[Any]  # HYPOTHESIS records, indexed [SHOWN or CANDIDATE, row, column].

    @property
    def is_empty(self) -> bool:
        return not self.hypotheses["support"].any()

    def median_height(self) -> float:
        """Return the median of the heights that are shown, or 0 if there is none."""
        shown = self.hypotheses[SHOWN]
        heights = shown["height"][shown["support"] > 0]
        return float(np.median(heights)) if len(heights) else 0.0

    def copy(self, only_shown: bool = False) -> "HeightCells":
        """Return a copy, which lacks the candidates if `only_shown` is set."""
        hypotheses = self.hypotheses[:CANDIDATE] if only_shown else self.hypotheses
        return HeightCells(hypotheses.view(np.uint32).copy().view(HYPOTHESIS))

    def erase(
        self, is_inside: Callable[[NDArray[np.float64]], NDArray[np.bool_]], resolution: float, obstacles_only: bool
    ) -> int:
        """Remove the cells that `is_inside` picks, and return how many there were.

        `is_inside` is given an (n, 3) array of positions, which count from the submap's corner. A height map can
        tell an obstacle from the ground only if it appeared on known ground. With `obstacles_only`, just those are
        removed, and the ground that was known beneath them is shown again.
        """
        shown = self.hypotheses[SHOWN]
        candidate = self.hypotheses[CANDIDATE]
        y, x = (np.indices(shown.shape) + 0.5) * resolution
        positions = np.dstack([x, y, shown["height"]]).reshape(-1, 3)
        erased = is_inside(positions).reshape(shown.shape) & (shown["support"] > 0)
        if obstacles_only:
            erased &= shown["flags"] & RAISED > 0
        uncovered = erased & obstacles_only & (candidate["height"] < shown["height"])
        shown[erased] = 0
        shown[uncovered] = candidate[uncovered]
        shown["flags"][erased] &= 0xFF ^ HAS_CANDIDATE
        candidate[erased] = 0
        return int(np.count_nonzero(erased))
