"""Makes a point cloud ready for fusion: deskews it, leaves out the vehicle, finds the ground and the free space."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.channels import COLOR, INTENSITY, NO_VALUES, Channel, PointValues, Records
from terrain_recon.map.submap import MAX_EXTENT
from terrain_recon.runtime.jit import plain
from terrain_recon.sensors.frames import PointFrame, PosedFrame
from terrain_recon.sensors.points.drops import SHADOW, find_shadows
from terrain_recon.sensors.points.extents import find_clutter, measure_extents
from terrain_recon.sensors.points.ground_segmentation import ground_height_below, segment_ground
from terrain_recon.sensors.points.labels import GROUND, NON_GROUND, UNUSED
from terrain_recon.sensors.points.placement import place_cloud, tilt_sigma
from terrain_recon.sensors.points.range_image import (
    Floats,
    FreeSpace,
    Returns,
    free_space,
    project_returns,
    without_points,
)
from terrain_recon.sensors.points.self_filter import SelfFilter

_ANGLE_SIGMA = 0.002  # rad, of a beam's direction. It includes the error of the vehicle's attitude.
_LEVEL_COSINE = 0.9986  # A 2D laser is level if it tilts by less than 3 degrees.
_LOWEST_VIEWPOINT = 0.15  # m. A cloud whose origin is lower was moved to base_link, so its rays are not the real ones.
_USUAL_VIEWPOINT = 1.5  # m above the ground. Such a cloud is projected from there.
_LOWEST_IN_AIR = 0.3  # m above the ground beneath the vehicle.
_LONE_CUBE = 0.3  # m. A return is alone if no other shares its cube of this size.
_MAX_FRAME_IDS = 64  # A driver that keeps changing its frame id must not use up memory.


class ScanNoise(NamedTuple):
    """The standard deviations of a scan's returns."""

    range_sigma: np.float32  # m along a beam,
    range_sigma_growth: np.float32  # and this much more, times the squared range.
    angle_sigma: np.float32  # rad, of a beam's direction.


@dataclass(frozen=True)
class Scan:
    """A point cloud that is ready for fusion. Its axes are those of the local frame."""

    frame: PointFrame
    noise: ScanNoise
    viewpoint: NDArray[np.float64]  # In the local frame.
    xyz: Floats  # The points relative to the viewpoint, as a (3, n) array.
    labels: NDArray[np.uint8]  # One of the constants of `labels` for each point.
    above_ground: Floats  # Each point's height above the ground.
    ground_altitude: float  # Of the ground beneath the vehicle.
    returns: Returns
    extents: NDArray[np.uint8]  # The width and the height of the thing that each point lies on.
    free_space: FreeSpace | None  # None if the rays are not known.
    shadows: Records  # The stretches of ground that may hide a drop.
    channels: Mapping[Channel, NDArray[Any]]  # What else was measured for each point.

    def obstacle_points(self, lowest: float, highest: float) -> NDArray[np.intp]:
        """Return the indices of the returns between these heights above the ground that are not ground, nor alone.

        The map waits for a second hit before it believes a lone return. These points are used at once, so they cannot.
        """
        in_band = (self.above_ground >= lowest) & (self.above_ground < highest)
        found = np.flatnonzero((self.labels == NON_GROUND) & in_band)
        if self.frame.planar:
            return found
        cubes = (1, 2**20, 2**40) @ np.floor(self.xyz[:, found] / _LONE_CUBE).astype(np.int64)
        _, cube, counts = np.unique(cubes, return_inverse=True, return_counts=True)
        return found[counts[cube] > 1]


class PendingScan(NamedTuple):
    """A scan whose ground has not been segmented yet. That is most of the work, and any thread may do it."""

    is_empty: bool  # Whether no return is in range.
    finish: Callable[[], Scan]  # It does the work at its first call.


class _ProjectedCloud(NamedTuple):
    """A deskewed cloud with its range image, and the plane that the vehicle stands on."""

    viewpoint: NDArray[np.float64]
    xyz: Floats
    rows: NDArray[np.uint32]  # Of each point in the frame's cloud.
    returns: Returns
    ground: tuple[float, float, float]  # The plane's height relative to the viewpoint, and its slopes along x and y.
    has_rays: bool  # Whether the points were really seen from the viewpoint.
    is_level_laser: bool  # Whether they are from a 2D laser that lies level.


