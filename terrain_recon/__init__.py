"""Terrain from a vehicle's sensors.

The names in `__all__` are the whole public Python API; docs/python-api.md describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from terrain_recon.errors import TerrainError
from terrain_recon.version import __version__

if TYPE_CHECKING:
    from terrain_recon.api.builder import MapBuilder
    from terrain_recon.api.stored import TerrainMap, open_map

__all__ = ["MapBuilder", "TerrainError", "TerrainMap", "__version__", "open_map"]

# Imported on first use, so that the command line starts at once.
_HOMES = {"MapBuilder": "api.builder", "TerrainMap": "api.stored", "open_map": "api.stored"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
