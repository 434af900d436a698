"""Measures how well two passes of a place meet once their loop is closed, on NCLT and in the simulated town."""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks import sequences
from benchmarks.bags import mapped_frames, sequence_bag
from benchmarks.figures import Error, Figure, Figures, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.sequences import RealSequence, load_sequence, read_kitti_poses
from benchmarks.town import METRES_A_FRAME, ON_THE_WALL, OVERLAP, distances_from_walls, town_drive
from benchmarks.trajectories import Array, relative_position, stored_trajectory, transform_points
from benchmarks.workspace import Workspace, run_command, write_bag
from terrain_recon import open_map
from terrain_recon.map.region import read_structure

_CUT = 440  # the scan of NCLT at which it is cut in two, at the far end of a spur that is driven out and back
_SPUR_END = 640
_REVISIT_SPACING = 20  # scans
_REVISIT_RADIUS = 4.0  # m
_NEIGHBOURS = 15  # scans on each side that are matched along with a revisit's own
_NCLT_ORIGIN = (276726.56, 4685961.48, 272.809)  # of `poses_optimized.txt`, in UTM 17N


def town_loop(workspace: Workspace) -> Figures:
    """Drive a loop of 2 km through the simulated town on wheel odometry, and then its first 80 m again."""
    loop = workspace.size(2000.0, 80.0)
    drive = town_drive(loop, loop + workspace.size(OVERLAP, 20.0))
    built = workspace.build(write_bag(workspace.folder / "bag", drive))
    found = stored_trajectory(built.path)[1]
    true = np.tile(np.eye(4), (len(drive.stamps), 1, 1))
    for matrix, stamp in zip(true, drive.stamps, strict=True):
        pose = drive.pose(stamp)
        matrix[:3] = np.column_stack([pose.rotation, pose.translation])
    lap = round(loop / METRES_A_FRAME)
    gaps = [
        relative_position(found, frame, frame + lap) - relative_position(true, frame, frame + lap)
        for frame in range(len(true) - lap)
    ]
    with open_map(built.path) as terrain:
        structure = read_structure(terrain.graph, 0, -200, 600, 400)  # the first 60 m, in cells
    true_from_map = true[15] @ np.linalg.inv(found[15])
    voxels = transform_points(true_from_map, structure.points + np.array([*structure.origin, 0]))
    return _gap_figures(np.array(gaps)) | {
        "loops": Figure(built.report["loops"]),
        "largest correction, m": Figure(built.report["largest_correction_m"]),
        "voxels near walls that lie off any face, %": Error(
            100 * np.mean(distances_from_walls(drive, voxels) > ON_THE_WALL), 0.1
        ),
    }


def nclt_in_halves(workspace: Workspace) -> Figures:
    """Cut NCLT in two, with wheel odometry that starts anew, and join the halves by `merge` and by `--resume`."""
    sequence = load_sequence(workspace, "nclt")
    cut = workspace.size(_CUT, len(sequence) // 2)
    first_bag = sequence_bag(workspace, sequence.part(0, cut), "wheels")
    second_bag = sequence_bag(workspace, sequence.part(cut, len(sequence)), "wheels")
    first = workspace.build(first_bag, name="resumed")
    second = workspace.build(second_bag, name="second")
    merged = workspace.folder / "merged.terrain"
    run_command("merge", first.path, second.path, "-o", merged, "--overwrite")
    resumed = workspace.build(second_bag, "--resume", name="resumed").path

    revisits_file = workspace.cached(
        f"nclt_revisits_{cut}.npy",
        lambda path: np.save(path, _revisits(sequence, cut)),
        depends_on=(Path(__file__), Path(sequences.__file__)),
    )
    revisits = np.load(revisits_file)
    figures: Figures = {}
    for way, path in (("merged", merged), ("resumed", resumed)):
        poses = np.full((len(sequence), 4, 4), np.nan)
        frames, found = mapped_frames(path, sequence)
        poses[frames] = found
        gaps = [relative_position(poses, int(row[0]), int(row[1])) - row[2:] for row in revisits]
        figures |= {f"{way}: {name}": figure for name, figure in _gap_figures(np.array(gaps)).items()}
    return figures


def nclt_with_gnss(workspace: Workspace) -> Figures:
    """Map NCLT on wheels with its own GNSS, and compare the poses with the reference in UTM, with no alignment."""
    sequence = load_sequence(workspace, "nclt")
    built = workspace.build(sequence_bag(workspace, sequence, "gnss"), "--set", "topics.gnss=/fix")
    frames, poses = mapped_frames(built.path, sequence)
    reference = read_kitti_poses(sequence.folder / "poses_optimized.txt")[frames, :3, 3] + _NCLT_ORIGIN
    errors = np.linalg.norm(poses[:, :3, 3] - reference, axis=1)
    return {
        "frames fused, %": Score(100 * len(frames) / len(sequence), 1.0),
        "from the reference, median m": Error(np.median(errors), 0.1),
        "from the reference, worst m": Error(errors.max(), 0.2),
    }


def _gap_figures(gaps: Array) -> Figures:
    lengths = 100 * np.linalg.norm(gaps, axis=1)
    return {
        "gap between the passes, median cm": Error(np.median(lengths), 1.0),
        "gap between the passes, worst cm": Error(lengths.max(), 2.0),
    }


def _revisits(sequence: RealSequence, cut: int) -> Array:
    """Return a row for each place that both halves pass: its two frames, and the later's position from the earlier.

    That position comes from a direct match of their scans, by Open3D's Generalized ICP (Segal and others, 2009).
    """
    import open3d

    registration = open3d.pipelines.registration

    def cloud_around(frame: int) -> object:
        near = range(max(frame - _NEIGHBOURS, 0), min(frame + _NEIGHBOURS + 1, len(sequence)))
        relative = np.linalg.inv(sequence.poses[frame]) @ sequence.poses
        points = np.concatenate([transform_points(relative[other], sequence.scan(other)) for other in near])
        return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)).voxel_down_sample(0.25)

    first_half = KDTree(sequence.poses[:cut, :3, 3])
    # The first scans after the cut would be matched with themselves, so they are passed over where there is room.
    start = cut + 2 * _NEIGHBOURS if len(sequence) > _SPUR_END else cut
    rows = []
    for later in range(start, min(_SPUR_END, len(sequence)), _REVISIT_SPACING):
        distance, earlier = first_half.query(sequence.poses[later, :3, 3])
        if distance < _REVISIT_RADIUS:
            source = cloud_around(later)
            target = cloud_around(earlier)
            pose = np.linalg.solve(sequence.poses[earlier], sequence.poses[later])
            for reach in (2.0, 0.5):
                pose = registration.registration_generalized_icp(source, target, reach, pose).transformation
            rows.append([earlier, later, *pose[:3, 3]])
    return np.array(rows)


SECTIONS: dict[str, Section] = {
    "loops/town": town_loop,
    "loops/nclt/halves": nclt_in_halves,
    "loops/nclt/gnss": nclt_with_gnss,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
