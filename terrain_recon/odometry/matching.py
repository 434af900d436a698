"""The kernels that match a frame's points to the surfaces of the local map.

As in CT-ICP (Dellenbach et al., 2022), a point's residual is its distance from the nearest point of the map, along the
normal that a principal component analysis of the neighbourhood gives. The neighbourhood grows until it shows a plane,
since the rings of a sparse lidar lie far apart. An upright line is taken for a pole, and gives two residuals.
A neighbourhood that has no shape is taken for foliage, and gives three, as in point-to-point ICP.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.eigen import eigenvalues, eigenvector
from terrain_recon.geometry.rotations import Doubles
from terrain_recon.odometry.parameters import SurfaceParameters
from terrain_recon.odometry.point_grid import (
    LEVELS,
    PointGrid,
    finest_level,
    gather,
    level_for,
    prefetch_near,
    radius_of,
    rotated,
)
from terrain_recon.runtime.jit import inlined, lean_kernel

Floats = NDArray[np.float32]

# The rows of an array of matches. The first six are the residual's derivatives by a translation and a rotation of the
# body, so the first three are also the normal. OFFSET is three rows: the point less the body's position.
NORMAL_Z = 2
RESIDUAL = 6
VARIANCE = 7  # of the residual
NORMAL_VARIANCE = 8  # rad²
BY_ELEVATION = 9  # the residual's derivative by the elevation of all beams
SHARE = 10  # of an independent measurement that the point counts for
IS_FOLIAGE = 11  # 1 or 0
OFFSET = 12
MATCH_ROWS = 15

# The kinds of surface. Each value is the number of residuals that it gives.
_NOTHING = 0
_PLANE = 1
_POLE = 2
_FOLIAGE = 3
_WIDENINGS = 2  # levels beyond a point's finest that are searched for a first neighbour


@inlined
def _covariance(rows: Floats, count: int, extra_height: float) -> Any:
    """Return xx, yy, zz, xy, xz and yz of the first rows, with a variance added to zz."""
    sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
    for row in range(count):
        x = float(rows[row, 0])
        y = float(rows[row, 1])
        z = float(rows[row, 2])
        sx += x
        sy += y
        sz += z
        xx += x * x
        yy += y * y
        zz += z * z
        xy += x * y
        xz += x * z
        yz += y * z
    share = 1 / count
    return (
        (xx - sx * sx * share) * share,
        (yy - sy * sy * share) * share,
        (zz - sz * sz * share) * share + extra_height,
        (xy - sx * sy * share) * share,
        (xz - sx * sz * share) * share,
        (yz - sy * sz * share) * share,
    )


@inlined
def _nearest(rows: Floats, count: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the one of the first rows that lies nearest to a place."""
    best = 0
    least = math.inf
    for row in range(count):
        squared = (rows[row, 0] - x) ** 2 + (rows[row, 1] - y) ** 2 + (rows[row, 2] - z) ** 2
        if squared < least:
            best = row
            least = squared
    return float(rows[best, 0]), float(rows[best, 1]), float(rows[best, 2])


@lean_kernel
def _surface_near(
    grid: PointGrid, place: Any, ray: Any, finest: int, slack: float, is_2d: bool, how: SurfaceParameters, rows: Floats
) -> Any:
    """Find the surface that a point may lie on, if it is up to `slack` metres off.

    Return its kind, its normal or axis, the offset of the nearest point on it, the variance of its points across it,
    and the variance of its direction. `ray` is the unit vector from the sensor to the point.
    """
    x, y, z = place
    found = (_NOTHING, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0, 0.0)
    cx = cy = cz = 0.0  # the neighbourhood's centre, from the point
    search = level_for(2 * slack)
    if search > finest:
        count = gather(grid, search, x, y, z, radius_of(search), rows)
        if count == 0:
            return found
        cx, cy, cz = _nearest(rows, count, 0.0, 0.0, 0.0)
    for level in range(finest, LEVELS):
        radius = radius_of(level)
        prefetch_near(grid, level, x + cx, y + cy, z + cz)
        count = gather(grid, level, x + cx, y + cy, z + cz, radius, rows)
        if count == 0 and level >= finest + _WIDENINGS:
            break
        if count < (3 if is_2d else how.fewest_points):
            continue
        covariance = _covariance(rows, count, radius * radius if is_2d else 0.0)
        least, middle, most = eigenvalues(covariance)
        # A plane through few points looks thinner than the surface is.
        thickness = max(least, 0.0) * count / (count - (2 if is_2d else 3))
        ax, ay, az = _nearest(rows, count, -cx, -cy, -cz)
        anchor = (ax + cx, ay + cy, az + cz)
        if middle > (how.least_width * radius) ** 2:
            if thickness > how.flatness * middle:
                if least > how.scatter * most and not is_2d and found[0] == _NOTHING:
                    found = (_FOLIAGE, (0.0, 0.0, 0.0), anchor, how.foliage_thickness * least, 0.0)
                break  # A wider neighbourhood would be no flatter.
            normal = eigenvector(covariance, least)
            beside = ax * ax + ay * ay + az * az - (ax * normal[0] + ay * normal[1] + az * normal[2]) ** 2
            if beside > (how.footprint * radius) ** 2:
                break  # The point lies past the plane's edge, where the surface may go on in any way.
            if abs(normal[0] * ray[0] + normal[1] * ray[1] + normal[2] * ray[2]) > how.edge_on:
                return _PLANE, normal, anchor, thickness, (thickness + how.roughness**2) / (count * middle)
        elif middle < how.flatness * most and found[0] == _NOTHING:
            # This may yet be one column of returns from a wall, as the next level would show.
            axis = eigenvector(covariance, most)
            if abs(axis[2]) > how.upright and least > how.roughness**2:
                found = (_POLE, axis, anchor, middle, middle / (count * most))
    return found


