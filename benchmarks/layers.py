"""Measures users' own layers: their classes against real labels, a costmap of a meadow, and what a layer costs."""

import dataclasses
import shutil
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks import meadow
from benchmarks.figures import Figure, Figures, Rank, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.trajectories import stored_trajectory, transform_points
from benchmarks.workspace import Workspace
from terrain_recon import MapBuilder, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.messages.inputs import LayerInput
from terrain_recon.messages.types import Calibration, Decoded, Picture
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs

_FROM_FIELD = {"layers.cover.field": "label", "layers.cover.kind": "class"}
_FROM_IMAGE = {"layers.cover.topic": "/labels", "layers.cover.kind": "class"}
_AHEAD = (0.3, 0, -0.1, -np.pi / 2, 0, -np.pi / 2)  # The mount of a camera that looks ahead.
_FARTHEST = 25.0  # m from the sensor
_UNLABELLED = 0
_MOVING = 8  # SemanticKITTI's motorcyclist
_KITTI_CLASSES = 20
_RELLIS_DISTORTION = (-0.134313, -0.025905, 0.002181, 0.00084, 0.0)


def _read_scan(file: Path, label_file: Path) -> tuple[NDArray[np.float32], NDArray[np.integer]]:
    return np.fromfile(file, np.float32).reshape(-1, 4), np.fromfile(label_file, np.uint32) & 0xFFFF


def semantic_kitti(workspace: Workspace) -> Figures:
    """Map all scans with the labels of every second one, and look up the static points of the others."""
    clean = _agreement_of_other_scans(workspace, wrong=0.0)
    noisy = _agreement_of_other_scans(workspace, wrong=0.2)
    return {"own label, %": Score(clean, 0.3), "own label with a fifth of the labels wrong, %": Score(noisy, 0.3)}


def _agreement_of_other_scans(workspace: Workspace, wrong: float) -> float:
    poses = workspace.find("semantickitti_00/poses*.txt")
    files = sorted(poses.parent.glob("velodyne/*.bin"))
    scans = [_read_scan(file, poses.parent / "labels" / f"{file.stem}.label") for file in files]
    folder = workspace.folder / f"wrong_{wrong}"
    shutil.copytree(poses.parent / "velodyne", folder / "velodyne", dirs_exist_ok=True)
    (folder / "labels").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for file, (_, labels) in zip(files[::2], scans[::2], strict=True):
        others = (labels + random.integers(1, _KITTI_CLASSES, len(labels))) % _KITTI_CLASSES
        given = np.where(random.random(len(labels)) < wrong, others, labels)
        given.astype("<u4").tofile(folder / "labels" / f"{file.stem}.label")
    options = [f"--set={key}={value}" for key, value in _FROM_FIELD.items()]
    path = workspace.build(folder, "--trajectory", poses, *options, name=folder.name).path
    agrees = []
    with open_map(path) as terrain:
        for (points, labels), pose in zip(scans[1::2], stored_trajectory(path)[1][1::2], strict=True):
            is_judged = ~np.isin(labels, (_UNLABELLED, _MOVING)) & (np.linalg.norm(points[:, :3], axis=1) < _FARTHEST)
            agrees.append(terrain.layer_at("cover", transform_points(pose, points[is_judged, :3])) == labels[is_judged])
    return 100 * float(np.concatenate(agrees).mean())


def rellis(workspace: Workspace) -> Figures:
    """Project the label image through the map of its one scan, and compare with the scan's labels in view."""
    folder = workspace.find("rellis3d/transforms.yaml").parent
    points, labels = _read_scan(folder / "000104.bin", folder / "000104.label")
    image = np.asarray(Image.open(next(folder.glob("frame*.png"))))
    fx, fy, cx, cy = intrinsics = np.loadtxt(folder / "camera_info.txt")
    (mount,) = yaml.safe_load((folder / "transforms.yaml").read_text()).values()
    rotation = Rotation.from_quat([mount["q"][axis] for axis in "xyzw"])
    position = [mount["t"][axis] for axis in "xyz"]
    settings = {"layers.cover.kind": "class", "mounts.camera": [*position, *rotation.as_euler("xyz")]}
    path = workspace.folder / "map.terrain"
    with MapBuilder(path, settings, overwrite=True) as builder:
        builder.add_pose(1.0, (0, 0, 0))
        builder.add_points(1.0, points)
        builder.add_layer_image(1.0, "cover", image, intrinsics, "camera", _RELLIS_DISTORTION)

    seen = rotation.inv().apply(points[:, :3] - position)
    is_ahead = (np.abs(seen[:, :2]).max(axis=1) < seen[:, 2] / 2) & points[:, :3].any(axis=1) & (labels != _UNLABELLED)
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    pixels = cv2.projectPoints(seen[is_ahead], np.zeros(3), np.zeros(3), matrix, np.array(_RELLIS_DISTORTION))[0]
    columns, rows = np.rint(pixels[:, 0]).astype(int).T
    in_view = (rows >= 0) & (rows < image.shape[0]) & (columns >= 0) & (columns < image.shape[1])
    truth = labels[is_ahead][in_view]
    with open_map(path) as terrain:
        found = terrain.layer_at("cover", points[is_ahead][in_view, :3])
    return {
        "agreement through the map, %": Score(100 * float(np.mean(found == truth)), 0.5),
        "points with no class in the map, %": Figure(100 * float(np.isnan(found).mean())),
        "agreement of the points projected directly, %": Figure(
            100 * float(np.mean(image[rows[in_view], columns[in_view]] == truth))
        ),
    }


