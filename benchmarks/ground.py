"""Compares the layer `ground` with the labels of SemanticKITTI and RELLIS-3D."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.figures import Figures, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.trajectories import stored_trajectory, transform_points
from benchmarks.workspace import Workspace
from terrain_recon import MapBuilder, open_map

_BAND = 0.15  # m from the layer, within which a point counts as ground
_NEAREST = 3.0  # m from the sensor
_FARTHEST = 25.0  # m


@dataclass(frozen=True)
class LabelledScan:
    """A scan with its data set's labels."""

    points: NDArray[np.float32]  # x, y, z and intensity
    is_judged: NDArray[np.bool_]
    is_ground: NDArray[np.bool_]

    @classmethod
    def read(cls, scan: Path, label_file: Path, ground: Sequence[int], left_out: Sequence[int]) -> "LabelledScan":
        points = np.fromfile(scan, np.float32).reshape(-1, 4)
        labels = np.fromfile(label_file, np.uint32) & 0xFFFF
        distance = np.hypot(points[:, 0], points[:, 1])
        is_judged = ~np.isin(labels, left_out) & (distance > _NEAREST) & (distance < _FARTHEST)
        return cls(points, is_judged, np.isin(labels, ground))


def semantic_kitti_scans(workspace: Workspace) -> list[LabelledScan]:
    """Read SemanticKITTI. Unlabelled points are left out, and so is vegetation, which takes in grass."""
    folder = workspace.find("semantickitti_00")
    return [
        LabelledScan.read(scan, folder / "labels" / f"{scan.stem}.label", ground=(9, 10, 11, 12, 17), left_out=(0, 15))
        for scan in sorted(folder.glob("velodyne/*.bin"))
    ]


def rellis_scans(workspace: Workspace) -> list[LabelledScan]:
    """Read the one scan of RELLIS-3D. Unlabelled points are left out."""
    scan = workspace.find("scans/rellis3d/*.bin")
    return [LabelledScan.read(scan, scan.with_suffix(".label"), ground=(1, 3, 10, 23, 31, 33), left_out=(0,))]


def classification_scores(scans: Sequence[LabelledScan], found: Sequence[NDArray[np.bool_]]) -> dict[str, float]:
    """Return the precision, recall and F1 of the points that were found to be ground in each scan."""
    is_judged = np.concatenate([scan.is_judged for scan in scans])
    is_ground = np.concatenate([scan.is_ground for scan in scans])[is_judged]
    is_found = np.concatenate(found)[is_judged]
    precision = 100 * float(np.mean(is_ground[is_found]))
    recall = 100 * float(np.mean(is_found[is_ground]))
    return {"precision, %": precision, "recall, %": recall, "F1, %": 2 * precision * recall / (precision + recall)}


def semantic_kitti(workspace: Workspace) -> Figures:
    """Map the scans of SemanticKITTI with the poses that come with them."""
    poses = workspace.find("semantickitti_00/poses*.txt")
    return _figures(workspace.build(poses.parent, "--trajectory", poses).path, semantic_kitti_scans(workspace))


def rellis(workspace: Workspace) -> Figures:
    """Map the one scan of RELLIS-3D."""
    scans = rellis_scans(workspace)
    path = workspace.folder / "map.terrain"
    with MapBuilder(path, overwrite=True) as builder:
        builder.add_pose(1.0, (0, 0, 0))
        builder.add_points(1.0, scans[0].points)
    return _figures(path, scans)


def _figures(path: Path, scans: Sequence[LabelledScan]) -> Figures:
    found = []
    with open_map(path) as terrain:
        for scan, pose in zip(scans, stored_trajectory(path)[1], strict=True):
            points = transform_points(pose, scan.points[:, :3])
            found.append(np.abs(points[:, 2] - terrain.heights_at(points[:, :2], "ground")) < _BAND)
    return {name: Score(value, 0.3) for name, value in classification_scores(scans, found).items()}


SECTIONS: dict[str, Section] = {"ground/semantickitti": semantic_kitti, "ground/rellis3d": rellis}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
