"""Times a whole `build` for each KITTI scan on one core, beside peers that each do one part of the job."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import data_option, kitti_drive
from benchmarks.kitti_raw import LASER_ALONE, STEREO, sweep_shares
from benchmarks.trajectories import Array

ROUNDS = 5  # Each round times everything, so that a busy spell on the machine weighs on all alike.

ScanHandler = Callable[[Array], object]  # It takes rows of x, y, z and intensity.

_TWO_SCANS = 0.15  # s; a build that short stands for the start-up


class Excerpt(NamedTuple):
    """A part of a drive."""

    start: float  # s
    end: float  # s
    scans: int


_WITH_PHOTOS = Excerpt(4.1, 6.55, 24)  # scans 40 to 63 of drive 0005


def command_seconds(*words: object, cores: int = 1) -> float:
    """Run one `terrain-recon` command on so many cores, and return how long it took."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    command = [sys.executable, "-m", "terrain_recon", *map(str, words)]
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, chosen))
    return time.perf_counter() - began


def median_and_range(values: Array) -> str:
    """Format the median of the rounds, followed by their range."""
    return f"{np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})"


def build_ms(drive: Path, output: Path, excerpt: Excerpt, *options: str, cores: int = 1) -> float:
    """Return the milliseconds that `build` takes for a frame, less its start-up."""
    build = ("build", drive, "-o", output, "--overwrite", "--start", excerpt.start, *options)
    start_up = command_seconds(*build, "--end", excerpt.start + _TWO_SCANS, cores=cores)
    whole = command_seconds(*build, "--end", excerpt.end, cores=cores)
    return 1e3 * (whole - start_up) / (excerpt.scans - 2)


def peer_ms(start_peer: Callable[[], ScanHandler], files: list[Path]) -> float:
    """Return the milliseconds that a peer takes for a scan on one core, with reading it."""
    cores = os.sched_getaffinity(0)
    handle = start_peer()
    os.sched_setaffinity(0, [min(cores)])
    began = time.perf_counter()
    for file in files:
        handle(np.fromfile(file, np.float32).reshape(-1, 4).astype(float))
    os.sched_setaffinity(0, cores)
    return 1e3 * (time.perf_counter() - began) / len(files)


def kiss_icp() -> ScanHandler:
    """Start KISS-ICP's odometry, with its defaults on one thread."""
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.registration.max_num_threads = 1
    odometry = KissICP(config)
    return lambda scan: odometry.register_frame(scan[:, :3], sweep_shares(scan))


def small_gicp() -> ScanHandler:
    """Start a scan-to-map odometry with small_gicp's voxelised GICP and a constant-velocity guess."""
    import small_gicp

    model = small_gicp.GaussianVoxelMap(1.0)
    poses = [np.eye(4)] * 2

    def register(scan: Array) -> None:
        points, _ = small_gicp.preprocess_points(scan[:, :3], 0.25)
        guess = poses[-1] @ np.linalg.inv(poses[-2]) @ poses[-1]
        poses.append(small_gicp.align(model, points, guess).T_target_source if model.size() else guess)
        model.insert(points, poses[-1])

    return register


def patchwork() -> ScanHandler:
    """Start the ground segmentation of Patchwork++."""
    import pypatchworkpp

    return pypatchworkpp.patchworkpp(pypatchworkpp.Parameters()).estimateGround


def main(drive: Path | None = None, rounds: int = ROUNDS, with_photos: Excerpt = _WITH_PHOTOS) -> None:
    if drive is None:
        print("\nSpeed needs the KITTI drive (--data).")
        return
    files = sorted(drive.glob("velodyne_points/data/*.bin"))
    whole = Excerpt(0.0, 1e6, len(files))
    peers = {"kiss_icp": kiss_icp, "small_gicp": small_gicp, "pypatchworkpp": patchwork}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "map.terrain"
        build = partial(build_ms, drive, output)
        contenders = {name: partial(peer_ms, peers[name], files) for name in peers if importlib.util.find_spec(name)}
        contenders |= {
            "build": partial(build, whole, *LASER_ALONE),
            "build, two cores": partial(build, whole, *LASER_ALONE, cores=2),
            "build, scans with a photo": partial(build, with_photos),
            "the same on two cores": partial(build, with_photos, cores=2),
            "build, stereo on two cores": partial(build, with_photos, *STEREO, cores=2),
        }
        command_seconds("build", drive, "-o", output)  # This compiles the kernels, if need be.
        table = np.array([[measure() for measure in contenders.values()] for _ in range(rounds)])
    times = dict(zip(contenders, table.T, strict=True))
    first = next(iter(times))
    print(f"\nA KITTI scan: ms, and how many times as fast as {first} (range of rounds)")
    for name, milliseconds in times.items():
        print(f"  {name:<32}{np.median(milliseconds):8.1f}  {median_and_range(times[first] / milliseconds)}")
    for one, two in (("build", "build, two cores"), ("build, scans with a photo", "the same on two cores")):
        print(f"  Two cores against one, {one}: {median_and_range(times[one] / times[two])}")


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
