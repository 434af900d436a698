"""Reduces a cloud of points to one observation a cell."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.jit import plain
from terrain_recon.map.cells import RAISED
from terrain_recon.map.observations import Observations, Plane
from terrain_recon.map.rays import close_highest, close_lowest, new_table
from terrain_recon.sensors.frames import PointFrame, Sweep
from terrain_recon.sensors.points.binning import (
    BIN,
    empty_bins,
    fit_parabola,
    note_rays,
    note_tops,
    sort_points,
    strided,
)
from terrain_recon.sensors.points.cell_tops import color_tops, find_tops
from terrain_recon.sensors.points.local_ground import block_shift, find_local_ground, ground_below_sensor
from terrain_recon.sensors.points.own_body import OwnBody

_NO_TIMES = strided(np.zeros((1, 1), np.float32))._replace(stride=0)
_LEVEL = 0.9986  # cosine of 3 degrees
_LOWEST_VIEWPOINT = 0.15  # m; a cloud whose origin is lower was moved to base_link, and its rays are not real


class PointReducer:
    """After `reduce`, the observations and the ray tables describe that frame."""

    def __init__(self, settings: Settings, observations: Observations) -> None:
        self.observations = observations
        self.lowest, self.highest = new_table(), new_table()
        self.level = False  # a scanner whose beam lies flat
        self.has_rays = False
        self._settings = settings
        self._shift = block_shift(observations.resolution)
        self._bodies: dict[str, OwnBody] = {}
        self._used_bins = 0
        self._reserve(0)

    def reduce(self, frame: PointFrame, sensor: Transform, body: Transform, sweep: Sweep | None = None) -> None:
        cloud, seen = frame.cloud, self.observations
        count = len(cloud.points)
        if count > len(self._bins):
            self._reserve(count + count // 4)
        # A cloud that is already in the map frame was seen from the vehicle, not from the frame's origin.
        far_origin = np.linalg.norm(sensor.translation - body.translation) > 10
        viewpoint = body.translation if far_origin else sensor.translation
        window = seen.begin(viewpoint, frame.model.max_range)
        seen.reserve(count)

        zs, bins = self._heights[:count], self._bins
        times = strided(cloud.times[:, None]) if sweep and cloud.times is not None else _NO_TIMES
        terms = _motion_through(sweep or {0.0: sensor}, viewpoint)
        empty_bins(bins[: self._used_bins])
        self.lowest.fill(np.inf)
        seen.count = self._used_bins = sort_points(
            strided(cloud.points), times, terms, window, frame.model.min_range,
            zs, self._earlier, seen.lookup, bins, seen.buffer, self.lowest,
        )  # fmt: skip
        cells = seen.cells

        note_rays(bins, cells, window, self.lowest)
        close_lowest(self.lowest)
        ground = find_local_ground(bins, cells, window.side, self._shift)
        clearance = self._settings.fusion.clearance
        find_tops(
            bins, cells, seen.lookup, zs, self._earlier, ground, self._shift, self.lowest, window, frame.model,
            clearance,
        )  # fmt: skip

        up = body.rotation[:, 2]
        slopes = (-up[0] / up[2], -up[1] / up[2]) if up[2] > 0.5 else (0.0, 0.0)
        below = ground_below_sensor(ground, window, self._shift, *slopes)
        self.level = frame.planar and abs(sensor.rotation[2, 2]) > _LEVEL
        self.has_rays = frame.planar or (below < -_LOWEST_VIEWPOINT and not far_origin)
        if self.level:
            cells["flags"] = RAISED  # all that it hits stands on ground that it cannot see
        if not frame.planar and not far_origin:
            underfoot = Plane(window.z + below, *map(float, slopes))
            self._body_seen_from(cloud.frame).mask(cells, seen.lookup, window, underfoot, sensor, body)
        if cloud.colors is not None:
            color_tops(bins, cells, zs, self._earlier, plain(cloud.colors, np.uint8), window.z)
        self.highest.fill(-np.inf)
        note_tops(bins, cells, window.z, self.highest)
        close_highest(self.highest)
        seen.end()

    def state(self) -> dict[str, Any]:
        return {frame: body.state() for frame, body in self._bodies.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._bodies = {}
        for frame, body in state.items():
            self._body_seen_from(frame).restore(body)

    def _body_seen_from(self, frame: str) -> OwnBody:
        if frame not in self._bodies:
            if len(self._bodies) >= 64:  # a driver that changes its frame id must not use up memory
                self._bodies.clear()
            self._bodies[frame] = OwnBody(self._settings.vehicle.footprint)
        return self._bodies[frame]

    def _reserve(self, points: int) -> None:
        self._heights, self._earlier = np.zeros(points, np.float32), np.zeros(points, np.int32)
        self._bins = np.zeros(points, BIN)
        self._used_bins = points


def _motion_through(sweep: Sweep, viewpoint: NDArray[np.float64]) -> NDArray[np.float32]:
    """The (3, 4) terms of the parabola in time through the sensor's poses, about the viewpoint."""
    poses, terms = np.empty((len(sweep), 3, 4)), np.zeros((3, 3, 4), np.float32)
    for matrix, pose in zip(poses, sweep.values(), strict=True):
        matrix[:, :3], matrix[:, 3] = pose.rotation, pose.translation - viewpoint
    fit_parabola(np.array(list(sweep)), poses, terms)
    return terms
