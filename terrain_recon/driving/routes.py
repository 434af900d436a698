"""Reads points as people type them, and paths from CSV, TUM and GeoJSON files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.driving.geojson import read_area, read_zones, to_map_coordinates
from terrain_recon.errors import InputError
from terrain_recon.files.table import MAX_ROWS, MAX_TABLE_BYTES, is_number, read_table
from terrain_recon.files.text import read_undecoded
from terrain_recon.geometry.polygon import MAX_CORNERS, make_polygon
from terrain_recon.recordings.tum import SPELLINGS, is_kitti, kitti_poses, table_poses

_SPELLINGS = SPELLINGS | {"lon": "lon lng long longitude", "lat": "lat latitude", "yaw": "yaw theta"}
_SPELLINGS |= {"heading": "heading bearing course azimuth"}
_OPENS_AS_JSON = re.compile(rb"[\s\0\x80-\xff]*\{")  # It matches in any encoding, past a byte-order mark.
_LARGEST_RADIANS = 6.3  # Larger headings must be in degrees.
_MOST_SIDEWAYS = 0.35  # Headings fit a path if the vehicle moves sideways for less than this share of its length.


@dataclass(frozen=True)
class Route:
    """The waypoints of a path that a user gave."""

    positions: NDArray[np.float64]  # An (n, 2) array.
    heights: NDArray[np.float64] | None = None
    headings: NDArray[np.float64] | None = None  # rad, counter-clockwise from +x


def parse_points(text: str) -> NDArray[np.float64]:
    """Parse words of x,y as an (n, 2) array, or of x,y,z as (n, 3). Brackets and semicolons may separate them too."""
    if re.fullmatch(r"([^\s,]+,[^\s,]+,\s+)+[^\s,]+,[^\s,]+", text.strip()):  # The points are written as x,y, x,y.
        text = re.sub(r",\s", " ", text)
    words = re.sub(r"(?<=[\d.])\s*,\s*", ",", re.sub(r"[\])]\s*,?|[\[(;]", " ", text)).split()
    points = [word.replace("\N{MINUS SIGN}", "-").strip(",").split(",") for word in words]
    for word, point in zip(words, points, strict=True):
        finite = all(is_number(value) and np.isfinite(float(value)) for value in point)
        if not finite or not 2 <= len(point) == len(points[0]) <= 3:
            raise InputError(f'{word[:60]!r} is not a point; write them as "x,y x,y x,y", with a point for decimals.')
    if not points:
        raise InputError('No points were given; write them as "x,y x,y x,y".')
    return np.array(points, float)


def read_polygon(given: str, crs: str | None) -> BaseGeometry:
    """Read a polygon from typed corners, a table of corners or a GeoJSON file. `crs` is the map's."""
    if (path := _as_file(given)) and _is_json(path):
        return read_area(path, crs)
    return make_polygon(read_route(given, crs, MAX_CORNERS).positions)


def read_route(given: str, crs: str | None, most_rows: int = MAX_ROWS) -> Route:
    """Read a path from typed points, a table, a TUM file or a GeoJSON line. `crs` is the map's."""
    path = _as_file(given)
    if path is None:
        points = parse_points(given)
        return Route(points[:, :2], points[:, 2] if points.shape[1] == 3 else None)
    if _is_json(path):
        shapes = [zone.shape for zone in read_zones(path, crs)]
        if {shape.geom_type for shape in shapes} not in ({"LineString"}, {"Point"}):
            raise InputError(f"{path} must hold a line, or points in order, to serve as a path.")
        return Route(shapely.get_coordinates(shapes))
    return _read_table(path, crs, most_rows)


def _as_file(given: str) -> Path | None:
    """Return the file that the text names, or None if it holds typed points."""
    if os.path.exists(given):  # Unlike Path.exists, it accepts a list of points that is too long for a name.
        return Path(given)
    if re.search(r"\.[A-Za-z]{3,}$", given):
        raise InputError(f"There is no file {given}; check the path.")
    return None


def _is_json(path: Path) -> bool:
    return "json" in path.suffix.lower() or bool(_OPENS_AS_JSON.match(read_undecoded(path, MAX_TABLE_BYTES)))


def _read_table(path: Path, crs: str | None, most_rows: int) -> Route:
    """Read a table whose columns are x, y and perhaps z, or those of a TUM file, unless a header names them."""
    table = read_table(path, _SPELLINGS, ["x y", "lon lat"], most_rows)
    if not table.first:
        raise InputError(f"{path} holds no points; write one x,y on each line.")
    filled = 0 if table.columns else len([value for value in table.first if value])
    if "qw" in table.columns or filled == len(SPELLINGS) or is_kitti(table):
        poses = kitti_poses(table) if is_kitti(table) else (stamped.pose for stamped in table_poses(table))
        rows = np.fromiter((value for pose in poses for value in (*pose.translation, pose.yaw)), float).reshape(-1, 4)
        return Route(rows[:, :2], rows[:, 2], rows[:, 3])
    plane = ["x", "y"] if filled or {"x", "y"} <= table.columns.keys() else ["lon", "lat"]
    angle = "yaw" if "yaw" in table.columns else "heading"
    names = plane + [name for name in ("z", angle) if name in table.columns or (name == "z" and filled > 2)]
    values = np.fromiter((float(value) for _, row in table.numbers(names) for value in row), float)
    columns = dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
    if not np.isfinite(values).all():
        raise InputError(f"Point {np.isfinite(values).argmin() // len(names) + 1} of {path} is not finite; remove it.")
    positions = np.column_stack([columns[name] for name in plane])
    if "lon" in plane:
        if crs is None:
            raise InputError(f"{path} gives longitudes and latitudes, but the map is not georeferenced; give x and y.")
        positions = to_map_coordinates(positions, crs, None, str(path))
    if "heading" in columns:
        columns["yaw"] = _as_yaws(columns["heading"], table.scales[table.columns["heading"]] != 1, positions, path)
    return Route(positions, columns.get("z"), columns.get("yaw"))


def _as_yaws(
    headings: NDArray[np.float64], were_degrees: bool, positions: NDArray[np.float64], path: Path
) -> NDArray[np.float64]:
    """Return headings as yaws in radians.

    They may be yaws in radians or degrees, or a compass's degrees. The direction of travel tells which.
    """
    if not were_degrees and np.abs(headings).max() > _LARGEST_RADIANS:
        headings = np.radians(headings)
        were_degrees = True
    readings = [headings, np.pi / 2 - headings] if were_degrees else [headings]
    legs = np.diff(positions @ [1, 1j])
    length = np.abs(legs).sum()
    # Each leg as the vehicle sees it, in complex numbers: ahead + i * left.
    turned = [legs * np.exp(-1j * yaws[:-1]) for yaws in readings]
    fitting = [index for index, steps in enumerate(turned) if np.abs(steps.imag).sum() < _MOST_SIDEWAYS * length]
    if not fitting:
        raise InputError(
            f"The headings of {path} do not follow its points, so their convention is unclear; "
            "count them counter-clockwise from +x, as `yaw` (radians) or `yaw_deg`."
        )
    return readings[max(fitting, key=lambda index: turned[index].real.sum())]
