"""Places a cloud's points in the map and sorts them into cells.

Placing is kept apart from sorting because only the first can be vectorised. Both take the cloud in
batches that stay in the nearest cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.intrinsics import AHEAD, larger, prefetch, smaller
from terrain_recon.jit import inlined, kernel, lean_kernel
from terrain_recon.map.observations import Records, Window, from_sensor
from terrain_recon.map.rays import Table, polar_bin, rings_per_metre

f32 = np.float32
Floats = NDArray[np.float32]

# The points of one cell, before any is left out. Heights are relative to the sensor.
BIN = np.dtype(
    [
        ("lowest", "f4"),
        ("highest", "f4"),
        ("second", "f4"),  # the highest but one
        ("total", "f4"),
        ("count", "i4"),
        ("last", "i4"),  # the newest point; `earlier` leads from each point to the one before it
        ("distance", "f4"),
        ("ring", "u2"),
        ("sector", "u2"),
    ],
    align=True,
)
LONGEST_SWEEP = 1.0  # s from the stamp; a point's time beyond that is not what it seems
_EXACT_RAYS = 4000
_BATCH = 1024  # points
_NO_RETURN, _BEYOND_REACH = -1, -2
_FARTHEST_RETURN = 2000.0  # m; no sensor sees farther, so such a point is not even a ray


class Strided(NamedTuple):
    """Every `stride`-th word begins a point's values. One compiled kernel then serves every layout."""

    words: Floats
    stride: int


def strided(values: Floats) -> Strided:
    """From an (n, k) array, copied only if its rows are not whole, adjacent words."""
    rows, width = values.shape
    if (width > 1 and values.strides[1] != 4) or values.strides[0] < 0 or not values.flags.aligned:
        values = np.array(values, order="C")
    stride = values.strides[0] // 4
    length = (rows - 1) * stride + width if rows else 0
    return Strided(np.lib.stride_tricks.as_strided(values, (length,), (4,), writeable=False), stride)


@lean_kernel
def _split_axes(points: Strided, times: Strided, first: int, xs: Floats, ys: Floats, zs: Floats, ts: Floats) -> None:
    for index in range(len(xs)):
        at = np.uint64((first + index) * points.stride)
        xs[index], ys[index] = points.words[at], points.words[at + np.uint64(1)]
        zs[index], ts[index] = points.words[at + np.uint64(2)], times.words[np.uint64((first + index) * times.stride)]


@lean_kernel
def fit_parabola(times: NDArray[np.float64], poses: NDArray[np.float64], terms: Floats) -> None:
    """The terms in 1, t and t * t through one, two or three poses."""
    for row in range(3):
        for column in range(4):
            values = poses[:, row, column]
            slope = bend = 0.0
            if len(times) > 1:
                slope = (values[1] - values[0]) / (times[1] - times[0])
            if len(times) > 2:
                bend = ((values[2] - values[1]) / (times[2] - times[1]) - slope) / (times[2] - times[0])
                slope -= bend * (times[0] + times[1])
            terms[0, row, column] = values[0] - (slope + bend * times[0]) * times[0]
            terms[1, row, column], terms[2, row, column] = slope, bend


@inlined
def _terms(pose: Floats, motion: Floats, bend: Floats, row: int) -> Any:
    """One row of each matrix as plain numbers, which the compiler can keep out of the loop."""
    return (
        (pose[row, 0], pose[row, 1], pose[row, 2], pose[row, 3]),
        (motion[row, 0], motion[row, 1], motion[row, 2], motion[row, 3]),
        (bend[row, 0], bend[row, 1], bend[row, 2], bend[row, 3]),
    )


@inlined
def _coordinate(terms: Any, a: Any, b: Any, c: Any, t: Any) -> Any:
    p, m, q = terms
    moving = m[0] * a + m[1] * b + m[2] * c + m[3] + t * (q[0] * a + q[1] * b + q[2] * c + q[3])
    return p[0] * a + p[1] * b + p[2] * c + p[3] + t * moving


@lean_kernel
def _place_points(
    xs: Floats,
    ys: Floats,
    zs: Floats,
    times: Floats,
    pose: Floats,
    motion: Floats,
    bend: Floats,
    window: Window,
    min_range: float,
    places: NDArray[np.int32],
) -> None:
    """Turn the points, in place, to the map's axes about the sensor, and note each one's row and column.

    At time t the sensor's (3, 4) pose is `pose + t * motion + t * t * bend`.
    """
    to_x, to_y, to_z = _terms(pose, motion, bend, 0), _terms(pose, motion, bend, 1), _terms(pose, motion, bend, 2)
    per_metre, sensor_x, sensor_y = f32(1 / window.resolution), f32(window.x), f32(window.y)
    nearest, reach, farthest = f32(max(min_range, 1e-3) ** 2), f32(window.reach**2), f32(_FARTHEST_RETURN**2)
    for index in range(len(xs)):
        a, b, c, t = xs[index], ys[index], zs[index], times[index]
        t = t if abs(t) < f32(LONGEST_SWEEP) else f32(0)
        x, y, z = _coordinate(to_x, a, b, c, t), _coordinate(to_y, a, b, c, t), _coordinate(to_z, a, b, c, t)
        xs[index], ys[index], zs[index] = x, y, z
        squared = x * x + y * y + z * z
        returned = (a * a + b * b + c * c > nearest) & (squared < farthest)  # false for NaN
        inside = returned & (squared < reach)
        column = np.int32((x + sensor_x) * per_metre if inside else f32(0))
        row = np.int32((y + sensor_y) * per_metre if inside else f32(0))
        outside = np.int32(_BEYOND_REACH) if returned else np.int32(_NO_RETURN)
        places[index] = np.int32((row << 16) | column) if inside else outside


