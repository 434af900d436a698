"""Writes a map in the format that a file's suffix names. Each writer is imported only when it is needed."""

import copy
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from terrain_recon.config import exports
from terrain_recon.config.exports import ExportOptions
from terrain_recon.config.film import MESH_SUFFIXES, MeshOptions
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import InputError
from terrain_recon.export.rasters.cutout import Cutout, Progress
from terrain_recon.files.outputs import check_output
from terrain_recon.files.writing import drafted
from terrain_recon.map.album import Album
from terrain_recon.map.compressed_tiles import for_rereading
from terrain_recon.map.terrain_map import StoredMap

_MESH_COLORINGS = dict.fromkeys(("color", "photo"), "camera") | dict.fromkeys(
    ("relief", *exports.HEIGHT_LAYERS), "height"
)


def export_map(
    terrain: StoredMap,
    path: Path,
    options: ExportOptions,
    mesh: MeshOptions,
    vehicle: VehicleSettings,
    crop: BaseGeometry | None = None,
    progress: Progress = lambda _: None,
    album: Album | None = None,
) -> str:
    """Write the map, or its part within `crop`, and return the text for the user.

    A mesh is textured from `album`, if one is given, in place of the map's own photos.
    """
    check_request(path, options, mesh)
    suffix = path.suffix.lower()
    if album is not None and (
        suffix not in MESH_SUFFIXES or suffix == ".ply" or options.layer not in (None, "color", "photo")
    ):
        raise InputError("--photos textures a .glb, .obj, .ase or .sdf mesh; leave it out here.")
    if options.altitude is not None:
        terrain = copy.copy(terrain)
        terrain.graph = terrain.graph.at_level(options.altitude)
    if suffix == ".tum":
        if crop is not None:
            raise InputError("A trajectory is written whole; leave out --crop.")
        return _write_trajectory(terrain, path)
    if suffix in (*MESH_SUFFIXES, *exports.NAV2_SUFFIXES, ".html"):
        terrain = for_rereading(terrain)
    if suffix in MESH_SUFFIXES:
        from terrain_recon.export.layer_colors import RecoloredGraph
        from terrain_recon.export.meshes.export import export_mesh
        from terrain_recon.export.rasters.layers import LayerReader

        coloring = _MESH_COLORINGS.get(options.layer or "color")
        layer = LayerReader(terrain.graph, options.layer or "color", vehicle)
        paint = None if coloring == "camera" else layer.paint
        if layer.own_colors:
            terrain = copy.copy(terrain)
            terrain.graph = RecoloredGraph(terrain.graph, layer.name, layer.own_colors)
            paint = LayerReader(terrain.graph, "color").paint
            coloring = "camera"
        return export_mesh(
            terrain,
            path,
            mesh,
            crop=crop,
            paint=paint,
            coloring=coloring or "intensity",
            progress=progress,
            album=album,
        )
    cutout = Cutout.of(terrain, crop, None if options.crs is None else str(options.crs))
    if suffix in exports.RASTER_SUFFIXES:
        from terrain_recon.export.rasters.formats import export_raster

        return export_raster(cutout, path, options, vehicle, mesh.split, progress)
    if suffix in exports.POINT_SUFFIXES:
        from terrain_recon.export.points import write_points

        return write_points(cutout, options.fill, mesh.ground_only, path, progress)
    if suffix == ".geojson":
        from terrain_recon.export.contours import write_contours

        return write_contours(cutout, options.interval or exports.CONTOUR_INTERVAL, options.fill_size, path, progress)
    from terrain_recon.export.web.page import write_page

    return write_page(cutout, vehicle, mesh.ground_only, path, progress)


def check_request(path: Path, options: ExportOptions, mesh: MeshOptions) -> None:
    """Raise an InputError if the options do not suit the format, or if the file cannot be written."""
    options.check(path)
    suffix = path.suffix.lower()
    if (mesh.smooth or mesh.triangles) and suffix not in MESH_SUFFIXES:
        flag = "--smooth" if mesh.smooth else "--triangles"
        raise InputError(f"{flag} makes a mesh; end the file's name in one of {', '.join(MESH_SUFFIXES)}.")
    if mesh.engine and suffix != ".glb":
        raise InputError("--engine makes a level in glTF; end the file's name in .glb.")
    if mesh.ground_only and suffix in exports.RASTER_SUFFIXES:
        raise InputError("--ground-only is for meshes, points and the page; for a raster, use --layer ground.")
    if mesh.split and suffix not in (*exports.RASTER_SUFFIXES, *MESH_SUFFIXES):
        raise InputError(f"--split is for rasters and meshes; for a part of a {suffix} file, use --crop.")
    check_output(path)


def _write_trajectory(terrain: StoredMap, path: Path) -> str:
    from terrain_recon.geometry.transform import Transform
    from terrain_recon.messages.types import StampedPose
    from terrain_recon.recordings.tum import tum_line

    rows = terrain.trajectory()
    if not len(rows):
        raise InputError(f"{terrain.path} holds no trajectory.")
    with drafted(path) as draft, draft.open("w") as file:
        for row in rows:
            stamp = round(row[0] * 1e6) * 1000  # a float holds a calendar time to the microsecond
            file.write(tum_line(StampedPose(stamp, Transform.from_quaternion(row[1:4], row[4:]))))
    return f"Wrote {path}: {len(rows):,} poses"
