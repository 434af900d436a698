"""How true the tracker's poses are, before any loop is closed: on simulated drives, and on KITTI 00 beside kiss-icp."""

import argparse
import dataclasses
import importlib.util
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pypcd4 import PointCloud
from scipy.spatial.transform import Rotation

from benchmarks.common import show
from terrain_recon.config.settings import Settings
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, Decoded, Incoming
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.sensors.frames import PosedFrame
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import LEVEL_WHEELS, WHEELS, Scenario

Array = NDArray[np.float64]

_LIDAR = Scenario(sensor="lidar", points=16_000)
_DRIVES = {
    "street, true poses": dataclasses.replace(_LIDAR, terrain="street"),
    "hills, true poses": _LIDAR,
    "town, wheels": dataclasses.replace(_LIDAR, terrain="town", errors=WHEELS),
    "hills, level wheels and an IMU": dataclasses.replace(_LIDAR, errors=LEVEL_WHEELS, imu=True),
    "corridor, wheels": dataclasses.replace(_LIDAR, terrain="corridor", errors=WHEELS),
}
_KITTI_PERIOD, _KEY_FRAME_STEP = 0.104, 2.0  # s; m, summed over the axes


def tracked(messages: Iterable[Incoming], inputs: Inputs) -> Iterator[tuple[PosedFrame, PosedFrame]]:
    """Each frame as navigation placed it, and as the tracker did."""
    settings = Settings().updated({"heading.correction": "never"})
    front, tracker = Synchronizer(settings, lambda text: None), Odometry(settings, print)
    front.use_inputs(inputs)

    def frames() -> Iterator[PosedFrame]:
        for message in messages:
            yield from front.feed(message)
        yield from front.finish()

    for placed in frames():
        if isinstance(estimate := tracker.estimate(placed), OdometryEstimate):
            tracker.commit(estimate)
            yield placed, estimate.frame


def rms_after_fit(positions: Array, reference: Array) -> float:
    ours, theirs = positions - positions.mean(axis=0), reference - reference.mean(axis=0)
    return float(Rotation.align_vectors(theirs, ours)[1] / np.sqrt(len(ours)))


def simulated() -> dict[str, float]:
    figures = {}
    for name, scenario in _DRIVES.items():
        drive = Drive(scenario)
        rows = [
            [pose.translation for pose in (placed.body, refined.body, drive.pose(placed.frame.stamp))]
            for placed, refined in tracked(drive, drive.inputs)
        ]
        told, found, true = np.swapaxes(rows, 0, 1)
        if scenario.errors.from_origin:
            figures[f"{name}: as told, RMS cm"] = 100 * rms_after_fit(told, true)
            figures[f"{name}: tracked, RMS cm"] = 100 * rms_after_fit(found, true)
        else:
            figures[f"{name}: moved by at most, cm"] = 100 * float(np.linalg.norm(found - true, axis=1).max())
    return figures


def kitti_00(folder: Path, most: int | None) -> dict[str, float]:
    """The set keeps a scan whenever its own odometry has moved on, so that tells which frames they are."""
    odometry, truth = (
        np.loadtxt(folder / f"trajectory/{name}.txt")[:, 3::4] for name in ("laser_odom", "ground_truth")
    )
    frames = [0]
    for frame in range(len(odometry)):
        if np.abs(odometry[frame] - odometry[frames[-1]]).sum() > _KEY_FRAME_STEP:
            frames.append(frame)
    stamps = {round((1000 + frame * _KITTI_PERIOD) * SECOND): frame for frame in frames[:most]}
    files = (folder / f"key_frames/key_frame_{index}.pcd" for index in range(len(stamps)))
    scans = [PointCloud.from_path(file).numpy(("x", "y", "z")).astype(np.float32) for file in files]
    messages = [
        Decoded("/points", Cloud(stamp, "lidar", scan), stamp) for stamp, scan in zip(stamps, scans, strict=True)
    ]
    inputs = Inputs(PoseInput("none"), clouds=("/points",))
    list(tracked(messages[:3], inputs))  # loads the kernels

    began = time.process_time()
    ours = {stamps[refined.frame.stamp]: refined.body.translation for _, refined in tracked(messages, inputs)}
    our_time = time.process_time() - began
    figures = {"RMS, m": rms_after_fit(np.array(list(ours.values())), truth[list(ours)])}
    if importlib.util.find_spec("kiss_icp"):
        began = time.process_time()
        figures["kiss-icp: RMS, m"] = rms_after_fit(by_kiss_icp(scans), truth[list(stamps.values())])
        figures["kiss-icp's CPU time over the tracker's"] = (time.process_time() - began) / our_time
    return figures


def by_kiss_icp(scans: list[NDArray[np.float32]]) -> Array:
    config = importlib.import_module("kiss_icp.config").load_config(None)
    config.registration.max_num_threads, config.data.deskew = 1, False  # these scans have no times
    odometry, positions = importlib.import_module("kiss_icp.kiss_icp").KissICP(config), []
    for scan in scans:
        odometry.register_frame(scan.astype(float), np.array([]))
        positions.append(odometry.last_pose[:3, 3])
    return np.array(positions)


def main() -> None:
    show("Poses on simulated drives of 100 m", simulated())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kitti00", type=Path, help="measure this slam_data folder instead; see docs/benchmarks.md")
    parser.add_argument("--scans", type=int, help="only its first so many")
    options = parser.parse_args()
    if options.kitti00:
        show("KITTI 00 with no poses", kitti_00(options.kitti00, options.scans))
    else:
        main()
