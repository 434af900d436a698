"""The eigenvalues and eigenvectors of a symmetric 3x3 matrix, such as a covariance, for use in kernels."""

import math
from typing import Any

from terrain_recon.runtime.jit import inlined


@inlined
def eigenvalues(c: Any) -> tuple[float, float, float]:
    """Return those of the symmetric matrix xx, yy, zz, xy, xz, yz in rising order, in closed form (Smith, 1961)."""
    mean = (c[0] + c[1] + c[2]) / 3
    a = c[0] - mean
    b = c[1] - mean
    d = c[2] - mean
    spread = math.sqrt((a * a + b * b + d * d + 2 * (c[3] ** 2 + c[4] ** 2 + c[5] ** 2)) / 6) + 1e-12
    determinant = a * (b * d - c[5] ** 2) - c[3] * (c[3] * d - c[5] * c[4]) + c[4] * (c[3] * c[5] - b * c[4])
    cosine = math.cos(math.acos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3)
    sine = math.sqrt(3 * (1 - cosine * cosine))
    return mean - spread * (cosine + sine), mean - spread * (cosine - sine), mean + 2 * spread * cosine


@inlined
def eigenvector(c: Any, value: float) -> tuple[float, float, float]:
    """Return the eigenvector of that eigenvalue: the longest column of the adjugate of the matrix less the value."""
    a = c[0] - value
    b = c[1] - value
    d = c[2] - value
    xx = b * d - c[5] ** 2
    yy = a * d - c[4] ** 2
    zz = a * b - c[3] ** 2
    xy = c[4] * c[5] - c[3] * d
    xz = c[3] * c[5] - c[4] * b
    yz = c[3] * c[4] - a * c[5]
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = math.sqrt(x * x + y * y + z * z) + 1e-30
    return x / length, y / length, z / length
