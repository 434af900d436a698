"""Slope, step height and roughness, and what they mean for a vehicle."""

import dataclasses
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import DRIVING_LAYERS, LIMIT_COLORS, LIMIT_SHARES, VehicleSettings
from terrain_recon.driving.relief import Grid, median_along, raise_tops, step_heights
from terrain_recon.map.cells import HEADROOM_STEP, MEASURED, RISE_STEP
from terrain_recon.map.gaps import fill_gaps
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import MAX_GAP, Region, as_region, gap_reach, read_cells

_SLOPE_SAMPLES = 2  # on each side: the fewest of which a step is a minority, so a rise is either a step or a slope
# In metres.
_SAMPLE_SPACING = 0.1
_TREND_REACH = 0.5  # of the ground that a step stands on
_STEP_REACH = 0.3
_STEP_GAP = 1.2
_TOP_REACH = 2.5
_SHADOW_RISE = 0.08  # between the ends of a gap, beyond the slope: it is then a shadow, and may hide anything
_USUAL_SIGMA = 0.02  # of a cell's height; only more than this counts as uncertainty

_SHADOW_REACH, _FEWEST_SUSPECT = 2, 3  # cells
_SIGMAS = 2  # of the ground's height, by which a step may be larger or smaller than it reads
_MOST_CELLS = 64  # of any reach, which bounds the work on very fine maps
_SLACK = 0.98  # a step of exactly the limit blocks, though rounding may shave it

_SIGMA_PER_MEDIAN = 1.15  # of white noise, for the measure in `_scatter`


@dataclass(frozen=True)
class Layers:
    """Each is NaN where `region` has no height: in shadows, and where it is too uncertain whether the ground blocks.

    Gaps between scan lines are filled.
    """

    region: Region
    vehicle: VehicleSettings
    slope: Grid  # degrees
    step: Grid  # m
    roughness: Grid  # m
    uncertainty: Grid  # as a share of the step that blocks
    may_drop: NDArray[np.bool_]  # shadows that lie in the ground itself, as over a ditch

    def share_of_limit(self, name: str) -> Grid:
        """How near a layer comes to the vehicle's limit, from 0 to 1. For traversability, the worst of the three."""
        if name == "traversability":
            worst = np.maximum.reduce([self.share_of_limit(layer) for layer in DRIVING_LAYERS[:3]])
            return np.minimum(worst + self.uncertainty, np.float32(1))
        limit = getattr(self.vehicle, f"max_{name}") * (_SLACK if name == "step" else 1)
        return np.minimum(getattr(self, name) / np.float32(limit), np.float32(1))

    @property
    def traversability(self) -> Grid:
        """1 on smooth level ground, falling to 0 where the vehicle is blocked."""
        return np.float32(1) - self.share_of_limit("traversability")

    @property
    def blocked(self) -> NDArray[np.bool_]:
        return self.share_of_limit("traversability") >= 1

    def costs(self) -> NDArray[np.int8]:
        """As in an OccupancyGrid: -1 unknown, 0 to 99 passable, 100 blocked."""
        share = self.share_of_limit("traversability")
        return np.where(np.isnan(share), -1, np.where(share >= 1, 100, share * 99)).astype(np.int8)

    def colors(self, name: str) -> NDArray[np.uint8]:
        """Green through yellow to orange as the limit nears, and red where it is reached."""
        share = np.nan_to_num(self.share_of_limit(name))
        channels = [np.interp(share, LIMIT_SHARES, channel) for channel in np.array(LIMIT_COLORS).T]
        return np.stack(channels, axis=-1).astype(np.uint8)


