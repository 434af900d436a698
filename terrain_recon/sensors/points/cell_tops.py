"""Finds, among the points of each cell, the top of what stands on the ground there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import larger, smaller
from terrain_recon.jit import inlined, lean_kernel
from terrain_recon.map.cells import ALOFT, RAISED
from terrain_recon.map.observations import Records, Window, color_range_of
from terrain_recon.map.rays import Table
from terrain_recon.sensors.frames import RangeModel
from terrain_recon.sensors.points.binning import Floats
from terrain_recon.sensors.points.local_ground import AROUND, FLOOR, HERE, NEAR, PAD

f32 = np.float32
Links = NDArray[np.int32]

_LEAST_SIGMA = 0.01  # m; no cell is flatter than this
_STEEPEST_GROUND = 2.0  # rise over run
_RAISED_OVER_NEAR, _RAISED_OVER_AROUND = 0.15, 0.3  # m
_AIRBORNE = 0.4  # m above a ray that passed
_CLIMB_STEP = 0.25  # m; a wall goes on above the clearance for as long as each such step has a point


@inlined
def _has_company(bins: Records, lookup: Links, seen: Any, height: Any, tolerance: Any) -> bool:
    """Whether a cell next to `seen` begins or ends at about `height`."""
    found = False
    for row in range(seen.row - 1, seen.row + 2):
        for column in range(seen.column - 1, seen.column + 2):
            other = lookup[row, column]
            if other >= 0 and (row != seen.row or column != seen.column):
                found |= min(abs(bins[other].highest - height), abs(bins[other].lowest - height)) < tolerance
    return found


@inlined
def _two_highest(zs: Floats, earlier: Links, point: int, floor: Any, ceiling: Any) -> tuple[Any, Any]:
    first = second = f32(-np.inf)
    while point >= 0:
        z = zs[np.uint32(point)]
        z = z if (z >= floor) & (z <= ceiling) else f32(-np.inf)
        second = larger(second, smaller(first, z))
        first = larger(first, z)
        point = earlier[np.uint32(point)]
    return first, second


@inlined
def _climb(zs: Floats, earlier: Links, point: int, top: Any) -> Any:
    """The height up to which points go on from `top` with no gap."""
    steps = np.uint64(0)
    while point >= 0:
        step = (zs[np.uint32(point)] - top) * f32(1 / _CLIMB_STEP)
        if 0 < step < 63:
            steps |= np.uint64(1) << np.uint64(step)
        point = earlier[np.uint32(point)]
    # One empty step is bridged, as the beams of a far scan are farther apart than a step.
    while steps & np.uint64(3):
        steps >>= np.uint64(1)
        top += f32(_CLIMB_STEP)
    return top


@inlined
def _mean_between(zs: Floats, earlier: Links, point: int, low: Any, high: Any) -> Any:
    total = count = f32(0)
    while point >= 0:
        z = zs[np.uint32(point)]
        within = (z >= low) & (z <= high)
        total += z if within else f32(0)
        count += f32(within)
        point = earlier[np.uint32(point)]
    return total / count


@lean_kernel
def find_tops(
    bins: Records,
    cells: Records,
    lookup: Links,
    zs: Floats,
    earlier: Links,
    ground: Floats,
    shift: int,
    lowest_rays: Table,
    window: Window,
    model: RangeModel,
    clearance: float,
) -> None:
    """Fill in each observation, leaving out overhangs and lone outliers."""
    altitude, headroom = f32(window.z), f32(clearance)
    block_rise = f32(_STEEPEST_GROUND * window.resolution * (1 << shift))
    flat = f32(0.02 + 0.3 * window.resolution)
    for index in range(len(cells)):
        found, seen = bins[index], cells[index]
        block = np.uint32((seen.row >> shift) + PAD), np.uint32((seen.column >> shift) + PAD)
        near, around = ground[NEAR][block], ground[AROUND][block]
        distance, bottom, top = found.distance, found.lowest, found.highest
        squared = distance * distance + top * top
        along = f32(model.range_sigma) + f32(model.range_sigma_growth) * squared
        beam_variance = along * along * top * top / squared
        seen.sigma = np.sqrt(beam_variance + (f32(model.angle_sigma) * distance) ** 2 + f32(_LEAST_SIGMA**2))
        seen.color_range = 0
        band = flat + f32(2) * np.sqrt(beam_variance)
        floor = ground[FLOOR][block]
        if top - bottom <= band and bottom >= floor and top < around + f32(_RAISED_OVER_NEAR):
            # Plain ground, which most cells are.
            seen.top, seen.bottom, seen.flags = altitude + found.total / f32(found.count), altitude + bottom, 0
            continue

        tolerance = f32(0.1) + f32(window.resolution) + f32(0.01) * distance
        if bottom >= floor or (found.count > 2 and top < floor) or _has_company(bins, lookup, seen, bottom, tolerance):
            floor = bottom
        ray = lowest_rays[found.ring, found.sector] * distance
        airborne = max(bottom, floor) > ray + f32(_AIRBORNE)
        base = min(ground[HERE][block], near + block_rise)
        ceiling = (min(base, around) if airborne else base) + headroom
        below = found.second
        if top > ceiling or floor > bottom:
            top, below = _two_highest(zs, earlier, found.last, floor, ceiling)
            if found.highest > ceiling and top > ceiling - f32(2 * _CLIMB_STEP) and not airborne:
                ceiling = _climb(zs, earlier, found.last, top)
                if found.highest <= ceiling:
                    top, below = found.highest, found.second
                else:
                    top, below = _two_highest(zs, earlier, found.last, floor, ceiling)
        in_the_air = below > -np.inf or top > ray + tolerance / 2
        if top - below > tolerance and in_the_air and not _has_company(bins, lookup, seen, top, tolerance):
            top = below
        if top == -np.inf:
            seen.top = np.nan
            continue

        bottom = max(bottom, floor)
        if found.highest - found.lowest <= band:
            mean = found.total / f32(found.count)
        elif top - below > band:
            mean = top
        else:
            mean = _mean_between(zs, earlier, found.last, top - band, top)
        seen.top, seen.bottom = altitude + mean, altitude + min(bottom, mean)
        raised = top > min(near + f32(_RAISED_OVER_NEAR), around + f32(_RAISED_OVER_AROUND), ray + tolerance)
        aloft = bottom > min(around + headroom / 2, ray + f32(_AIRBORNE)) or bottom > 0
        seen.flags = (RAISED if raised or aloft else 0) | (ALOFT if aloft else 0)


@lean_kernel
def color_tops(
    bins: Records, cells: Records, zs: Floats, earlier: Links, colors: NDArray[np.uint8], altitude: float
) -> None:
    """Give each observation the mean colour of its points near the top."""
    for index in range(len(cells)):
        seen = cells[index]
        top, band = seen.top - f32(altitude), f32(0.05) + 2 * seen.sigma
        red = green = blue = count = 0
        point = bins[index].last
        while point >= 0:
            if abs(zs[point] - top) < band:
                red, green, blue = red + colors[point, 0], green + colors[point, 1], blue + colors[point, 2]
                count += 1
            point = earlier[point]
        if count:
            seen.red, seen.green, seen.blue = red / count + 0.5, green / count + 0.5, blue / count + 0.5
            seen.color_range = color_range_of(bins[index].distance)
