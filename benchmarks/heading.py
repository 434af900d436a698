"""How well the heading is corrected, on simulated drives and on real navigation logs.

python -m benchmarks.heading [--data DATA] [--seeds 10]
"""

import argparse
import dataclasses
import math
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import Fix, ImuReading, NavigationMessage
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.recordings.recording import open_recording
from terrain_recon.simulation import odometry
from terrain_recon.simulation.route import Route
from terrain_recon.simulation.scenario import Leg, NavigationErrors

Stream = Iterable[tuple[str, NavigationMessage]]

LEGS = (Leg(15, 0), Leg(15, 0.4), Leg(30, 6), Leg(20, 0), Leg(15, 0.5), Leg(20, 4), Leg(6, 0), Leg(12, -3), Leg(15, 5))
COMPASS = NavigationErrors(bias=9, wander=3, heading_noise=0.1, position_noise=0.02, twist=False, rate=10)
DRIVES = {
    "10 Hz, no twist": COMPASS,
    "10 Hz, with twist": dataclasses.replace(COMPASS, twist=True),
    "100 Hz": dataclasses.replace(COMPASS, rate=100),
    "1 Hz": dataclasses.replace(COMPASS, rate=1),
    "4° bias": dataclasses.replace(COMPASS, bias=4),
    "antenna 1.5 m ahead": dataclasses.replace(COMPASS, antenna=(1.5, 0)),
    "no bias": dataclasses.replace(COMPASS, bias=0),
}
ADDED_BIASES = (5, -15, 25)
GNSS = PoseInput("gnss", "/fix", "/imu")


class Run(NamedTuple):
    headings: np.ndarray
    driven: np.ndarray  # m, at each pose
    settled_after: float  # m
    navigator: Navigator
    warnings: list[str]


def run(stream: Stream, source: PoseInput, **settings: object) -> Run:
    warnings: list[str] = []
    navigator = Navigator(Settings().updated(settings), source, warnings.append)
    final, unsettled = [], 0
    for topic, message in stream:
        final += navigator.add(topic, message)
        unsettled += topic == source.topic and not navigator.settled
    poses = [stamped.pose for stamped in (*final, *navigator.finish())]
    places = np.array([pose.translation[:2] for pose in poses])
    driven = np.r_[0, np.cumsum(np.linalg.norm(np.diff(places, axis=0), axis=1))]
    return Run(np.array([pose.yaw for pose in poses]), driven, driven[: unsettled + 1][-1], navigator, warnings)


def degrees_apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.degrees(np.abs(np.angle(np.exp(1j * (a - b)))))


def simulated(seeds: int) -> None:
    print(f"\nSimulated: p95 error in degrees, the worst of {seeds} seeds\n")
    print("| Poses | Stationary | Low speed | High speed | Reverse |\n|---|---|---|---|---|")
    for name, errors in DRIVES.items():
        rows = []
        for seed in range(seeds):
            route = Route(LEGS, 1.0, seed)
            times = odometry.pose_times(sum(leg.duration for leg in LEGS), errors)
            readings = odometry.readings(route, times, np.zeros((len(times), 3)), errors, seed)
            result = run((("/odom", reading) for reading in readings), PoseInput("pose", "/odom"))
            error, speed = (
                degrees_apart(result.headings, route.sample(route.heading, times)),
                route.sample(route.speed, times),
            )
            regimes = (np.abs(speed) < 1e-6, (speed >= 1e-6) & (speed < 1), speed >= 1, speed <= -1e-6)
            rows.append([np.percentile(error[regime], 95) for regime in regimes])
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in np.max(rows, axis=0))} |")


def kitti_stream(folder: Path, bias: float = 0.0, every: int = 1) -> Stream:
    lines = (folder / "timestamps.txt").read_text().split("\n")
    stamps = np.array([line.replace(" ", "T") for line in lines if line], "datetime64[ns]").astype(np.int64).tolist()
    for index, (stamp, row) in enumerate(zip(stamps, np.loadtxt(folder / "oxts.txt"), strict=True)):
        attitude = Transform.from_euler((0, 0, 0), row[3], row[4], row[5] + math.radians(bias))
        yield "/imu", ImuReading(stamp, "base_link", attitude.quaternion, row[17:20], None)
        if index % every == 0:
            yield "/fix", Fix(stamp, "base_link", *row[:3], status=0)


def kitti(data: Path) -> None:
    print(f"\nKITTI: median / p95 in degrees from the INS; the worst of {ADDED_BIASES} added, after the first 50 m\n")
    print("| Log | m | Nothing added | Bias added | With 1 Hz fixes | Known after, m | Positions alone | Warns |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(data / "nav" / "kitti_oxts.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
        for folder in sorted((path.parent for path in Path(scratch).rglob("oxts.txt")), key=lambda p: p.name[-4:]):
            ins = run(kitti_stream(folder), GNSS, **{"heading.correction": "never"})
            untouched = run(kitti_stream(folder), GNSS)
            biased = [run(kitti_stream(folder, bias), GNSS) for bias in ADDED_BIASES]
            sparse_ins = run(kitti_stream(folder, every=10), GNSS, **{"heading.correction": "never"})
            sparse = [run(kitti_stream(folder, bias, every=10), GNSS) for bias in ADDED_BIASES]
            alone = run((item for item in kitti_stream(folder) if item[0] == "/fix"), PoseInput("gnss", "/fix"))
            cells = (
                f"{ins.driven[-1]:.0f}",
                worst([untouched], ins, after=-1),
                worst(biased, ins, after=50),
                worst(sparse, sparse_ins, after=50),
                f"{max(result.settled_after for result in biased):.0f}",
                worst([alone], ins, after=-1),
                "yes" if untouched.warnings else "no",
            )
            print(f"| {folder.name[-4:]} | {' | '.join(cells)} |")


def worst(results: list[Run], truth: Run, after: float) -> str:
    errors = [degrees_apart(result.headings, truth.headings)[truth.driven > after] for result in results]
    median, p95 = np.percentile(errors, (50, 95), axis=1).max(axis=1)
    return f"{median:.2f} / {p95:.2f}"


def husky(data: Path) -> None:
    with open_recording(data / "nav" / "husky" / "test1.bag", print) as recording:
        topics = [topic.name for topic in recording.topics]
        stream = [(raw.topic, decode(raw)) for raw in recording.messages(topics)]
    mount = {"mounts.imu_link": (0, 0, 0, math.pi / 2, 0, math.pi)}
    wheels, gnss = (
        PoseInput("pose", "/husky_velocity_controller/odom", "/imu/data"),
        PoseInput("gnss", "/fix", "/imu/data"),
    )
    print("\nHusky\n\n| Poses | Change, median / p95, degrees | Warnings |\n|---|---|---|")
    for name, source, settings in (
        ("Wheel odometry", wheels, {}),
        ("GNSS and IMU", gnss, {}),
        ("with the IMU's mount", gnss, mount),
    ):
        sensed = run(stream, source, **settings | {"heading.correction": "never"})
        result = run(stream, source, **settings)
        warnings = "; ".join(" ".join(text.split()[:9]) for text in result.warnings)
        print(f"| {name} | {worst([result], sensed, after=-1)} | {warnings or 'none'} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--data", type=Path, help="a folder with nav/kitti_oxts.tar.xz and nav/husky/test1.bag")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.seeds:
        simulated(arguments.seeds)
    if arguments.data:
        kitti(arguments.data)
        husky(arguments.data)


if __name__ == "__main__":
    main()
