"""A tiled, compressed GeoTIFF in which empty blocks take no room."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from terrain_recon.errors import TerrainError
from terrain_recon.formats.files import drafted
from terrain_recon.formats.rasters.cutout import Cutout, Progress
from terrain_recon.formats.rasters.layers import LayerReader

_UNITS = {"height": "m", "variance": "m^2", "slope": "degree", "step": "m", "roughness": "m"}
_GDAL = {"GDAL_CACHEMAX": 64 << 20, "GDAL_TIFF_INTERNAL_MASK": True, "CHECK_DISK_FREE_SPACE": False}
_MOST_SMALL_BLOCKS = 2**20  # every block, even an empty one, costs 16 bytes in the file and in memory


def write_geotiff(cutout: Cutout, layer: LayerReader, path: Path, fill: bool, progress: Progress) -> list[Path]:
    """Numbers are one float32 band with NaN for no data; pictures are three 8-bit bands and a mask."""
    cutout.check_size()
    side = 256 if cutout.columns * cutout.rows < _MOST_SMALL_BLOCKS * 256**2 else 512
    try:
        with drafted(path) as draft, rasterio.Env(**_GDAL):
            with rasterio.open(draft, "w", **_profile(cutout, layer.is_picture, side)) as raster:
                if not layer.is_picture:
                    raster.descriptions, raster.units = (layer.name,), (_UNITS.get(layer.name, ""),)
                for block in cutout.blocks(side, progress):
                    region, values = layer.values(block.cells, fill)
                    _write_block(raster, Window.from_slices(*block.window), values, cutout.shown(region, fill))
            rasterio.open(draft).close()  # GDAL only logs a disk that fills up as the file is closed
    except rasterio.errors.RasterioError as error:
        raise TerrainError(f"Cannot write {path} ({error.__cause__ or error}); check the free disk space.") from error
    # Statistics and overviews that a GIS kept of the file's last contents.
    for suffix in (".aux.xml", ".ovr"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return [path]


def _profile(cutout: Cutout, is_picture: bool, side: int) -> dict[str, Any]:
    west, _, _, north = cutout.bounds
    size = cutout.terrain.resolution
    if is_picture:
        bands = {"count": 3, "dtype": "uint8", "photometric": "RGB", "predictor": 2}
    else:
        bands = {"count": 1, "dtype": "float32", "nodata": np.nan, "predictor": 3}
    return bands | {
        "driver": "GTiff",
        "width": cutout.columns,
        "height": cutout.rows,
        "crs": cutout.terrain.crs,
        "transform": Affine(size, 0, west, 0, -size, north),
        "tiled": True,
        "blockxsize": side,
        "blockysize": side,
        "compress": "deflate",
        "zlevel": 1,
        "sparse_ok": True,
        "bigtiff": "if_safer",
    }


def _write_block(raster: Any, window: Window, values: np.ndarray, shown: np.ndarray) -> None:
    if not shown.any():
        return
    if values.ndim == 2:
        raster.write(np.where(shown, values, np.float32(np.nan))[::-1], 1, window=window)
    else:
        raster.write(np.moveaxis((values * shown[..., None])[::-1], 2, 0), window=window)
        raster.write_mask(shown[::-1] * np.uint8(255), window=window)
