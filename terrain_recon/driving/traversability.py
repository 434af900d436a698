"""Computes traversability from the slope, the step height and the roughness of the terrain.

These are the three measures of Chilian and Hirschmüller (2009). Each is divided by the vehicle's limit, and the worst
of them decides.
"""

import dataclasses
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import COVERAGE, DRIVING_LAYERS, LIMIT_COLORS, LIMIT_SHARES, VehicleSettings
from terrain_recon.driving.blocked_classes import read_blocked_classes
from terrain_recon.driving.relief import Grid, median_along, raise_tops, step_heights
from terrain_recon.driving.vegetation import Canopy, Vegetation, read_vegetation, remove_vegetation
from terrain_recon.map.cells import HEADROOM_STEP, MEASURED, POSSIBLE_DROP, RISE_STEP
from terrain_recon.map.gaps import fill_gaps
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import MAX_GAP, Region, as_region, gap_reach, read_cells

# A slope is the median of this many samples on each side of a cell. That is the fewest of which a step is a minority,
# so a rise counts either as a step or as a slope.
_SLOPE_SAMPLES = 2
_SAMPLE_SPACING = 0.1  # m
_TREND_REACH = 0.5  # m, over which the slope of the ground that a step stands on is taken.
_STEP_REACH = 0.3  # m, within which a rise is one step.
_STEP_GAP = 1.2  # m of unknown cells, across which a step is still sought.
_TOP_REACH = 2.5  # m. A raised area that steps enclose this closely is the top of an obstacle.
_MAX_REACH_CELLS = 64  # It bounds each of those reaches, and so the work on very fine maps.

# A shadow is a gap whose ends differ in height by more than the slope explains. It may hide anything.
_SHADOW_RISE = 0.08  # m
_NARROWEST_SHADOW = 0.2  # m. A narrower gap is only a cell in which no return happened to fall.
_SHADOW_REACH = 2  # Cells each way, within which
_MIN_SHADOW_CELLS = 3  # this many must look like a shadow.

_USUAL_SIGMA = 0.02  # m, of a cell's height. Only more than this counts as uncertainty.
_SIGMAS = 2  # A step may be larger or smaller than it reads by this many standard deviations of the height.
_STEP_LIMIT_SHARE = 0.98  # With this, a step of exactly the limit blocks although rounding may shave it.
_SIGMA_PER_MEDIAN = 1.15  # For white noise, the standard deviation over the median of the measure in `_scatter`.


@dataclass(frozen=True)
class Layers:
    """The driving layers of a rectangle of cells. The gaps between scan lines are filled.

    Each is NaN where `region` has no height: in shadows, and where it is too uncertain whether the ground blocks.
    """

    region: Region
    vehicle: VehicleSettings
    slope: Grid  # Degrees.
    step: Grid  # m
    roughness: Grid  # m
    uncertainty: Grid  # Of the height, as a share of the step that blocks.
    may_drop: NDArray[np.bool_]  # Where rays should have met the ground and did not, as over a ditch or water.
    blocked_classes: dict[str, NDArray[np.bool_]]  # The cells of each class that blocks, by a phrase that names it.
    canopy: Canopy | None  # Of the passable classes, if any are near.

    def share_of_limit(self, name: str) -> Grid:
        """Return how near a layer comes to the vehicle's limit, from 0 to 1. Traversability is the worst of three."""
        if name == "traversability":
            worst = np.maximum.reduce([self.share_of_limit(layer) for layer in DRIVING_LAYERS[:3]])
            for cells in self.blocked_classes.values():
                worst[cells] = 1
            return np.minimum(worst + self.uncertainty, np.float32(1))
        limit = getattr(self.vehicle, f"max_{name}") * (_STEP_LIMIT_SHARE if name == "step" else 1)
        return np.minimum(getattr(self, name) / np.float32(limit), np.float32(1))

    @property
    def traversability(self) -> Grid:
        """It is 1 on smooth level ground, and falls to 0 where the vehicle is blocked."""
        return np.float32(1) - self.share_of_limit("traversability")

    @property
    def blocked(self) -> NDArray[np.bool_]:
        return self.share_of_limit("traversability") >= 1

    def costs(self) -> NDArray[np.int8]:
        """Return the costs of an OccupancyGrid: -1 for unknown, 0 to 99 for passable, and 100 for blocked.

        A possible drop is 100 too, because planners drive over unknown cells.
        """
        share = self.share_of_limit("traversability")
        return np.select([(share >= 1) | self.may_drop, np.isnan(share)], [100, -1], share * 99).astype(np.int8)

    @property
    def coverage(self) -> NDArray[np.uint8]:
        """For each cell, the index into COVERAGE of how it is known."""
        is_known = ~np.isnan(self.region.height)
        conditions = {"possible drop": self.may_drop, "measured": self.region.measured, "interpolated": is_known}
        ids = [COVERAGE.index(name) for name in conditions]
        return np.select(list(conditions.values()), ids, COVERAGE.index("unseen")).astype(np.uint8)

    def colors(self, name: str) -> NDArray[np.uint8]:
        """Return colours that go from green to orange as the limit nears, and are red where it is reached."""
        share = np.nan_to_num(self.share_of_limit(name))
        channels = [np.interp(share, LIMIT_SHARES, channel) for channel in np.array(LIMIT_COLORS).T]
        return np.stack(channels, axis=-1).astype(np.uint8)


