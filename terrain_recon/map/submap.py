"""A submap holds all that one pass of the vehicle measured over one tile's square of the local frame.

Returns are kept as sparse voxels, each with the log-odds that it is occupied. Height maps are kept as `HeightCells`.
A submap does not say where the ground is: that is decided when tiles are composed from it.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TileKey
from terrain_recon.map.channels import BUILT_IN, Records, fields_of
from terrain_recon.map.height_cells import HeightCells
from terrain_recon.map.sighting import Sighting

VOXEL = np.dtype(
    [
        ("key", "<u4"),  # The row, the column and the level, in 6, 6 and 20 bits.
        ("x", "u1"),  # The centroid of its returns, in 256ths of the voxel.
        ("y", "u1"),
        ("z", "u1"),
        ("sigma", "u1"),  # The standard deviation of the best measurement of its height, as an index into SIGMAS.
        ("weight", "u1"),  # The weight of all its measurements, where the best one weighs WEIGHT_UNIT.
        ("log_odds", "i1"),  # Of being occupied, in units of one hit. The voxel is free unless this is positive.
        ("ground_share", "u1"),  # The weighted share of its returns that were labelled as ground, in 255ths.
        *fields_of(BUILT_IN),
        ("width", "u1"),  # Of the thing that it is part of, as its scans saw it, in steps of EXTENT_STEP.
        ("tallness", "u1"),
    ],
    align=True,
)
NO_VOXELS = np.zeros(0, VOXEL)

LEVEL_BITS = 20
LEVEL_MASK = (1 << LEVEL_BITS) - 1
ZERO_LEVEL = 1 << (LEVEL_BITS - 1)  # The level that begins at the submap's base altitude.
SIGNIFICANT_BITS = 0xF0  # Of a centroid's x and y. The lower bits only serve its running mean.
SIGMAS_AN_OCTAVE = 6
SIGMAS = (0.001 * 2 ** (np.arange(256) / SIGMAS_AN_OCTAVE)).astype(np.float32)  # m
WEIGHT_UNIT = 4
EXTENT_STEP = 0.01  # m
MAX_EXTENT = 64  # steps. Anything larger is as hard to miss.
MIN_GROUND_SHARE = 128  # A voxel with at least this `ground_share` counts as ground.

# The occupancy model is that of OctoMap (Hornung and others, 2013), with whole numbers: a scan that hits a voxel adds
# to its log-odds, a scan whose rays pass through it subtracts, and the sum is clamped.
HIT_LOG_ODDS = 1
MISS_LOG_ODDS = 2
MAX_LOG_ODDS = 12  # With this clamp, something that stood for hours is still cleared by six misses.
CONFIDENT_LOG_ODDS = 4  # From here on, a voxel is no stray return. In a post, it counts as occupied on its own.
CERTAIN_LOG_ODDS = 8  # From here on, any voxel counts as occupied on its own, whatever its neighbours are.

_MAX_VOXEL_HEIGHT = 0.1  # m. It keeps coarse cells from blending the ground with what stands on it.


def voxel_height(resolution: float) -> float:
    """Return the height of a voxel, which is one cell wide."""
    return min(resolution, _MAX_VOXEL_HEIGHT)


def base_near(altitude: float, resolution: float) -> float:
    """Return a base altitude near this one, chosen so that the levels of neighbouring submaps line up."""
    step = voxel_height(resolution)
    return math.floor(altitude / step) * step


def copy_records(records: Records) -> Records:
    """Copy records as plain words. Numpy would copy them field by field, which is many times slower."""
    return records.view(np.uint32).copy().view(records.dtype)


@dataclass
class Submap:
    """The measurements of one pass over one square."""

    key: TileKey  # The square, in the local frame.
    base: float  # The altitude from which the voxels' levels count.
    ground_altitude: float  # The altitude of the ground beneath the vehicle when it was nearest.
    voxels: Records = dataclasses.field(default_factory=lambda: NO_VOXELS)
    height_cells: HeightCells | None = None
    nearest: float = math.inf  # The distance in metres from its middle to the nearest place that it was seen from.
    seen: Sighting | None = None  # When the vehicle was nearest.
    # For each cell, indexed [row, column], the altitude under which its ground must lie, since rays that should have
    # met it did not. It is NaN in all other cells.
    upper_bounds: NDArray[np.float32] | None = None

    @property
    def is_empty(self) -> bool:
        has_cells = self.height_cells is not None and not self.height_cells.is_empty
        return not (len(self.voxels) or has_cells or self.upper_bounds is not None)

    @property
    def has_only_voxels(self) -> bool:
        """Whether no height map was fused into it."""
        return self.height_cells is None

    def copy(self, only_shown: bool = False) -> "Submap":
        """Return a deep copy. With `only_shown` it is good only for composing tiles, and quicker to make."""
        cells = self.height_cells and self.height_cells.copy(only_shown)
        return dataclasses.replace(self, voxels=copy_records(self.voxels), height_cells=cells)
