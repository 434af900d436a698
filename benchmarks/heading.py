"""Measures how well the heading is corrected, on simulated drives and on real navigation logs. Errors are degrees."""

import dataclasses
import io
import math
import sys
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.figures import Error, Figure, Figures
from benchmarks.scoring import Section, run_sections
from benchmarks.trajectories import Array, distance_driven
from benchmarks.workspace import MissingDataError, Workspace
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import Fix, ImuReading, NavigationMessage
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.recordings.recording import open_recording
from terrain_recon.simulation import odometry
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.scenario import Leg, NavigationErrors

Stream = Iterable[tuple[str, NavigationMessage]]  # topics and their messages

_LEGS = tuple(
    Leg(duration, speed)
    for duration, speed in ((15, 0), (15, 0.4), (30, 6), (20, 0), (15, 0.5), (20, 4), (6, 0), (12, -3), (15, 5))
)
_COMPASS = NavigationErrors(bias=9, wander=3, heading_noise=0.1, position_noise=0.02, twist=False, rate=10)
_SIMULATED = {
    "10hz": _COMPASS,
    "10hz-twist": dataclasses.replace(_COMPASS, twist=True),
    "100hz": dataclasses.replace(_COMPASS, rate=100),
    "1hz": dataclasses.replace(_COMPASS, rate=1),
    "small-bias": dataclasses.replace(_COMPASS, bias=4),
    "antenna-ahead": dataclasses.replace(_COMPASS, antenna=(1.5, 0)),
    "no-bias": dataclasses.replace(_COMPASS, bias=0),
}
_SEEDS = 10
_KITTI_LOGS = ("0009", "0018", "0028", "0034", "0051", "0071", "0086", "0093")
_ADDED_BIASES = (5, -15, 25)  # degrees
_LEARNING_DISTANCE = 50.0  # m at the start that are not judged where a bias is added
_GNSS_AND_IMU = PoseInput("gnss", "/fix", "/imu")
_UNCORRECTED = {"heading.correction": "never"}


@dataclass(frozen=True)
class HeadingRun:
    """What the navigator made of a stream of messages."""

    headings: Array  # rad
    driven: Array  # m, up to each pose
    settled_after: float  # m until the bias was known
    warnings: list[str]


def simulated(errors: NavigationErrors, workspace: Workspace) -> Figures:
    """Return the 95th percentile of the error in each kind of motion, for the worst of ten winding drives."""
    worst: dict[str, float] = {}
    for seed in range(workspace.size(_SEEDS, 1)):
        route = SimulatedRoute(_LEGS, 1.0, seed)
        times = odometry.pose_times(sum(leg.duration for leg in _LEGS), errors)
        readings = odometry.readings(route, times, np.zeros((len(times), 3)), errors, seed)
        run = _navigate((("/odom", reading) for reading in readings), PoseInput("pose", "/odom"))
        error = _degrees_apart(run.headings, route.sample(route.heading, times))
        speed = route.sample(route.speed, times)
        motions = {
            "stationary": np.abs(speed) < 1e-6,
            "low speed": (speed >= 1e-6) & (speed < 1),
            "high speed": speed >= 1,
            "reverse": speed <= -1e-6,
        }
        for motion, is_now in motions.items():
            worst[motion] = max(worst.get(motion, 0.0), float(np.percentile(error[is_now], 95)))
    return {f"{motion}, p95": Error(value, 0.05) for motion, value in worst.items()}


def kitti(log: str, workspace: Workspace) -> Figures:
    """Compare the corrected heading with the INS's own, with nothing added, with biases added and with no IMU."""
    stamps, rows = _read_kitti_log(workspace, log)

    def stream(bias: float = 0.0, fix_every: int = 1) -> Stream:
        for index, (stamp, row) in enumerate(zip(stamps, rows, strict=True)):
            latitude, longitude, altitude, roll, pitch, yaw = row[:6]
            attitude = Transform.from_euler((0, 0, 0), roll, pitch, yaw + math.radians(bias))
            yield "/imu", ImuReading(stamp, "base_link", attitude.quaternion, row[17:20], None)
            if index % fix_every == 0:
                yield "/fix", Fix(stamp, "base_link", latitude, longitude, altitude, status=0)

    ins = _navigate(stream(), _GNSS_AND_IMU, _UNCORRECTED)
    untouched = _navigate(stream(), _GNSS_AND_IMU)
    biased = [_navigate(stream(bias), _GNSS_AND_IMU) for bias in _ADDED_BIASES]
    sparse_ins = _navigate(stream(fix_every=10), _GNSS_AND_IMU, _UNCORRECTED)
    sparse = [_navigate(stream(bias, fix_every=10), _GNSS_AND_IMU) for bias in _ADDED_BIASES]
    fixes_alone = _navigate((item for item in stream() if item[0] == "/fix"), PoseInput("gnss", "/fix"))
    return {
        **_worst_of("nothing added", [untouched], ins),
        **_worst_of("bias added", biased, ins, _LEARNING_DISTANCE),
        **_worst_of("with 1 Hz fixes", sparse, sparse_ins, _LEARNING_DISTANCE),
        **_worst_of("positions alone", [fixes_alone], ins),
        "bias known after, m": Error(max(run.settled_after for run in biased), 3.0),
        "warns": Figure("yes" if untouched.warnings else "no"),
    }


