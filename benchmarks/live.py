"""The live mapper with its mesh subscribed: processor share, delay from a change to the subscriber, and overload."""

import dataclasses
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from mesh_checks import rasterize
from numpy.typing import NDArray
from ros_rig import Process, Rig, Screen, Shown, read_markers, wait_for

from benchmarks.common import data_option, kitti_drive
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import heights_at, read_region
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode, serialized
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Cloud, RawMessage
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

_BOX_HALF, _BOX_HEIGHT = 0.3, 1.0  # m
_BOX_SCANS = 12
_BOX_BEHIND = 3.0  # m, at least, on ground that the vehicle has driven over
_PLACE, _NEAR = 5, 15.0  # cells a side; and m from the vehicle
_LATE, _PERIOD = 1.5, 0.1  # s


@dataclasses.dataclass
class Box:
    """Put into the scans to make a change whose arrival can be timed."""

    top: NDArray[np.float64]
    first_seen: int  # each the index of a message
    mapped: int | None = None  # the newest scan when the map first held it
    shown_at: float | None = None


class Recorder(Screen):
    """Also keeps each message, and when it came."""

    def __init__(self, on_marker: Callable[[Shown], None]) -> None:
        super().__init__(on_marker)
        self.messages: list[tuple[float, bytes]] = []

    def receive(self, data: bytes) -> None:
        self.messages.append((time.monotonic(), data))
        super().receive(data)


def fast_drive() -> tuple[str, list[RawMessage], Inputs]:
    drive = Drive(Scenario("street", "lidar", (Leg(15, 12),), points=64_000, camera=True, traffic=False))
    return "simulated scans at 12 m/s", list(drive), drive.inputs


def load_drive(kitti: Path | None) -> tuple[str, list[RawMessage], Inputs]:
    if kitti is None:
        drive = Drive(Scenario("street", "lidar", (Leg(10, 5),), points=165_000, camera=True, traffic=False))
        return "simulated scans", list(drive), drive.inputs
    with open_recording(kitti, print) as recording:
        inputs = select_inputs(recording.topics, Settings())
        return "KITTI", list(map(serialized, play(recording, inputs, end_s=10.3))), inputs


def with_box(cloud: Cloud, top: NDArray[np.float64], sensor: Transform) -> Cloud:
    """The scan with the box's top added, and without what lies behind it."""
    offsets = np.mgrid[-1:1:16j, -1:1:16j, 0:0:1j].reshape(3, -1).T * _BOX_HALF
    added = sensor.inverse().apply(top + offsets).astype(np.float32)
    center, flat = added[:, :2].mean(axis=0) @ (1, 1j), cloud.points[:, :2] @ (1, 1j)
    hidden = (np.abs(np.angle(flat / center)) < 2 * _BOX_HALF / abs(center)) & (np.abs(flat) > abs(center) - 0.6)
    times = None if cloud.times is None else np.concatenate([cloud.times[~hidden], np.zeros(len(added), np.float32)])
    return Cloud(cloud.stamp, cloud.frame, np.concatenate([cloud.points[~hidden], added]), times)


def plant_boxes(messages: list[RawMessage], inputs: Inputs) -> list[Box]:
    """Changes `messages`. Two offline runs find the ground for each box, and the scan that puts it on the map."""
    scans = [index for index, raw in enumerate(messages) if raw.topic in inputs.clouds]
    plain = Pipeline(Settings(), inputs)
    for raw in messages:
        plain.feed(raw)
    plain.finish()
    track = np.array([at.pose.translation for at in plain.trajectory])
    boxes = []
    for first in range(25, len(track) - _BOX_SCANS - 2, _BOX_SCANS):
        behind = track[:first][np.linalg.norm(track[:first] - track[first], axis=1) > _BOX_BEHIND][-1]
        box = Box(np.array([*behind[:2], heights_at(plain.graph, behind, "ground") + _BOX_HEIGHT]), scans[first])
        for number, index in enumerate(scans[first : first + _BOX_SCANS], first):
            raw, cloud = messages[index], decode(messages[index])
            given = plain.navigator.locate(cloud.frame, cloud.stamp, force=True)
            changed = with_box(cloud, box.top, plain.trajectory[number].pose @ given.body.inverse() @ given.sensor)
            messages[index] = dataclasses.replace(encode(raw.topic, changed), received=raw.received)
        boxes.append(box)
    plain.close()
    changed, fused = Pipeline(Settings(), inputs), 0
    for raw in messages:
        changed.feed(raw)
        fused = len(changed.trajectory)
        for box in boxes:
            if box.mapped is None and fused and scans[fused - 1] >= box.first_seen:
                is_there = abs(heights_at(changed.graph, box.top) - box.top[2]) < 0.25
                box.mapped = scans[fused - 1] if is_there else None
    changed.close()
    return [box for box in boxes if box.mapped is not None]


