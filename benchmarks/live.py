"""Measures the live mapper: its share of a core, the delay of changes to its mesh, and overload."""

import dataclasses
import statistics
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from mesh_checks import rasterize
from nav_msgs.msg import OccupancyGrid
from numpy.typing import NDArray
from ros_rig import Process, Rig, Screen, Shown, read_markers, wait_for
from visualization_msgs.msg import MarkerArray

from benchmarks.changes import NEAR, SQUARE_CELLS, PlantedBox, new_ground, plant_boxes
from benchmarks.common import data_option, kitti_drive
from benchmarks.trajectories import Array
from terrain_recon.config.mapping import StereoSettings
from terrain_recon.config.settings import Settings
from terrain_recon.messages.encode import encode, serialized
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

_LATE = 1.5  # s
_SCAN_PERIOD = 0.1  # s
_SETTLING = 5.0  # s after the last message
_FIRST_100_SCANS = 10.3  # s of a KITTI drive
_TYPES = {"mesh": MarkerArray, "costmap": OccupancyGrid}


class Run(NamedTuple):
    """What came of playing a drive to a mapper."""

    sent: list[float]  # When each message was published, on the monotonic clock.
    duration: float  # s
    summary: str  # It gives the frames that were fused, and the mapper's share of a core.


class RecordingScreen(Screen):
    """A subscriber that also keeps each message, with the time at which it came."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[tuple[float, bytes]] = []

    def receive(self, data: bytes) -> None:
        self.messages.append((time.monotonic(), data))
        super().receive(data)


def simulated_messages(seconds: float, speed: float, points: int) -> tuple[list[RawMessage], Inputs]:
    """Return the messages and topics of a drive along the simulated street, with a lidar and a camera."""
    drive = Drive(Scenario("street", "lidar", (Leg(seconds, speed),), points=points, camera=True, traffic=False))
    return list(drive), drive.inputs


def kitti_messages(drive: Path, settings: Settings, end_s: float | None = None) -> tuple[list[RawMessage], Inputs]:
    """Return the messages and topics of a KITTI drive that these settings use, up to `end_s` seconds into it."""
    with open_recording(drive, print) as recording:
        inputs = select_inputs(recording.topics, settings)
        return list(map(serialized, play(recording, inputs, end_s=end_s))), inputs


def processor_seconds(process: Process) -> float:
    """Return the user and system time that a process has used so far."""
    times = psutil.Process(process.popen.pid).cpu_times()
    return times.user + times.system


def ground_delays(squares: NDArray[np.int64], due: Array, messages: list[tuple[float, bytes]]) -> Array:
    """Return the time from when each square is `due` until a triangle of the ground covers its middle, or infinity."""
    size = SQUARE_CELLS * Settings().resolution
    low = squares.min(axis=0)
    columns, rows = (squares - low).T
    shape = (rows.max() + 1, columns.max() + 1)
    shown_at = np.full(len(squares), np.inf)
    covered_by: dict[tuple[str, int], NDArray[np.bool_]] = {}
    offset = None
    next_arrivals = [*(arrival for arrival, _ in messages[1:]), np.inf]
    for (arrival, data), next_arrival in zip(messages, next_arrivals, strict=True):
        for key, _, shown in read_markers(data):
            covered_by.pop(key, None)
            if key[0] != "terrain" or not len(shown.points):
                continue
            if offset is None:  # A map far from its origin is shown relative to a multiple of 100 m.
                offset = np.round((squares[0] + 0.5) * size - shown.position[:2], -2)
            vertices = (shown.points + shown.position)[:, :2] + offset
            triangles = (vertices.reshape(-1, 3, 2) / size - 0.5 - low).round(2)
            may_cover = (np.floor(triangles.max(axis=1)) >= np.ceil(triangles.min(axis=1))).all(axis=1)
            raster = rasterize(triangles[may_cover], triangles[may_cover], shape)[0]
            covered_by[key] = np.isfinite(raster[rows, columns, 0])
        is_covered = np.any([*covered_by.values(), np.zeros(len(squares), bool)], axis=0)
        is_shown = is_covered & (due < next_arrival)
        shown_at[is_shown] = np.minimum(shown_at[is_shown], arrival)
    return np.maximum(shown_at - due, 0)


def shows_box(shown: Shown, box: PlantedBox) -> bool:
    """Tell whether a marker has a vertex on the top of a box."""
    # A map far from its origin is shown relative to a multiple of 100 m.
    away = (box.top[:2] - shown.position[:2] + 40) % 100 - 40
    if not ((away > -0.5).all() and (away < 7).all()):
        return False
    return bool((np.abs(shown.points - (*away, box.top[2])) < (0.4, 0.4, 0.25)).all(axis=1).any())


def box_delays(boxes: list[PlantedBox], sent: list[float], messages: list[tuple[float, bytes]]) -> list[float]:
    """Return the time from the scan that maps each box to the first marker that shows it, for those that are shown."""
    markers = [(arrival, shown) for arrival, data in messages for _, _, shown in read_markers(data)]
    delays = []
    for box in boxes:
        arrivals = [arrival for arrival, shown in markers if arrival > sent[box.first_seen] and shows_box(shown, box)]
        if arrivals and box.mapped:
            delays.append(arrivals[0] - sent[box.mapped])
    return delays


def play_to_mapper(rig: Rig, messages: list[RawMessage], inputs: Inputs, settling: float) -> Run:
    """Start a mapper that saves its map, play the messages at their own pace, and stop it `settling` seconds later."""
    # The run lasts to the end of the last scan's period. Poses may go on for longer.
    last_scan = max(raw.received for raw in messages if raw.topic in inputs.clouds)
    duration = (last_scan - messages[0].received) / SECOND + _SCAN_PERIOD
    with tempfile.TemporaryDirectory() as scratch:
        mapper = rig.start("terrain_mapper", {"node.output": Path(scratch) / "live.terrain"}).wait_for_log("Ready")
        rig.advertise(messages)
        rig.wait_for_subscribers()
        used = [processor_seconds(mapper)]
        timer = threading.Timer(duration, lambda: used.append(processor_seconds(mapper)))
        timer.start()
        sent = rig.play(messages)
        time.sleep(settling)
        timer.join()
        frames = f"{rig.figure('frames.fused'):.0f} of {rig.figure('frames.received'):.0f} frames"
        mapper.stop()
    return Run(sent, duration, f"fused {frames} on {(used[1] - used[0]) / duration:.0%} of a core")


def measure_load(
    name: str, messages: list[RawMessage], inputs: Inputs, topics: Sequence[str], settling: float = _SETTLING
) -> None:
    """Print the mapper's share of a core while these of its topics are subscribed."""
    with Rig() as rig:
        for topic in topics:
            rig.node.create_subscription(_TYPES[topic], f"/terrain/{topic}", lambda _: None, 100, raw=True)
        run = play_to_mapper(rig, messages, inputs, settling)
    print(f"Live, {name} at 10 Hz, saving, with {' and '.join(topics) or 'nothing'} subscribed: {run.summary}")


