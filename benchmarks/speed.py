"""Times whole commands on a KITTI drive on one core, beside peers that find only its poses."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.bags import stamp_at
from benchmarks.common import data_option, kitti_drive
from benchmarks.kitti_raw import LASER_ALONE, STEREO, RawDrive, sweep_shares
from benchmarks.trajectories import Array

ROUNDS = 5  # Each round times everything, so that a busy spell on the machine weighs on all alike.

ScanHandler = Callable[[int, Array], object]  # It takes a scan's number, and its rows of x, y and z.

_TWO_SCANS = 0.15  # s; a build that short stands for the start-up
_ONE_CAMERA = ("--set", "stereo.with_laser=false")
_SPECIFIC_FORCE = slice(11, 14)  # These are columns of the INS's rows.
_ANGULAR_VELOCITY = slice(17, 20)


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


def build_seconds(drive: RawDrive, output: Path, *options: str, cores: int = 1) -> float:
    """Return how long `build` takes for the drive, less its start-up."""
    build = ("build", drive.folder, "-o", output, "--overwrite", *options)
    start_up = command_seconds(*build, "--end", _TWO_SCANS, cores=cores)
    scans = len(drive.scan_files)
    return (command_seconds(*build, cores=cores) - start_up) * scans / (scans - 2)


def peer_seconds(start_peer: Callable[[RawDrive], ScanHandler], drive: RawDrive) -> float:
    """Return how long a peer takes for the drive on one core, with reading the scans."""
    cores = os.sched_getaffinity(0)
    handle = start_peer(drive)
    os.sched_setaffinity(0, [min(cores)])
    began = time.perf_counter()
    for number in range(len(drive.scan_files)):
        handle(number, drive.scan(number))
    os.sched_setaffinity(0, cores)
    return time.perf_counter() - began


def rko_lio(drive: RawDrive) -> ScanHandler:
    """Start RKO-LIO with its defaults, on one thread, with no deskewing, and with the INS as its IMU."""
    from rko_lio.config import LIOConfig
    from rko_lio.lio import LIO

    odometry = LIO(LIOConfig(deskew=False, max_num_threads=1))
    rows = drive.navigation_rows()
    times = drive.scan_times()
    mount = np.eye(4)  # The lidar's axes are those of the INS, to within a degree.

    def register(number: int, scan: Array) -> None:
        stamp = stamp_at(times[number])
        odometry.add_imu_measurement(rows[number, _SPECIFIC_FORCE], rows[number, _ANGULAR_VELOCITY], stamp - 1, mount)
        odometry.register_scan(scan, np.full(len(scan), stamp), mount)

    return register


def kiss_icp(_: RawDrive) -> ScanHandler:
    """Start KISS-ICP's odometry, with its defaults on one thread."""
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    config = load_config(None)
    config.registration.max_num_threads = 1
    odometry = KissICP(config)
    return lambda _, scan: odometry.register_frame(scan, sweep_shares(scan))


def main(folder: Path | None = None, rounds: int = ROUNDS) -> None:
    if folder is None:
        print("\nSpeed needs the KITTI drive (--data).")
        return
    drive = RawDrive(folder)
    peers = {"rko_lio": rko_lio, "kiss_icp": kiss_icp}
    jobs = {
        name: partial(peer_seconds, start, drive) for name, start in peers.items() if importlib.util.find_spec(name)
    }
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "map.terrain"
        build = partial(build_seconds, drive, output)
        tiny = Path(scratch) / "tiny.terrain"  # The time for this map stands for the start-up of an output.
        command_seconds("build", drive.folder, "-o", tiny, "--end", _TWO_SCANS)
        ours = {
            "build, laser alone": partial(build, *LASER_ALONE),
            "build, laser alone, two cores": partial(build, *LASER_ALONE, cores=2),
            "build, stereo alone": partial(build, *STEREO),
            "build, laser and one camera": partial(build, *_ONE_CAMERA),
            "build, laser and stereo": build,  # The commands that follow read this map.
            "export .glb": partial(command_seconds, "export", output, output.with_suffix(".glb")),
            "export .html": partial(command_seconds, "export", output, output.with_suffix(".html")),
            "render a still": partial(command_seconds, "render", output, "-o", output.with_suffix(".png")),
            "export .html, of two scans": partial(command_seconds, "export", tiny, tiny.with_suffix(".html")),
            "render a still, of two scans": partial(command_seconds, "render", tiny, "-o", tiny.with_suffix(".png")),
        }
        for job in ours.values():  # This compiles the kernels, if need be.
            job()
        table = np.array([[job() for job in (jobs | ours).values()] for _ in range(rounds)])
    seconds = dict(zip(jobs | ours, table.T, strict=True))
    first = next(iter(seconds))
    print(f"\nKITTI: s, ms a scan, and the time over that of {first} (range of rounds)")
    for name, times in seconds.items():
        each = 1e3 * np.median(times) / len(drive.scan_files)
        print(f"  {name:<32}{np.median(times):6.1f}{each:8.1f}  {median_and_range(times / seconds[first])}")
    gains = seconds["build, laser alone"] / seconds["build, laser alone, two cores"]
    print(f"  Two cores against one: {median_and_range(gains)}")


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
