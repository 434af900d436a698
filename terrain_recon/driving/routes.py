"""Points as people type them, and paths from CSV, TUM and GeoJSON files."""

import csv
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.driving.geojson import read_area, read_zones, to_map_coordinates
from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text
from terrain_recon.geometry.polygon import make_polygon
from terrain_recon.recordings.tum import read_tum

_COLUMNS = {
    "x": ("x", "east", "easting"),
    "y": ("y", "north", "northing"),
    "z": ("z", "alt", "altitude", "height", "elevation"),
    "yaw": ("yaw", "theta"),
    "longitude": ("lon", "lng", "long", "longitude"),
    "latitude": ("lat", "latitude"),
    "qw": ("qw",),
}
_TUM_COLUMNS = 8
_TITLE_ROWS = 10  # at most, above a header
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")
_UNICODE_MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class Route:
    positions: NDArray[np.float64]  # (n, 2)
    heights: NDArray[np.float64] | None = None
    headings: NDArray[np.float64] | None = None  # rad, counter-clockwise from +x


def parse_points(text: str) -> NDArray[np.float64]:
    """Words of x,y as (n, 2), or with a third value each as (n, 3). Brackets and semicolons may separate too."""
    if re.fullmatch(r"([^\s,]+,[^\s,]+,\s+)+[^\s,]+,[^\s,]+", text.strip()):  # x,y, x,y
        text = re.sub(r",\s", " ", text)
    words = re.sub(r"(?<=[\d.])\s*,\s*", ",", re.sub(r"[\])]\s*,?|[\[(;]", " ", text)).split()
    points = [[_number(value) for value in word.strip(",").split(",")] for word in words]
    for word, point in zip(words, points, strict=True):
        if None in point or len(point) not in (2, 3) or len(point) != len(points[0]):
            raise InputError(f'{word[:60]!r} is not a point; write them as "x,y x,y x,y", with a point for decimals.')
    if not points:
        raise InputError('No points were given; write them as "x,y x,y x,y".')
    return np.array(points, float)


def read_polygon(given: str, crs: str | None) -> BaseGeometry:
    """From typed corners, a table of corners or a GeoJSON file. `crs` is the map's."""
    if (path := _as_file(given)) and _is_json(path):
        return read_area(path, crs)
    return make_polygon(read_route(given, crs).positions)


def read_route(given: str, crs: str | None) -> Route:
    """From typed points, or from a table, a TUM file or a GeoJSON line. `crs` is the map's."""
    path = _as_file(given)
    if path is None:
        points = parse_points(given)
        return Route(points[:, :2], points[:, 2] if points.shape[1] == 3 else None)
    if _is_json(path):
        shapes = [zone.shape for zone in read_zones(path, crs)]
        if {shape.geom_type for shape in shapes} not in ({"LineString"}, {"Point"}):
            raise InputError(f"{path} must hold a line, or points in order, to serve as a path.")
        return Route(shapely.get_coordinates(shapes))
    return _read_tum(path) if path.suffix.lower() == ".tum" else _read_table(path, crs)


def _as_file(given: str) -> Path | None:
    if os.path.exists(given):  # unlike Path.exists, it takes a list of points too long for a name
        return Path(given)
    if re.search(r"\.[A-Za-z]{3,}$", given):
        raise InputError(f"There is no file {given}; check the path.")
    return None


def _is_json(path: Path) -> bool:
    return "json" in path.suffix.lower() or read_text(path).lstrip().startswith("{")


def _read_tum(path: Path) -> Route:
    poses = [stamped.pose for stamped in read_tum(path)]
    places = np.array([pose.translation for pose in poses])
    return Route(places[:, :2], places[:, 2], np.array([pose.yaw for pose in poses]))


