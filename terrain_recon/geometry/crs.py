"""Reads the name of a coordinate reference system."""

from typing import TYPE_CHECKING

from terrain_recon.errors import SettingsError

if TYPE_CHECKING:
    import pyproj


def named_crs(name: str) -> "pyproj.CRS | None":
    """Return the CRS of a code, a PROJ string or WKT, or None if it names none."""
    import pyproj

    try:
        return pyproj.CRS.from_user_input(name.strip().upper() if len(name) < 20 else name)
    except pyproj.exceptions.CRSError:
        return None


def projected_crs(name: str) -> str:
    """Return the usual spelling of a CRS. Raise SettingsError unless it is projected and in metres."""
    if (crs := named_crs(name)) is None:
        raise SettingsError(f"crs is {name!r}, which names no CRS; give an EPSG code, such as EPSG:32632.")
    if not crs.is_projected or crs.axis_info[0].unit_name != "metre":
        raise SettingsError(f"crs is {crs.name}, but poses must be projected and in metres, as in a UTM zone.")
    return crs.to_string()
