"""Describes a stored map in a few figures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from terrain_recon.map.cells import COLORED, HEIGHT, MEASURED
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.map.trajectory import steps_driven


def summarize_map(terrain: StoredMap, progress: Callable[[float], None]) -> dict[str, Any]:
    """Return the figures that `info` prints. This reads every tile once, so it also finds the damaged ones."""
    keys = terrain.graph.keys()
    measured = 0
    colored = 0
    low = np.inf
    high = -np.inf
    for done, key in enumerate(keys):
        progress(done / len(keys))
        if (tile := terrain.graph.read(key)) is not None:
            cells = tile.cells[HEIGHT]
            heights = cells["height"][cells["flags"] & MEASURED > 0]
            measured += len(heights)
            colored += int(np.count_nonzero(cells["flags"] & COLORED))
            low = min(low, float(heights.min(initial=np.inf)))
            high = max(high, float(heights.max(initial=-np.inf)))
    return {
        "kind": "map",
        "format_version": terrain.reader.version,
        "resolution": terrain.resolution,
        "frame_id": terrain.frame_id,
        "crs": terrain.crs,
        "tiles": len(keys),
        "damaged_tiles": len(terrain.reader.damaged),
        "bounds": [round(edge, 3) for edge in terrain.bounds] if keys else None,
        "heights_m": [round(low, 3), round(high, 3)] if measured else None,
        "measured_area_m2": round(measured * terrain.resolution**2, 2),
        "colored_area_m2": round(colored * terrain.resolution**2, 2),
        "path_length_m": round(float(np.nansum(steps_driven(terrain.trajectory()))), 1),
        "file_bytes": terrain.path.stat().st_size,
        "settings": terrain.settings,
    }