def new_ground(messages: list[RawMessage], inputs: Inputs) -> dict[tuple[int, int], int]:
    """For each place, the index of the scan after which it was first near the vehicle and wholly known."""
    scans = [index for index, raw in enumerate(messages) if raw.topic in inputs.clouds]
    pipeline, fused = Pipeline(Settings(), inputs), 0
    size, places = _PLACE * pipeline.graph.resolution, {}
    side = 2 * round(_NEAR / size) + 3
    for raw in messages:
        pipeline.feed(raw)
        if len(pipeline.trajectory) > fused:
            fused, at = len(pipeline.trajectory), pipeline.trajectory[-1].pose.translation[:2]
            corner = np.floor(at / size).astype(int) - side // 2
            cells = (*(corner * _PLACE).tolist(), side * _PLACE, side * _PLACE)
            ground = read_region(pipeline.graph, *cells, fill=True, layer="ground").height
            known = np.argwhere(np.isfinite(ground).reshape(side, _PLACE, side, _PLACE).all((1, 3)).T) + corner
            for x, y in known[np.linalg.norm((known + 0.5) * size - at, axis=1) < _NEAR].tolist():
                places.setdefault((x, y), scans[fused - 1])
    pipeline.close()
    return places


def ground_delays(
    places: NDArray[np.int64], due: NDArray[np.float64], messages: list[tuple[float, bytes]]
) -> NDArray[np.float64]:
    """From when each place is `due` until a triangle of the ground covers its middle; infinite if none ever does."""
    size, low = _PLACE * Settings().resolution, places.min(axis=0)
    start = (places[0] + 0.5) * size
    shape, shown_at, covers = tuple(np.ptp(places, axis=0)[::-1] + 1), np.full(len(places), np.inf), {}
    offset = None
    for (came, data), until in zip(messages, [*(came for came, _ in messages[1:]), np.inf], strict=True):
        for key, _, shown in read_markers(data):
            covers.pop(key, None)
            if key[0] == "terrain" and len(shown.points):
                if offset is None:  # far maps are shown relative to a multiple of 100 m
                    offset = np.round(start - shown.position[:2], -2)
                corners = ((shown.points + shown.position)[:, :2] + offset).reshape(-1, 3, 2) / size - 0.5 - low
                corners = corners.round(2)
                corners = corners[(np.floor(corners.max(axis=1)) >= np.ceil(corners.min(axis=1))).all(axis=1)]
                covers[key] = np.isfinite(rasterize(corners, corners, shape)[0][..., 0].T[tuple((places - low).T)])
        is_shown = np.any([*covers.values(), np.zeros(len(places), bool)], axis=0) & (due < until)
        shown_at[is_shown] = np.minimum(shown_at[is_shown], came)
    return np.maximum(shown_at - due, 0)


def cpu_seconds(process: Process) -> float:
    return sum(psutil.Process(process.popen.pid).cpu_times()[:2])