@lean_kernel
def empty_bins(bins: Records) -> None:
    for index in range(len(bins)):
        found = bins[index]
        found.lowest, found.highest, found.second = np.inf, -np.inf, -np.inf
        found.total, found.count, found.last = 0, 0, -1


@lean_kernel
def _bin_points(
    places: NDArray[np.int32],
    zs: Floats,
    earlier: NDArray[np.int32],
    first: int,
    lookup: NDArray[np.int32],
    bins: Records,
    cells: Records,
    count: int,
) -> int:
    """Adds the batch that begins at point `first`, and returns the new `count` of cells."""
    for point in range(len(places)):
        coming = places[min(point + 2 * AHEAD, len(places) - 1)]
        prefetch(lookup, (coming >> 16) * lookup.shape[1] + (coming & 0xFFFF))
        place = places[point]
        if place < 0:
            continue
        row, column, z = np.uint32(place >> 16), np.uint32(place & 0xFFFF), zs[point]
        # No branch on whether the cell is new, as that cannot be predicted: bins begin empty.
        known = lookup[row, column]
        index = np.uint32(count if known < 0 else known)
        lookup[row, column] = index
        cells[index].row, cells[index].column = row, column
        count += known < 0
        found = bins[index]
        found.second = larger(found.second, smaller(found.highest, z))
        found.lowest, found.highest = smaller(found.lowest, z), larger(found.highest, z)
        found.total += z
        found.count += 1
        earlier[point] = found.last
        found.last = first + point
    return count


@inlined
def _note_ray(x: Any, y: Any, z: Any, per_metre: Any, lowest: Table) -> None:
    distance, ring, sector = polar_bin(x, y, per_metre)
    lowest[ring, sector] = smaller(lowest[ring, sector], z / distance)


@lean_kernel
def _note_exact_rays(
    places: NDArray[np.int32], xs: Floats, ys: Floats, zs: Floats, every: int, per_metre: Any, lowest: Table
) -> None:
    for point in range(len(places)):
        if places[point] == _BEYOND_REACH:
            _note_ray(xs[point], ys[point], zs[point], per_metre, lowest)
    # Near the sensor a cell is wider than a sector, so cell centres alone would leave sectors empty.
    for point in range(0, len(places), every):
        if places[point] >= 0:
            _note_ray(xs[point], ys[point], zs[point], per_metre, lowest)


@kernel
def sort_points(
    points: Strided,
    times: Strided,
    terms: Floats,
    window: Window,
    min_range: float,
    zs: Floats,
    earlier: NDArray[np.int32],
    lookup: NDArray[np.int32],
    bins: Records,
    cells: Records,
    lowest: Table,
) -> int:
    """Fill `zs`, `earlier` and the bins, note the rays that the cells will not, and count the cells."""
    xs, ys, ts, places = np.empty(_BATCH, f32), np.empty(_BATCH, f32), np.empty(_BATCH, f32), np.empty(_BATCH, np.int32)
    per_metre, every = rings_per_metre(window), len(zs) // _EXACT_RAYS | 1
    count = 0
    for first in range(0, len(zs), _BATCH):
        heights = zs[first : first + _BATCH]
        size = len(heights)
        _split_axes(points, times, first, xs[:size], ys, heights, ts)
        _place_points(xs[:size], ys, heights, ts, terms[0], terms[1], terms[2], window, min_range, places)
        count = _bin_points(places[:size], heights, earlier[first:], first, lookup, bins, cells, count)
        _note_exact_rays(places[:size], xs, ys, heights, every, per_metre, lowest)
    return count


@lean_kernel
def note_rays(bins: Records, cells: Records, window: Window, lowest: Table) -> None:
    """Give each bin its polar place, and put each polar bin's lowest return in `lowest`."""
    per_metre = rings_per_metre(window)
    for index in range(len(cells)):
        x, y = from_sensor(window, cells[index].column, cells[index].row)
        distance, ring, sector = polar_bin(x, y, per_metre)
        found = bins[index]
        found.distance, found.ring, found.sector = distance, ring, sector
        lowest[ring, sector] = smaller(lowest[ring, sector], found.lowest / distance)


@lean_kernel
def note_tops(bins: Records, cells: Records, altitude: float, highest: Table) -> None:
    """Put each polar bin's highest top in `highest`."""
    for index in range(len(cells)):
        found = bins[index]
        slope = (cells[index].top - f32(altitude)) / found.distance
        highest[found.ring, found.sector] = larger(slope, highest[found.ring, found.sector])