def read_layers(graph: TileGraph, ix: int, iy: int, columns: int, rows: int, vehicle: VehicleSettings) -> Layers:
    """The layers of the given cells, the same whatever rectangle is read."""
    size = graph.resolution
    stride = min(_cells(_SAMPLE_SPACING, size), _MOST_CELLS // 8)
    half = max(_cells(_TREND_REACH, max(size, _SAMPLE_SPACING)), _SLOPE_SAMPLES)
    gap, top = _cells(_STEP_GAP, size), _cells(_TOP_REACH, size)
    margin = top + max(gap, (half + 1) * stride) + gap_reach(size)
    region, standing, lowest = _as_met(
        graph, ix - margin, iy - margin, columns + 2 * margin, rows + 2 * margin, vehicle
    )
    is_thing, reach = standing > 0, gap_reach(size)
    height = np.where(is_thing, np.float32(np.nan), region.height)  # the ground's relief is judged without things
    spare = region.color.copy(), region.has_color.copy(), region.intensity.copy()
    fill_gaps(height, *spare, reach, size)
    drops = fill_gaps(lowest, *spare, reach, size)
    gap_rises = fill_gaps(region.height, region.color, region.has_color, region.intensity, reach, size)
    measured = np.where(region.measured & ~is_thing, height, np.float32(np.nan))

    differences = ((_rise_along_rows(height, stride), (0, stride)), (_rise_along_rows(height.T, stride).T, (stride, 0)))
    rise_x, rise_y = (_median(values, spacing, half) for values, spacing in differences)
    local_rise = np.hypot(*(_median(values, spacing, _SLOPE_SAMPLES) for values, spacing in differences))
    # The shadow behind a rock is filled as a ramp, which is not there.
    local_rise = np.where(region.measured, local_rise, np.minimum(local_rise, np.hypot(rise_x, rise_y)))
    slope = np.degrees(np.arctan(local_rise / np.float32(size)))
    steepest = math.tan(math.radians(vehicle.max_slope)) * size
    step = step_heights(measured, rise_x, rise_y, _cells(_STEP_REACH, size), gap, steepest)
    step = raise_tops(height, rise_x, rise_y, step, vehicle.max_step * _SLACK, top)
    roughness = _median(_scatter(measured, stride), (0, stride), half)

    inner = np.s_[margin:-margin, margin:-margin]
    explained = _SHADOW_RISE + _SIGMAS * roughness + np.hypot(rise_x, rise_y) * np.float32(MAX_GAP / size)
    # One scan line that lies low is no ditch.
    doubt = _SIGMAS * np.sqrt(cv2.dilate(np.where(np.isnan(measured), 0, region.variance), np.ones((3, 3), np.uint8)))
    suspects = gap_rises > explained, drops > explained + np.minimum(doubt, np.float32(_SHADOW_RISE / 2))
    is_shadow, may_drop = (_shadows(suspect, ~region.measured)[inner] for suspect in suspects)
    region, step = region.trimmed(margin), np.fmax(step, standing)[inner]
    slope, roughness = slope[inner], roughness[inner]
    excess = np.fmax(np.sqrt(region.variance) - np.float32(_USUAL_SIGMA), np.float32(0))
    uncertainty = excess * np.float32(_SIGMAS / vehicle.max_step)
    shares = slope / vehicle.max_slope, step / (vehicle.max_step * _SLACK), roughness / vehicle.max_roughness
    is_unsure = (np.abs(np.maximum.reduce(shares) - 1) < uncertainty) & (standing[inner] < vehicle.max_step)
    unknown = np.isnan(region.height) | is_shadow | may_drop | is_unsure
    height, slope, step, roughness = (
        np.where(unknown, np.float32(np.nan), grid) for grid in (region.height, slope, step, roughness)
    )
    return Layers(dataclasses.replace(region, height=height), vehicle, slope, step, roughness, uncertainty, may_drop)


def _as_met(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, vehicle: VehicleSettings
) -> tuple[Region, Grid, Grid]:
    """The surface that this vehicle would meet, how far that stands over the ground, and the measured ground."""
    cells = read_cells(graph, ix, iy, columns, rows, "height")
    headroom = np.where(cells["headroom"], (cells["headroom"] - np.float32(1)) * np.float32(HEADROOM_STEP), np.inf)
    standing = cells["rise"] * np.float32(RISE_STEP)
    passes = headroom >= vehicle.height
    lowest = cells["height"].copy()
    if (cells["headroom"] > 0).any():
        ground = read_cells(graph, ix, iy, columns, rows, "ground")
        lowest = np.where(ground["flags"] & MEASURED, ground["height"], np.float32(np.nan))
        beneath, too_low = passes & (standing > 0), ~passes & (standing == 0) & (headroom > 0)
        cells[beneath | too_low] = ground[beneath | too_low]
        standing = np.where(too_low, headroom, np.where(beneath, np.float32(0), standing)).astype(np.float32)
        cells["height"] += np.where(too_low, standing, np.float32(0))
        # With no ground around it, as from a level 2D laser, a thing may be of any height.
        unfounded = ~passes & np.isnan(ground["height"])
        standing[unfounded] = np.maximum(standing[unfounded], vehicle.max_step)
    return as_region(cells, ix, iy, graph.resolution), standing, lowest


def _shadows(suspect: NDArray[np.bool_], is_gap: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The gaps near several suspect cells. One alone is noise, and the next line across a ditch may miss its depth."""
    side = 2 * _SHADOW_REACH + 1
    near = cv2.boxFilter((suspect & is_gap).astype(np.uint8), -1, (side, side), normalize=False)
    return is_gap & (near >= _FEWEST_SUSPECT)


def _cells(length: float, size: float) -> int:
    return min(max(round(length / size), 1), _MOST_CELLS)


def _median(values: Grid, spacing: tuple[int, int], half: int) -> Grid:
    """Along one axis, then the other. Zero where too little is known."""
    dy, dx = spacing
    medians = median_along(median_along(np.ascontiguousarray(values), dy, dx, half), dx, dy, half)
    return np.where(np.isnan(medians), np.float32(0), medians)


def _rise_along_rows(height: Grid, stride: int) -> Grid:
    """In metres a cell."""
    rise = np.full_like(height, np.nan)
    rise[:, stride:-stride] = (height[:, 2 * stride :] - height[:, : -2 * stride]) / (2 * stride)
    return rise


def _scatter(height: Grid, stride: int) -> Grid:
    """How far each cell is off the line through its neighbours, scaled so that its median is the noise's sigma."""
    before, middle, after = np.s_[: -2 * stride], np.s_[stride:-stride], np.s_[2 * stride :]
    centre = height[middle, middle]
    along_x = np.abs(centre - (height[middle, before] + height[middle, after]) / 2)
    along_y = np.abs(centre - (height[before, middle] + height[after, middle]) / 2)
    scatter = np.full(height.shape, np.nan, np.float32)
    scatter[middle, middle] = np.where(np.isnan(along_x + along_y), np.fmax(along_x, along_y), (along_x + along_y) / 2)
    return scatter * np.float32(_SIGMA_PER_MEDIAN)
