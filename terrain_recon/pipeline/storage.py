"""The parts of resuming and saving that need more than the map file: the vehicle, and drives that were not placed."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import stored_vehicle, with_stored_vehicle
from terrain_recon.config.vehicle import StoredZones, VehicleSettings
from terrain_recon.driving.keep_out import zones_to_store
from terrain_recon.errors import InputError, MapError
from terrain_recon.files.paths import free_name
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.reader import MapReader
from terrain_recon.map.sessions import write_session


def settings_for_resuming(settings: Settings, reader: MapReader) -> Settings:
    """Return the settings with the map's own vehicle. Raises MapError if the map cannot be added to with them."""
    resolution = reader.meta["resolution"]
    if resolution != settings.resolution:
        raise MapError(
            f"{reader.path} has a resolution of {resolution:g} m, not {settings.resolution:g} m; "
            f"set resolution={resolution:g} to add to it."
        )
    return with_stored_vehicle(settings, stored_vehicle(reader.meta, reader.path))


class ZoneCopy:
    """The copy of the vehicle's keep-out zones that is saved with the map."""

    def __init__(self, vehicle: VehicleSettings) -> None:
        self._vehicle = vehicle
        self._by_crs: dict[str | None, StoredZones] = {}

    def to_json(self, crs: str | None) -> dict[str, Any] | None:
        if crs not in self._by_crs:
            with contextlib.suppress(InputError):  # A live mapper says so, and waits for the file.
                self._by_crs[crs] = zones_to_store(self._vehicle, crs)
        return self._by_crs.get(crs, self._vehicle.stored_zones).to_json()


class UnplacedDrives:
    """Saves each session that was not found in the map as a map of its own, named NAME.unplaced.terrain."""

    def __init__(self, atlas: Atlas, describe: Callable[[], dict[str, Any]]) -> None:
        self._atlas = atlas
        self._describe = describe
        self._files: dict[tuple[Path, int], Path] = {}  # by the map's file and the session's first keyframe

    def save(self, sessions: Sequence[Sequence[int]], reader: MapReader, beside: Path) -> str:
        """Write the sessions, each given as its keyframes, and return a sentence on them. `reader` has their poses."""
        paths = []
        for keyframes in sessions:
            unused = free_name(beside.with_suffix(f".unplaced{beside.suffix}"))
            paths.append(path := self._files.setdefault((beside.resolve(), keyframes[0]), unused))
            write_session(self._atlas, keyframes, reader.trajectory(), path, self._describe())
        names = " and ".join(map(str, paths))
        return f"What could not be placed in {beside} is no part of it, and is saved as a map of its own: {names}."