def measure_drive(name: str, messages: list[RawMessage], inputs: Inputs, settling: float = _SETTLING) -> None:
    """Play the messages at their own pace, and print what the mapper used and how late its changes were shown."""
    boxes = plant_boxes(messages, inputs)
    squares = new_ground(messages, inputs)
    screen = RecordingScreen()
    with Rig() as rig:
        rig.watch(screen=screen)
        run = play_to_mapper(rig, messages, inputs, settling)
        wait_for(lambda: screen.messages)

    sent = run.sent
    bandwidth = sum(len(data) for arrival, data in screen.messages if arrival < sent[0] + run.duration) / run.duration
    print(f"Live, {name} at 10 Hz with the camera, saving, and the mesh subscribed:")
    print(f"  {run.summary}")
    print(f"  mesh: {bandwidth / 1e6:.1f} MB/s, at most {screen.most_triangles} triangles")
    ground = ground_delays(np.array(list(squares)), np.array(sent)[list(squares.values())], screen.messages)
    median, p99 = np.percentile(ground, (50, 99), method="higher")
    print(
        f"  new ground within {NEAR:.0f} m: median {median:.2f} s, p99 {p99:.2f} s; of {len(ground)} squares, "
        f"{np.count_nonzero(ground > _LATE)} took over {_LATE} s, {np.count_nonzero(np.isinf(ground))} of them for ever"
    )
    delays = box_delays(boxes, sent, screen.messages)
    if delays:
        print(
            f"  from publishing the scan that changes the map to the marker: median {statistics.median(delays):.2f} s, "
            f"worst {max(delays):.2f} s ({len(delays)} of {len(boxes)} changes seen)"
        )


