"""Shows kiss-icp and rko_lio beside us on each real lidar sequence, and Patchwork++ on the labelled scans.

A peer that is not installed is left out. Each runs with its defaults, and its poses are cached.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from benchmarks import bags, ground, poses, sequences
from benchmarks.bags import Aiding, simulated_imu, stamp_at
from benchmarks.sequences import RealSequence, load_sequence
from benchmarks.trajectories import Array
from benchmarks.workspace import MissingDataError, Workspace, default_cache

LIDAR_SEQUENCES = ("campus", "hall", "nclt", "kitti00", "kitti0005", "orchard")

_ENOUGH_FRAMES = 98.0  # %; a run that places fewer loses to one that does not
_TIE = 0.1  # the share by which two errors must differ for either to be called better


def kiss_icp(sequence: RealSequence) -> Array:
    """Return KISS-ICP's pose for each scan (Vizzo and others, 2023). The scans have no times, so none is deskewed."""
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.registration.max_num_threads = 1
    config.data.deskew = False
    odometry = KissICP(config)
    found = np.empty((len(sequence), 4, 4))
    for index in range(len(sequence)):
        odometry.register_frame(sequence.scan(index).astype(float), np.array([]))
        found[index] = odometry.last_pose
    return found


def rko_lio(sequence: RealSequence) -> Array:
    """Return RKO-LIO's pose for each scan (Malladi and others, 2025), or NaN where it has none.

    It takes its base frame to be level at the start. Its own way to find gravity needs a start at rest, so it is given
    the first reference pose's rotation as the mount of both sensors instead.
    """
    from rko_lio.config import LIOConfig
    from rko_lio.lio import LIO
    from rko_lio.rko_lio_pybind import InputError, RegistrationError

    odometry = LIO(LIOConfig(deskew=False, max_num_threads=1))
    mount = np.eye(4)
    mount[:3, :3] = Rotation.from_matrix(sequence.poses[0, :3, :3]).as_matrix()  # It must be exactly orthonormal.
    times, angular_velocities, specific_forces = simulated_imu(sequence)
    found = np.full((len(sequence), 4, 4), np.nan)
    fed = 0
    for index, time in enumerate(sequence.times):
        while times[fed] <= time:
            odometry.add_imu_measurement(specific_forces[fed], angular_velocities[fed], stamp_at(times[fed]), mount)
            fed += 1
        scan = sequence.scan(index)
        # As in its own pipeline, a bad scan is dropped and a failed registration ends the run.
        try:
            odometry.register_scan(scan, np.full(len(scan), stamp_at(time)), mount)
        except InputError:
            continue
        except RegistrationError:
            break
        found[index] = odometry.pose() @ mount
    return found


# Each peer's module, the aiding that it gets, and the function that runs it.
_ODOMETRY_PEERS: tuple[tuple[str, Aiding, Callable[[RealSequence], Array]], ...] = (
    ("kiss_icp", "none", kiss_icp),
    ("rko_lio", "imu", rko_lio),
)


def pose_rows(name: str, workspace: Workspace) -> Iterator[str]:
    """Yield a row for each kind of aiding, with our error, the peer's, and which is better."""
    sequence = load_sequence(workspace, name)
    for module, aiding, run in _ODOMETRY_PEERS:
        figures = poses.real(name, aiding, workspace)
        error = figures["RMS, m"].value if "RMS, m" in figures else None
        ours = (float(error or np.inf), float(figures["frames fused, %"].value or 0))
        if not importlib.util.find_spec(module):
            yield f"| {name} | {aiding} | {_cell(*ours)} | {module} is not installed | | |"
            continue
        peer = f"{module} {importlib.metadata.version(module)}"
        theirs = _error_and_share(sequence, _cached_poses(workspace, peer, sequence, run))
        better = "terrain_recon" if _rank(*ours) < _rank(*theirs) else module
        if _rank(*ours)[0] == _rank(*theirs)[0] and abs(ours[0] - theirs[0]) < _TIE * min(ours[0], theirs[0]):
            better = "neither"
        yield f"| {name} | {aiding} | {_cell(*ours)} | {peer} | {_cell(*theirs)} | {better} |"


