"""Reads GeoJSON, as QGIS saves it or people type it, into the map's coordinates."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.driving.collision import Zone
from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text
from terrain_recon.geometry.polygon import MAX_COORDINATE, MAX_CORNERS, make_polygon

MAX_GEOJSON_BYTES = 30_000_000

_WGS84 = "OGC:CRS84"
_HAS_AREA = {"polygon": True, "linestring": False, "point": False}
# Files edited by hand have comments and trailing commas. Each pattern matches strings first, to keep them.
_STRING = r'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)'
_LOOSE = [
    re.compile(f"{_STRING}|{loose}", re.DOTALL)
    for loose in (r"//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)|\x1e", r",(?=\s*[\]}])")
]


def read_zones(path: Path, crs: str | None) -> list[Zone]:
    """Read every polygon, line and point in the file. `crs` is the map's.

    On a georeferenced map, coordinates are in the CRS that the file names. If it names none, they are
    longitude and latitude where they can be, and the map's own otherwise. On other maps they are the map's own.
    """
    zones: list[Zone] = []
    try:
        for document in _documents(path):
            for number, (name, geometry) in enumerate(_features(document), start=len(zones) + 1):
                label = repr(name) if name else str(number)
                shapes = _shapes(geometry, crs, _named_crs(document), f"Feature {label} of {path}")
                zones += (Zone(label, shape) for shape in shapes)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} is not GeoJSON: it takes polygons, lines or points, each with a type and [x, y] coordinates."
        ) from error
    return zones


def read_area(path: Path, crs: str | None) -> BaseGeometry:
    """Read all the file's polygons as one shape."""
    polygons = [zone.shape for zone in read_zones(path, crs) if zone.shape.area > 0]
    if not polygons:
        raise InputError(f"{path} holds no polygon; draw one and save it as GeoJSON.")
    return shapely.union_all(polygons)


def _documents(path: Path) -> Iterator[Any]:
    """Yield the file's one JSON document, or one for each line of newline-delimited GeoJSON."""
    text = read_text(path, MAX_GEOJSON_BYTES)
    if text.count("[") > MAX_CORNERS:
        raise InputError(f"{path} has more than the limit of {MAX_CORNERS:,} corners; simplify or clip it.")
    for pattern in _LOOSE:
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    if not text.strip():
        raise InputError(f"{path} is empty; save the zones as GeoJSON.")
    position = 0
    decoder = json.JSONDecoder(strict=False)
    spaces = re.compile(r"\s*")
    while (gap := spaces.match(text, position)) and gap.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {error.lineno} of {path} is not valid JSON ({error.msg}); save it as GeoJSON."
            ) from None
        yield document


def _named_crs(document: Any) -> str | None:
    """Return the CRS that a document names, if it names one."""
    crs = document.get("crs") if isinstance(document, dict) else None
    if not isinstance(crs, dict):
        return crs and str(crs)
    properties = crs["properties"]
    return str(properties.get("name") or f"EPSG:{properties['code']}")


def _features(node: Any, name: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each geometry, with the name of its feature."""
    if isinstance(node, list):
        for item in node:
            yield from _features(item, name)
    elif "features" in node or "geometries" in node:
        yield from _features(node.get("features", node.get("geometries")), name)
    elif "geometry" in node:
        properties = {key.lower(): value for key, value in (node.get("properties") or {}).items()}
        if node["geometry"] is not None:  # QGIS saves a feature that was never drawn with no geometry.
            yield from _features(node["geometry"], str(properties.get("name") or ""))
    else:
        yield name, node


def _shapes(geometry: dict[str, Any], map_crs: str | None, crs: str | None, what: str) -> Iterator[BaseGeometry]:
    """Yield the parts of a geometry as shapes in the map's coordinates. `what` names it in errors."""
    kind = geometry["type"].strip().lower()
    coordinates = geometry["coordinates"]
    for part in filter(None, coordinates if kind.startswith("multi") else [coordinates]):
        part = part if isinstance(part[0], list) else [part]  # This is a point.
        part = part if isinstance(part[0][0], list) else [part]  # This is a line, or a polygon short of brackets.
        rings = [np.array([position[:2] for position in ring], float).reshape(len(ring), 2) for ring in part]
        if not all((np.abs(ring) < MAX_COORDINATE).all() for ring in rings):
            raise InputError(f"{what} has a position that is not two plain numbers; write it as [x, y].")
        outline, *holes = (to_map_coordinates(ring, map_crs, crs, what) for ring in rings)
        if _HAS_AREA[kind.removeprefix("multi")]:
            yield make_polygon(outline, holes, what)
        else:
            yield shapely.LineString(outline) if np.ptp(outline, axis=0).any() else shapely.Point(outline[0])


def to_map_coordinates(
    points: NDArray[np.float64], map_crs: str | None, given_crs: str | None, what: str
) -> NDArray[np.float64]:
    """Transform points, which are x and y or longitude and latitude, to the map's CRS."""
    if map_crs is None:
        return points
    import pyproj

    in_degrees = bool((np.abs(points) <= (180, 90)).all())
    try:
        source = pyproj.CRS(given_crs or _WGS84)
    except pyproj.exceptions.CRSError:
        raise InputError(f"{what} is in the unknown CRS {given_crs!r}; save it in EPSG:4326 or {map_crs}.") from None
    if source.is_geographic and not in_degrees:
        if np.abs(points).max() < 1000:
            raise InputError(f"{what} has a latitude past 90 degrees; write longitude first, then latitude.")
        return points
    projected = np.column_stack(_transformer(source, map_crs).transform(*points.T))
    if not (np.abs(projected) < MAX_COORDINATE).all():
        raise InputError(f"{what} lies too far from the map to be put in {map_crs}; write longitude first.")
    return projected


@functools.cache
def _transformer(source: Any, target: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)
