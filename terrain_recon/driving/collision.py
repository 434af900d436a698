"""Checks whether an area is free to drive on, against the terrain and against keep-out zones."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.traversability import Layers, read_layers
from terrain_recon.geometry.coverage import Grid, cell_cover, touched_cells
from terrain_recon.geometry.polygon import contact
from terrain_recon.map.cells import TILE_SIZE, cell_span
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, has_levels, occupied_blocks

if TYPE_CHECKING:
    from terrain_recon.driving.stretches import Stretches

_BLOCK_TILES = 4
_LISTED_OBSTACLES = 100
_MIN_COVER = 1e-4  # A smaller share of a cell's area is only rounding at a shared edge.


@dataclass(frozen=True)
class Zone:
    """A keep-out zone."""

    name: str
    shape: BaseGeometry


@dataclass(frozen=True)
class Obstacle:
    """A connected group of blocked cells, given by its highest one, or a point of contact with a zone."""

    x: float
    y: float
    z: float | None
    cause: str  # "step", "slope", "roughness", "class" or "keep_out"
    detail: str
    cells: int


@dataclass(frozen=True)
class Verdict:
    """The result of checking an area."""

    verdict: Literal["free", "blocked", "unknown"]
    unseen: float  # The share of the area that was not seen.
    obstacles: list[Obstacle]  # The zones come first, and then the largest groups of blocked cells.
    possible_drop: tuple[float, float] | None = None  # The x and y of one, if the area holds any.

    def describe(self) -> str:
        """Return the verdict as one line for the user."""
        if not self.obstacles:
            if self.possible_drop:
                return "unknown: a possible drop at {:.2f},{:.2f}".format(*self.possible_drop)
            share = "under 1%" if self.verdict == "unknown" and self.unseen < 0.01 else f"{self.unseen:.0%}"
            return f"{self.verdict}: nothing in the way, and {share} of the area is unseen"
        first = self.obstacles[0]
        others = len(self.obstacles) - 1
        places = "place" if others == 1 else "places"
        more = f", and at {others} more {places}" if others else ""
        return f"blocked: {first.detail} at {first.x:.2f},{first.y:.2f}{more}"

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def check_area(
    graph: TileGraph,
    area: BaseGeometry,
    vehicle: VehicleSettings,
    zones: Sequence[Zone] = (),
    stretches: "Stretches | None" = None,
) -> Verdict:
    """Check an area, to which no margin is added.

    It is blocked if any cell that it overlaps is. Otherwise it is unknown if any is unseen or a possible drop.
    Otherwise it is free. So an area is never free if a part of it is not. Where roads cross over each other, the
    lowest is checked, unless the area is a path's and its `stretches` give the altitudes.
    """
    obstacles = []
    for zone in zones:
        if point := contact(area, zone.shape):
            obstacles.append(Obstacle(*point, None, "keep_out", f"keep-out zone {zone.name}", 0))
    seen = 0.0  # m²
    on_tiles = 0.0  # m²
    has_unknown = False
    drop = None
    groups: list[Obstacle] = []
    for part in _parts(graph, area):
        unseen_here = 0.0  # m²
        for level, piece in _on_levels(graph, part, stretches):
            layers = read_layers(level, *cell_span(piece.bounds, graph.resolution), vehicle)
            cover = cell_cover(piece, _grid(layers.region), graph.resolution)
            overlaps = cover > min(_MIN_COVER, cover.max() / 2)
            is_unknown = np.isnan(layers.region.height)
            has_unknown |= bool((overlaps & is_unknown).any())
            drop = drop or _first_centre(layers.region, overlaps & layers.may_drop)
            unseen_here += float(cover[is_unknown].sum()) * graph.resolution**2
            groups += _blocked_groups(layers, overlaps & layers.blocked)
        on_tiles += part.area
        seen += max(part.area - unseen_here, 0.0)
    has_unknown |= area.area - on_tiles > min(_MIN_COVER * graph.resolution**2, area.area / 2)
    obstacles += sorted(dict.fromkeys(groups), key=lambda group: -group.cells)[:_LISTED_OBSTACLES]
    unseen = round(max(1 - seen / area.area, 0.0), 4)
    return Verdict("blocked" if obstacles else "unknown" if has_unknown else "free", unseen, obstacles, drop)


def zone_cells(region: Region, zones: Sequence[Zone]) -> NDArray[np.bool_]:
    """Return the cells that zones occupy in a costmap. A line or a point takes an unbroken run of cells too."""
    cells = np.zeros(region.height.shape, bool)
    box = shapely.box(*region.bounds)
    for zone in zones:
        if box.intersects(zone.shape.envelope):
            cells |= touched_cells(zone.shape, _grid(region), region.resolution)
    return cells


def _parts(graph: TileGraph, area: BaseGeometry) -> Iterator[BaseGeometry]:
    """Yield the area in pieces of bounded size. Of a large area, only the pieces over tiles are given."""
    size = graph.resolution
    side = _BLOCK_TILES * TILE_SIZE
    if max(cell_span(area.bounds, size)[2:]) <= 2 * side:
        yield area
        return
    shapely.prepare(area)
    for ix, iy, columns, rows in occupied_blocks(graph, _BLOCK_TILES):
        block = shapely.box(ix * size, iy * size, (ix + columns) * size, (iy + rows) * size)
        if area.intersects(block) and (part := area.intersection(block)).area > 0:
            yield part


def _on_levels(
    graph: TileGraph, part: BaseGeometry, stretches: "Stretches | None"
) -> Iterator[tuple[TileGraph, BaseGeometry]]:
    """Yield the pieces of a part of the area, each with the map as the vehicle meets it there."""
    if stretches and has_levels(graph, *cell_span(part.bounds, graph.resolution)):
        yield from ((graph.at_level(altitude), piece) for altitude, piece in stretches.within(part))
    else:
        yield graph, part


def _first_centre(region: Region, cells: NDArray[np.bool_]) -> tuple[float, float] | None:
    """Return the x and y of one of these cells, or None if there are none."""
    if not cells.any():
        return None
    row, column = np.argwhere(cells)[0]
    x, y = region.centers()
    return round(float(x[column]), 3), round(float(y[row]), 3)


def _grid(region: Region) -> Grid:
    rows, columns = region.height.shape
    return region.ix, region.iy, columns, rows


def _blocked_groups(layers: Layers, blocked: NDArray[np.bool_]) -> Iterator[Obstacle]:
    """Yield an obstacle for each connected component of the cells that a class blocks, and then of the others."""
    for name, cells in layers.blocked_classes.items():
        yield from _groups(layers, blocked & cells, name)
        blocked = blocked & ~cells
    yield from _groups(layers, blocked, None)


def _groups(layers: Layers, blocked: NDArray[np.bool_], class_name: str | None) -> Iterator[Obstacle]:
    """Yield an obstacle for each connected component of these cells, which the class blocks or else their shape."""
    if not blocked.any():
        return
    labels = cv2.connectedComponents(blocked.astype(np.uint8))[1][blocked]
    rows, columns = np.nonzero(blocked)
    heights = layers.region.height[blocked]
    order = np.lexsort((-heights, labels))
    _, firsts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    x, y = layers.region.centers()
    shares = {cause: layers.share_of_limit(cause) for cause in ("step", "slope", "roughness")}
    for highest, count in zip(order[firsts], counts, strict=True):
        cell = rows[highest], columns[highest]
        east, north, up = np.round([x[cell[1]], y[cell[0]], heights[highest]], 3).tolist()
        if class_name:
            yield Obstacle(east, north, up, "class", class_name, int(count))
            continue
        cause = next(cause for cause, share in shares.items() if share[cell] >= 1)
        value = getattr(layers, cause)[cell]
        detail = f"a slope of {value:.0f} degrees" if cause == "slope" else f"a {cause} of {value:.2f} m"
        yield Obstacle(east, north, up, cause, detail, int(count))
