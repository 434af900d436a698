"""Places a cloud's points in the map and sorts them into cells.

Placing is kept apart from sorting because only the first can be vectorised.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import kernel, lean_kernel
from terrain_recon.terrain.observations import Records, Window, from_sensor
from terrain_recon.terrain.prefetch import AHEAD, prefetch
from terrain_recon.terrain.rays import RINGS, Table, polar_bin, rings_per_metre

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
_NO_RETURN, _BEYOND_REACH = -1, -2
_FARTHEST_RETURN = 2000.0  # m; no sensor sees farther, so such a point is not even a ray


@lean_kernel
def split_axes(words: Floats, stride: int, xs: Floats, ys: Floats, zs: Floats) -> None:
    for index in range(len(xs)):
        first = np.uint64(index * stride)
        xs[index], ys[index], zs[index] = words[first], words[first + np.uint64(1)], words[first + np.uint64(2)]


@kernel
def place_points(
    xs: Floats,
    ys: Floats,
    zs: Floats,
    times: Floats,
    pose: Floats,
    motion: Floats,
    window: Window,
    min_range: float,
    places: NDArray[np.int32],
) -> None:
    """Turn the points, in place, to the map's axes about the sensor, and note each one's row and column.

    At time t the sensor's (3, 4) pose is `pose + t * motion`.
    """
    (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = pose[0], pose[1], pose[2]
    (dxx, dxy, dxz, dx0), (dyx, dyy, dyz, dy0), (dzx, dzy, dzz, dz0) = motion[0], motion[1], motion[2]
    per_metre, sensor_x, sensor_y = f32(1 / window.resolution), f32(window.x), f32(window.y)
    nearest, reach, farthest = f32(max(min_range, 1e-3) ** 2), f32(window.reach**2), f32(_FARTHEST_RETURN**2)
    for index in range(len(xs)):
        a, b, c, t = xs[index], ys[index], zs[index], times[index]
        t = t if abs(t) < f32(LONGEST_SWEEP) else f32(0)
        x = xx * a + xy * b + xz * c + x0 + t * (dxx * a + dxy * b + dxz * c + dx0)
        y = yx * a + yy * b + yz * c + y0 + t * (dyx * a + dyy * b + dyz * c + dy0)
        z = zx * a + zy * b + zz * c + z0 + t * (dzx * a + dzy * b + dzz * c + dz0)
        xs[index], ys[index], zs[index] = x, y, z
        squared = x * x + y * y + z * z
        returned = (a * a + b * b + c * c > nearest) & (squared < farthest)  # false for NaN
        inside = returned & (squared < reach)
        column = np.int32((x + sensor_x) * per_metre if inside else f32(0))
        row = np.int32((y + sensor_y) * per_metre if inside else f32(0))
        outside = np.int32(_BEYOND_REACH) if returned else np.int32(_NO_RETURN)
        places[index] = np.int32((row << 16) | column) if inside else outside


@lean_kernel
def bin_points(
    places: NDArray[np.int32],
    zs: Floats,
    lookup: NDArray[np.int32],
    bins: Records,
    cells: Records,
    earlier: NDArray[np.int32],
) -> int:
    """Returns how many cells have points."""
    count = 0
    for point in range(len(places)):
        coming = places[min(point + 2 * AHEAD, len(places) - 1)]
        prefetch(lookup, (coming >> 16) * lookup.shape[1] + (coming & 0xFFFF))
        place = places[point]
        if place < 0:
            continue
        row, column, z = np.uint32(place >> 16), np.uint32(place & 0xFFFF), zs[point]
        index = lookup[row, column]
        if index < 0:
            lookup[row, column] = count
            cells[count].row, cells[count].column = row, column
            new = bins[count]
            new.lowest = new.highest = new.total = z
            new.second, new.count, new.last = -np.inf, 1, point
            earlier[point] = -1
            count += 1
        else:
            old = bins[np.uint32(index)]
            old.second = max(old.second, min(old.highest, z))
            old.lowest, old.highest = min(old.lowest, z), max(old.highest, z)
            old.total += z
            old.count += 1
            earlier[point] = old.last
            old.last = point
    return count


@kernel
def note_rays(
    bins: Records,
    cells: Records,
    places: NDArray[np.int32],
    xs: Floats,
    ys: Floats,
    zs: Floats,
    window: Window,
    lowest: Table,
) -> None:
    """Give each bin its polar place, and put each polar bin's lowest return in `lowest`."""
    lowest[:] = np.inf
    per_metre = rings_per_metre(window)
    for index in range(len(cells)):
        x, y = from_sensor(window, cells[index].column, cells[index].row)
        distance, ring, sector = polar_bin(x, y, per_metre)
        found = bins[index]
        found.distance, found.ring, found.sector = distance, ring, sector
        lowest[ring, sector] = min(lowest[ring, sector], found.lowest / distance)
    for point in range(len(places)):
        if places[point] == _BEYOND_REACH:
            distance, ring, sector = polar_bin(xs[point], ys[point], per_metre)
            ring = min(ring, np.uint32(RINGS - 1))
            lowest[ring, sector] = min(lowest[ring, sector], zs[point] / distance)
