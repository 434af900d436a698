"""Meshes any part of a map within a bounded size, by using larger cells where the part is wide."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.config.film import MeshOptions, RenderOptions
from terrain_recon.map.album import Album
from terrain_recon.map.cells import TILE_SIZE, Bounds, TileKey, tile_bounds
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import Region, read_region
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mesh.export_pieces import MARGIN, TEXTURED_SIDE, CellRectangle, Mesher, Piece
from terrain_recon.mesh.photo_colors import camera_colors
from terrain_recon.mesh.shading import base_colors
from terrain_recon.mesh.stereo_structure import with_stereo
from terrain_recon.mesh.structure.meshing import StructureMesh, structure_within
from terrain_recon.mesh.textured_pieces import PHOTOS_KEPT, colored_ground, colored_structure
from terrain_recon.mesh.texturing.sources import REACH
from terrain_recon.mesh.texturing.texturer import TextureDetail
from terrain_recon.render.textures import FaceTextures, texture_scenery

_MOST_CELLS_A_SIDE = 3072
_TOLERANCE = 0.3  # of a cell's width
_STRUCTURE_TRIANGLES = 4_000_000
_MOST_TEXELS_A_CELL = 8  # along each side
_TEXEL = 0.15  # pixels. That is across the view of its photo, and on the ground a texel is several times as long.
_NO_PHOTOS = Album()


@dataclass(frozen=True)
class Scenery:
    """The ground and the structure of a part of the map."""

    ground: Piece
    structure: StructureMesh
    ground_textures: FaceTextures
    structure_textures: FaceTextures

    @property
    def structure_vertices(self) -> np.ndarray:
        """The structure's vertices in the map frame."""
        return self.structure.vertices + np.array([*self.structure.origin, 0.0])


def shown_of(terrain: StoredMap, options: RenderOptions) -> tuple[TileGraph, Album]:
    """Return the tiles that a render shows, with what stereo adds to them, and the photos that texture them."""
    album = terrain.album.levelled(PHOTOS_KEPT)
    graph = terrain.graph if options.ground_only else with_stereo(terrain.graph, album, terrain.clearance)
    return graph, album if options.color == "camera" else Album()


def scenery_within(
    graph: TileGraph,
    bounds: Bounds,
    coloring: str,
    ground_only: bool = False,
    album: Album = _NO_PHOTOS,
    pixel: float = 0.0,
) -> Scenery | None:
    """Mesh and texture the tiles that overlap `bounds`, or return None if they have no ground.

    Whole tiles are taken, so that the triangles stay the same as `bounds` moves. `pixel` is the least width, in
    metres, that a pixel of the picture will have on the scenery. Detail that is too fine for that is left out.
    """
    keys = [key for key in graph.keys() if _overlap(tile_bounds(key, graph.resolution), bounds)]  # noqa: SIM118
    if not keys:
        return None
    west, south, east, north = window = CellRectangle(
        *(np.r_[np.min(keys, 0), np.max(keys, 0) + 1] * TILE_SIZE).tolist()
    )
    halvings = max(math.ceil(math.log2(max(east - west, north - south) / _MOST_CELLS_A_SIDE)), 0)
    photos = _NO_PHOTOS if halvings else album  # From so far off, the cells' own colours are fine enough.
    paint = camera_colors if coloring == "camera" else functools.partial(base_colors, mode=coloring)
    mesher = Mesher(
        graph, MeshOptions(min(_TOLERANCE * graph.resolution * 2**halvings, 100)), paint=paint, is_textured=bool(album)
    )
    ground = mesher.piece_of(_coarsened(graph, keys, window, halvings)) if halvings else mesher.piece(window)
    cells = (west, south, 0, 0) if ground_only else (west, south, east - west, north - south)
    # Cells of twice the size give a quarter of the triangles, and bridge the same gaps between sparse returns.
    finest = 2 * max(halvings - 1, int(pixel >= graph.resolution))
    if ground is None:
        return None
    structure = structure_within(graph, cells, _STRUCTURE_TRIANGLES, coloring, finest)
    meshes = (colored_ground(ground), colored_structure(structure))
    detail = TextureDetail(finest_texel=max(graph.resolution / _MOST_TEXELS_A_CELL, _TEXEL * pixel))
    # Each square prepares its photos anew, so the scenery is cut up only if it has too many for one.
    side = TEXTURED_SIDE * graph.resolution if len(photos.facing(bounds, REACH)) > detail.most_photos else math.inf
    return Scenery(ground, structure, *texture_scenery(photos, meshes, side, detail))


def _overlap(a: Bounds, b: Bounds) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _coarsened(graph: TileGraph, keys: list[TileKey], window: CellRectangle, halvings: int) -> Region:
    """Read a rectangle and a margin at a lower resolution. Each large cell takes the values of one known cell in it."""
    ix, iy, east, north = (cell >> halvings for cell in window)
    ix -= MARGIN
    iy -= MARGIN
    empty = TileGraph(graph.resolution * 2**halvings)
    coarse = read_region(empty, ix, iy, east - ix + 1 + MARGIN, north - iy + 1 + MARGIN)
    arrays: dict[str, Any] = {
        name: value.copy() for name, value in vars(coarse).items() if isinstance(value, np.ndarray)
    }
    for tx, ty in sorted(keys):
        fine = read_region(graph, tx * TILE_SIZE, ty * TILE_SIZE, TILE_SIZE, TILE_SIZE, layer="ground")
        row, column = known = np.nonzero(np.isfinite(fine.height))
        into = ((fine.iy + row) >> halvings) - iy, ((fine.ix + column) >> halvings) - ix
        for name, array in arrays.items():
            array[into] = getattr(fine, name)[known]
    return dataclasses.replace(coarse, **arrays)