def _number(text: str) -> float | None:
    """A comma that is still within a value, once the values are parted, is a decimal mark."""
    try:
        value = float(unicodedata.normalize("NFKC", text).replace(_UNICODE_MINUS, "-").replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _header(cells: list[str]) -> dict[str, int] | None:
    words = [re.findall(r"[a-z]+", cell.lower()) or [""] for cell in cells]
    columns = {
        column: index
        for index, parts in reversed(list(enumerate(words)))
        for column, spellings in _COLUMNS.items()
        if parts[0] in spellings
    }
    if "yaw" in columns and any(word.startswith("deg") for word in words[columns["yaw"]]):
        columns["yaw_degrees"] = columns.pop("yaw")
    if {"x", "y"} <= columns.keys():
        return {name: index for name, index in columns.items() if name not in ("longitude", "latitude")}
    return columns if {"longitude", "latitude"} <= columns.keys() else None


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, without blank rows and comments. A header may be written as a comment."""
    lines = [_without_comment(line.strip(" ")) for line in read_text(path).split("\n")]
    filled = [line for line in lines if line]
    separator = next((mark for mark in ";\t|," if 2 * sum(mark in line for line in filled) > len(filled)), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip().strip("'") for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"Line {reader.line_num} of {path} is not a row of a table; write one x,y on each line."
        ) from error


def _without_comment(line: str) -> str:
    if line.startswith("#") and not _SPREADSHEET_ERROR.match(line):
        return line.lstrip("# ") if _header(re.split(r"[\s;|,]+", line.lstrip("# "))) else ""
    return re.sub(r"\s+#\s[^\"]*$", "", line)


def _is_title(cells: list[str]) -> bool:
    """A row of points with one bad value is none."""
    filled = [cell for cell in cells if cell]
    return all(_number(cell) is None for cell in filled) and not filled[0][0].isdigit()


def _read_table(path: Path, crs: str | None) -> Route:
    """Columns are x, y and perhaps z, unless a header names them."""
    lines = list(_rows(path))
    start = next((index for index, (_, cells) in enumerate(lines[:_TITLE_ROWS]) if _header(cells)), None)
    header = None if start is None else _header(lines[start][1])
    lines = lines[start:] if header else list(itertools.dropwhile(lambda row: _is_title(row[1]), lines))
    rows = [(number, cells) for number, cells in lines if not _header(cells)]
    rows = rows[1:] if header and rows and _is_title(rows[0][1]) else rows  # a row of units
    if not rows:
        raise InputError(f"{path} holds no points; write one x,y on each line.")
    filled = [index for index, cell in enumerate(rows[0][1]) if cell]
    is_tum = "qw" in header if header else len(filled) == _TUM_COLUMNS
    if is_tum:
        return _read_tum(path)
    columns = header or dict(zip("xyz", filled, strict=False))
    width = len(lines[0][1]) if header else max(columns.values()) + 1
    table: dict[str, list[float]] = {name: [] for name in columns}
    for number, cells in rows:
        if any(cell.lower().rstrip(":") in ("total", "sum") for cell in cells):
            raise InputError(f"Line {number} of {path} is a row of totals, not a point; remove it.")
        if any(cells[width:]) or len(columns) < 2:
            raise InputError(
                f"Line {number} of {path} has too {'few' if len(columns) < 2 else 'many'} values; "
                "write x,y with a point for decimals, or name the columns in a first row."
            )
        for name, index in columns.items():
            cell = cells[index] if index < len(cells) else ""
            if (value := _number(cell)) is None:
                raise InputError(f"Line {number} of {path} gives {cell[:40]!r} for {name}; write a plain number.")
            table[name].append(value)
    return _route({name: np.array(values) for name, values in table.items()}, path, crs)


def _route(table: dict[str, NDArray[np.float64]], path: Path, crs: str | None) -> Route:
    if "longitude" not in table:
        positions = np.column_stack([table["x"], table["y"]])
    elif crs is None:
        raise InputError(f"{path} gives longitudes and latitudes, but the map is not georeferenced; give x and y.")
    else:
        positions = to_map_coordinates(np.column_stack([table["longitude"], table["latitude"]]), crs, None, str(path))
    headings = np.radians(table["yaw_degrees"]) if "yaw_degrees" in table else table.get("yaw")
    return Route(positions, table.get("z"), headings)