def meadow_costmap(workspace: Workspace) -> Figures:
    """Drive over the simulated meadow with each kind of source, and plan a way over its last costmap."""
    messages = list(meadow.Meadow().messages())
    figures: Figures = {}
    for source, values in (("field", meadow.FROM_FIELD), ("image", meadow.FROM_IMAGE)):
        found = meadow.judge(*meadow.live_costmap(messages, values))
        figures |= {
            f"{source}: a way to the goal": Rank("found" if found.has_way else "none", ("found", "none")),
            f"{source}: its distance from the rock, m": Score(found.from_rock, 0.4),
            f"{source}: its distance from the pond, m": Score(found.from_pond, 0.1),
            f"{source}: grass that is passable, %": Score(100 * found.open_grass, 2),
            f"{source}: pond that blocks, %": Score(100 * found.blocked_pond, 2),
            f"{source}: the rock's bare top that blocks, %": Score(100 * found.blocked_rock, 10),
        }
    return figures


def cost(workspace: Workspace) -> Figures:
    """Map SemanticKITTI in turn with no layer, with its labels, and with a label image for each scan."""
    poses = workspace.find("semantickitti_00/poses*.txt")
    plain = Settings().updated(
        {"pose.trajectory": str(poses), "position.correction": "always", "mounts.camera": _AHEAD}
    )
    choices = {"plain": plain, "field": plain.updated(_FROM_FIELD), "image": plain.updated(_FROM_IMAGE)}
    paths = {name: workspace.folder / f"{name}.terrain" for name in choices}
    rounds = [
        {name: _seconds_to_map(poses.parent, settings, paths[name]) for name, settings in choices.items()}
        for _ in range(workspace.size(10, 1) + 1)
    ][1:]  # The first round loads the kernels.
    figures: Figures = {}
    for name in ("field", "image"):
        ratio = sum(seconds[name] for seconds in rounds) / sum(seconds["plain"] for seconds in rounds)
        figures[f"{name}: more time for a scan, %"] = Figure(round(100 * (ratio - 1)))
        ratio = paths[name].stat().st_size / paths["plain"].stat().st_size
        figures[f"{name}: more bytes in the file, %"] = Figure(100 * (ratio - 1))
    return figures


def _seconds_to_map(folder: Path, settings: Settings, path: Path) -> float:
    """Return the processor time from the messages to the fused scans."""
    has_images = any(layer.topic for layer in settings.layers)
    with open_recording(folder, print, settings) as recording:
        inputs = select_inputs(recording.topics, settings, is_live=True)
        messages = list(recording.read(inputs.topics))
    if has_images:
        inputs = dataclasses.replace(inputs, layers=(LayerInput("cover", None, "/labels", "/camera_info"),))
        image = np.random.default_rng(0).integers(0, _KITTI_CLASSES, (5, 18), np.uint8).repeat(75, 0).repeat(69, 1)
        projection = np.array([[720.0, 0, 620, 0], [0, 720, 187, 0], [0, 0, 1, 0]])
        for stamp in [message.received for message in messages if message.topic in inputs.clouds]:
            messages.append(Decoded("/camera_info", Calibration.ideal(stamp, "camera", (1242, 375), projection), stamp))
            messages.append(Decoded("/labels", Picture(stamp, "camera", image, "mono8"), stamp))
        messages.sort(key=lambda message: message.received)
    pipeline = Pipeline(settings, inputs, path, overwrite=True)
    began = time.thread_time()
    for message in messages:
        pipeline.feed(message)
    pipeline.finish()
    seconds = time.thread_time() - began
    pipeline.finish(whole=True)
    pipeline.close()
    return seconds


SECTIONS: dict[str, Section] = {
    "layers/semantickitti": semantic_kitti,
    "layers/rellis3d": rellis,
    "layers/meadow": meadow_costmap,
    "layers/cost": cost,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
