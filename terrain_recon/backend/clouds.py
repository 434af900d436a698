"""Downsamples the clouds by which places are recognised, and packs them for the map file."""

import numpy as np

from terrain_recon.backend.arrays import Doubles

FEWEST_POINTS = 200  # A smaller cloud is not worth matching.

_RADIUS_M = 35.0
_VOXEL_SIZES_M = (0.15, 0.3, 0.45, 0.6)
_MOST_POINTS = 10_000
_SMALL_SCENE_M = 10.0  # Only a cloud that lies mostly within this distance gets the finest voxels.
_PACKED_UNIT_M = 0.002
_PACKED_RANGE_M = _PACKED_UNIT_M * np.iinfo(np.int16).max


def downsampled(points: Doubles) -> Doubles:
    """Apply a voxel grid filter, with the finest voxels that leave few enough points, around the cloud's origin."""
    points = _within(points, _RADIUS_M)
    weights = np.ones(len(points))
    far_coordinates = np.count_nonzero(np.abs(points[::16]) > _SMALL_SCENE_M)
    is_small_scene = far_coordinates <= 0.1 * len(points) / 16
    for size in _VOXEL_SIZES_M if is_small_scene else _VOXEL_SIZES_M[1:]:
        keys = np.floor((points + _RADIUS_M) / size) @ (1, 2**10, 2**20)
        _, voxels = np.unique(keys, return_inverse=True)
        sums = np.column_stack([np.bincount(voxels, coordinates) for coordinates in points.T * weights])
        weights = np.bincount(voxels, weights).astype(float)
        points = sums / weights[:, None]
        if len(points) <= _MOST_POINTS:
            break
    return points


def pack(points: Doubles) -> bytes:
    """Return the points as 16-bit integers, without those that are too far away for that."""
    return np.rint(_within(points, _PACKED_RANGE_M) / _PACKED_UNIT_M).astype("<i2").tobytes()


def unpack(blob: bytes) -> Doubles:
    return np.frombuffer(blob, "<i2").reshape(-1, 3) * _PACKED_UNIT_M


def _within(points: Doubles, radius: float) -> Doubles:
    return points[np.einsum("ij,ij->i", points, points) < radius**2]
