"""Fuses images and single values into the user's layers of the active submaps.

Unlike a cloud's fields, they belong to no scan. Each is placed by the vehicle's pose at its own stamp, and applied to
the voxels that the map has by then. So it may come late, as a network's output does.
"""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.layers import LayerSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.channels import ExtraChannel, PointValues
from terrain_recon.map.submap import Submap, voxel_height
from terrain_recon.mapping.layer_kernels import add_measurements, positions_of
from terrain_recon.mapping.layer_projection import DepthBuffer
from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.rotations import slerp
from terrain_recon.sensors.frames import PointFrame, PosedFrame
from terrain_recon.sensors.layer_readings import LONGEST_DELAY, SAME_MOMENT, ImageReading, ProbeReading, Reading

_IMAGE_REACH = 30.0  # m. Farther away, a small error of the camera's pose labels the wrong thing.
_PROBE_HEIGHT = 3.0  # m above and below a probe that its value holds, which leaves out a road on another level.
_LONGEST_POSE_GAP = 2 * SECOND  # between two frames, across which the pose is interpolated
_OCCLUDING_POINTS = 20_000  # that are kept of each scan
_MEASUREMENTS_PER_CHANGE = 16  # They matter less to a viewer than a new height does.


class _PastFrame(NamedTuple):
    stamp: int
    body: Transform  # In the local frame.
    sensor: Transform
    points: NDArray[np.float32]  # A sample of its cloud, in the sensor's frame.


class LayerFusion:
    """Remembers the last few seconds of frames, and places readings among them."""

    def __init__(self, layers: Sequence[LayerSettings], atlas: Atlas) -> None:
        self._channels = [ExtraChannel(layer.name, layer.kind) for layer in layers]
        self._expects_readings = any(layer.topic or not layer.field for layer in layers)
        self._has_fused_points = False
        self._atlas = atlas
        self._sizes = np.array((atlas.resolution, voxel_height(atlas.resolution)), np.float32)
        self._past: deque[_PastFrame] = deque()

    def point_values(self, content: PointFrame, measured: PointValues) -> PointValues:
        """Return the measured values, and for a first cloud NaN for all other layers, so that all voxels get them all.

        Kernels are compiled for each set of channels, and there is then only one.
        """
        if self._has_fused_points:
            return measured
        count = len(content.cloud.points)
        missing = [channel for channel in self._channels if channel not in measured]
        return {**measured, **{channel: np.full(count, np.nan, np.float32) for channel in missing}}

    def add_frame(self, posed: PosedFrame) -> None:
        """Note a frame that has been fused, and fuse the readings that came with it."""
        frame = posed.frame
        self._has_fused_points |= isinstance(frame.content, PointFrame)
        if not self._expects_readings:
            return
        points = frame.content.cloud.points if isinstance(frame.content, PointFrame) else np.zeros((0, 3), np.float32)
        sample = points[:: len(points) // _OCCLUDING_POINTS | 1].copy()
        self._past.append(_PastFrame(frame.stamp, posed.body, posed.sensor, sample))
        while abs(frame.stamp - self._past[0].stamp) > LONGEST_DELAY + _LONGEST_POSE_GAP:
            self._past.popleft()
        self.fuse(frame.readings)

    def fuse(self, readings: Sequence[Reading]) -> None:
        """Fuse those readings for which the vehicle's pose is known."""
        for reading in readings:
            if (body := self._body_at(reading.stamp)) is None:
                continue
            if isinstance(reading, ImageReading):
                self._fuse_image(reading, body @ reading.body_from_camera)
            else:
                self._fuse_probe(reading, body.apply(reading.position))

    def _fuse_image(self, image: ImageReading, camera: Transform) -> None:
        """Give each voxel in view its pixel's value, unless the map or the scan of that moment hides it."""
        depths = DepthBuffer(image.lens, image.pixels.shape, camera.rotation, self._atlas.resolution, _IMAGE_REACH)
        scan = self._nearest_frame(image.stamp)  # It holds what moves, which the map does not.
        depths.add_returns(scan.sensor.apply(scan.points) - camera.translation)
        submaps, corners = self._submaps_near(camera.translation, _IMAGE_REACH, image.channel)
        in_view = np.flatnonzero(depths.may_see(corners, TILE_SIZE * self._atlas.resolution)).tolist()
        parts = [depths.add_voxels(submaps[at].voxels, corners[at], self._sizes) for at in in_view]
        if not parts:
            return
        indices, rows, columns, distances = np.ascontiguousarray(np.concatenate(parts, axis=1))
        values = image.pixels[rows, columns].astype(np.float32)
        weights = depths.weights(rows, columns, distances)
        ends = np.cumsum([part.shape[1] for part in parts]).tolist()
        changes = {}
        for at, start, end in zip(in_view, [0, *ends], ends, strict=False):
            if end > start:
                add_measurements(
                    image.channel, submaps[at].voxels, indices[start:end], values[start:end], weights[start:end]
                )
                changes[submaps[at].key] = (end - start) // _MEASUREMENTS_PER_CHANGE
        self._atlas.touch(changes)

    def _fuse_probe(self, probe: ProbeReading, position: NDArray[np.float64]) -> None:
        """Give the probe's value to the voxels around it."""
        for submap, corner in zip(*self._submaps_near(position, probe.radius, probe.channel), strict=True):
            x, y, z = positions_of(submap.voxels, corner, self._sizes)
            near = np.flatnonzero((x * x + y * y <= probe.radius**2) & (np.abs(z) <= _PROBE_HEIGHT)).astype(np.int32)
            values = np.full(len(near), probe.value, np.float32)
            add_measurements(probe.channel, submap.voxels, near, values, np.ones(len(near), np.int32))
            self._atlas.touch({submap.key: len(near) // _MEASUREMENTS_PER_CHANGE})

    def _submaps_near(
        self, position: NDArray[np.float64], reach: float, channel: ExtraChannel
    ) -> tuple[list[Submap], NDArray[np.float32]]:
        """Return the active submaps within reach that have the channel, and their corners relative to the position."""
        side = TILE_SIZE * self._atlas.resolution
        field = channel.value_field
        submaps = [
            each.submap for each in self._atlas.active.values() if field in (each.submap.voxels.dtype.names or ())
        ]
        corners = np.reshape([(*submap.key, submap.base) for submap in submaps], (-1, 3)) * (side, side, 1) - position
        gaps = np.maximum(np.abs(corners[:, :2] + side / 2) - side / 2, 0)
        near = np.flatnonzero(np.hypot(*gaps.T) <= reach)
        return [submaps[at] for at in near.tolist()], corners[near].astype(np.float32)

    def _nearest_frame(self, stamp: int) -> _PastFrame:
        return min(self._past, key=lambda frame: abs(frame.stamp - stamp))

    def _body_at(self, stamp: int) -> Transform | None:
        """Return the vehicle's pose in the local frame, interpolated between the frames around a stamp."""
        for after, before in pairwise(reversed(self._past)):
            if before.stamp <= stamp < after.stamp <= before.stamp + _LONGEST_POSE_GAP:
                share = (stamp - before.stamp) / (after.stamp - before.stamp)
                position = before.body.translation + share * (after.body.translation - before.body.translation)
                ends = (tuple(frame.body.quaternion.tolist()) for frame in (before, after))
                return Transform.from_quaternion(position, slerp(next(ends), next(ends), share))
        if self._past and abs((nearest := self._nearest_frame(stamp)).stamp - stamp) <= SAME_MOMENT:
            return nearest.body
        return None
