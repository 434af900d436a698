"""Puts height maps into the atlas, unless they are faulty."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import MAX_REACH_CELLS, TILE_SHIFT, TileKey
from terrain_recon.map.submap import CELLS_SHAPE, HYPOTHESIS, Records, Submap
from terrain_recon.mapping.cell_update import fuse_cells, sample_overlap
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame
from terrain_recon.sensors.height_maps.checks import ContentCheck
from terrain_recon.sensors.height_maps.comparison import alignment_of, median_gap
from terrain_recon.sensors.height_maps.layout import layout_of, reach_of, to_metres, to_rgb
from terrain_recon.sensors.height_maps.observations import Observations
from terrain_recon.sensors.height_maps.sampling import reduce_height_map


class HeightFusion:
    """The cells of the active submaps lie in one pool, which kernels index by slot."""

    def __init__(self, atlas: Atlas, settings: HeightMapSettings) -> None:
        self.checks = ContentCheck()
        self.distance = math.nan  # of the last frame from the map, in m
        self._atlas, self._settings = atlas, settings
        self._seen = Observations(atlas.resolution)
        self._pool = np.zeros((0, *CELLS_SHAPE), HYPOTHESIS)
        self._lent: dict[TileKey, tuple[int, Records]] = {}  # the slot, and the view of it that the submap was given
        self._generation = -1  # the atlas's, when the loans were last checked

    @property
    def reach(self) -> float:
        """Of the last frame, from the vehicle."""
        return self._seen.window.reach + math.hypot(*self._settings.center)

    def sample(self, frame: HeightFrame, placed: PosedFrame) -> Drop | None:
        """Reduce the frame to cells for `fuse`, or say what is wrong with it."""
        settings, seen, shape = self._settings, self._seen, frame.height.pixels.shape
        if reach_of(shape, settings) / self._atlas.resolution > MAX_REACH_CELLS:
            size = f"A {shape[1]}x{shape[0]} height map of {settings.resolution:g} m pixels"
            return Drop("too_large", f"{size} covers too many cells; check height_map.resolution, or raise resolution.")
        if settings.checks and (fault := self.checks.stream_fault(frame)):
            return fault
        heights = to_metres(frame.height, settings.scale)
        colors = to_rgb(frame.color) if frame.color else None
        if settings.checks and (fault := self.checks.noise_fault(heights, layout_of(shape, settings))):
            return fault
        reduce_height_map(heights, colors, placed.sensor, settings, seen)
        if not seen.count:
            return Drop("empty", f"A height map on {placed.frame.topic} holds no data; check its source.")
        samples = sample_overlap(seen.cells, seen.window, self._slots(create=False), self._pool)
        self.distance = median_gap(samples)
        if not settings.checks:
            return None
        x, y, _ = placed.sensor.translation.tolist()
        return self.checks.map_fault(heights, colors, [x, y, placed.sensor.yaw], samples, alignment_of(samples))

    def fuse(self, confirm: int) -> None:
        seen, slots = self._seen, self._slots(create=True)
        changes = np.zeros(slots.shape, np.int32)
        fuse_cells(seen.cells, seen.lookup, seen.window.resolution, slots, self._pool.ravel(), changes, confirm)
        self._atlas.touch(dict(zip(self._touched(), changes[seen.touched].tolist(), strict=True)))

    def _touched(self) -> list[TileKey]:
        (rows, columns), window = np.nonzero(self._seen.touched), self._seen.window
        xs, ys = columns + (window.ix >> TILE_SHIFT), rows + (window.iy >> TILE_SHIFT)
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    def _slots(self, create: bool) -> NDArray[np.int32]:
        """For each tile of the window; -1 where the frame has no data, or there is no submap yet."""
        atlas, touched = self._atlas, self._touched()
        if self._generation != atlas.generation:
            lent = {key: loan for key, loan in self._lent.items() if key in atlas.active}
            self._lent = {key: loan for key, loan in lent.items() if atlas.active[key].submap.cells is loan[1]}
        if keys := [key for key in touched if key not in self._lent and (create or atlas.can_activate(key))]:
            self._lend({key: atlas.activate(key, self._seen.window.z).submap for key in keys})
        self._generation = atlas.generation
        slots = np.full(self._seen.touched.shape, -1, np.int32)
        slots[self._seen.touched] = [self._lent[key][0] if key in self._lent else -1 for key in touched]
        return slots

    def _lend(self, submaps: dict[TileKey, Submap]) -> None:
        if (needed := len(self._lent) + len(submaps)) > len(self._pool):
            submaps |= {key: self._atlas.active[key].submap for key in self._lent}
            self._pool, self._lent = np.zeros((2 * needed, *CELLS_SHAPE), HYPOTHESIS), {}
        free = set(range(len(self._pool))) - {slot for slot, _ in self._lent.values()}
        for (key, submap), slot in zip(submaps.items(), sorted(free), strict=False):
            cells = self._pool[slot]
            cells.view(np.uint32)[:] = 0 if submap.cells is None else submap.cells.view(np.uint32)
            submap.cells, self._lent[key] = cells, (slot, cells)
