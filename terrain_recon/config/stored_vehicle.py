"""A map remembers the vehicle that it was built for, with its keep-out zones, until the user changes them."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import StoredZones, VehicleSettings
from terrain_recon.errors import SettingsError
from terrain_recon.files.paths import user_path


def stored_vehicle(meta: Mapping[str, Any], map_path: Path) -> VehicleSettings:
    """Return the vehicle in a map's description. A setting that it lacks has its default."""
    values = {key: value for key, value in (meta.get("settings") or {}).items() if key.startswith("vehicle.")}
    # Earlier releases stored the zones' file as it was typed, which may be relative to the map's folder.
    if (file := values.get("vehicle.keep_out")) and not user_path(file).exists() and (map_path.parent / file).exists():
        values["vehicle.keep_out"] = map_path.parent / file
    settings = Settings()
    for key, value in values.items():
        with contextlib.suppress(SettingsError):  # A later release may know more settings.
            settings = settings.updated({key: value})
    return dataclasses.replace(settings.vehicle, stored_zones=StoredZones.from_json(meta.get("keep_out")))


def with_stored_vehicle(settings: Settings, stored: VehicleSettings) -> Settings:
    """Return the settings with the stored vehicle, but for the `vehicle.*` keys that the user gave."""
    names = [key.removeprefix("vehicle.") for key in settings.chosen() if key.startswith("vehicle.")]
    vehicle = dataclasses.replace(stored, **{name: getattr(settings.vehicle, name) for name in names})
    if vehicle.keep_out != stored.keep_out or ("keep_out" in names and not vehicle.keep_out):
        vehicle = dataclasses.replace(vehicle, stored_zones=StoredZones())
    return dataclasses.replace(settings, vehicle=vehicle)