def husky(workspace: Workspace) -> Figures:
    """Measure how far the correction changes the headings of a log that has no true ones, and count its warnings."""
    with open_recording(workspace.find("nav/husky/test1.bag"), print) as recording:
        topics = [topic.name for topic in recording.topics]
        decoded = [(raw.topic, decode(raw)) for raw in recording.messages(topics)]
    stream = [(topic, message) for topic, message in decoded if isinstance(message, NavigationMessage)]
    stream = stream[: workspace.size(len(stream), 1000)]
    gnss = PoseInput("gnss", "/fix", "/imu/data")
    sources: dict[str, tuple[PoseInput, dict[str, object]]] = {
        "wheels": (PoseInput("pose", "/husky_velocity_controller/odom", "/imu/data"), {}),
        "GNSS and IMU": (gnss, {}),
        "with the IMU's mount": (gnss, {"mounts.imu_link": (0, 0, 0, math.pi / 2, 0, math.pi)}),
    }
    figures: Figures = {}
    for name, (source, settings) in sources.items():
        corrected = _navigate(stream, source, settings)
        figures |= _worst_of(name, [corrected], _navigate(stream, source, settings | _UNCORRECTED))
        figures[f"{name}: warnings"] = Figure(len(corrected.warnings))
    return figures


def _navigate(stream: Stream, source: PoseInput, settings: Mapping[str, object] | None = None) -> HeadingRun:
    warnings: list[str] = []
    navigator = Navigator(Settings().updated(settings or {}), source, warnings.append)
    poses = []
    unsettled = 0
    for topic, message in stream:
        poses += [stamped.pose for stamped in navigator.add(topic, message)]
        if topic == source.topic and not navigator.settled:
            unsettled += 1
    poses += [stamped.pose for stamped in navigator.finish()]
    driven = distance_driven(np.array([pose.translation for pose in poses]))
    settled_after = driven[min(unsettled, len(driven) - 1)]
    return HeadingRun(np.array([pose.yaw for pose in poses]), driven, settled_after, warnings)


def _read_kitti_log(workspace: Workspace, log: str) -> tuple[list[int], Array]:
    """Return the stamps and the rows of a navigation log."""
    with tarfile.open(workspace.find("nav/kitti_oxts.tar.xz")) as archive:

        def text(name: str) -> str:
            members = [member for member in archive if member.name.endswith(f"{log}/{name}")]
            file = archive.extractfile(members[0]) if members else None
            if file is None:
                raise MissingDataError(f"log {log} in nav/kitti_oxts.tar.xz")
            return file.read().decode()

        stamps = np.array(text("timestamps.txt").splitlines(), "datetime64[ns]").astype(np.int64)
        rows = np.loadtxt(io.StringIO(text("oxts.txt")))
    count = workspace.size(len(rows), 200)
    return stamps[:count].tolist(), rows[:count]


def _degrees_apart(first: Array, second: Array) -> Array:
    return np.degrees(np.abs((first - second + np.pi) % (2 * np.pi) - np.pi))


def _worst_of(name: str, runs: Sequence[HeadingRun], reference: HeadingRun, after: float = -math.inf) -> Figures:
    """Return the worst median and 95th percentile of the runs' errors, from `after` metres on."""
    errors = [_degrees_apart(run.headings, reference.headings)[reference.driven > after] for run in runs]
    median, p95 = np.percentile(errors, (50, 95), axis=1).max(axis=1)
    return {f"{name}: median": Error(round(median, 3), 0.05), f"{name}: p95": Error(round(p95, 3), 0.1)}


SECTIONS: dict[str, Section] = {
    **{f"heading/simulated/{name}": partial(simulated, errors) for name, errors in _SIMULATED.items()},
    **{f"heading/kitti/{log}": partial(kitti, log) for log in _KITTI_LOGS},
    "heading/husky": husky,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
