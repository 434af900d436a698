"""The tiles around a sensor, laid out for the kernels, for the length of one frame."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.cell_update import fuse_others, refine_undisputed
from terrain_recon.fusion.clearing import clear_window
from terrain_recon.map.cells import TILE_SHIFT, TILE_SIZE, TileKey
from terrain_recon.map.comparison import Samples, sample_overlap
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.observations import Observations, Plane
from terrain_recon.map.rays import Table

NO_SKYLINE = np.zeros((0, 0), np.float32)


class Neighborhood:
    """Use it while holding the graph's lock, and end with `publish`."""

    def __init__(self, graph: TileGraph, observations: Observations) -> None:
        self.graph = graph
        self.observations = observations
        self.window = observations.window
        self.touched = observations.touched
        self.changes = np.zeros(self.touched.shape, np.int32)
        self.slots = np.full(self.touched.shape, -1, np.int32)  # -1 where there is no tile
        wanted = self._within_reach() | self.touched
        wanted[wanted] = [key in graph for key in self._keys(wanted)]
        self._acquire(wanted)

    def overlap(self) -> Samples:
        return sample_overlap(self.observations.cells, self.window, self.slots, self.graph.pool)

    def fuse(self, correction: Plane, confirm: int, clearance: float, skyline: Table = NO_SKYLINE) -> None:
        """Creates the tiles where data lands for the first time."""
        if (self.touched & (self.slots < 0)).any():
            self._acquire(self.touched | (self.slots >= 0))
        seen, graph = self.observations, self.graph
        others = np.empty(seen.count, np.int32)
        count = refine_undisputed(
            seen.cells, self.window, correction, self.slots, graph.pool.ravel(), self.changes, others, seen.is_dense
        )
        fuse_others(
            others[:count], seen.cells, seen.lookup, seen.nearby, skyline, self.window, correction,
            self.slots, graph.pool, graph.clearable, self.changes, confirm, clearance,
        )  # fmt: skip

    def clear(self, correction: Plane, lowest: Table, highest: Table, level: bool, scan: int) -> None:
        graph = self.graph
        clear_window(
            self.window, correction, self.slots, graph.pool, graph.clearable, lowest, highest, level,
            self.touched, self.changes, self.observations.nearby, scan,
        )  # fmt: skip

    def publish(self) -> None:
        """Tell the graph, and so whoever watches it, what changed."""
        changed = dict(zip(self._keys(self.touched), self.changes[self.touched].tolist(), strict=True))
        self.graph.mark_changed(changed, max(changed, key=changed.__getitem__, default=None))

    def _acquire(self, wanted: NDArray[np.bool_]) -> None:
        self.slots[wanted] = self.graph.acquire(self._keys(wanted))

    def _keys(self, wanted: NDArray[np.bool_]) -> list[TileKey]:
        rows, columns = np.nonzero(wanted)
        xs, ys = columns + (self.window.ix >> TILE_SHIFT), rows + (self.window.iy >> TILE_SHIFT)
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    def _within_reach(self) -> NDArray[np.bool_]:
        side = TILE_SIZE * self.window.resolution
        centers = (np.arange(len(self.touched)) + 0.5) * side
        dx, dy = (np.maximum(np.abs(centers - sensor) - side / 2, 0) for sensor in (self.window.x, self.window.y))
        return dx**2 + dy[:, None] ** 2 < self.window.reach**2
