"""The map that frames are registered to. It holds only the last stretch of the drive, so its cost is flat."""

from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.turns import matrix_of
from terrain_recon.odometry.voxels import LAST_HIT, LEVELS, MOMENTS, SHAPE, Doubles, Voxels, add_points, index_rows

_MEMORY = 40.0  # m of travel for which a voxel is kept after its last hit
_TIDYING = 5.0  # m of travel between two clear-outs
_MOST_VOXELS = 55_000  # after a clear-out; 52 bytes each in the stored state


class VoxelMap:
    def __init__(self) -> None:
        self.count = 0
        self._odometer = 0.0  # m since the last clear-out; the voxels' last hits count from there too
        self.voxels = _allocate(1 << 12)

    def add(self, dense: Doubles, sparse: Doubles, pose: Transform, travelled: float, upright: bool) -> None:
        """Points in the body's frame, for the finest voxels and for the others. With `upright`, each is a wall's."""
        self._odometer += travelled
        if self._odometer > _TIDYING or self.count > 1.2 * _MOST_VOXELS:
            self._forget()
        if (needed := self.count + len(dense) + (LEVELS - 1) * len(sparse)) > len(self.voxels.keys):
            keys, moments = self.voxels.keys[: self.count], self.voxels.moments[: self.count]
            self.voxels = _allocate(1 << needed.bit_length())
            self._fill(keys, moments)
        matrix = matrix_of(pose)
        for level in range(LEVELS):
            points = sparse if level else dense
            self.count = add_points(self.voxels, self.count, level, points, matrix, self._odometer, upright)

    def clear(self) -> None:
        self._fill(self.voxels.keys[:0], self.voxels.moments[:0])

    def state(self) -> dict[str, Any]:
        keys, moments = self.voxels.keys[: self.count], self.voxels.moments[: self.count]
        return {"keys": keys.copy(), "moments": moments.copy(), "odometer": self._odometer}

    def restore(self, state: dict[str, Any]) -> None:
        self.voxels, self._odometer = _allocate(1 << len(state["keys"]).bit_length()), state["odometer"]
        self._fill(state["keys"], np.reshape(state["moments"], (-1, MOMENTS)))

    def _forget(self) -> None:
        keys, moments = self.voxels.keys[: self.count], self.voxels.moments[: self.count]
        moments[:, LAST_HIT] -= self._odometer
        self._odometer = 0.0
        kept = np.flatnonzero(moments[:, LAST_HIT] > -_MEMORY)
        if len(kept) > _MOST_VOXELS:
            kept = kept[np.sort(np.argsort(-moments[kept, LAST_HIT], kind="stable")[:_MOST_VOXELS])]
        self._fill(keys[kept], moments.take(kept, axis=0))

    def _fill(self, keys: Any, moments: Any) -> None:
        self.count = len(keys)
        self.voxels.keys[: self.count], self.voxels.moments[: self.count] = keys, moments
        index_rows(self.voxels, self.count)


def _allocate(rows: int) -> Voxels:
    moments, shapes = (np.zeros((rows, columns), np.float32) for columns in (MOMENTS, SHAPE))
    return Voxels(np.full(2 * rows, -1, np.int32), np.zeros(rows, np.int64), moments, shapes)
