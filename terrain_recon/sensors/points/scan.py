"""A cloud made ready for fusion: deskewed, split into ground and the rest, and with its rays at hand."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import plain
from terrain_recon.sensors.frames import PointFrame, PosedFrame
from terrain_recon.sensors.points.ground import ground_below, label_ground
from terrain_recon.sensors.points.labels import OTHER, REFLECTION, UNUSED
from terrain_recon.sensors.points.own_body import OwnBody
from terrain_recon.sensors.points.placement import place_cloud, tilt_sigma
from terrain_recon.sensors.points.range_image import Floats, RangeImage, Returns, free_space, sort_into_pixels

_ANGLE_SIGMA = 0.002  # rad; a beam's direction, the error of the vehicle's attitude included
_LEVEL = 0.9986  # cosine of 3 degrees
_LOWEST_VIEWPOINT = 0.15  # m; a cloud whose origin is lower was moved to base_link, and its rays are not real
_USUAL_VIEWPOINT = 1.5  # m over the ground, from where such clouds are looked at
_COMPANY = 0.3  # m; a return that is alone in such a cube is dust
_MOST_FRAME_IDS = 64  # a driver that changes its frame id must not use up memory


@dataclass(frozen=True)
class Scan:
    frame: PointFrame
    noise: Floats  # the sigma along the beam, its growth with the squared range, and the sigma of the beam's direction
    viewpoint: NDArray[np.float64]
    xyz: Floats  # (3, n), from the viewpoint
    labels: NDArray[np.uint8]  # only OTHER and GROUND are mapped
    above: Floats  # m over the ground
    underfoot: float  # the altitude of the ground beneath the vehicle
    returns: Returns
    free: RangeImage | None  # None where the rays are not known
    intensity: Floats | None
    colors: NDArray[np.uint8] | None

    def things(self, lowest: float, highest: float) -> NDArray[np.intp]:
        """The returns that lie between these heights over the ground, and are neither ground nor dust."""
        found = np.flatnonzero((self.labels == OTHER) & (self.above >= lowest) & (self.above < highest))
        if self.frame.planar:
            return found
        cubes = (1, 2**20, 2**40) @ np.floor(self.xyz[:, found] / _COMPANY).astype(np.int64)
        _, cube, company = np.unique(cubes, return_inverse=True, return_counts=True)
        return found[company[cube] > 1]


class Unsplit(NamedTuple):
    is_empty: bool
    split: Callable[[], Scan]  # the larger part of the work, which is done once, by any thread


class ScanSplitter:
    def __init__(self, footprint: tuple[float, ...], resolution: float) -> None:
        self._footprint, self._spacing = footprint, resolution / 2
        self._bodies: dict[str, OwnBody] = {}

    def begin(self, frame: PointFrame, placed: PosedFrame) -> Unsplit:
        """Give it the frames in order."""
        sensor, body, is_mounted = placed.sensor, placed.body, placed.is_mounted
        sweep = placed.sweep or {0.0: sensor}
        viewpoint = np.mean([pose.translation for pose in sweep.values()], axis=0) if is_mounted else body.translation
        xyz, rows = place_cloud(frame.cloud, sweep, viewpoint, frame.model.min_range, self._spacing)
        returns = sort_into_pixels(xyz)
        up = body.rotation[:, 2]
        slopes = (float(-up[0] / up[2]), float(-up[1] / up[2])) if up[2] > 0.5 else (0.0, 0.0)
        below = ground_below(xyz, returns, *slopes)
        has_rays = frame.planar or (is_mounted and below < -_LOWEST_VIEWPOINT)
        if not has_rays and (lift := below + _USUAL_VIEWPOINT) > 0:
            xyz[2] -= np.float32(lift)
            viewpoint, below, returns = np.add(viewpoint, (0, 0, lift)), below - lift, sort_into_pixels(xyz)
        is_level = frame.planar and abs(sensor.rotation[2, 2]) > _LEVEL
        if is_level:  # all that it hits stands on ground that it cannot see
            below = min(float(body.translation[2] - viewpoint[2]), -_LOWEST_VIEWPOINT)
        unused = (returns.pixels < 0) | (returns.ranges > frame.model.max_range)
        if is_mounted and not frame.planar:
            unused |= self._body_seen_from(frame.cloud.frame).mask(xyz, (below, *slopes), sensor, body)

        def split() -> Scan:
            if is_level:
                labels, above = np.full(len(unused), OTHER, np.uint8), xyz[2] - np.float32(below)
            else:
                labels, above = label_ground(xyz, returns, below, *slopes)
            free = free_space(returns, labels != REFLECTION, frame.planar) if has_rays else None
            labels[unused] = UNUSED
            model, intensity, colors = frame.model, frame.cloud.intensity, frame.cloud.colors
            intensity = None if intensity is None else plain(intensity.take(rows), np.float32)
            colors = None if colors is None else plain(colors.take(rows, axis=0), np.uint8)
            sigmas = model.range_sigma, model.range_sigma_growth, math.hypot(_ANGLE_SIGMA, tilt_sigma(sweep))
            noise, underfoot = np.array(sigmas, np.float32), float(viewpoint[2] + below)
            return Scan(frame, noise, viewpoint, xyz, labels, above, underfoot, returns, free, intensity, colors)

        return Unsplit(bool(unused.all()), functools.cache(split))

    def state(self) -> dict[str, Any]:
        return {frame: body.state() for frame, body in self._bodies.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._bodies = {}
        for frame, body in state.items():
            self._body_seen_from(frame).restore(body)

    def _body_seen_from(self, frame: str) -> OwnBody:
        if frame not in self._bodies:
            if len(self._bodies) >= _MOST_FRAME_IDS:
                self._bodies.clear()
            self._bodies[frame] = OwnBody(self._footprint)
        return self._bodies[frame]
