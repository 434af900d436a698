"""Measures how true the poses in a built map are, on simulated drives and on real sequences."""

import dataclasses
import math
import sys
from functools import partial

import numpy as np

from benchmarks.bags import Aiding, mapped_frames, sequence_bag, wheel_odometry
from benchmarks.figures import Error, Figure, Figures, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.sequences import RealSequence, load_sequence
from benchmarks.streets import driven_path
from benchmarks.trajectories import Array, absolute_trajectory_error, stored_trajectory
from benchmarks.workspace import BuiltMap, CommandError, Workspace, write_bag
from terrain_recon.messages.types import SECOND
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import LEVEL_WHEELS, WHEELS, Leg, Scenario

_LIDAR = Scenario(sensor="lidar", points=16_000)
_SIMULATED = {
    "street/true": dataclasses.replace(_LIDAR, terrain="street"),
    "hills/true": _LIDAR,
    "town/wheels": dataclasses.replace(_LIDAR, terrain="town", errors=WHEELS),
    "hills/level-wheels-and-imu": dataclasses.replace(_LIDAR, errors=LEVEL_WHEELS, imu=True),
    "corridor/wheels": dataclasses.replace(_LIDAR, terrain="corridor", errors=WHEELS),
}
_NO_POSES = ("--set", "topics.pose=none")
_UNCERTAIN = (
    (_SIMULATED["town/wheels"], ()),
    (_SIMULATED["town/wheels"], _NO_POSES),
    (_SIMULATED["hills/level-wheels-and-imu"], ()),
    (_SIMULATED["hills/level-wheels-and-imu"], _NO_POSES),
    (_SIMULATED["corridor/wheels"], ()),
)
_FRAMES_IN_10_M = 20  # at 5 m/s and 10 Hz
_REAL: dict[str, tuple[Aiding, ...]] = {
    "campus": ("none", "imu"),
    "hall": ("own", "none"),
    "nclt": ("wheels", "imu"),
    "kitti00": ("none",),
    "kitti0005": ("none",),
    "orchard": ("wheels", "own", "imu"),
    "stereo1": ("none", "own"),
    "stereo2": ("none", "own"),
    "kitchen": ("none", "own"),
}
_SEGWAY = [(-0.35, -0.35), (0.35, -0.35), (0.35, 0.35), (-0.35, 0.35)]  # m, the footprint of NCLT's vehicle


def simulated(scenario: Scenario, workspace: Workspace) -> Figures:
    """Map a simulated drive of 100 m, and compare its poses with the true ones."""
    drive = Drive(dataclasses.replace(scenario, legs=(Leg(workspace.size(20.0, 1.5), 5.0),)))
    built = workspace.build(write_bag(workspace.folder / "bag", drive))
    stamps, poses = stored_trajectory(built.path)
    found = poses[:, :3, 3]
    true = np.array([drive.pose(round(stamp * SECOND)).translation for stamp in stamps])
    figures = _run_figures(built, len(stamps) / len(drive.stamps))
    if not scenario.errors.from_origin:
        return figures | {"moved by at most, cm": Error(100 * np.linalg.norm(found - true, axis=1).max(), 0.5)}
    readings = list(drive.readings())
    given = np.array([reading.position for reading in readings])
    true_at_readings = np.array([drive.pose(reading.stamp).translation for reading in readings])
    return figures | {
        "RMS as given, cm": Figure(100 * absolute_trajectory_error(given, true_at_readings)),
        "RMS, cm": Error(100 * absolute_trajectory_error(found, true), 1.0),
    }


def stated_uncertainty(workspace: Workspace) -> Figures:
    """Compare the errors over each 10 m of simulated drives with the standard deviation that each report states."""
    errors: list[float] = []
    sigmas = []
    for scenario, options in _UNCERTAIN:
        drive = Drive(dataclasses.replace(scenario, legs=(Leg(workspace.size(12.0, 2.5), 5.0),)))
        built = workspace.build(write_bag(workspace.folder / f"bag{len(errors)}", drive), *options)
        stamps, poses = stored_trajectory(built.path)
        true = [drive.pose(round(stamp * SECOND)) for stamp in stamps]
        for first in range(len(poses) - _FRAMES_IN_10_M):
            last = first + _FRAMES_IN_10_M
            step = (np.linalg.inv(poses[first]) @ poses[last])[:3, 3]
            errors.append(math.dist(step, (true[first].inverse() @ true[last]).translation))
            sigmas.append(built.report["quality"]["error_m"]["over_10_m"])
    ratios = np.array(errors) / sigmas
    return {
        "errors within 3 sigma, %": Score(100 * float(np.mean(ratios <= 3)), 2.0),
        "sigma over RMS error": Error(float(np.mean(ratios**2) ** -0.5), 0.3),
    }


def real(name: str, aiding: Aiding, workspace: Workspace) -> Figures:
    """Map a real sequence with one kind of aiding, and compare its poses with the sequence's reference."""
    sequence = load_sequence(workspace, name)
    try:
        built = workspace.build(sequence_bag(workspace, sequence, aiding))
    except CommandError as error:
        print(f"{name} with {aiding} gives no map: {error}")
        return {"frames fused, %": Score(0.0, 1.0)}
    frames, poses = mapped_frames(built.path, sequence)
    figures = _run_figures(built, len(frames) / len(sequence))
    figures["RMS, m"] = Error(sequence_error(sequence, frames, poses), 0.02)
    if aiding == "own":
        moved = (poses[:, :3, 3] - sequence.poses[frames, :3, 3]) * _compared_axes(sequence)
        figures["moved by at most, m"] = Error(np.linalg.norm(moved, axis=1).max(), 0.03)
    if aiding == "wheels":
        every_frame = np.arange(len(sequence))
        figures["RMS as given, m"] = Figure(sequence_error(sequence, every_frame, wheel_odometry(sequence)))
    if name == "nclt" and aiding == "wheels":
        figures |= driven_path(built.path, _SEGWAY, workspace)
    return figures


def sequence_error(sequence: RealSequence, frames: np.ndarray, poses: Array) -> float:
    """Return the absolute trajectory error of the poses that were found for these frames."""
    axes = _compared_axes(sequence)
    return absolute_trajectory_error(poses[:, :3, 3] * axes, sequence.poses[frames, :3, 3] * axes)


def _compared_axes(sequence: RealSequence) -> Array:
    return np.array([1.0, 1.0, 1.0 if sequence.has_altitude else 0.0])


def _run_figures(built: BuiltMap, share_fused: float) -> Figures:
    """Return what every run reports. The verdict is not judged, since `poor` is right for a poor map."""
    return {
        "frames fused, %": Score(100 * share_fused, 1.0),
        "quality": Figure(built.report["quality"]["verdict"]),
        "loops": Figure(built.report["loops"]),
    }


SECTIONS: dict[str, Section] = {
    **{f"poses/simulated/{name}": partial(simulated, scenario) for name, scenario in _SIMULATED.items()},
    "poses/simulated/uncertainty": stated_uncertainty,
    **{f"poses/{name}/{aiding}": partial(real, name, aiding) for name, kinds in _REAL.items() for aiding in kinds},
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
