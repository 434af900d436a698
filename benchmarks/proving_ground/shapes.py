"""Casts rays at round things and into holes, which the simulator's raster and boxes cannot represent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.trajectories import Array
from terrain_recon.runtime.jit import inlined, kernel

# A capsule is all that lies within a radius of a line segment. Its row holds the segment's two ends and that radius.
RADIUS = 6


@dataclass(frozen=True)
class Hole:
    """A rectangular hole with upright sides and a level bottom."""

    corner: complex  # x + iy
    along: complex  # The unit direction of its length. Its width lies to the left of that.
    length: float
    width: float
    bottom: float  # The altitude.
    is_water: bool = False  # The bottom then returns nothing.

    def deepen(self, origins: Array, directions: Array, ranges: Array) -> Array:
        """Take the ranges at which rays meet the unbroken ground, and let those that meet it over the hole go on."""
        starts = (origins[:, 0] + 1j * origins[:, 1] - self.corner) / self.along
        steps = (directions[:, 0] + 1j * directions[:, 1]) / self.along
        ends = starts + steps * ranges
        inside = (ends.real > 0) & (ends.real < self.length) & (ends.imag > 0) & (ends.imag < self.width)
        starts = starts[inside]
        steps = steps[inside]
        to_end = (np.where(steps.real > 0, self.length, 0) - starts.real) / steps.real
        to_side = (np.where(steps.imag > 0, self.width, 0) - starts.imag) / steps.imag
        to_wall = np.minimum(to_end, to_side)
        to_bottom = (self.bottom - origins[inside, 2]) / np.minimum(directions[inside, 2], -1e-9)
        deepened = ranges.copy()
        deepened[inside] = np.where(to_wall < to_bottom, to_wall, np.nan if self.is_water else to_bottom)
        return deepened


@inlined
def _enter(a: float, half_b: float, c: float) -> float:
    """Return the smaller root of a t² + 2 half_b t + c, or infinity if that is not real and positive."""
    discriminant = half_b * half_b - a * c
    if discriminant <= 0 or a <= 0:
        return np.inf
    root = (-half_b - np.sqrt(discriminant)) / a
    return root if root > 0 else np.inf


@kernel
def cast_at_capsules(
    capsules: Array, origins: Array, directions: Array, divergence: float
) -> tuple[Array, NDArray[np.int32]]:
    """Return the range at which each unit ray meets one of some neighbouring capsules, or infinity, and which one.

    A beam widens by `divergence` radians and returns from whatever it touches, which is how a lidar sees a wire.
    """
    ranges = np.full(len(directions), np.inf)
    which = np.zeros(len(directions), np.int32)
    # Most rays miss the sphere that bounds all the capsules.
    ends = np.concatenate((capsules[:, 0:3], capsules[:, 3:6]))
    centre = ends.sum(axis=0) / len(ends)
    bound = np.sqrt(((ends - centre) ** 2).sum(axis=1).max()) + capsules[:, RADIUS].max() + 0.1
    for ray in range(len(directions)):
        x, y, z = origins[ray]
        dx, dy, dz = directions[ray]
        ahead = (centre[0] - x) * dx + (centre[1] - y) * dy + (centre[2] - z) * dz
        squared = (centre[0] - x) ** 2 + (centre[1] - y) ** 2 + (centre[2] - z) ** 2
        if ahead < -bound or squared - ahead * ahead > bound * bound:
            continue
        for index in range(len(capsules)):
            x0, y0, z0, x1, y1, z1, radius = capsules[index]
            # The products are of the ray, the axis, and the offset of the ray's origin from the axis's first end.
            axis_axis = (x1 - x0) ** 2 + (y1 - y0) ** 2 + (z1 - z0) ** 2
            axis_ray = (x1 - x0) * dx + (y1 - y0) * dy + (z1 - z0) * dz
            axis_offset = (x1 - x0) * (x - x0) + (y1 - y0) * (y - y0) + (z1 - z0) * (z - z0)
            offset_ray = (x - x0) * dx + (y - y0) * dy + (z - z0) * dz
            offset_offset = (x - x0) ** 2 + (y - y0) ** 2 + (z - z0) ** 2
            outside = offset_offset - (radius + divergence / 2 * abs(offset_ray)) ** 2
            cylinder = _enter(
                axis_axis - axis_ray * axis_ray,
                axis_axis * offset_ray - axis_offset * axis_ray,
                axis_axis * outside - axis_offset * axis_offset,
            )
            found = min(
                cylinder if 0 < axis_offset + cylinder * axis_ray < axis_axis else np.inf,
                _enter(1.0, offset_ray, outside),
                _enter(1.0, offset_ray - axis_ray, outside - 2 * axis_offset + axis_axis),
            )
            if found < ranges[ray]:
                ranges[ray] = found
                which[ray] = index
    return ranges, which
