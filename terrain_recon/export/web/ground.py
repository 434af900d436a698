"""The ground as square chunks of samples, which the page both draws and measures on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.traversability import read_layers
from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cells, Cutout, Progress
from terrain_recon.export.rasters.layers import with_alpha
from terrain_recon.export.rasters.scaling import scaled_down
from terrain_recon.export.web.packing import packed
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_region

CHUNK = 128  # samples a side
_MOST_CHUNKS = 400
_BLOCK = 256  # cells read at once
KNOWN, HAS_PHOTO, HAS_INTENSITY, IS_JUDGED = 1, 2, 4, 8
_BYTES = ("red", "green", "blue", "intensity", "slope", "traversability")
_SAMPLE = np.dtype([("flags", "u1"), ("millimetres", "i4"), *((name, "u1") for name in _BYTES)])


@dataclass(frozen=True)
class Ground:
    stride: int  # cells along a sample's side
    keys: list[tuple[int, int]]  # each chunk's x and y, counted in chunks from the map frame's origin
    samples: NDArray[np.void]  # (chunks, CHUNK, CHUNK), with the southern row first

    @property
    def heights(self) -> NDArray[np.float64]:
        return self.samples["millimetres"][self.samples["flags"] > 0] / 1000

    @property
    def intensities(self) -> NDArray[np.float64]:
        return self.samples["intensity"][self.samples["flags"] & HAS_INTENSITY > 0] / 255

    @property
    def has_photo(self) -> bool:
        return bool((self.samples["flags"] & HAS_PHOTO).any())

    def columns(self) -> dict[str, Any]:
        """The flags of every sample, and the rest of the known ones."""
        known = self.samples[self.samples["flags"] > 0]
        columns = {name: packed(known[name]) for name in ("millimetres", *_BYTES)}
        return columns | {"flags": packed(self.samples["flags"].ravel())}


def finest_stride(cutout: Cutout) -> int:
    """The least power of two at which a phone's memory holds the chunks."""
    stride = 1
    while len(np.unique(cutout.tiles * TILE_SIZE // (CHUNK * stride), axis=0)) > _MOST_CHUNKS:
        stride *= 2
    return stride


def sample_ground(
    cutout: Cutout, stride: int, vehicle: VehicleSettings, progress: Progress, layer: str = "ground"
) -> Ground:
    if stride > _BLOCK:
        raise InputError("The map is too large for one page; export a part with --crop.")
    blocks = np.unique(cutout.tiles * TILE_SIZE // _BLOCK, axis=0) * _BLOCK
    side = min(_BLOCK // stride, CHUNK)
    chunks: dict[tuple[int, int], NDArray[np.void]] = {}
    for done, (ix, iy) in enumerate(blocks.tolist()):
        progress(done / len(blocks))
        samples = _samples(cutout, (ix, iy, _BLOCK, _BLOCK), stride, vehicle, layer)
        for row, column in np.ndindex(len(samples) // side, len(samples) // side):
            part = samples[row * side :, column * side :][:side, :side]
            if part["flags"].any():
                x, y = ix // stride + column * side, iy // stride + row * side
                chunk = chunks.setdefault((x // CHUNK, y // CHUNK), np.zeros((CHUNK, CHUNK), _SAMPLE))
                chunk[y % CHUNK :, x % CHUNK :][:side, :side] = part
    if not chunks and layer == "ground":  # a level 2D laser sees none
        return sample_ground(cutout, stride, vehicle, progress, "surface")
    if not chunks:
        raise InputError("There is no measured ground to export there; choose another area.")
    return Ground(stride, list(chunks), np.array(list(chunks.values())))


def _samples(cutout: Cutout, cells: Cells, stride: int, vehicle: VehicleSettings, layer: str) -> NDArray[np.void]:
    graph = cutout.terrain.graph
    region, layers = read_region(graph, *cells, fill=True, layer=layer), read_layers(graph, *cells, vehicle)
    shown = cutout.within(cells) & ~np.isnan(region.height)
    height, intensity, slope = (
        scaled_down(np.where(shown, values, np.float32(np.nan)), stride)
        for values in (region.height, region.intensity, layers.slope)
    )
    photo = scaled_down(with_alpha(region.color, shown & region.has_color), stride)
    side = len(height)
    worst = np.fmin.reduce(layers.traversability.reshape(side, stride, side, stride), axis=(1, 3))
    samples = np.zeros(height.shape, _SAMPLE)
    samples["flags"] = KNOWN * ~np.isnan(height) + HAS_PHOTO * (photo[..., 3] > 0)
    samples["flags"] += (HAS_INTENSITY * ~np.isnan(intensity) + IS_JUDGED * ~np.isnan(slope + worst)).astype(np.uint8)
    samples["millimetres"] = np.rint(np.nan_to_num(height).astype(float) * 1000)
    samples["red"], samples["green"], samples["blue"] = np.moveaxis(photo[..., :3], 2, 0)
    samples["intensity"] = np.rint(np.nan_to_num(intensity).clip(0, 1) * 255)
    samples["slope"] = np.rint(np.nan_to_num(slope))
    samples["traversability"] = np.ceil(np.nan_to_num(worst) * 100)
    return samples
