"""A map remembers the vehicle that it was built for, with its keep-out zones, until the user changes them."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from terrain_recon.config.layers import LayerSettings, layer_named, with_layer
from terrain_recon.config.settings import Settings
from terrain_recon.config.vehicle import StoredZones, VehicleSettings
from terrain_recon.errors import SettingsError
from terrain_recon.files.paths import user_path


def vehicle_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `Settings.flat`'s values that a `VehicleSettings` holds."""
    return {key: value for key, value in values.items() if key.startswith(("vehicle.", "layers."))}


def stored_vehicle(meta: Mapping[str, Any], map_path: Path) -> VehicleSettings:
    """Return the vehicle in a map's description. A setting that it lacks has its default."""
    values = vehicle_values(meta.get("settings") or {})
    # Earlier releases stored the zones' file as it was typed, which may be relative to the map's folder.
    if (file := values.get("vehicle.keep_out")) and not user_path(file).exists() and (map_path.parent / file).exists():
        values["vehicle.keep_out"] = map_path.parent / file
    settings = Settings()
    for key, value in values.items():
        with contextlib.suppress(SettingsError):  # A later release may know more settings.
            settings = settings.updated({key: value})
    return dataclasses.replace(settings.vehicle, stored_zones=StoredZones.from_json(meta.get("keep_out")))


def with_stored_vehicle(settings: Settings, stored: VehicleSettings) -> Settings:
    """Return the settings with the stored vehicle, but for the `vehicle.*` and `layers.*` keys that the user gave."""
    names = [key.removeprefix("vehicle.") for key in settings.chosen() if key.startswith("vehicle.")]
    vehicle = dataclasses.replace(stored, **{name: getattr(settings.vehicle, name) for name in names})
    if vehicle.keep_out != stored.keep_out or ("keep_out" in names and not vehicle.keep_out):
        vehicle = dataclasses.replace(vehicle, stored_zones=StoredZones())
    vehicle = dataclasses.replace(vehicle, layers=_changed_layers(settings, stored.layers))
    return dataclasses.replace(settings, vehicle=vehicle)


def _changed_layers(settings: Settings, layers: tuple[LayerSettings, ...]) -> tuple[LayerSettings, ...]:
    """Return a map's layers with what the user gave for them, and with any new ones."""
    chosen = settings.chosen()
    for layer in settings.layers:
        if old := layer_named(layers, layer.name):
            given = {key: value for key, value in vars(layer).items() if f"layers.{layer.name}.{key}" in chosen}
            if given.get("kind", old.kind) != old.kind:
                raise SettingsError(f"The map's layer {old.name} is of the kind {old.kind}; give yours another name.")
            if layer.field or layer.topic:
                given |= {"field": layer.field, "topic": layer.topic}
            layer = dataclasses.replace(old, **given)
        layer.check()
        layers = with_layer(layers, layer)
    return layers
