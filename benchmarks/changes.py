"""Finds, by mapping a drive offline, the changes of its map whose arrival the live benchmark then times."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import heights_at, read_region
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Cloud, RawMessage
from terrain_recon.navigation.navigator import Placement
from terrain_recon.pipeline.pipeline import Pipeline

SQUARE_CELLS = 5  # along a side of the squares of ground that are timed
NEAR = 15.0  # m from the vehicle

_BOX_HALF_WIDTH = 0.3  # m
_BOX_HEIGHT = 1.0  # m
_BOX_SCANS = 12  # for which each box stands
_BOX_BEHIND = 3.0  # m at least, on ground that the vehicle has driven over
_FIRST_BOX_SCAN = 25


@dataclasses.dataclass
class PlantedBox:
    """A box that is put into the scans, to make a change whose arrival can be timed."""

    top: NDArray[np.float64]
    first_seen: int  # the index of the first message that holds it
    mapped: int | None = None  # the index of the newest scan when the map first held it


def plant_boxes(messages: list[RawMessage], inputs: Inputs) -> list[PlantedBox]:
    """Put boxes into the scans among `messages`, and return those that reach the map."""
    scans = _scan_indices(messages, inputs)
    pipeline = Pipeline(Settings(), inputs)
    for raw in messages:
        pipeline.feed(raw)
    pipeline.finish()
    poses = [stamped.pose for stamped in pipeline.trajectory]
    track = np.array([pose.translation for pose in poses])
    boxes = []
    for first in range(_FIRST_BOX_SCAN, len(track) - _BOX_SCANS - 2, _BOX_SCANS):
        behind = track[:first][np.linalg.norm(track[:first] - track[first], axis=1) > _BOX_BEHIND][-1]
        top = np.array([*behind[:2], heights_at(pipeline.graph, behind, "ground") + _BOX_HEIGHT])
        for frame in range(first, first + _BOX_SCANS):
            raw = messages[scans[frame]]
            cloud = decode(raw)
            assert isinstance(cloud, Cloud)
            given = pipeline.navigator.locate(cloud.frame, cloud.stamp, force=True)
            assert isinstance(given, Placement)
            changed = _with_box(cloud, top, poses[frame] @ given.body.inverse() @ given.sensor)
            messages[scans[frame]] = dataclasses.replace(encode(raw.topic, changed), received=raw.received)
        boxes.append(PlantedBox(top, scans[first]))
    pipeline.close()
    _note_when_mapped(boxes, messages, inputs)
    return [box for box in boxes if box.mapped is not None]


def new_ground(messages: list[RawMessage], inputs: Inputs) -> dict[tuple[int, int], int]:
    """For each square of ground, return the index of the scan after which it was first near and wholly known."""
    scans = _scan_indices(messages, inputs)
    pipeline = Pipeline(Settings(), inputs)
    size = SQUARE_CELLS * pipeline.graph.resolution
    side = 2 * round(NEAR / size) + 3  # squares
    cells = side * SQUARE_CELLS
    squares: dict[tuple[int, int], int] = {}
    fused = 0
    for raw in messages:
        pipeline.feed(raw)
        if len(pipeline.trajectory) == fused:
            continue
        fused = len(pipeline.trajectory)
        vehicle = pipeline.trajectory[-1].pose.translation[:2]
        corner = np.floor(vehicle / size).astype(int) - side // 2
        ix, iy = (corner * SQUARE_CELLS).tolist()
        ground = read_region(pipeline.graph, ix, iy, cells, cells, fill=True, layer="ground").height
        is_known = np.isfinite(ground).reshape(side, SQUARE_CELLS, side, SQUARE_CELLS).all(axis=(1, 3))
        known = np.argwhere(is_known.T) + corner
        for x, y in known[np.linalg.norm((known + 0.5) * size - vehicle, axis=1) < NEAR].tolist():
            squares.setdefault((x, y), scans[fused - 1])
    pipeline.close()
    return squares


def _scan_indices(messages: list[RawMessage], inputs: Inputs) -> list[int]:
    return [index for index, raw in enumerate(messages) if raw.topic in inputs.clouds]


def _with_box(cloud: Cloud, top: NDArray[np.float64], map_from_sensor: Transform) -> Cloud:
    """Return the scan with the box's top added, and without what lies behind it."""
    offsets = np.mgrid[-1:1:16j, -1:1:16j, 0:0:1j].reshape(3, -1).T * _BOX_HALF_WIDTH
    added = map_from_sensor.inverse().apply(top + offsets).astype(np.float32)
    # As complex numbers, places have a bearing and a range.
    centre = complex(*added[:, :2].mean(axis=0))
    places = cloud.points[:, 0] + 1j * cloud.points[:, 1]
    is_in_line = np.abs(np.angle(places / centre)) < 2 * _BOX_HALF_WIDTH / abs(centre)
    is_hidden = is_in_line & (np.abs(places) > abs(centre) - 2 * _BOX_HALF_WIDTH)
    times = None if cloud.times is None else np.concatenate([cloud.times[~is_hidden], np.zeros(len(added), np.float32)])
    return Cloud(cloud.stamp, cloud.frame, np.concatenate([cloud.points[~is_hidden], added]), times)


def _note_when_mapped(boxes: list[PlantedBox], messages: list[RawMessage], inputs: Inputs) -> None:
    scans = _scan_indices(messages, inputs)
    pipeline = Pipeline(Settings(), inputs)
    for raw in messages:
        pipeline.feed(raw)
        if not len(pipeline.trajectory):
            continue
        newest = scans[len(pipeline.trajectory) - 1]
        for box in boxes:
            is_awaited = box.mapped is None and newest >= box.first_seen
            if is_awaited and abs(heights_at(pipeline.graph, box.top) - box.top[2]) < 0.25:
                box.mapped = newest
    pipeline.close()
