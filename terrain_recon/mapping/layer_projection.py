"""Finds the pixel that shows each voxel, and which voxels are hidden, by splatting them into a depth buffer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.channels import Records
from terrain_recon.map.submap import MIN_GROUND_SHARE
from terrain_recon.mapping.voxel_table import Floats, voxel_centroids
from terrain_recon.runtime.intrinsics import smaller
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel, plain
from terrain_recon.sensors.cameras.lens import Lens, pixel_at, view_field

f32 = np.float32
Integers = NDArray[np.int32]

_BUFFER_PIXEL = 0.005  # rad, that a pixel of the depth buffer spans.
_WIDEST_SPLAT = 20  # Pixels of the buffer on each side. It bounds the work for what nearly touches the camera.
_MARGIN = 0.3  # m by which something must be nearer than a voxel to hide it,
_MARGIN_GROWTH = 0.1  # and this much more for each metre of distance, since the camera grazes the ground.
_GROUND_FACTOR = 1.2  # Known ground is grazed most, so it counts as this many times as far when it hides.
_NEAR = 10.0  # m. A view from farther weighs as much as one labelled return, and a nearer one twice that.


class DepthBuffer:
    """The distance to the nearest thing in each direction of a camera. All positions are relative to the camera."""

    def __init__(
        self, lens: Lens, shape: tuple[int, ...], rotation: NDArray[np.float64], cell: float, reach: float
    ) -> None:
        """`shape` is the image's, `rotation` the camera's, and `cell` the width of a voxel."""
        self._field = view_field(lens, shape)
        step = max(round(_BUFFER_PIXEL * lens.fx), 1)  # Pixels of the image along a side of one of the buffer.
        self._step = step
        self._nearest = np.full((shape[0] // step + 1, shape[1] // step + 1), np.inf, f32)
        self._axes = plain(rotation, f32)
        no_pixels = np.empty((*shape, 0), np.uint8)  # `pixel_at` needs only the image's size.
        self._camera = (self._axes, lens, no_pixels, step, f32(cell / 2 * lens.fx / step), f32(reach))
        self._reach = reach

    def may_see(self, corners: Floats, side: float) -> NDArray[np.bool_]:
        """Tell which square columns of space, given by (n, 3) corners, do not lie wholly to one side of the view."""
        outward = np.outer((1, -1), self._axes[:, 0]) - self._field[0] * self._axes[:, 2]  # The sides' normals.
        slack = np.abs(outward) @ (side / 2, side / 2, self._reach)
        return ((corners[:, :2] + side / 2) @ outward[:, :2].T <= slack).all(axis=1)

    def add_returns(self, points: NDArray[np.float64]) -> None:
        """Let the (n, 3) returns of a scan hide what lies behind them."""
        _splat_returns(plain(points.T, f32), self._camera, self._nearest)

    def add_voxels(self, voxels: Records, corner: Floats, sizes: Floats) -> Integers:
        """Let a submap's occupied voxels hide what lies behind them, and return those in view.

        The four rows of the result are their indices, their pixels' rows and columns, and their distances in cm.
        """
        return _splat_voxels(voxels, corner, sizes, self._camera, self._nearest)

    def weights(self, rows: Integers, columns: Integers, distances: Integers) -> Integers:
        """Return the weight of this view of each voxel, which is 0 if it is hidden. Add all that hides first."""
        return _weights(rows, columns, distances, self._nearest, self._step)


@inlined
def _splat(x: Any, y: Any, z: Any, factor: Any, camera: Any, nearest: Floats) -> tuple[int, int, Any]:
    """Enter a voxel-sized square at `factor` times its distance. Return its pixel, or -1, and that distance."""
    axes, lens, no_pixels, step, half_width, reach = camera
    distance = np.sqrt(x * x + y * y + z * z)
    row = -1
    column = -1
    if distance < reach:
        row, column = pixel_at(x, y, z, axes, lens, no_pixels)
    if row >= 0:
        radius = min(int(half_width / distance + f32(0.5)), _WIDEST_SPLAT)
        middle_row = int((row + f32(0.5)) * (f32(1) / f32(step)))  # This is quicker than dividing integers.
        middle_column = int((column + f32(0.5)) * (f32(1) / f32(step)))
        for down in range(max(middle_row - radius, 0), min(middle_row + radius + 1, nearest.shape[0])):
            for across in range(max(middle_column - radius, 0), min(middle_column + radius + 1, nearest.shape[1])):
                pixel = np.uint32(down), np.uint32(across)
                nearest[pixel] = smaller(nearest[pixel], distance * factor)
    return row, column, distance


@lean_kernel
def _splat_returns(xyz: Floats, camera: Any, nearest: Floats) -> None:
    for index in range(xyz.shape[1]):
        _splat(xyz[0, index], xyz[1, index], xyz[2, index], f32(_GROUND_FACTOR), camera, nearest)


@kernel
def _splat_voxels(voxels: Records, corner: Floats, sizes: Floats, camera: Any, nearest: Floats) -> Integers:
    xyz = np.empty((3, len(voxels)), np.float32)
    voxel_centroids(voxels, corner, sizes, xyz[0], xyz[1], xyz[2])
    found = np.empty((4, len(voxels)), np.int32)
    return found[:, : _splat_centroids(voxels, xyz, camera, nearest, found)]


@lean_kernel
def _splat_centroids(voxels: Records, xyz: Floats, camera: Any, nearest: Floats, found: Integers) -> int:
    count = 0
    for index in range(len(voxels)):
        if voxels[index].log_odds <= 0:
            continue
        factor = f32(_GROUND_FACTOR if voxels[index].ground_share >= MIN_GROUND_SHARE else 1)
        row, column, distance = _splat(xyz[0, index], xyz[1, index], xyz[2, index], factor, camera, nearest)
        if row >= 0:
            found[0, count] = index
            found[1, count] = row
            found[2, count] = column
            found[3, count] = 100 * distance
            count += 1
    return count


@kernel
def _weights(rows: Integers, columns: Integers, distances: Integers, nearest: Floats, step: int) -> Integers:
    weights = np.zeros(len(rows), np.int32)
    for at in range(len(rows)):
        distance = distances[at] / 100
        if nearest[rows[at] // step, columns[at] // step] > distance * (1 - _MARGIN_GROWTH) - _MARGIN:
            weights[at] = 2 if distance < _NEAR else 1
    return weights
