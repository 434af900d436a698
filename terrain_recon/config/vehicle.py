"""Settings that describe the vehicle."""

from dataclasses import asdict, dataclass, field
from typing import Any

from terrain_recon.config.layers import LayerSettings
from terrain_recon.config.schema import setting

DRIVING_LAYERS = ("slope", "step", "roughness", "traversability")
COVERAGE = ("unseen", "measured", "interpolated", "possible drop")  # The classes of the layer `coverage`, by id.
LIMIT_SHARES = (0.0, 0.5, 0.99, 1.0)  # of a limit, and the colour that shows each
LIMIT_COLORS = ((70, 160, 90), (235, 220, 90), (240, 140, 50), (200, 30, 45))

ZoneTexts = tuple[tuple[str, str], ...]  # each zone's name, and its shape as well-known text in the map's coordinates


@dataclass(frozen=True)
class StoredZones:
    """The keep-out zones that a map stores."""

    of_file: ZoneTexts | None = None  # a copy of the file `keep_out`, for where that is absent
    merged: ZoneTexts = ()  # those of the maps that were merged into it

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "StoredZones":
        return cls(**{key: tuple(map(tuple, zones)) for key, zones in (stored or {}).items() if zones is not None})

    def to_json(self) -> dict[str, Any] | None:
        return None if self == StoredZones() else asdict(self)


@dataclass(frozen=True)
class VehicleSettings:
    footprint: tuple[float, ...] = setting(
        (-0.5, 0.5, -0.35, 0.35),
        "The vehicle's outline in its own frame: rear x, front x, right y, left y",
        "m",
        (-50, 50),
        lengths=(4,),
    )
    height: float = setting(
        2.0, "The vehicle's height. Overhangs that are lower than this block it", "m", (0.05, 12), live=True
    )
    max_step: float = setting(0.2, "The step height that blocks the vehicle", "m", (0.01, 5), live=True)
    max_slope: float = setting(30.0, "The slope that blocks the vehicle", "degrees", (1, 80), live=True)
    max_roughness: float = setting(
        0.1, "The standard deviation of ground heights that blocks the vehicle", "m", (0.005, 2), live=True
    )
    keep_out: str = setting("", "A GeoJSON file of zones that the vehicle must not enter", is_path=True, live=True)
    stored_zones: StoredZones = field(default=StoredZones(), repr=False)  # not a setting: it comes from a map
    # The settings `layers.*`. They go wherever the vehicle goes, because their classes say where it may drive.
    layers: tuple[LayerSettings, ...] = ()
