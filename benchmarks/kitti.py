"""Measures the maps of KITTI's streets: their sharpness, heights, mesh and colours, and stereo against the lidar."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from numpy.typing import NDArray
from scipy.spatial import KDTree

from benchmarks.bags import Aiding, mapped_frames, sequence_bag
from benchmarks.figures import Error, Figure, Figures, Score
from benchmarks.kitti_raw import DRIVE_0005, LASER_ALONE, STEREO, RawDrive
from benchmarks.scoring import Section, run_sections
from benchmarks.sequences import load_sequence
from benchmarks.streets import SCAN_RANGE, PlacedScan, StreetReference, driven_path, megabytes_a_hectare
from benchmarks.trajectories import Array, stored_trajectory, transform_points
from benchmarks.workspace import Workspace, run_command
from terrain_recon import open_map

_CAR_AROUND_INS = [(-1.0, -0.9), (3.0, -0.9), (3.0, 0.9), (-1.0, 0.9)]  # m
_CAR_AROUND_LIDAR = [(-1.8, -0.9), (2.2, -0.9), (2.2, 0.9), (-1.8, 0.9)]  # m
_STREET_SCANS = 160  # of KITTI 00
_STEREO_SECONDS = (4.1, 6.55)  # pairs 40 to 63 of drive 0005
_VOXEL = 0.1  # m
MATCH = 0.15  # m between a point and the mesh
_SAMPLES = 600  # on each square metre of mesh
_PHOTOS = 10


def street_0005(workspace: Workspace) -> Figures:
    """Map drive 0005 with default settings, and judge the map and its exported mesh by the scans and the photos."""
    drive = RawDrive(workspace.find(DRIVE_0005))
    built = workspace.build(drive.folder, *workspace.size((), ("--end", "1.5")))
    stamps, poses = stored_trajectory(built.path)
    with open_map(built.path) as terrain:
        ins_poses = drive.ins_poses(str(terrain.crs))[: len(poses)]
    scans = drive.placed_scans(stamps, poses)
    reference = StreetReference(list(scans.values()))
    samples, colors = mesh_samples(built.path, lambda points: reference.in_corridor[reference.squares_of(points)])
    mesh = KDTree(samples, balanced_tree=False)
    gain = _sharpness(list(scans.values())) / _sharpness(list(drive.placed_scans(stamps, ins_poses).values()))
    return {
        "scans fused": Score(len(poses), 0),
        "quality": Figure(built.report["quality"]["verdict"]),
        "sharpness over the INS's": Score(gain, 0.03),
        "farthest from the INS, m": Figure(np.linalg.norm((poses - ins_poses)[:, :3, 3], axis=1).max()),
        **reference.height_figures(built.path),
        **driven_path(built.path, _CAR_AROUND_INS, workspace),
        "file, MB a hectare": Error(megabytes_a_hectare(built.path), 0.5),
        "mesh: F-score at 15 cm": Score(_f_score(mesh, list(scans.values()), reference), 0.005),
        **_color_figures(mesh, colors, drive, scans, poses, reference),
    }


def street_00(aiding: Aiding, workspace: Workspace) -> Figures:
    """Map the first 160 scans of KITTI 00, and judge the map by them."""
    sequence = load_sequence(workspace, "kitti00").part(0, _STREET_SCANS)
    built = workspace.build(sequence_bag(workspace, sequence, aiding))
    scans = []
    for frame, pose in zip(*mapped_frames(built.path, sequence), strict=True):
        points = sequence.scan(frame)
        is_near = np.hypot(points[:, 0], points[:, 1]) < SCAN_RANGE
        scans.append(PlacedScan(pose[:3, 3], transform_points(pose, points[is_near])))
    return {
        **StreetReference(scans).height_figures(built.path),
        **driven_path(built.path, _CAR_AROUND_LIDAR, workspace),
        "file, MB a hectare": Error(megabytes_a_hectare(built.path), 0.5),
    }


def stereo_against_lidar(workspace: Workspace) -> Figures:
    """Compare the ground of 24 stereo pairs with that of their scans, less the two maps' common offset."""
    drive = workspace.find(DRIVE_0005)
    start, end = _STEREO_SECONDS
    span = ("--start", start, "--end", workspace.size(end, start + 0.5))
    stereo = workspace.build(drive, *span, *STEREO, name="stereo")
    lidar = workspace.build(drive, *span, *LASER_ALONE, name="lidar")
    with open_map(stereo.path) as ours, open_map(lidar.path) as reference:
        region = ours.region(layer="ground")
        places = np.stack(np.meshgrid(*region.centers()), axis=-1)[region.measured]
        differences = region.height[region.measured] - reference.heights_at(places, "ground")
        aside = KDTree(ours.trajectory()[:, 1:3]).query(places)[0]
    offset = np.nanmedian(differences)
    errors = 100 * np.abs(differences - offset)
    figures: Figures = {
        "pairs fused": Score(stereo.report["frames"]["fused"], 0),
        "common offset, cm": Figure(100 * offset),
    }
    for near, far in ((0, 10), *pairwise((0, 5, 10, 15, 20))):
        band = errors[(aside >= near) & (aside < far)]
        figures[f"{near} to {far} m from the track: median, cm"] = Error(np.nanmedian(band), 0.5)
        figures[f"{near} to {far} m from the track: p90, cm"] = Error(np.nanpercentile(band, 90), 1.0)
    return figures


