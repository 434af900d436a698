"""The map that frames are registered to. It holds only the last stretch of the drive, so its cost is flat."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.rotations import Doubles, matrix_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.point_grid import CELL_POINTS, PointGrid, index_cells, insert_points

_PRUNING_PERIOD = 5.0  # m of travel


@dataclass(frozen=True)
class StoredLocalMap:
    """The cells of a local map, without their unused room."""

    keys: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    counts: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    points: NDArray[np.float16] = field(default_factory=lambda: np.zeros((0, 3), np.float16))
    last_seen: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    odometer: float = 0.0


class LocalMap:
    """The points of recent frames, in the filter's frame."""

    def __init__(self, stored: StoredLocalMap | None = None) -> None:
        stored = stored or StoredLocalMap()
        room = 2 * PARAMETERS.map_cells
        # Pages that are never written take no memory.
        self.grid = PointGrid(
            slots=np.empty(1 << (2 * room).bit_length(), np.int32),
            keys=np.zeros(room, np.int64),
            counts=np.zeros(room, np.int32),
            points=np.zeros((room, CELL_POINTS, 3), np.float32),
            last_seen=np.zeros(room, np.float32),
        )
        self.cells = len(stored.keys)
        self._odometer = stored.odometer  # m since the last pruning
        self.grid.keys[: self.cells] = stored.keys
        self.grid.counts[: self.cells] = stored.counts
        self.grid.last_seen[: self.cells] = stored.last_seen
        self.grid.points[: self.cells][self._filled()] = stored.points
        index_cells(self.grid, self.cells)

    def insert(self, points: Doubles, pose: Transform, travelled: float) -> None:
        """Add rows of x, y, z and variance that were seen from `pose`, so many metres after the last ones."""
        self._odometer += travelled
        if self._odometer > _PRUNING_PERIOD or self.cells > 1.2 * PARAMETERS.map_cells:
            self._prune()
        self.cells = insert_points(self.grid, self.cells, points, matrix_of(pose), self._odometer, scratch_rows())

    def stored(self) -> StoredLocalMap:
        used = slice(self.cells)
        points = self.grid.points[used].reshape(-1, 3).compress(self._filled().ravel(), axis=0).astype(np.float16)
        return StoredLocalMap(
            self.grid.keys[used], self.grid.counts[used], points, self.grid.last_seen[used], self._odometer
        )

    def _filled(self) -> NDArray[np.bool_]:
        return np.arange(CELL_POINTS) < self.grid.counts[: self.cells, None]

    def _prune(self) -> None:
        """Forget the cells that have not been seen for longest, and move the last rows into their places."""
        last_seen = self.grid.last_seen[: self.cells]
        last_seen -= self._odometer
        self._odometer = 0.0
        is_kept = last_seen > -PARAMETERS.map_memory
        if is_kept.sum() > PARAMETERS.map_cells:
            is_kept[np.argsort(-last_seen, kind="stable")[PARAMETERS.map_cells :]] = False
        self.cells = int(is_kept.sum())
        holes = np.flatnonzero(~is_kept[: self.cells])
        movers = self.cells + np.flatnonzero(is_kept[self.cells :])
        for column in self.grid[1:]:
            column[holes] = column[movers]
        index_cells(self.grid, self.cells)


def scratch_rows() -> NDArray[np.float32]:
    """Return the room that the kernels need for one neighbourhood."""
    return np.empty((8 * CELL_POINTS + 1, 3), np.float32)
