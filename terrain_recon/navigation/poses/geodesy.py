"""Projects latitude and longitude to UTM."""

import math

from terrain_recon.navigation.rotations import Vector

_EARTH_RADIUS = 6_371_000.0  # m
_CONVERGENCE_REACH = 0.001  # degrees over which one value serves


def on_sphere(latitude: float, longitude: float, altitude: float) -> Vector:
    """Return rough earth-centred coordinates, which serve to compare fixes before a zone is chosen."""
    phi = math.radians(latitude)
    lam = math.radians(longitude)
    radius = _EARTH_RADIUS + altitude
    return (radius * math.cos(phi) * math.cos(lam), radius * math.cos(phi) * math.sin(lam), radius * math.sin(phi))


class UtmZone:
    """One zone, used beyond its edges too, so that a drive across an edge stays in one piece."""

    def __init__(self, epsg: int) -> None:
        import pyproj

        self.epsg = epsg
        self._project = pyproj.Proj(proj="utm", zone=epsg % 100, south=epsg > 32700, ellps="WGS84")
        self._convergence = (math.inf, math.inf, 0.0)

    @staticmethod
    def containing(latitude: float, longitude: float) -> "UtmZone":
        return UtmZone((32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60)

    def project(self, latitude: float, longitude: float) -> tuple[float, float]:
        """Return the easting and the northing, in metres."""
        easting, northing = self._project(longitude, latitude)
        return easting, northing

    def convergence(self, latitude: float, longitude: float) -> float:
        """Return the meridian convergence, which added to a yaw from true east gives the yaw on the grid."""
        place = (round(latitude / _CONVERGENCE_REACH), round(longitude / _CONVERGENCE_REACH))
        if place != self._convergence[:2]:
            factors = self._project.get_factors(place[1] * _CONVERGENCE_REACH, place[0] * _CONVERGENCE_REACH)
            angle = factors.meridian_convergence
            self._convergence = (*place, math.radians(angle) if math.isfinite(angle) else 0.0)
        return self._convergence[2]