def voxel_keys(points: Array) -> NDArray[np.int64]:
    """Number the 0.1 m voxels of 3D points, or the columns of 2D ones. Numbers repeat only after 100 km."""
    index = np.floor(points / _VOXEL).astype(np.int64)
    return np.ravel_multi_index(tuple(index.T), (2**20,) * points.shape[1], mode="wrap")


def _sharpness(scans: Sequence[PlacedScan]) -> float:
    """Return how many scans hit the column of a typical hit that lies 1 to 2.2 m high. Better poses raise it."""
    columns = [np.unique(voxel_keys(scan.points[(scan.heights > 1) & (scan.heights < 2.2), :2])) for scan in scans]
    hits = np.unique(np.concatenate(columns), return_counts=True)[1]
    return float(np.average(hits, weights=hits))


def mesh_samples(path: Path, is_wanted: Callable[[Array], NDArray[np.bool_]]) -> tuple[Array, Array]:
    """Export a map as glTF, and return points in the map's frame that are spread evenly over it, with their sRGB."""
    file = path.with_suffix(".glb")
    printed = run_command("export", path, file)
    found = re.search(r"offset (-?[\d.]+) (-?[\d.]+) (-?[\d.]+)", printed)
    offset = np.array(found.groups(), float) if found else np.zeros(3)
    z_up_from_y_up = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))
    scene = trimesh.load_scene(file, process=False)
    random = np.random.default_rng(0)
    samples = []
    colors = []
    for node in scene.graph.nodes_geometry:
        placement, name = scene.graph[node]
        mesh = scene.geometry[name]
        if not isinstance(mesh, trimesh.Trimesh):
            continue
        vertices = transform_points(z_up_from_y_up @ placement, mesh.vertices) + offset
        areas = np.where(is_wanted(vertices[mesh.faces].mean(axis=1)), mesh.area_faces, 0)
        faces = mesh.faces.repeat(random.poisson(_SAMPLES * areas), axis=0)
        if len(faces):
            barycentric = random.dirichlet(np.ones(3), len(faces))
            samples.append(np.einsum("nc,ncx->nx", barycentric, vertices[faces]))
            colors.append(_colors_on(mesh, faces, barycentric))
    return np.concatenate(samples), np.concatenate(colors)