def measure_overload(rate: float, seconds: float = 8.0, points: int = 463_000, settling: float = _SETTLING) -> None:
    """Send one large scan again and again, faster than it can be mapped, and print what became of the frames."""
    drive = Drive(Scenario("street", "lidar", (Leg(seconds, 0),), points=points, traffic=False))
    cloud = drive.cloud(0)
    poses = [encode("/odom", reading) for reading in drive.readings()]
    mounts = next(iter(drive))
    scan = encode("/points", cloud)
    count = round(seconds * rate)
    delay = 0.0
    memory = 0.0
    with Rig() as rig:
        mapper = rig.start("terrain_mapper").wait_for_log("Ready")
        rig.watch()
        rig.advertise([mounts, scan, poses[0]], qos=10)
        rig.wait_for_subscribers()
        rig.play([mounts])
        began = time.monotonic()
        for index in range(count):
            time.sleep(max(began + index / rate - time.monotonic(), 0))
            stamp = cloud.stamp + round(index / rate * SECOND)
            while poses and poses[0].received <= stamp:
                rig.play([poses.pop(0)])
            rig.play([_restamped(scan, stamp)])
            delay = max(delay, rig.figure("delay_s"))
            memory = max(memory, psutil.Process(mapper.popen.pid).memory_info().rss / 1e6)
        reached = count / (time.monotonic() - began)
        time.sleep(settling)
        wait_for(lambda: rig.figure("frames.received"))
        fused, shed, missed = (rig.figure(f"frames.{key}") for key in ("fused", "dropped.overload", "missed"))
    print(
        f"Overload, {len(cloud.points)} points at {reached:.0f} Hz: of {count} sent, {fused:.0f} fused, "
        f"{shed:.0f} gave way, {missed:.0f} lost in DDS; delay at most {delay:.2f} s, memory at most {memory:.0f} MB"
    )


def _restamped(raw: RawMessage, stamp: int) -> RawMessage:
    """Replace the header's stamp, which follows the four bytes that begin CDR. Encoding anew would be too slow."""
    data = memoryview(raw.data)
    return dataclasses.replace(raw, data=b"".join([data[:4], np.array(divmod(stamp, SECOND), "<u4").data, data[12:]]))


def main(kitti: Path | None = None) -> None:
    if kitti:
        name = "KITTI with the laser and one camera"
        messages, inputs = kitti_messages(kitti, Settings(stereo=StereoSettings(with_laser=False)))
    else:
        name = "simulated scans"
        messages, inputs = simulated_messages(10, speed=5, points=165_000)
    for topics in ((), ("mesh",), ("costmap",), ("mesh", "costmap")):
        measure_load(name, messages, inputs, topics)
    if kitti:
        measure_drive("KITTI", *kitti_messages(kitti, Settings(), _FIRST_100_SCANS))
    else:
        measure_drive(name, messages, inputs)
    measure_drive("simulated scans at 12 m/s", *simulated_messages(15, speed=12, points=64_000))
    for rate in (30, 120):
        measure_overload(rate)


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