def read_layers(graph: TileGraph, ix: int, iy: int, columns: int, rows: int, vehicle: VehicleSettings) -> Layers:
    """Compute the layers of the given cells. A margin is read too, so they are the same whatever the rectangle."""
    size = graph.resolution
    stride = min(_cells(_SAMPLE_SPACING, size), _MAX_REACH_CELLS // 8)
    trend_samples = max(_cells(_TREND_REACH, max(size, _SAMPLE_SPACING)), _SLOPE_SAMPLES)
    step_gap = _cells(_STEP_GAP, size)
    top_reach = _cells(_TOP_REACH, size)
    fill_reach = gap_reach(size)
    margin = top_reach + max(step_gap, (trend_samples + 1) * stride) + 2 * fill_reach
    wide = (ix - margin, iy - margin, columns + 2 * margin, rows + 2 * margin)
    plants = read_vegetation(graph, wide, vehicle)
    region, obstacle_height, measured_ground, may_drop = _surface_for_vehicle(graph, *wide, vehicle, plants)

    # The shape of the ground is measured without the obstacles on it, and with the gaps between scan lines filled.
    is_obstacle = obstacle_height > 0
    height = np.where(is_obstacle, np.float32(np.nan), region.height)
    unused = region.color.copy(), region.has_color.copy(), region.intensity.copy()
    fill_gaps(height, *unused, fill_reach, size)
    ground_gap_rises = fill_gaps(measured_ground, *unused, fill_reach, size)
    gap_rises = fill_gaps(region.height, region.color, region.has_color, region.intensity, fill_reach, size)
    gap_rises = np.maximum(gap_rises, _close_small_holes(region, height, fill_reach))
    measured = np.where(region.measured & ~is_obstacle, height, np.float32(np.nan))

    differences = ((_rise_along_rows(height, stride), (0, stride)), (_rise_along_rows(height.T, stride).T, (stride, 0)))
    trend_x, trend_y = (_median(values, spacing, trend_samples) for values, spacing in differences)
    trend = np.hypot(trend_x, trend_y)
    local_rise = np.hypot(*(_median(values, spacing, _SLOPE_SAMPLES) for values, spacing in differences))
    # The gap behind a rock is filled as a ramp, which is not really there.
    local_rise = np.where(region.measured, local_rise, np.minimum(local_rise, trend))
    slope = np.degrees(np.arctan(local_rise / np.float32(size)))
    steepest = math.tan(math.radians(vehicle.max_slope)) * size
    step = step_heights(measured, trend_x, trend_y, _cells(_STEP_REACH, size), step_gap, steepest)
    step = raise_tops(height, trend_x, trend_y, step, vehicle.max_step * _STEP_LIMIT_SHARE, top_reach)
    step = np.fmax(step, obstacle_height)
    roughness = _median(_scatter(measured, stride), (0, stride), trend_samples)

    # Shadows are not filled after all. One scan line that lies low is no ditch, so a drop must exceed its noise too.
    explained = _SHADOW_RISE + _SIGMAS * roughness + trend * np.float32(MAX_GAP / size)
    noise = _SIGMAS * np.sqrt(cv2.dilate(np.where(np.isnan(measured), 0, region.variance), np.ones((3, 3), np.uint8)))
    is_gap = _wide_gaps(region.measured, _cells(_NARROWEST_SHADOW, size))
    is_shadow = _shadows(gap_rises > explained, is_gap)
    is_shadow |= _shadows(ground_gap_rises > explained + np.minimum(noise, np.float32(_SHADOW_RISE / 2)), is_gap)

    inner = np.s_[margin:-margin, margin:-margin]
    region = region.trimmed(margin)
    slope, step, roughness = (grid[inner] for grid in (slope, step, roughness))

    # A cell is also unknown if it is so near a limit that the uncertainty of its height decides whether it blocks.
    excess_sigma = np.fmax(np.sqrt(region.variance) - np.float32(_USUAL_SIGMA), np.float32(0))
    uncertainty = excess_sigma * np.float32(_SIGMAS / vehicle.max_step)
    shares = slope / vehicle.max_slope, step / (vehicle.max_step * _STEP_LIMIT_SHARE), roughness / vehicle.max_roughness
    is_unsure = (np.abs(np.maximum.reduce(shares) - 1) < uncertainty) & (obstacle_height[inner] < vehicle.max_step)
    unknown = np.isnan(region.height) | is_shadow[inner] | may_drop[inner] | is_unsure
    classes = read_blocked_classes(graph, ix, iy, columns, rows, vehicle)
    for cells in classes.values():
        cells &= ~np.isnan(region.height)
        unknown &= ~cells
    height, slope, step, roughness = (
        np.where(unknown, np.float32(np.nan), grid) for grid in (region.height, slope, step, roughness)
    )
    region = dataclasses.replace(region, height=height)
    return Layers(
        region, vehicle, slope, step, roughness, uncertainty, may_drop[inner], classes, plants and plants.canopy
    )


def _surface_for_vehicle(
    graph: TileGraph, ix: int, iy: int, columns: int, rows: int, vehicle: VehicleSettings, plants: Vegetation | None
) -> tuple[Region, Grid, Grid, NDArray[np.bool_]]:
    """Return the surface that this vehicle would meet, its height over the ground, the measured ground, and the drops.

    The `height` layer leaves out overhangs above the map's clearance, so it is corrected to the vehicle's own height.
    """
    cells = read_cells(graph, ix, iy, columns, rows, "height")
    ground = read_cells(graph, ix, iy, columns, rows, "ground")
    if plants:
        remove_vegetation(plants, cells, ground)
    headroom = np.where(cells["headroom"], (cells["headroom"] - np.float32(1)) * np.float32(HEADROOM_STEP), np.inf)
    obstacle_height = cells["rise"] * np.float32(RISE_STEP)
    measured_ground = cells["height"].copy()
    if (cells["headroom"] > 0).any():
        measured_ground = np.where(ground["flags"] & MEASURED, ground["height"], np.float32(np.nan))
        has_room = headroom >= vehicle.height
        passes_beneath = has_room & (obstacle_height > 0)
        hits_overhang = ~has_room & (obstacle_height == 0) & (headroom > 0)
        cells[passes_beneath | hits_overhang] = ground[passes_beneath | hits_overhang]
        obstacle_height[passes_beneath] = 0
        obstacle_height[hits_overhang] = headroom[hits_overhang]
        cells["height"][hits_overhang] += obstacle_height[hits_overhang]
        # With no ground around it, as from a level 2D laser, an obstacle may be of any height.
        lacks_ground = ~has_room & np.isnan(ground["height"])
        obstacle_height[lacks_ground] = np.maximum(obstacle_height[lacks_ground], vehicle.max_step)
    may_drop = cells["flags"] & POSSIBLE_DROP > 0
    return as_region(cells, ix, iy, graph.resolution), obstacle_height, measured_ground, may_drop


def _close_small_holes(region: Region, ground_height: Grid, reach: int) -> Grid:
    """Fill, in place, the holes that are narrower than `reach` cells every way. Returns what `fill_gaps` does.

    Far scan lines are dotted, so lines through a cell may slip between their dots. They cannot once those are joined.
    """
    square = np.ones((reach | 1,) * 2, np.uint8)
    is_open = np.isnan(region.height)
    is_small = is_open & (cv2.morphologyEx(region.measured.astype(np.uint8), cv2.MORPH_CLOSE, square) > 0)
    rises = np.zeros(is_open.shape, np.float32)
    if is_small.any():
        height = region.height.copy()
        unused = region.color.copy(), region.has_color.copy(), region.intensity.copy()
        rises[is_small] = fill_gaps(height, *unused, reach, region.resolution)[is_small]
        region.height[is_small] = ground_height[is_small] = height[is_small]
    return rises


def _wide_gaps(measured: NDArray[np.bool_], width: int) -> NDArray[np.bool_]:
    """Return the cells of each square of this width in which nothing was measured. This is a morphological opening."""
    square = np.ones((width, width), np.uint8)
    corners = cv2.erode((~measured).astype(np.uint8), square, anchor=(0, 0))
    return cv2.dilate(corners, square, anchor=(width - 1, width - 1)) > 0


def _shadows(suspect: NDArray[np.bool_], is_gap: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the cells of gaps that lie near several suspect ones.

    One suspect alone is noise. Its neighbours count too, because the next line across a ditch may miss its depth.
    """
    side = 2 * _SHADOW_REACH + 1
    near = cv2.boxFilter((suspect & is_gap).astype(np.uint8), -1, (side, side), normalize=False)
    return is_gap & (near >= _MIN_SHADOW_CELLS)


def _cells(length: float, size: float) -> int:
    """Return a length as a number of cells."""
    return min(max(round(length / size), 1), _MAX_REACH_CELLS)


def _median(values: Grid, spacing: tuple[int, int], half: int) -> Grid:
    """Apply a separable median filter with `half` samples on each side. It gives zero where too little is known."""
    dy, dx = spacing
    medians = median_along(median_along(np.ascontiguousarray(values), dy, dx, half), dx, dy, half)
    return np.where(np.isnan(medians), np.float32(0), medians)


def _rise_along_rows(height: Grid, stride: int) -> Grid:
    """Return the central differences along each row, in metres for each cell."""
    rise = np.full_like(height, np.nan)
    rise[:, stride:-stride] = (height[:, 2 * stride :] - height[:, : -2 * stride]) / (2 * stride)
    return rise


def _scatter(height: Grid, stride: int) -> Grid:
    """Return how far each cell is off the line through its neighbours, scaled so that the median is the noise."""
    before = np.s_[: -2 * stride]
    middle = np.s_[stride:-stride]
    after = np.s_[2 * stride :]
    centre = height[middle, middle]
    along_x = np.abs(centre - (height[middle, before] + height[middle, after]) / 2)
    along_y = np.abs(centre - (height[before, middle] + height[after, middle]) / 2)
    scatter = np.full(height.shape, np.nan, np.float32)
    scatter[middle, middle] = np.where(np.isnan(along_x + along_y), np.fmax(along_x, along_y), (along_x + along_y) / 2)
    return scatter * np.float32(_SIGMA_PER_MEDIAN)
