"""The small thinned clouds by which places are recognised."""

import numpy as np

from terrain_recon.odometry.turns import Doubles

REACH = 35.0  # m from the place's centre
FEWEST_POINTS = 200

_SPACINGS = (0.15, 0.3, 0.45, 0.6)  # m; the finest that leaves few enough points
_NARROW = 10.0  # m; only a cloud that lies mostly within this gets the finest spacing
_MOST_POINTS = 10_000
_STEP = 0.002  # m, as stored


def thinned(points: Doubles) -> Doubles:
    """The centroid in each cube, of points given from the place's centre."""
    points = points[np.einsum("ij,ij->i", points, points) < REACH**2]
    weights, is_wide = np.ones(len(points)), (np.abs(points[::16]) > _NARROW).sum() > len(points) / 160
    for spacing in _SPACINGS[int(is_wide) :]:
        cubes = np.floor((points + REACH) / spacing) @ (1, 2**10, 2**20)
        _, cube = np.unique(cubes, return_inverse=True)
        sums = [np.bincount(cube, values) for values in (weights, *(points.T * weights))]
        weights, points = sums[0].astype(float), np.column_stack(sums[1:]) / sums[0][:, None]
        if len(points) <= _MOST_POINTS:
            break
    return points


def pack(points: Doubles) -> bytes:
    points = points[np.einsum("ij,ij->i", points, points) < (_STEP * (2**15 - 1)) ** 2]
    return np.rint(points / _STEP).astype("<i2").tobytes()


def unpack(blob: bytes) -> Doubles:
    return np.frombuffer(blob, "<i2").reshape(-1, 3) * _STEP
