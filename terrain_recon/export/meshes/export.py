"""Exports a map, or converts a model, to the mesh format that a file's suffix names."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from terrain_recon.config.film import MeshOptions
from terrain_recon.errors import InputError
from terrain_recon.export.ase.writer import write_ase
from terrain_recon.export.meshes.files import Offset, offset_note
from terrain_recon.export.meshes.gazebo import check_model_folder, write_gazebo
from terrain_recon.export.meshes.glb import write_glb
from terrain_recon.export.meshes.map_nodes import piece_nodes
from terrain_recon.export.meshes.models import read_model
from terrain_recon.export.meshes.obj import write_obj
from terrain_recon.export.meshes.ply import write_ply
from terrain_recon.export.meshes.scene import (
    AnimationTrack,
    Floats,
    Node,
    compose,
)
from terrain_recon.files.writing import drafted
from terrain_recon.map.album import Album
from terrain_recon.map.cells import TILE_SIZE, cell_span
from terrain_recon.map.region import read_region
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mesh.export_pieces import (
    MOST_STRIDE,
    CellRectangle,
    Mesher,
    Paint,
    by_square,
    piece_windows,
    tile_windows,
)
from terrain_recon.mesh.export_smooth import PATCH
from terrain_recon.mesh.photo_colors import camera_colors
from terrain_recon.mesh.stereo_structure import with_stereo
from terrain_recon.mesh.structure.meshing import COARSEST
from terrain_recon.mesh.textured_pieces import PHOTOS_KEPT, textured_piece
from terrain_recon.mesh.texturing.texturer import TextureDetail

_WRITERS = {".ply": write_ply, ".obj": write_obj, ".glb": write_glb, ".ase": write_ase, ".sdf": write_gazebo}
_FAR_FROM_ORIGIN = 10_000.0  # m
_OFFSET_STEP = 100.0  # m
_PROBES = 50  # tiles whose heights set the offset
_VERTEX_COLOR_TOLERANCE = 24.0  # of 255
_MOST_TEXELS_A_CELL = 12  # along each side
_LONGEST_PAUSE = 10.0  # s; a longer gap in the drive, as between two recordings, is cut to this


def export_mesh(
    terrain: StoredMap,
    path: Path,
    options: MeshOptions,
    *,
    crop: Any = None,
    paint: Paint | None = None,
    coloring: str = "camera",
    album: Album | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> str:
    """Write the map, or its part within the shapely shape `crop`, and say what was written.

    `paint` colours the ground, and the mode `coloring` the structure. Without `paint`, both are textured from the
    map's photos, or from `album` in their place.
    """
    offset = origin_offset(terrain)
    shift = np.array(offset or (0.0, 0.0, 0.0))
    # PLY has no texture, so its vertices must follow the colours as well as the heights.
    has_textures = path.suffix.lower() != ".ply"
    color_tolerance = math.inf if has_textures else _VERTEX_COLOR_TOLERANCE
    photos = (album or terrain.album).levelled(PHOTOS_KEPT)
    graph = terrain.graph if options.ground_only else with_stereo(terrain.graph, photos, terrain.clearance)
    if paint or not has_textures:
        photos = Album()
    mesher = Mesher(graph, options, crop, paint or camera_colors, color_tolerance, coloring, is_textured=bool(photos))
    plan = _plan(terrain, path, options, crop, bool(photos))
    detail = TextureDetail(options.texels / MeshOptions.texels, terrain.resolution / _MOST_TEXELS_A_CELL)
    if options.triangles:
        mesher = _within_budget(mesher, [window for windows in plan.values() for window in windows], options.triangles)
    count = sum(map(len, plan.values()))
    done = 0
    triangles = 0

    def pieces(windows: list[CellRectangle]) -> Iterator[Node]:
        nonlocal done, triangles
        for window in windows:
            label = "" if count == 1 else f"_{done}"
            if options.engine:
                from terrain_recon.export.meshes.game_level import level_nodes  # It is slow to import.

                nodes = level_nodes(mesher, window, photos, detail, label, shift)
            else:
                nodes = piece_nodes(textured_piece(mesher, window, photos, detail), label, shift)
            for node in nodes:
                triangles += sum(len(surface.faces) for surface in node.surfaces)
                yield node
            done += 1
            progress(done / count)

    written: list[Path] = []
    for target, windows in plan.items():
        nodes = pieces(windows)
        if first := next(nodes, None):
            drive = _drive_nodes(terrain.trajectory(), shift) if not written else []
            _write(target, itertools.chain([first], nodes, drive), offset)
            written.append(target)
    if not written:
        where = "holds too little ground for a triangle" if crop is None else "has no ground within the polygon"
        raise InputError(f"{terrain.path} {where}; `terrain-recon info` shows where the map lies.")
    files = f"{len(written)} files, {written[0]} to {written[-1]}" if len(written) > 1 else str(written[0])
    note = f"\nCoordinates are relative to the {offset_note(offset)} (x, y, z in the map frame)." if offset else ""
    return f"Wrote {files}: {triangles:,} triangles.{note}"


def convert_model(source: Path, path: Path, warn: Callable[[str], None]) -> str:
    """Write a model file in another format, in its own units, and say what was written."""
    if path.exists() and path.samefile(source):
        raise InputError(f"{path} is the input itself; name another file.")
    nodes, _ = read_model(source, warn)
    _write(path, nodes, None)
    return f"Wrote {path}: {sum(len(surface.faces) for node in nodes for surface in node.surfaces):,} triangles."


def origin_offset(terrain: StoredMap) -> Offset:
    """Return a round point amid a map that lies too far from its origin for 32-bit coordinates, or else None."""
    west, south, east, north = terrain.bounds
    if math.hypot(max(west, -east, 0), max(south, -north, 0)) <= _FAR_FROM_ORIGIN:
        return None
    x, y = (round((low + high) / 2 / _OFFSET_STEP) * _OFFSET_STEP for low, high in ((west, east), (south, north)))
    keys = terrain.graph.keys()
    tiles = ((tx * TILE_SIZE, ty * TILE_SIZE, TILE_SIZE, TILE_SIZE) for tx, ty in keys[:: len(keys) // _PROBES + 1])
    heights = np.concatenate([read_region(terrain.graph, *cells, layer="ground").height.ravel() for cells in tiles])
    return x, y, float(round(np.nanmedian(heights))) if np.isfinite(heights).any() else 0.0


def _within_budget(mesher: Mesher, windows: list[CellRectangle], budget: int) -> Mesher:
    """Return the finest mesher that makes at most `budget` triangles.

    A try stops as soon as it is over the budget, so all of them together cost about two exports.
    """

    def counts(mesher: Mesher) -> Iterator[int]:
        for window in windows:
            yield len(piece.faces) if (piece := mesher.piece(window)) else 0
            yield from (len(block.triangles) for block in mesher.structure(window))

    for coarseness in range(COARSEST + 1):
        mesher = dataclasses.replace(mesher, coarseness=coarseness)
        if all(total <= budget for total in itertools.accumulate(counts(mesher))):
            return mesher
    raise InputError(f"The map takes at least {sum(counts(mesher)):,} triangles; raise --triangles, or use --crop.")


def _plan(
    terrain: StoredMap, path: Path, options: MeshOptions, crop: Any, is_textured: bool
) -> dict[Path, list[CellRectangle]]:
    """Return the path of each file to write, with the rectangles of cells that it will hold as pieces."""
    windows = tile_windows(terrain.graph)
    step = MOST_STRIDE if options.triangles or options.engine else PATCH
    if crop is not None:
        ix, iy, columns, rows = cell_span(crop.bounds, terrain.resolution)
        box = CellRectangle(*(cell // step * step for cell in (ix, iy, ix + columns + step, iy + rows + step)))
        windows = [part for window in windows if (part := window.within(box))]
    if options.split is None:
        return {path: piece_windows(windows, options, is_textured)} if windows else {}
    side = max(round(options.split / terrain.resolution / step), 1) * step
    squares = by_square(windows, side).items()
    return {_square_path(path, f"_{x}_{y}"): piece_windows(parts, options, is_textured) for (x, y), parts in squares}


def _square_path(path: Path, label: str) -> Path:
    """Return the path for one square of a mesh that is split."""
    if path.suffix.lower() == ".sdf":  # each Gazebo model needs a folder
        name = path.absolute().parent.name if path.stem == "model" else path.stem
        return path.parent / f"{name}{label}" / "model.sdf"
    return path.with_stem(path.stem + label)


def _drive_nodes(trajectory: Floats, shift: Floats) -> list[Node]:
    """Return an empty node that moves as the vehicle did, for a camera or a model to be linked to.

    The list is empty if the map has fewer than two poses.
    """
    trajectory = trajectory[np.isfinite(trajectory).all(axis=1)]
    if len(trajectory) < 2:
        return []
    steps = np.diff(trajectory[:, 0])
    times = np.r_[0, np.cumsum(np.where((steps < 0) | (steps > _LONGEST_PAUSE), _LONGEST_PAUSE, steps))]
    times, kept = np.unique(times, return_index=True)
    positions = trajectory[kept, 1:4] - shift
    rotations = np.roll(trajectory[kept, 4:], 1, axis=1)
    rest = compose(positions[0], rotations[0], np.eye(3))
    return [
        Node("drive", rest=rest, position=AnimationTrack(times, positions), rotation=AnimationTrack(times, rotations))
    ]


def _write(path: Path, nodes: Iterable[Node], offset: Offset) -> None:
    suffix = path.suffix.lower()
    if suffix == ".sdf":
        check_model_folder(path)
    with drafted(path) as draft:
        _WRITERS[suffix](draft, nodes, offset)