@lean_kernel
def match_points(
    grid: PointGrid,
    points: Doubles,
    pose: Doubles,
    mount: Doubles,
    slack: tuple[float, float],
    is_2d: bool,
    how: SurfaceParameters,
    rows: Floats,
    matches: Doubles,
) -> int:
    """Fill a column of `matches` for each residual of each point, and return how many.

    `points` are x, y, z, variance and share in the body's frame. `pose` is the body's and `mount` the sensor's on the
    body, both (3, 4). `slack` is how far the pose may be off, in metres and radians. With `is_2d`, each point stands
    for an upright wall. `rows` is room for one neighbourhood.
    """
    count = 0
    eye = rotated(pose, mount[0, 3], mount[1, 3], mount[2, 3])
    up = rotated(pose, mount[0, 2], mount[1, 2], mount[2, 2])
    for index in range(len(points)):
        x, y, z = rotated(pose, points[index, 0], points[index, 1], points[index, 2])
        squared = x * x + y * y + z * z
        length = math.sqrt((x - eye[0]) ** 2 + (y - eye[1]) ** 2 + (z - eye[2]) ** 2)
        ray = ((x - eye[0]) / length, (y - eye[1]) / length, (z - eye[2]) / length)
        place = (x + pose[0, 3], y + pose[1, 3], z + pose[2, 3])
        finest = finest_level(squared, points[index, 3])
        reach = slack[0] + slack[1] * math.sqrt(squared)
        kind, axis, anchor, thickness, normal_variance = _surface_near(
            grid, place, ray, finest, reach, is_2d, how, rows
        )
        for side in range(kind):
            nx, ny, nz = axis
            if kind == _POLE:
                span = math.sqrt(ny * ny + nz * nz) + 1e-12
                nx, ny, nz = (span, -nx * ny / span, -nx * nz / span) if side else (0.0, nz / span, -ny / span)
            elif kind == _FOLIAGE:
                if length < how.nearest_foliage:
                    break
                nx, ny, nz = (1.0 * (side == 0), 1.0 * (side == 1), 1.0 * (side == 2))
            # A range's error lies along its ray, so a sensor knows the ground that it grazes better than a wall.
            facing = nx * ray[0] + ny * ray[1] + nz * ray[2]
            noise = facing * facing * points[index, 3] + how.beam_sigma**2 * squared + how.roughness**2
            extrapolation = normal_variance * (anchor[0] ** 2 + anchor[1] ** 2 + anchor[2] ** 2)
            rise = ray[0] * up[0] + ray[1] * up[1] + ray[2] * up[2]
            matches[0, count] = nx
            matches[1, count] = ny
            matches[2, count] = nz
            matches[3, count] = y * nz - z * ny
            matches[4, count] = z * nx - x * nz
            matches[5, count] = x * ny - y * nx
            matches[RESIDUAL, count] = -(nx * anchor[0] + ny * anchor[1] + nz * anchor[2])
            matches[VARIANCE, count] = noise + 2 * thickness + extrapolation
            matches[NORMAL_VARIANCE, count] = normal_variance
            outward = length * math.sqrt(max(1 - rise * rise, 0.0))
            matches[BY_ELEVATION, count] = outward * (nx * up[0] + ny * up[1] + nz * up[2])
            matches[SHARE, count] = points[index, 4]
            matches[IS_FOLIAGE, count] = kind == _FOLIAGE
            matches[OFFSET, count] = x
            matches[OFFSET + 1, count] = y
            matches[OFFSET + 2, count] = z
            count += 1
    return count


@lean_kernel
def significant_derivatives(
    matches: Doubles, directions: Doubles, least_cosines: Doubles, counts: Doubles, result: Doubles, support: Doubles
) -> None:
    """Write each residual's derivative along each of six directions of the pose, or zero where it may be noise.

    A direction (a column of `directions`) moves a point some way. Only a normal that faces that way by more than its
    own uncertainty says anything about the direction. Without this test, the noisy normals of a bare floor or corridor
    add up to seem to fix every direction. Compare X-ICP (Tuna et al., 2024).

    `support` gets, for each direction, the sum of those matches' `counts`, each times its squared cosine.
    """
    for k in range(6):
        tx, ty, tz = directions[:3, k]
        rx, ry, rz = directions[3:, k]
        support[k] = 0.0
        for index in range(matches.shape[1]):
            mx = tx + ry * matches[OFFSET + 2, index] - rz * matches[OFFSET + 1, index]
            my = ty + rz * matches[OFFSET, index] - rx * matches[OFFSET + 2, index]
            mz = tz + rx * matches[OFFSET + 1, index] - ry * matches[OFFSET, index]
            derivative = mx * matches[0, index] + my * matches[1, index] + mz * matches[2, index]
            squared_cosine = derivative**2 / (mx * mx + my * my + mz * mz + 1e-30)
            is_significant = squared_cosine > least_cosines[index] ** 2
            result[k, index] = derivative * is_significant
            support[k] += counts[index] * squared_cosine * is_significant
