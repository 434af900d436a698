"""Time a frame, from the serialised message to the last cell fused, beside a baseline and two peers."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.stats import binned_statistic_2d
from terrain_recon.fusion.neighborhood import Neighborhood

from benchmarks import baseline
from benchmarks.common import data_option, kitti_drive
from terrain_recon.config.settings import Settings
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import serialized
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import RawMessage
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

ROUNDS = 9  # each times everything, so that a busy spell on the machine weighs on all alike
Recording = tuple[list[RawMessage], Inputs]


def scans(kitti: Path | None) -> Recording:
    if kitti is None:
        drive = Drive(Scenario("street", "lidar", (Leg(10, 5),), points=165_000, camera=True))
        return list(drive), drive.inputs
    with open_recording(kitti, print) as recording:
        inputs = select_inputs(recording.topics, Settings())
        return list(map(serialized, play(recording, inputs))), inputs


def report_of(messages: list[RawMessage], inputs: Inputs, folder: Path) -> dict[str, Any]:
    """With default settings, and the map being saved as it grows."""
    pipeline = Pipeline(Settings(), inputs, folder / "map.terrain", overwrite=True)
    pipeline.warm_up()
    for raw in messages:
        pipeline.feed(raw)
    pipeline.close()
    return pipeline.report()


def median_ms(work: Callable[[Any], object], items: Iterable[Any]) -> float:
    seconds = []
    for item in items:
        began = time.perf_counter()
        work(item)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1e3


def fusion_alone_ms(recording: Recording, folder: Path) -> float:
    """The update of the cells from observations."""
    fuse, times = Neighborhood.fuse, []

    def timed(*arguments: Any) -> None:
        times.append(median_ms(lambda _: fuse(*arguments), [None]))

    with mock.patch.object(Neighborhood, "fuse", timed):
        report_of(*recording, folder)
    return statistics.median(times)


def scipy_binning(scan: np.ndarray) -> None:
    binned_statistic_2d(scan[:, 0], scan[:, 1], scan[:, 2], "mean", bins=800, range=[(-40, 40)] * 2)


def voxel_block_grid() -> Callable[[np.ndarray], None]:
    """Open3D's hashed blocks at 0.1 m. It integrates depth images only, so a scan is given as four of them."""
    import open3d
    from open3d import core

    open3d.utility.set_max_threads(1)
    grid = open3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), (core.float32,) * 2, ((1,), (1,)), 0.1, 8, 50_000)
    camera = core.Tensor([[256.0, 0, 256], [0, 256, 32], [0, 0, 1]], core.float64)
    sides = [
        core.Tensor([[s, -c, 0, 0], [0, 0, -1, 0], [c, s, 0, 0], [0, 0, 0, 1]], core.float64)
        for c, s in ((1, 0), (0, 1), (-1, 0), (0, -1))
    ]

    def integrate(scan: np.ndarray) -> None:
        cloud = open3d.t.geometry.PointCloud(core.Tensor(np.ascontiguousarray(scan)))
        for side in sides:
            depth = cloud.project_to_depth_image(512, 160, camera, side, 1.0, 40.0)
            blocks = grid.compute_unique_block_coordinates(depth, camera, side, 1.0, 40.0, 3.0)
            grid.integrate(blocks, depth, camera, side, 1.0, 40.0, 3.0)

    return integrate


def start_up_seconds(recording: Recording, folder: Path) -> float:
    """A whole warm `build` of the first few frames, which bounds the time to the first."""
    messages, inputs = recording
    with BagWriter(folder / "start") as bag:
        for raw in messages[: [raw.topic in inputs.clouds for raw in messages].index(True) + 8]:
            bag.write(raw)
    command = [
        sys.executable,
        "-m",
        "terrain_recon",
        "build",
        folder / "start",
        "-o",
        folder / "a.terrain",
        "--overwrite",
    ]
    return median_ms(lambda _: subprocess.run(command, check=True, capture_output=True), range(ROUNDS)) / 1e3


def main(kitti: Path | None = None) -> None:
    messages, inputs = scans(kitti)
    laser = [raw for raw in messages if raw.topic in (*inputs.navigation_topics, *inputs.clouds)]
    laser_alone = laser, Inputs(inputs.pose, inputs.transforms, inputs.clouds)
    hills = Drive(Scenario(legs=(Leg(15, 5),), sight=99))
    height_maps = list(hills), hills.inputs
    clouds = [raw for raw in messages if raw.topic in inputs.clouds]
    points = [scan[np.isfinite(scan[:, 0])] for scan in (decode(raw).points for raw in clouds)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [folder / f"{index}.bin" for index in range(len(points))]
        for file, scan in zip(files, points, strict=True):
            np.pad(scan, ((0, 0), (0, 1))).tofile(file)
        command, environment = [sys.executable, baseline.__file__, *files], os.environ | baseline.ENVIRONMENT
        contenders: dict[str, Callable[[], float]] = {
            "NumPy binning (the baseline)": lambda: float(subprocess.check_output(command, env=environment)),
            "a plain copy of the scan": lambda: median_ms(bytearray, (raw.data for raw in clouds)),
            "terrain_recon: a scan": lambda: report_of(*laser_alone, folder)["frame_ms"]["median"],
            "terrain_recon: 300x300 height and colour": lambda: report_of(*height_maps, folder)["frame_ms"]["median"],
            "terrain_recon: of a scan, fusion alone": lambda: fusion_alone_ms(laser_alone, folder),
            "terrain_recon: colouring from the camera": lambda: report_of(messages, inputs, folder)["camera_ms"][
                "median"
            ],
            "scipy binned_statistic_2d": lambda: median_ms(scipy_binning, points[:20]),
            "Open3D VoxelBlockGrid": lambda: median_ms(voxel_block_grid(), points[:10]),
        }
        rounds = np.array([[measure() for measure in contenders.values()] for _ in range(ROUNDS)])
        source = "KITTI" if kitti else "simulated"
        print(f"\nSpeed, on {source} scans of {np.mean([len(scan) for scan in points]):,.0f} points")
        for title, times, ratios in zip(contenders, rounds.T, (rounds / rounds[:, :1]).T, strict=True):
            spread = f"({ratios.min():.2f} to {ratios.max():.2f})"
            print(f"  {title:<44}{np.median(times):8.2f} ms {np.median(ratios):7.2f} x {spread}")
        print(f"  a warm build of the first frames{start_up_seconds(laser_alone, folder):20.2f} s")


if __name__ == "__main__":
    with kitti_drive(data_option(__doc__)) as drive:
        main(drive)