def measure_drive(name: str, messages: list[RawMessage], inputs: Inputs) -> None:
    boxes = plant_boxes(messages, inputs)
    places = new_ground(messages, inputs)
    first_stamp = messages[0].received
    # To the end of the last scan's period. Poses may go on for longer.
    length = (max(raw.received for raw in messages if raw.topic in inputs.clouds) - first_stamp) / SECOND + _PERIOD
    began = np.inf

    def note_boxes(shown: Shown) -> None:
        now = time.monotonic()
        for box in boxes:
            if box.shown_at is None and now - began > (messages[box.first_seen].received - first_stamp) / SECOND:
                # Far maps are shown relative to a multiple of 100 m.
                away = (box.top - shown.position + (40, 40, 0)) % (100, 100, np.inf) - (40, 40, 0)
                is_over = (away[:2] > -0.5).all() and (away[:2] < 7).all()
                if is_over and (np.abs(shown.points - (*away[:2], box.top[2])) < (0.4, 0.4, 0.25)).all(axis=1).any():
                    box.shown_at = now

    with tempfile.TemporaryDirectory() as scratch, Rig() as rig:
        mapper = rig.start("terrain_mapper", {"node.output": Path(scratch) / "live.terrain"}).wait_for_log("Ready")
        rig.watch(screen=(screen := Recorder(note_boxes)))
        rig.advertise(messages)
        rig.wait_for_subscribers()
        used, began = [(cpu_seconds(mapper), screen.bytes)], time.monotonic()
        threading.Timer(length, lambda: used.append((cpu_seconds(mapper), screen.bytes))).start()
        sent = rig.play(messages)
        time.sleep(5)
        fused, received = rig.figure("frames.fused"), rig.figure("frames.received")
        mapper.stop()
    share, bandwidth = np.subtract(used[1], used[0]) / length
    delays = [box.shown_at - sent[box.mapped] for box in boxes if box.shown_at and box.mapped]
    print(f"Live, {name} at 10 Hz with the camera, saving, and the mesh subscribed:")
    print(f"  fused {fused:.0f} of {received:.0f} frames on {share:.0%} of a core")
    print(f"  mesh: {bandwidth / 1e6:.1f} MB/s, at most {screen.most_triangles} triangles")
    ground = ground_delays(np.array(list(places)), np.array(sent)[list(places.values())], screen.messages)
    median, most = np.percentile(ground, (50, 99), method="higher")
    print(
        f"  new ground within {_NEAR:.0f} m: median {median:.2f} s, p99 {most:.2f} s; of {len(ground)} places, "
        f"{np.sum(ground > _LATE)} took over {_LATE} s, {np.isinf(ground).sum()} of them for ever"
    )
    if delays:
        print(
            f"  from publishing the scan that changes the map to the marker: median {statistics.median(delays):.2f} s, "
            f"worst {max(delays):.2f} s ({len(delays)} of {len(boxes)} changes seen)"
        )


def measure_overload(rate: float, seconds: float = 8.0) -> None:
    drive = Drive(Scenario("street", "lidar", (Leg(seconds, 0),), points=463_000, traffic=False))
    cloud = drive.cloud(0)
    poses = [encode("/odom", reading) for reading in drive.readings()]
    static, scan = next(iter(drive)), encode("/points", cloud)
    with Rig() as rig:
        mapper = rig.start("terrain_mapper").wait_for_log("Ready")
        rig.watch()
        rig.advertise([static, scan, poses[0]], qos=10)
        rig.wait_for_subscribers()
        rig.play([static])
        delay = memory = 0.0
        began, count = time.monotonic(), round(seconds * rate)
        for index in range(count):
            time.sleep(max(began + index / rate - time.monotonic(), 0))
            stamp = cloud.stamp + round(index / rate * SECOND)
            data = scan.data[:4] + np.array(divmod(stamp, SECOND), "<u4").tobytes() + memoryview(scan.data)[12:]
            while poses and poses[0].received <= stamp:
                rig.play([poses.pop(0)])
            rig.play([dataclasses.replace(scan, data=data)])
            delay = max(delay, rig.figure("delay_s"))
            memory = max(memory, psutil.Process(mapper.popen.pid).memory_info().rss / 1e6)
        reached = count / (time.monotonic() - began)
        time.sleep(5)
        wait_for(lambda: rig.figure("frames.received"))
        fused, shed, missed = (rig.figure(f"frames.{key}") for key in ("fused", "dropped.overload", "missed"))
    print(
        f"Overload, {len(cloud.points)} points at {reached:.0f} Hz: of {count} sent, {fused:.0f} fused, "
        f"{shed:.0f} gave way, {missed:.0f} lost in DDS; delay at most {delay:.2f} s, memory at most {memory:.0f} MB"
    )


def main(kitti: Path | None = None) -> None:
    measure_drive(*load_drive(kitti))
    measure_drive(*fast_drive())
    for rate in (30, 120):
        measure_overload(rate)


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