def _colors_on(mesh: trimesh.Trimesh, faces: NDArray[np.int64], barycentric: Array) -> Array:
    """Return the sRGB at one place in each face, from the texture or else from glTF's linear vertex colours."""
    visual: Any = mesh.visual
    if visual.kind != "texture":
        linear = np.asarray(visual.vertex_colors)
    elif visual.uv is not None and visual.material.baseColorTexture is not None:
        uv = np.einsum("nc,ncx->nx", barycentric, visual.uv[faces])
        return trimesh.visual.uv_to_color(uv, visual.material.baseColorTexture)[:, :3].astype(float)
    else:
        linear = np.asarray(visual.vertex_attributes.get("color", np.ones((len(mesh.vertices), 3))))
    full_scale = np.iinfo(linear.dtype).max if np.issubdtype(linear.dtype, np.integer) else 1
    blended = np.einsum("nc,ncx->nx", barycentric, linear[faces, :3] / full_scale)
    return 255 * blended ** (1 / 2.2)


def _f_score(mesh: KDTree, scans: Sequence[PlacedScan], reference: StreetReference) -> float:
    """Return the F-score of the mesh against the scans, for what stayed and is 0.3 to 2 m over the road.

    The measure is that of Knapitsch and others, "Tanks and Temples", 2017.
    """

    def is_judged(points: Array) -> NDArray[np.bool_]:
        squares = reference.squares_of(points)
        heights = points[:, 2] - reference.road[squares]
        return reference.in_corridor[squares] & (heights > 0.3) & (heights < 2.0)

    points = np.concatenate([scan.points for scan in scans])
    squares = reference.squares_of(points)
    is_traffic = reference.is_open[squares] & (points[:, 2] - reference.road[squares] > 0.25)
    points = points[~is_traffic]
    _, first, counts = np.unique(voxel_keys(points), return_index=True, return_counts=True)
    voxels = points[first]
    solid = voxels[(counts >= 5) & is_judged(voxels)]
    to_scans = KDTree(voxels).query(mesh.data[is_judged(mesh.data)], distance_upper_bound=MATCH)[0]
    to_mesh = mesh.query(solid, distance_upper_bound=MATCH)[0]
    precision = np.mean(to_scans < MATCH)
    recall = np.mean(to_mesh < MATCH)
    return float(2 * precision * recall / (precision + recall))


def _color_figures(
    mesh: KDTree, colors: Array, drive: RawDrive, scans: dict[int, PlacedScan], poses: Array, reference: StreetReference
) -> Figures:
    """Compare the mesh's colour with ten photos at their scans' returns. Where there is no mesh, it counts as grey."""
    margin = len(poses) // 8
    frames = [frame for frame in scans if margin <= frame < len(poses) - margin and drive.photo_file(frame).exists()]
    colors_or_grey = np.vstack([colors, np.full(3, 128.0)])  # a query that finds nothing gives the index past the end
    errors: dict[str, list[Array]] = {"road": [], "upright things": []}
    for frame in frames[:: max(len(frames) // _PHOTOS, 1)]:
        points, pixels = drive.seen_in_photo(frame, poses[frame], scans[frame].points)
        squares = reference.squares_of(points)
        heights = points[:, 2] - reference.road[squares]
        differences = colors_or_grey[mesh.query(points, distance_upper_bound=MATCH)[1]] - pixels
        is_open = reference.is_open[squares]
        errors["road"].append(differences[is_open & (heights < 0.1)])
        errors["upright things"].append(differences[reference.in_corridor[squares] & ~is_open & (heights > 0.4)])
    figures: Figures = {}
    for kind, parts in errors.items():
        mean_square = np.mean(np.concatenate(parts) ** 2) if parts else np.nan
        figures[f"mesh: PSNR on {kind}, dB"] = Score(10 * np.log10(255**2 / mean_square), 0.2)
    return figures


SECTIONS: dict[str, Section] = {
    "kitti/kitti0005": street_0005,
    "kitti/kitti00/own": partial(street_00, "own"),
    "kitti/kitti00/none": partial(street_00, "none"),
    "kitti/stereo": stereo_against_lidar,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
