"""Tells what a map's heights are counted from."""

from terrain_recon.map.terrain_map import StoredMap


def is_from_gnss(terrain: StoredMap) -> bool:
    """Tell whether the map got its CRS from GNSS fixes, and not from the user's `crs` setting."""
    return bool(terrain.crs) and not terrain.settings.get("crs")


def height_datum(terrain: StoredMap) -> str:
    """Return the words that complete the sentence "Heights are ...".

    A datum is claimed only where the fixes stated it. KITTI's do not, and an older map has not stored it.
    """
    if is_from_gnss(terrain) and terrain.reader.meta.get("ellipsoidal"):
        return "above the WGS 84 ellipsoid, not above sea level"
    if is_from_gnss(terrain):
        return "as the GNSS receiver gave them, in a datum that was not recorded"
    return "as in the poses, with no vertical datum"