class ScanPreprocessor:
    """Turns the frames of point sensors into scans. It learns the vehicle's body, so give it the frames in order."""

    def __init__(
        self, footprint: tuple[float, ...], resolution: float, self_filters: dict[str, SelfFilter] | None = None
    ) -> None:
        """What is learnt of the body is kept in `self_filters`, by the sensor's frame id."""
        self._self_filters = {} if self_filters is None else self_filters
        self._footprint = footprint
        self._spacing = resolution / 2

    def begin(self, frame: PointFrame, posed: PosedFrame, extras: PointValues = NO_VALUES) -> PendingScan:
        """Deskew the frame's cloud and find the returns that are of no use."""
        cloud = _project(frame, posed, self._spacing)
        unused = (cloud.returns.pixels < 0) | (cloud.returns.ranges > frame.model.max_range)
        if posed.is_mounted and not frame.planar:
            self_filter = self._self_filter(frame.cloud.frame)
            unused |= self_filter.find_body(cloud.xyz, self._footprint, cloud.ground, posed.sensor, posed.body)
        return PendingScan(bool(unused.all()), functools.cache(lambda: _finish(frame, posed, cloud, unused, extras)))

    def _self_filter(self, frame_id: str) -> SelfFilter:
        if frame_id not in self._self_filters:
            if len(self._self_filters) >= _MAX_FRAME_IDS:
                self._self_filters.clear()
            self._self_filters[frame_id] = SelfFilter()
        return self._self_filters[frame_id]


def _project(frame: PointFrame, posed: PosedFrame, spacing: float) -> _ProjectedCloud:
    """Deskew the cloud, thin it to about this spacing, and project it from where it was seen."""
    body = posed.body
    sweep = posed.sweep or {0.0: posed.sensor}
    viewpoint = np.mean([pose.translation for pose in sweep.values()], axis=0) if posed.is_mounted else body.translation
    xyz, rows = place_cloud(frame.cloud, sweep, viewpoint, frame.model.min_range, spacing, posed.beam_elevation)
    returns = project_returns(xyz)

    # The ground beneath the vehicle is taken to slope as the vehicle does.
    up = body.rotation[:, 2]
    slopes = (float(-up[0] / up[2]), float(-up[1] / up[2])) if up[2] > 0.5 else (0.0, 0.0)
    below = ground_height_below(xyz, returns, *slopes)
    has_rays = frame.planar or (posed.is_mounted and below < -_LOWEST_VIEWPOINT)
    if not has_rays and (lift := below + _USUAL_VIEWPOINT) > 0:
        xyz[2] -= np.float32(lift)
        viewpoint = np.add(viewpoint, (0, 0, lift))
        below -= lift
        returns = project_returns(xyz)
    is_level_laser = frame.planar and abs(posed.sensor.rotation[2, 2]) > _LEVEL_COSINE
    if is_level_laser:  # All that it hits stands on ground that it cannot see.
        below = min(float(body.translation[2] - viewpoint[2]), -_LOWEST_VIEWPOINT)
    return _ProjectedCloud(viewpoint, xyz, rows, returns, (below, *slopes), has_rays, is_level_laser)


def _finish(
    frame: PointFrame, posed: PosedFrame, cloud: _ProjectedCloud, unused: NDArray[np.bool_], extras: PointValues
) -> Scan:
    """Remove rain and dust, label the ground, and find the free space and the possible drops."""
    xyz = cloud.xyz
    below, *slopes = cloud.ground
    extents = measure_extents(cloud.returns)
    solid = cloud.returns
    if frame.planar:  # A 2D laser has one beam, so all that it can know of lies in that plane.
        extents[:, 1] = MAX_EXTENT
    elif cloud.has_rays and not frame.model.is_camera:  # Only a lidar gets returns from rain and dust.
        air = (below + _LOWEST_IN_AIR, slopes[0], slopes[1])
        solid = without_points(solid, find_clutter(solid, extents, xyz, air))

    if cloud.is_level_laser:
        labels = np.full(len(unused), NON_GROUND, np.uint8)
        above_ground = xyz[2] - np.float32(below)
    else:
        labels, above_ground = segment_ground(xyz, solid, *cloud.ground)
    free = free_space(xyz, solid, labels <= GROUND, frame.planar) if cloud.has_rays else None
    labels[unused] = UNUSED
    shadows = np.zeros(0, SHADOW)
    if cloud.has_rays and not frame.planar:
        shadows = find_shadows(xyz, solid, labels, below, posed.sensor.rotation[:, 2].astype(np.float32))

    angle_sigma = math.hypot(_ANGLE_SIGMA, tilt_sigma(posed.sweep or {}))
    return Scan(
        frame=frame,
        noise=ScanNoise(*np.array([frame.model.range_sigma, frame.model.range_sigma_growth, angle_sigma], np.float32)),
        viewpoint=cloud.viewpoint,
        xyz=xyz,
        labels=labels,
        above_ground=above_ground,
        ground_altitude=float(cloud.viewpoint[2] + below),
        returns=cloud.returns,
        extents=extents,
        free_space=free,
        shadows=shadows,
        channels=_measurements(frame, extras, cloud.rows),
    )


def _measurements(frame: PointFrame, extras: PointValues, rows: NDArray[np.uint32]) -> dict[Channel, NDArray[Any]]:
    """Return what each channel measured at these rows of the frame's cloud."""
    measured = [(INTENSITY, frame.cloud.intensity), (COLOR, frame.cloud.colors), *extras.items()]
    return {
        channel: plain(values.take(rows, axis=0), channel.no_measurements.dtype)
        for channel, values in measured
        if values is not None
    }
