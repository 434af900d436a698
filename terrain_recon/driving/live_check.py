"""Checks an area against the map and against what the vehicle sees now, which may not be in the map."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Verdict, Zone, check_area
from terrain_recon.map.snapshot import MapSnapshot


def check_live(
    snapshot: MapSnapshot, area: BaseGeometry, altitude: float, vehicle: VehicleSettings, zones: Sequence[Zone]
) -> Verdict:
    """Check an area of the map frame, on the level at this altitude.

    While localising or paused, new obstacles and drops are only in the live tiles. Those are checked too if the map
    shows nothing in the way.
    """
    stored = check_area(snapshot.tiles.at_level(altitude), area, vehicle, zones)
    if snapshot.live_tiles is None or stored.obstacles:
        return stored
    map_from_local = snapshot.map_from_local
    local_from_map = map_from_local.inverse()
    local_area = shapely.transform(area, lambda xy: local_from_map.apply(np.insert(xy, 2, altitude, axis=1))[:, :2])
    local_altitude = float(local_from_map.apply((*area.centroid.coords[0], altitude))[2])
    live = check_area(snapshot.live_tiles.at_level(local_altitude), local_area, vehicle)
    if live.obstacles:
        local_places = np.array([(each.x, each.y, each.z) for each in live.obstacles])
        places = map_from_local.apply(local_places).round(3).tolist()
        moved = [replace(each, x=x, y=y, z=z) for each, (x, y, z) in zip(live.obstacles, places, strict=True)]
        return replace(stored, verdict="blocked", obstacles=moved)
    if live.possible_drop:
        x, y, _ = map_from_local.apply((*live.possible_drop, local_altitude)).round(3).tolist()
        return replace(stored, verdict="unknown", possible_drop=(x, y))
    return stored
