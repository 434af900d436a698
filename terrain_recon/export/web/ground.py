"""Holds the ground as square chunks of samples, which the page both draws and measures on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.export.rasters.cutout import Cells, Cutout
from terrain_recon.export.rasters.layers import with_alpha, with_margin
from terrain_recon.export.rasters.scaling import scaled_down
from terrain_recon.export.web.packing import packed
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_region
from terrain_recon.mesh.photo_colors import PHOTO_MARGIN, closed_photo

CHUNK = 128  # samples a side
_MOST_CHUNKS = 400

# These are the flags of a sample.
KNOWN = 1
HAS_PHOTO = 2
HAS_INTENSITY = 4
IS_JUDGED = 8  # It has a slope and a traversability.

_BYTES = ("red", "green", "blue", "intensity", "slope", "traversability")
_SAMPLE = np.dtype([("flags", "u1"), ("millimetres", "i4"), *((name, "u1") for name in _BYTES)])

GroundSamples = NDArray[np.void]  # a square of them, with the southern row first
Raster = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class PageGround:
    """The ground of the web page, as chunks of 128 by 128 samples."""

    stride: int  # cells along a sample's side
    chunks: dict[tuple[int, int], GroundSamples] = field(
        default_factory=dict
    )  # by x and y, from the map frame's origin

    def add(self, ix: int, iy: int, cells: GroundSamples, stride: int = 1) -> None:
        """Add a square of finer samples, which are `stride` cells apart. Its side must be a power of two."""
        samples = _thinned(cells, self.stride // stride)
        # Samples with no height are cleared only after thinning, so that an obstacle with no ground under it blocks.
        samples["flags"][samples["flags"] & KNOWN == 0] = 0
        side = min(len(samples), CHUNK)
        for row, column in np.ndindex(len(samples) // side, len(samples) // side):
            part = samples[row * side :, column * side :][:side, :side]
            if part["flags"].any():
                x = ix // self.stride + column * side
                y = iy // self.stride + row * side
                chunk = self.chunks.setdefault((x // CHUNK, y // CHUNK), np.zeros((CHUNK, CHUNK), _SAMPLE))
                chunk[y % CHUNK :, x % CHUNK :][:side, :side] = part

    def halved(self) -> "PageGround":
        """Return the same ground with half as many samples each way."""
        coarser = PageGround(2 * self.stride)
        side = CHUNK * self.stride
        for (x, y), chunk in self.chunks.items():
            coarser.add(x * side, y * side, chunk, self.stride)
        return coarser

    @property
    def heights(self) -> NDArray[np.float64]:
        """The height of each known sample, in metres."""
        return self._with(KNOWN, "millimetres") / 1000

    @property
    def intensities(self) -> NDArray[np.float64]:
        """The intensity of each sample that has one, from 0 to 1."""
        return self._with(HAS_INTENSITY, "intensity") / 255

    @property
    def has_photo(self) -> bool:
        return any((chunk["flags"] & HAS_PHOTO).any() for chunk in self.chunks.values())

    def columns(self) -> dict[str, Any]:
        """Pack the flags of every sample, and the other fields of the known ones."""
        columns = {name: packed(self._with(KNOWN, name)) for name in ("millimetres", *_BYTES)}
        return columns | {"flags": packed(np.ravel([chunk["flags"] for chunk in self.chunks.values()]))}

    def _with(self, flag: int, name: str) -> NDArray[Any]:
        """Return one field of all the samples that have a flag."""
        return np.concatenate([chunk[name][chunk["flags"] & flag > 0] for chunk in self.chunks.values()])


def finest_stride(cutout: Cutout) -> int:
    """Return the least power of two, in cells between samples, at which a phone's memory holds the chunks."""
    stride = 1
    while len(np.unique(cutout.tiles * TILE_SIZE // (CHUNK * stride), axis=0)) > _MOST_CHUNKS:
        stride *= 2
    return stride


def read_ground(cutout: Cutout, cells: Cells, vehicle: VehicleSettings, layer: str) -> GroundSamples:
    """Read one sample for each of the cells."""
    graph = cutout.terrain.graph
    wide = read_region(graph, *with_margin(cells, PHOTO_MARGIN), fill=True, layer=layer)
    region = wide.trimmed(PHOTO_MARGIN)
    layers = read_layers(graph, *cells, vehicle)
    within = cutout.within(cells)
    grids = region.height, region.intensity * 255, layers.slope, layers.traversability * 100
    height, intensity, slope, worst = (np.where(within, grid, np.float32(np.nan)) for grid in grids)
    photo = closed_photo(wide, PHOTO_MARGIN)
    photo = with_alpha(photo[..., :3], ~np.isnan(height) & (photo[..., 3] > 127))
    return _records(height.astype(float) * 1000, photo, intensity, slope, worst)


def _thinned(samples: GroundSamples, factor: int) -> GroundSamples:
    """Merge squares of `factor` samples a side. Each gets their mean, but their worst traversability."""
    if factor == 1:
        return samples

    def grid(name: str, flag: int) -> NDArray[np.float32]:
        return np.where(samples["flags"] & flag, samples[name].astype(np.float32), np.float32(np.nan))

    side = len(samples) // factor
    colors = np.dstack([samples[name] for name in _BYTES[:3]])
    return _records(
        scaled_down(grid("millimetres", KNOWN), factor),
        scaled_down(with_alpha(colors, samples["flags"] & HAS_PHOTO > 0), factor),
        scaled_down(grid("intensity", HAS_INTENSITY), factor),
        scaled_down(grid("slope", IS_JUDGED), factor),
        np.fmin.reduce(grid("traversability", IS_JUDGED).reshape(side, factor, side, factor), axis=(1, 3)),
    )


def _records(
    millimetres: Raster, photo: NDArray[np.uint8], intensity: Raster, slope: Raster, worst: Raster
) -> GroundSamples:
    """Join grids into samples. Each grid is in the units of its field, with NaN where it is unknown."""
    samples = np.zeros(millimetres.shape, _SAMPLE)
    samples["flags"][~np.isnan(millimetres)] |= KNOWN
    samples["flags"][photo[..., 3] > 0] |= HAS_PHOTO
    samples["flags"][~np.isnan(intensity)] |= HAS_INTENSITY
    samples["flags"][~np.isnan(slope + worst)] |= IS_JUDGED
    samples["millimetres"] = np.rint(np.nan_to_num(millimetres))
    samples["red"], samples["green"], samples["blue"] = np.moveaxis(photo[..., :3], 2, 0)
    samples["intensity"] = np.rint(np.nan_to_num(intensity).clip(0, 255))
    samples["slope"] = np.rint(np.nan_to_num(slope))
    samples["traversability"] = np.ceil(np.nan_to_num(worst))
    return samples
