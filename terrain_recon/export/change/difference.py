"""Subtracts the earlier ground from the later, and sums the volumes that stand out of the noise."""

import dataclasses
import math
import random
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from terrain_recon.errors import InputError
from terrain_recon.export.change.alignment import align, densest_cluster
from terrain_recon.export.change.doubts import judge_alignment
from terrain_recon.export.change.seen import read_seen
from terrain_recon.export.change.sparse_grid import Floats
from terrain_recon.export.change.uncertainty import ErrorBudget, JudgedChange
from terrain_recon.export.rasters.cutout import Cells, Cutout, Progress
from terrain_recon.export.rasters.layers import with_margin
from terrain_recon.export.rasters.scaling import blurred, interpolated
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_region
from terrain_recon.map.terrain_map import StoredMap

_BLOCK = 256  # cells
_SURROUNDINGS = 60.0  # m around a crop that help to align, since all within it may have changed
_BLUR_REACH = 5  # cells
_CORE = 5  # cells along the side of the smallest square that counts as changed
_FRINGE = 10  # cells beyond the body of a change, in which any faint one of the same sign counts too
_BODY = 40  # cells around a core, in which a weaker change counts too
_MARGIN = _BLUR_REACH + _CORE + _BODY + _FRINGE  # cells around a block that bear on it
_INNER = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
_BODY_SHARE = 0.5  # of the core's threshold
_MAP_SIGMAS = 2.0  # of the deviation that the maps state, which grows with range
_CORE_SIGMAS = 6.0  # of the unchanged ground's noise, which has long tails
_FRINGE_SIGMAS = 1.5  # of the same
_NOISE_SAMPLES = 30_000  # from blocks that are chosen at random; more would not improve the estimate
_LEAST_CHANGE = 0.02  # m
_MISPLACEMENT = 0.05  # m that alignment may leave; on a slope it looks like a change


class Volumes(NamedTuple):
    """The volumes of cut and fill, and the areas that changed, that both visits saw and that one of them missed."""

    cut: ErrorBudget
    fill: ErrorBudget
    changed: float  # m²
    compared: float
    unseen: float


