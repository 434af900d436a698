"""Tells what a map's heights are counted from."""

from terrain_recon.map.terrain_map import StoredMap


def is_from_gnss(terrain: StoredMap) -> bool:
    """Tell whether the map got its CRS from GNSS fixes, and not from the user's `crs` setting."""
    return bool(terrain.crs) and not terrain.settings.get("crs")


def height_datum(terrain: StoredMap) -> str:
    """Return the words that complete the sentence "Heights are ..."."""
    if is_from_gnss(terrain):
        return "above the WGS 84 ellipsoid, not above sea level"
    return "as in the poses, with no vertical datum"
