"""The vehicle that `check` and `export` judge a map for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.vehicle import VehicleSettings


def vehicle_for(stored: Mapping[str, Any], config: Path | None, assignments: list[str] | None) -> VehicleSettings:
    """That of the parameter file, or else the one that the map was built with; then each --set."""
    built_with = [] if config else [f"{key}={value}" for key, value in stored.items() if key.startswith("vehicle.")]
    return load_settings(config, [*built_with, *(assignments or ())]).vehicle