class Difference:
    """The change of one height layer between two maps, on the cells of the earlier one."""

    def __init__(
        self, before: StoredMap, after: StoredMap, crop: BaseGeometry | None, layer: str, aligned: bool
    ) -> None:
        if before.crs != after.crs:
            early, late = (terrain.crs or "no CRS" for terrain in (before, after))
            raise InputError(f"{before.path} has {early}, but {after.path} has {late}; build both in one frame.")
        self._early = before.graph
        self._late = after.graph
        self._layer = layer
        self._size = before.resolution
        self.cutout = _covering(Cutout.of(before, crop), Cutout.of(after, crop))
        around = None if crop is None else shapely.box(*crop.bounds).buffer(_SURROUNDINGS)
        self._surroundings = Cutout.of(before, around)
        self.alignment = None
        self.warnings: list[str] = []
        if aligned:
            self.alignment, self.warnings = judge_alignment(align(self._surroundings, Cutout.of(after, around)))
        self.noise = self._noise()

    def values(self, cells: Cells) -> NDArray[np.float32]:
        """Return the change in metres, or NaN where either visit did not see."""
        early, late = self._heights(cells)
        return (late - early).astype(np.float32)

    def counted(self, cells: Cells) -> NDArray[np.float32]:
        """Return the change in metres, but 0 where it is within the noise, and NaN where either visit did not see."""
        judged = self._judged(cells)
        counted = np.where((judged.direction != 0) | np.isnan(judged.change), judged.change, 0)
        return counted[_INNER].astype(np.float32)

    def volumes(self, progress: Progress) -> Volumes:
        """Sum the change that stands out of the noise over the whole area."""
        stretch = abs(np.trace(self.alignment.linear_part()[0])) if self.alignment else 0.0
        cut = ErrorBudget(-1, self._size, stretch)
        fill = ErrorBudget(1, self._size, stretch)
        counts = np.zeros(3)
        for block in self.cutout.blocks(_BLOCK, progress):
            judged = self._judged(block.cells)
            within = np.pad(self.cutout.within(block.cells), _MARGIN)
            cut.add(judged, within)
            fill.add(judged, within)
            compared = np.isfinite(judged.change)
            counts += [np.count_nonzero(mask[within]) for mask in (judged.direction, compared, judged.seen & ~compared)]
        volumes = Volumes(cut, fill, *(counts * self._size**2).tolist())
        crop = self.cutout.crop
        return volumes if crop is None else volumes._replace(unseen=max(crop.area - volumes.compared, 0.0))

    @property
    def least_change(self) -> float:
        """The smallest change that counts, in metres, on level ground that was seen from near by."""
        return max(_CORE_SIGMAS * self.noise, _LEAST_CHANGE)

    def _judged(self, cells: Cells) -> JudgedChange:
        """Decide which of these cells, and of a margin around them, are cut and which are fill.

        This is hysteresis thresholding. A core of clear change grows into a body of weaker change, and then into a
        fringe of faint change of the same sign.
        """
        early, late = self._heights(with_margin(cells, _MARGIN))
        change = late - early
        smooth = blurred(change, _BLUR_REACH)
        direction = np.zeros(change.shape, np.int8)
        # The thresholds are costly, and none is under the least change. Most blocks have no core even at that.
        if signs := [sign for sign in (-1, 1) if _cores(sign * change, sign * smooth, self.least_change).any()]:
            # The lesser slope is taken, since the wall of a new pit is no reason for doubt.
            doubt = _MISPLACEMENT * np.minimum(self._steepness(early), self._steepness(late))
            least = np.hypot(self.least_change, _MAP_SIGMAS * self._sigmas(with_margin(cells, _MARGIN))) + doubt
            for sign in signs:
                core = _cores(sign * change, sign * smooth, least)
                body = ndimage.binary_dilation(core, iterations=_BODY, mask=sign * smooth > _BODY_SHARE * least)
                faint = sign * smooth > _FRINGE_SIGMAS * self.noise
                direction[ndimage.binary_dilation(body, iterations=_FRINGE, mask=faint)] = sign
        # Blurring moves the border between a pit and the heap beside it.
        direction[direction * change < -self.least_change] *= -1
        return JudgedChange(change, smooth, direction, np.isfinite(early) | np.isfinite(late), self.least_change)

    def _sigmas(self, cells: Cells) -> Floats:
        """Return the standard deviation of the change, by the variances that the two maps state.

        These vary too slowly to need aligning.
        """
        ix, iy, columns, rows = cells
        bounds = tuple(np.array([ix, iy, ix + columns, iy + rows]) * self._size)
        total = np.zeros((rows, columns))
        for graph in (self._early, self._late):
            region = read_region(graph, *cell_span(bounds, graph.resolution), layer=self._layer)
            variance = blurred(np.where(region.measured, region.variance, np.nan), _BLUR_REACH)
            if not np.isnan(variance).all():
                nearest = ndimage.distance_transform_edt(
                    np.isnan(variance), return_distances=False, return_indices=True
                )
                total += cv2.resize(variance[tuple(nearest)], (columns, rows))
        return np.sqrt(total)

    def _steepness(self, heights: Floats) -> Floats:
        """Return the size of the gradient of the blurred heights."""
        return np.nan_to_num(np.hypot(*np.gradient(blurred(heights, _BLUR_REACH), self._size)))

    def _heights(self, cells: Cells) -> tuple[Floats, Floats]:
        """Return the heights of the earlier visit, and those of the later one at the same places."""
        ix, iy, columns, rows = cells
        x, y = np.meshgrid((ix + 0.5 + np.arange(columns)) * self._size, (iy + 0.5 + np.arange(rows)) * self._size)
        rise = np.zeros(x.shape)
        if self.alignment:
            shift = np.nan_to_num(self.alignment.field.at_crossings(x[0], y[:, 0]))
            east, north, rise = shift.transpose(2, 0, 1)
            x = x + east
            y = y + north
        size = self._late.resolution
        window = with_margin(cell_span((x.min(), y.min(), x.max(), y.max()), size), 2)
        late = read_seen(self._late, window, self._layer).astype(float)
        late, weights = interpolated(late, y / size - window[1] - 0.5, x / size - window[0] - 0.5)
        late = np.where(weights > 0.5, late, np.nan) - rise
        return read_seen(self._early, cells, self._layer).astype(float), late

    def _noise(self) -> float:
        """Estimate the standard deviation of the blurred change on unchanged ground, in metres."""
        parts = []
        blocks = list(self._surroundings.blocks(_BLOCK))
        random.Random(0).shuffle(blocks)
        for block in blocks:
            smooth = blurred(self.values(block.cells), _BLUR_REACH)[::_BLUR_REACH, ::_BLUR_REACH]
            parts.append(smooth[np.isfinite(smooth)].astype(np.float32))
            if sum(map(len, parts)) > _NOISE_SAMPLES:
                break
        changes = np.concatenate(parts)
        if not len(changes):
            raise InputError("The two maps share no ground; `terrain-recon info` shows where each lies.")
        return densest_cluster(changes)[1]


def _cores(rise: Floats, smooth_rise: Floats, least: Floats | float) -> NDArray[np.bool_]:
    """Mark the squares in which every cell rose, and by more than `least` once it is blurred."""
    is_clear = (smooth_rise > least) & (rise > 0)
    return cv2.morphologyEx(is_clear.astype(np.uint8), cv2.MORPH_OPEN, np.ones((_CORE, _CORE), np.uint8)) > 0


def _covering(early: Cutout, late: Cutout) -> Cutout:
    """Return a cutout on the earlier map's grid that covers both cutouts."""
    size = early.terrain.resolution
    ratio = late.terrain.resolution / size
    reach = math.ceil(ratio) + (0 if ratio.is_integer() else 1)
    others = np.floor(late.tiles * ratio).astype(np.int64)[:, None] + np.array(list(np.ndindex(reach, reach)))
    tiles = np.unique(np.concatenate([early.tiles, others.reshape(-1, 2)]), axis=0)
    bounds = shapely.total_bounds([shapely.box(*cutout.bounds) for cutout in (early, late)])
    ix, iy, columns, rows = cell_span(tuple(bounds), size)
    return dataclasses.replace(early, tiles=tiles, ix=ix, iy=iy, columns=columns, rows=rows)
