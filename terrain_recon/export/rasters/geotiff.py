"""A tiled, compressed GeoTIFF in which empty blocks take no room."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.transform import Affine
from rasterio.windows import Window

from terrain_recon.errors import TerrainError
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.export.rasters.layers import LayerReader
from terrain_recon.files.writing import drafted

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
                written = []
                for block in cutout.blocks(side, progress):
                    region, values = layer.values(block.cells, fill)
                    if (shown := cutout.shown(region, fill)).any():
                        written.append(Window.from_slices(*block.window))
                        _write_block(raster, written[-1], values, shown)
            _verify(draft, written, side)
    except (rasterio.errors.RasterioError, rasterio.errors.RasterioIOError) as error:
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


def _verify(path: Path, written: list[Window], side: int) -> None:
    """GDAL only prints a line when the disk fills up, and goes on."""
    size = path.stat().st_size
    with rasterio.open(path) as raster:
        for window in written:
            name = f"{window.col_off // side}_{window.row_off // side}"
            start, length = (
                int(raster.get_tag_item(f"BLOCK_{item}_{name}", "TIFF", 1) or 0) for item in ("OFFSET", "SIZE")
            )
            if not 0 < start < start + length <= size:
                raise rasterio.errors.RasterioIOError("the file was cut short")
        if written and not raster.read(window=written[-1], masked=True).count():
            raise rasterio.errors.RasterioIOError("the file was cut short")


def _write_block(raster: Any, window: Window, values: NDArray[Any], shown: NDArray[np.bool_]) -> None:
    if values.ndim == 2:
        raster.write(np.where(shown, values, np.float32(np.nan))[::-1], 1, window=window)
    else:
        raster.write(np.moveaxis((values * shown[..., None])[::-1], 2, 0), window=window)
        raster.write_mask(shown[::-1] * np.uint8(255), window=window)
