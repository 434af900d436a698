"""Checks the name of a coordinate reference system."""

from terrain_recon.errors import SettingsError


def projected_crs(name: str) -> str:
    """Return the usual spelling of a CRS. Raise SettingsError unless it is projected and in metres."""
    import pyproj

    try:
        crs = pyproj.CRS.from_user_input(name.strip().upper() if len(name) < 20 else name)
    except pyproj.exceptions.CRSError:
        raise SettingsError(f"crs is {name!r}, which names no CRS; give an EPSG code, such as EPSG:32632.") from None
    if not crs.is_projected or crs.axis_info[0].unit_name != "metre":
        raise SettingsError(f"crs is {crs.name}, but poses must be projected and in metres, as in a UTM zone.")
    return crs.to_string()
