"""Kernels that locate a submap's voxels, and add measurements to one of their channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.channel_kernels import majority, weighted_mean
from terrain_recon.map.channels import MAX_EXTRA_WEIGHT, ExtraChannel, Records
from terrain_recon.mapping.voxel_table import Floats, voxel_centroids
from terrain_recon.runtime.jit import lean_kernel


def positions_of(voxels: Records, corner: Floats, sizes: Floats) -> Floats:
    """Return the voxels' centroids as a (3, n) array, given their submap's corner and a voxel's width and height."""
    xyz = np.empty((3, len(voxels)), np.float32)
    voxel_centroids(voxels, corner, sizes, xyz[0], xyz[1], xyz[2])
    return xyz


def add_measurements(
    channel: ExtraChannel, voxels: Records, indices: NDArray[np.int32], values: Floats, weights: NDArray[np.int32]
) -> None:
    """Fuse a value with a weight into each of these voxels. A value of NaN, or a weight of 0, is left out."""
    stored = voxels[channel.value_field], voxels[channel.weight_field]
    _add(*stored, indices, values, weights, channel.kind == "class")


@lean_kernel
def _add(
    stored: NDArray[Any],
    stored_weights: NDArray[np.uint16],
    indices: NDArray[np.int32],
    values: Floats,
    weights: NDArray[np.int32],
    is_class: bool,
) -> None:
    for at, index in enumerate(indices):
        if np.isnan(values[at]) or not weights[at]:
            continue
        old = np.float32(stored[index])
        old_weight = int(stored_weights[index])
        if is_class:
            value, weight = majority(old, old_weight, values[at], int(weights[at]))
        else:
            value, weight = weighted_mean(old, old_weight, values[at], int(weights[at]))
        stored[index] = value
        stored_weights[index] = min(weight, MAX_EXTRA_WEIGHT)
