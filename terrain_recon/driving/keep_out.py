"""The keep-out zones that hold for a vehicle: those in its GeoJSON file, and those that its map stores."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import shapely

from terrain_recon.config.vehicle import StoredZones, VehicleSettings, ZoneTexts
from terrain_recon.driving.collision import Zone
from terrain_recon.driving.geojson import read_zones


def keep_out_zones(vehicle: VehicleSettings, crs: str | None) -> list[Zone]:
    """Return the zones in the coordinates of a map with this CRS. Raises InputError if the file cannot be read."""
    return _zones_of_file(vehicle, crs) + from_texts(vehicle.stored_zones.merged)


def zones_to_store(vehicle: VehicleSettings, crs: str | None) -> StoredZones:
    """Return what a map must store, so that the zones still hold where their file is absent."""
    if not vehicle.keep_out:
        return vehicle.stored_zones
    return dataclasses.replace(vehicle.stored_zones, of_file=as_texts(_zones_of_file(vehicle, crs)))


def as_texts(zones: Iterable[Zone]) -> ZoneTexts:
    return tuple((zone.name, shapely.to_wkt(zone.shape, rounding_precision=-1)) for zone in zones)


def _zones_of_file(vehicle: VehicleSettings, crs: str | None) -> list[Zone]:
    """Return the zones in the vehicle's file, or the map's copy of them if the file is absent."""
    if not vehicle.keep_out:
        return []
    file = Path(vehicle.keep_out)
    if vehicle.stored_zones.of_file is not None and not file.exists():
        return from_texts(vehicle.stored_zones.of_file)
    return read_zones(file, crs)


def from_texts(texts: ZoneTexts) -> list[Zone]:
    return [Zone(name, shapely.from_wkt(text)) for name, text in texts]
