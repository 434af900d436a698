"""What a KITTI scan costs a whole `build` on one core, beside peers that each do one part of the job."""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.common import data_option, kitti_drive

ROUNDS = 5  # each times everything, so that a busy spell on the machine weighs on all alike
LASER_ALONE = ("--set", "topics.points=/velodyne_points")
STEREO = (
    "--set",
    "topics.left=/stereo/left/image_rect_color/compressed",
    "--set",
    "topics.right=/stereo/right/image_rect_color/compressed",
)
PHOTOS = (4.1, 6.55, 24)  # from and to which second of drive 0005 the scans have photos, and how many do
FEW = 0.15  # s; a build of two scans stands for the start-up


def seconds_of(*words: object, cores: int = 1) -> float:
    chosen, command = sorted(os.sched_getaffinity(0))[:cores], [sys.executable, "-m", "terrain_recon", *map(str, words)]
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, chosen))
    return time.perf_counter() - began


def build_ms(drive: Path, output: Path, span: tuple[float, float, int], *words: str, cores: int = 1) -> float:
    start, end, scans = span
    build = ("build", drive, "-o", output, "--overwrite", "--start", start, *words, "--end")
    few, whole = (seconds_of(*build, until, cores=cores) for until in (start + FEW, end))
    return 1e3 * (whole - few) / (scans - 2)


def peer_ms(begin: Callable[[], Callable[[np.ndarray], object]], files: list[Path]) -> float:
    """Reading included, on one core."""
    cores, work = os.sched_getaffinity(0), begin()
    os.sched_setaffinity(0, [min(cores)])
    began = time.perf_counter()
    for file in files:
        work(np.fromfile(file, np.float32).reshape(-1, 4).astype(float))
    os.sched_setaffinity(0, cores)
    return 1e3 * (time.perf_counter() - began) / len(files)


def kiss_icp() -> Callable[[np.ndarray], object]:
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.registration.max_num_threads = 1
    odometry = KissICP(config)
    return lambda scan: odometry.register_frame(scan[:, :3], 0.5 - np.arctan2(scan[:, 1], scan[:, 0]) / (2 * np.pi))


def small_gicp() -> Callable[[np.ndarray], object]:
    import small_gicp

    model, poses = small_gicp.GaussianVoxelMap(1.0), [np.eye(4)] * 2

    def register(scan: np.ndarray) -> None:
        points, _ = small_gicp.preprocess_points(scan[:, :3], 0.25)
        guess = poses[-1] @ np.linalg.inv(poses[-2]) @ poses[-1]
        poses.append(small_gicp.align(model, points, guess).T_target_source if model.size() else guess)
        model.insert(points, poses[-1])

    return register


def patchwork() -> Callable[[np.ndarray], object]:
    import pypatchworkpp

    return pypatchworkpp.patchworkpp(pypatchworkpp.Parameters()).estimateGround


def main(drive: Path | None = None) -> None:
    if drive is None or not importlib.util.find_spec("kiss_icp"):
        print("\nSpeed needs the KITTI drive (--data) and kiss-icp.")
        return
    files = sorted(drive.glob("velodyne_points/data/*.bin"))
    peers = {"kiss_icp": kiss_icp, "small_gicp": small_gicp, "pypatchworkpp": patchwork}
    with tempfile.TemporaryDirectory() as name:
        output, whole = Path(name) / "map.terrain", (0.0, 1e6, len(files))
        contenders: dict[str, Callable[[], float]] = {
            peer: functools.partial(peer_ms, begin, files)
            for peer, begin in peers.items()
            if importlib.util.find_spec(peer)
        }
        contenders |= {
            "build, scans with a photo": lambda: build_ms(drive, output, PHOTOS),
            "the same on two cores": lambda: build_ms(drive, output, PHOTOS, cores=2),
            "build, stereo on two cores": lambda: build_ms(drive, output, PHOTOS, *STEREO, cores=2),
            "build, two cores": lambda: build_ms(drive, output, whole, *LASER_ALONE, cores=2),
            "build": lambda: build_ms(drive, output, whole, *LASER_ALONE),
        }
        seconds_of("build", drive, "-o", output)  # compiles, if need be
        rounds = np.array([[measure() for measure in contenders.values()] for _ in range(ROUNDS)])
        print("\nA KITTI scan: ms, and how many times as fast as kiss-icp (range of rounds)")
        for title, times, ratios in zip(contenders, rounds.T, (rounds[:, :1] / rounds).T, strict=True):
            spread = f"({ratios.min():.2f} to {ratios.max():.2f})"
            print(f"  {title:<32}{np.median(times):8.1f} {np.median(ratios):7.2f} {spread}")
        times = dict(zip(contenders, rounds.T, strict=True))
        for one, two in (("build", "build, two cores"), ("build, scans with a photo", "the same on two cores")):
            gains = times[one] / times[two]
            print(f"  Two cores against one, {one}: {np.median(gains):.2f} ({gains.min():.2f} to {gains.max():.2f})")


if __name__ == "__main__":
    with kitti_drive(data_option(__doc__)) as drive:
        main(drive)