def ground_rows(workspace: Workspace) -> Iterator[str]:
    """Yield our scores for the labelled scans, and those of Patchwork++ (Lee, Lim and Myung, 2022) on each alone."""
    sets = (
        ("SemanticKITTI", ground.semantic_kitti, ground.semantic_kitti_scans, 1.73),
        ("RELLIS-3D", ground.rellis, ground.rellis_scans, 1.2),
    )
    yield "\n| Precision, recall and F1, % | terrain_recon | Patchwork++ |\n|---|---|---|"
    for name, section, read_scans, sensor_height in sets:
        with contextlib.suppress(MissingDataError):
            ours = ", ".join(f"{figure.value:.1f}" for figure in section(workspace).values())
            theirs = "not installed"
            if importlib.util.find_spec("pypatchworkpp"):
                scans = read_scans(workspace)
                found = [_patchwork(scan.points, sensor_height) for scan in scans]
                theirs = ", ".join(f"{value:.1f}" for value in ground.classification_scores(scans, found).values())
            yield f"| {name} | {ours} | {theirs} |"


def _patchwork(points: NDArray[np.float32], sensor_height: float) -> NDArray[np.bool_]:
    import pypatchworkpp

    parameters = pypatchworkpp.Parameters()
    parameters.sensor_height = sensor_height
    segmenter = pypatchworkpp.patchworkpp(parameters)
    segmenter.estimateGround(points.astype(float))
    is_ground = np.zeros(len(points), bool)
    is_ground[segmenter.getGroundIndices()] = True
    return is_ground


def _cached_poses(
    workspace: Workspace, peer: str, sequence: RealSequence, run: Callable[[RealSequence], Array]
) -> Array:
    name = f"{peer} {sequence.folder.name} {len(sequence)}.npy"
    sources = [Path(file) for file in (__file__, bags.__file__, sequences.__file__)]
    return np.load(workspace.cached(name, lambda path: np.save(path, run(sequence)), sources))


def _error_and_share(sequence: RealSequence, found: Array) -> tuple[float, float]:
    """Return the error of the poses that are not NaN, and their percentage."""
    frames = np.flatnonzero(np.isfinite(found).all(axis=(1, 2)))
    error = poses.sequence_error(sequence, frames, found[frames]) if len(frames) else np.inf
    return error, 100 * len(frames) / len(sequence)


def _rank(error: float, percent_placed: float) -> tuple[bool, float]:
    """Return a key that sorts the better run first."""
    return percent_placed < _ENOUGH_FRAMES, error


def _cell(error: float, percent_placed: float) -> str:
    return f"{error:.2f}" + (f", on {percent_placed:.0f}% of the scans" if percent_placed < _ENOUGH_FRAMES else "")


def main(data: Path, names: Sequence[str] = (), cache: Path | None = None, quick: bool = False) -> None:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), data.resolve(), cache or default_cache(), quick)
        rows = ["| Sequence | Aiding | terrain_recon, RMS m | Peer | Its RMS, m | Better |\n|---|---|---|---|---|---|"]
        for name in LIDAR_SEQUENCES:
            if not names or name in names:
                with contextlib.suppress(MissingDataError):
                    rows += pose_rows(name, workspace)
        if not names or "ground" in names:
            rows += ground_rows(workspace)
    print("\n".join(rows))  # The peers log to standard output, so the tables come last.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(LIDAR_SEQUENCES)} or ground; default all")
    parser.add_argument("--data", type=Path, required=True, help="a folder of real data; see docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.names) - {*LIDAR_SEQUENCES, "ground"}:
        parser.error(f"There is no sequence {min(unknown)}.")
    main(options.data, options.names)
