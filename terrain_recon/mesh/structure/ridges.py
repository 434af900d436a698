"""Moves samples towards the middle of the wall or the post that they lie on, which noise has made several cells thick.

This is one step of subspace constrained mean shift (Ozertem and Erdogmus, "Locally Defined Principal Curves and
Surfaces", 2011). A sample moves across the local structure but not along it, so rims and tips are not worn away.
"""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.structure.lattice import AROUND, around, keys_of, merged
from terrain_recon.mesh.structure.sample_rows import COUNT, POSITION, Samples, gaussian_weight, present_neighbors
from terrain_recon.runtime.jit import kernel

_STEP = 0.8  # The share of the way to the neighbours' mean.


def drawn_to_ridges(samples: Samples, size: float) -> Samples:
    """Return one sample for each occupied cell of side `size`, moved towards the ridge of the samples' density."""
    keys, sums, _ = merged(keys_of(samples[:, POSITION] / samples[:, COUNT, None], size), samples)
    points = sums[:, POSITION] / sums[:, COUNT, None]
    sums[:, POSITION] += _STEP * _shifts(points, around(keys, keys), size) * sums[:, COUNT, None]
    return sums


@kernel
def _shifts(points: NDArray[np.float64], near: NDArray[np.int32], spread: float) -> NDArray[np.float64]:
    """Return each point's offset to its neighbours' mean, less the part along which the neighbours are spread.

    That part is found by multiplying with their covariance C. Dividing by trace(C C) / trace(C), which is near the
    greatest eigenvalue, makes this nearly a projection, at a fraction of the cost of eigenvectors.
    """
    shifts = np.empty_like(points)
    cells = np.empty(AROUND, np.uint32)
    for point in range(len(points)):
        total = x = y = z = xx = yy = zz = xy = xz = yz = 0.0
        for index in range(present_neighbors(near, point, cells)):
            other = cells[index]
            weight = gaussian_weight(points, other, points[point, 0], points[point, 1], points[point, 2], spread)
            dx = points[other, 0] - points[point, 0]
            dy = points[other, 1] - points[point, 1]
            dz = points[other, 2] - points[point, 2]
            total += weight
            x += weight * dx
            y += weight * dy
            z += weight * dz
            xx += weight * dx * dx
            yy += weight * dy * dy
            zz += weight * dz * dz
            xy += weight * dx * dy
            xz += weight * dx * dz
            yz += weight * dy * dz
        x /= total
        y /= total
        z /= total
        xx = xx / total - x * x
        yy = yy / total - y * y
        zz = zz / total - z * z
        xy = xy / total - x * y
        xz = xz / total - x * z
        yz = yz / total - y * z
        scale = (xx + yy + zz) / (xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz) + 1e-20)
        shifts[point, 0] = x - scale * (xx * x + xy * y + xz * z)
        shifts[point, 1] = y - scale * (xy * x + yy * y + yz * z)
        shifts[point, 2] = z - scale * (xz * x + yz * y + zz * z)
    return shifts
