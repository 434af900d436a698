"""Checks height maps, and fuses those that pass into the active submaps."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import MAX_REACH_CELLS, TILE_SHIFT, TileKey
from terrain_recon.map.height_cells import CELLS_SHAPE, HYPOTHESIS, HeightCells
from terrain_recon.map.submap import Submap
from terrain_recon.mapping.height_maps.cell_update import fuse_cells, sample_overlap
from terrain_recon.mapping.height_maps.relief import share_flattened
from terrain_recon.mapping.measurement import Measurement, SensedArea
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame
from terrain_recon.sensors.height_maps.checks import ContentCheck
from terrain_recon.sensors.height_maps.comparison import alignment_of, median_gap
from terrain_recon.sensors.height_maps.layout import layout_of, reach_of, to_metres, to_rgb
from terrain_recon.sensors.height_maps.observations import Observations
from terrain_recon.sensors.height_maps.sampling import resample_height_map


class HeightMapFusion:
    """Fuses height maps. It reuses its buffers, so each measurement must be fused before the next one is made.

    The cells of all active submaps lie in one pool, which kernels index by slot. Each submap has a view of its slot.
    """

    def __init__(self, atlas: Atlas, settings: HeightMapSettings, checks: ContentCheck) -> None:
        self._checks = checks
        self._atlas = atlas
        self._settings = settings
        self._observed = Observations(atlas.resolution)
        self._pool = np.zeros((0, *CELLS_SHAPE), HYPOTHESIS)
        self._pooled: dict[TileKey, tuple[int, HeightCells]] = {}  # Each submap's slot, and the view that it was given.
        self._generation = -1  # The atlas's generation that `_pooled` matches.

    def measure(self, frame: HeightFrame, posed: PosedFrame) -> Measurement | Drop:
        """Resample a height map to the map's cells and compare it with the map, or say what is wrong with it."""
        settings = self._settings
        observed = self._observed
        shape = frame.height.pixels.shape
        if reach_of(shape, settings) / self._atlas.resolution > MAX_REACH_CELLS:
            size = f"A {shape[1]}x{shape[0]} height map of {settings.resolution:g} m pixels"
            return Drop("too_large", f"{size} covers too many cells; check height_map.resolution, or raise resolution.")
        if settings.checks and (fault := self._checks.stream_fault(frame)):
            return fault
        heights = to_metres(frame.height, settings.scale)
        colors = to_rgb(frame.color) if frame.color else None
        if settings.checks and (fault := self._checks.noise_fault(heights, layout_of(shape, settings))):
            return fault
        resample_height_map(heights, colors, posed.sensor, settings, observed)
        if not observed.count:
            return Drop("empty", f"A height map on {posed.frame.topic} holds no data; check its source.")
        slots = self._slots(create=False)
        samples = sample_overlap(observed.cells, observed.window, slots, self._pool)
        if settings.checks:
            if fault := self._checks.relief_fault(share_flattened(observed.cells, slots, self._pool)):
                return fault
            place = [*posed.sensor.translation[:2].tolist(), posed.sensor.yaw]
            if fault := self._checks.map_fault(heights, colors, place, samples, alignment_of(samples)):
                return fault

        def fuse(_views: Sequence[View], confirm: int) -> SensedArea:
            self._fuse_observed(confirm)
            return SensedArea(float(posed.body.translation[2]), observed.window.reach + math.hypot(*settings.center))

        return Measurement(posed, fuse, map_distance=median_gap(samples))

    def _fuse_observed(self, confirm: int) -> None:
        observed = self._observed
        slots = self._slots(create=True)
        changes = np.zeros(slots.shape, np.int32)
        fuse_cells(observed.cells, observed.lookup, observed.resolution, slots, self._pool.ravel(), changes, confirm)
        self._atlas.touch(dict(zip(self._touched_tiles(), changes[observed.touched].tolist(), strict=True)))

    def _touched_tiles(self) -> list[TileKey]:
        """Return the tiles in which the frame has data."""
        rows, columns = np.nonzero(self._observed.touched)
        xs = columns + (self._observed.window.ix >> TILE_SHIFT)
        ys = rows + (self._observed.window.iy >> TILE_SHIFT)
        return list(zip(xs.tolist(), ys.tolist(), strict=True))

    def _slots(self, create: bool) -> NDArray[np.int32]:
        """Return the slot of each tile of the frame's window, or -1 where it has no data or there is no submap."""
        atlas = self._atlas
        touched = self._touched_tiles()
        if self._generation != atlas.generation:
            self._pooled = {
                key: (slot, cells)
                for key, (slot, cells) in self._pooled.items()
                if key in atlas.active and atlas.active[key].submap.height_cells is cells
            }
        if keys := [key for key in touched if key not in self._pooled and (create or atlas.can_activate(key))]:
            self._add_to_pool({key: atlas.activate(key, self._observed.window.z).submap for key in keys})
        self._generation = atlas.generation
        slots = np.full(self._observed.touched.shape, -1, np.int32)
        slots[self._observed.touched] = [self._pooled[key][0] if key in self._pooled else -1 for key in touched]
        return slots

    def _add_to_pool(self, submaps: dict[TileKey, Submap]) -> None:
        """Move the cells of these submaps into free slots. If there are too few, all move to a larger pool."""
        needed = len(self._pooled) + len(submaps)
        if needed > len(self._pool):
            submaps |= {key: self._atlas.active[key].submap for key in self._pooled}
            self._pool = np.zeros((2 * needed, *CELLS_SHAPE), HYPOTHESIS)
            self._pooled = {}
        free = set(range(len(self._pool))) - {slot for slot, _ in self._pooled.values()}
        for (key, submap), slot in zip(submaps.items(), sorted(free), strict=False):
            old = submap.height_cells
            self._pool[slot].view(np.uint32)[:] = old.hypotheses.view(np.uint32) if old else 0
            submap.height_cells = HeightCells(self._pool[slot])
            self._pooled[key] = slot, submap.height_cells
