"""What `export` can be asked for. No node takes these options."""

from dataclasses import dataclass
from pathlib import Path

from terrain_recon.config.film import MESH_SUFFIXES
from terrain_recon.config.vehicle import DRIVING_LAYERS
from terrain_recon.errors import InputError

HEIGHT_LAYERS = ("ground", "height", "surface")
PICTURE_LAYERS = ("color", "photo", "relief")
LAYERS = (*HEIGHT_LAYERS, "intensity", *PICTURE_LAYERS, "variance", *DRIVING_LAYERS, "coverage")

GEOTIFF_SUFFIXES = (".tif", ".tiff")
NAV2_SUFFIXES = (".pgm", ".yaml", ".yml")
POINT_SUFFIXES = (".laz", ".las", ".pcd")
PAGE_SUFFIXES = (".html", ".htm")
RASTER_SUFFIXES = (*GEOTIFF_SUFFIXES, ".png", *NAV2_SUFFIXES)
SUFFIXES = (*PAGE_SUFFIXES, *RASTER_SUFFIXES, *POINT_SUFFIXES, ".geojson", ".tum", *MESH_SUFFIXES)

CONTOUR_INTERVAL = 0.5  # m
_TAKEN_BY = {
    "layer": (*RASTER_SUFFIXES, *MESH_SUFFIXES),
    "fill_size": (*GEOTIFF_SUFFIXES, ".png", ".geojson"),
    "legend": (".png",),
    "graded": NAV2_SUFFIXES,
    "interval": (".geojson",),
    "crs": (*GEOTIFF_SUFFIXES, *POINT_SUFFIXES, ".geojson"),
}


@dataclass(frozen=True)
class ExportOptions:
    layer: str | None = None
    fill: bool = False
    fill_size: float | None = None  # m across, of the largest hole that is closed
    legend: bool = False
    graded: bool = False
    interval: float | None = None  # m between contours
    altitude: float | None = None  # m, of the level that is wanted where several lie over each other
    crs: str | None = None  # in place of the map's own

    def check(self, path: Path) -> None:
        """Refuse what the file's format cannot hold."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise InputError(f"Cannot tell a format from {path.name}; end its name in one of {', '.join(SUFFIXES)}.")
        for name, suffixes in _TAKEN_BY.items():
            if getattr(self, name) is not getattr(ExportOptions, name) and suffix not in suffixes:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} is for files that end in {', '.join(suffixes)}; {path.name} takes none.")
        if self.layer == "variance" and suffix not in GEOTIFF_SUFFIXES:
            raise InputError("Variance is exported as a GeoTIFF only; end the file's name in .tif.")
        if suffix in NAV2_SUFFIXES and self.layer not in (None, "traversability"):
            raise InputError("A Nav2 map always shows traversability; leave out --layer.")
        if self.interval is not None and not 0.01 <= self.interval <= 1000:
            raise InputError(f"--interval must lie between 0.01 and 1000 m, not {self.interval:g}.")
        if self.altitude is not None and not abs(self.altitude) < 1e6:
            raise InputError(f"--altitude must be a height in metres, not {self.altitude:g}.")
