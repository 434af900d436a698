"""A submap: all that one visit measured over one tile's square of the local frame.

Returns are kept as voxels, and height maps as cells. Nothing in a submap says what is ground; that is worked out
when tiles are composed.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE, TileKey

Records = NDArray[Any]

VOXEL = np.dtype(
    [
        ("key", "<u4"),  # row, column and level, in 6, 6 and 20 bits
        ("x", "u1"),  # the centroid, in 256ths of the voxel
        ("y", "u1"),
        ("z", "u1"),
        ("sigma", "u1"),  # of the best measurement of its height: an index into SIGMAS
        ("weight", "u1"),  # of all measurements, in WEIGHT_UNITs of the best one
        ("evidence", "i1"),  # scans that hit it, less those that saw through it; it is there if positive
        ("vote", "u1"),  # the weighted share of returns that were taken for ground, of 255
        ("intensity", "u1"),  # 1 to 255; 0 for none
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_weight", "u1"),  # 0 for no colour
    ],
    align=True,
)
KNOWN_BITS = 0xF0  # of a centroid's x and y; the others only serve its running mean
LEVEL_BITS = 20
LEVEL_MASK = (1 << LEVEL_BITS) - 1
ZERO_LEVEL = 1 << (LEVEL_BITS - 1)  # the level that begins at the submap's base
SIGMAS_AN_OCTAVE = 6
SIGMAS = (0.001 * 2 ** (np.arange(256) / SIGMAS_AN_OCTAVE)).astype(np.float32)  # m
WEIGHT_UNIT = 4
MOST_EVIDENCE = 12  # so that what stood for hours still goes within a second
FIRM_EVIDENCE = 4  # such a voxel needs no neighbours to be believed
GROUND_VOTE = 128
_TALLEST_VOXEL = 0.1  # m, so that coarse cells do not blend the ground with what stands on it

# One belief about a cell's height, from height maps. A `support` of zero means that there is none.
HYPOTHESIS = np.dtype(
    [
        ("height", "<f4"),
        ("variance", "<f4"),
        ("red", "u1"),
        ("green", "u1"),
        ("blue", "u1"),
        ("color_range", "u1"),  # how near the nearest camera was, in COLOR_RANGE_STEP; 0 for no colour
        ("best_sigma", "<u2"),  # of the best single measurement, in SIGMA_STEP
        ("support", "u1"),  # frames for it, less frames against it
        ("flags", "u1"),
    ],
    align=True,
)
COLOR_RANGE_STEP = 0.25
SIGMA_STEP = 1e-4
HAS_CANDIDATE = 1  # on the shown one: the cell's candidate is in use, which spares most cells a look at it
RAISED = 2  # it came to stand on what was known before

# A submap's cells are a (2, 64, 64) array of hypotheses: what the map shows, and what competes with that.
SHOWN, CANDIDATE = 0, 1
CELLS_SHAPE = (2, TILE_SIZE, TILE_SIZE)
NO_VOXELS = np.zeros(0, VOXEL)


def voxel_height(resolution: float) -> float:
    return min(resolution, _TALLEST_VOXEL)


def base_near(altitude: float, resolution: float) -> float:
    """A base on which the levels of neighbouring submaps line up."""
    step = voxel_height(resolution)
    return math.floor(altitude / step) * step


def copy_records(records: Records) -> Records:
    """As plain words: numpy copies records field by field, many times slower."""
    return records.view(np.uint32).copy().view(records.dtype)


@dataclass
class Submap:
    key: TileKey  # in the local frame
    base: float  # the altitude that voxels' levels count from
    ground_altitude: float  # that of the ground beneath the vehicle, when it was nearest
    voxels: Records = dataclasses.field(default_factory=lambda: NO_VOXELS)
    cells: Records | None = None
    nearest: float = math.inf  # m from its middle to the nearest place that it was seen from

    def copy(self, only_shown: bool = False) -> "Submap":
        cells = None if self.cells is None else copy_records(self.cells[:CANDIDATE] if only_shown else self.cells)
        return Submap(self.key, self.base, self.ground_altitude, copy_records(self.voxels), cells, self.nearest)
