"""Reduces any kind of frame to the few thousand points that are registered."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.rotations import Doubles, matrix_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.downsampling import (
    Floats,
    Indices,
    deskew_points,
    heights_in_columns,
    one_in_each_voxel,
    sample_cloud,
)
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.runtime.jit import plain
from terrain_recon.sensors.frames import HeightFrame, PointFrame, PosedFrame
from terrain_recon.sensors.height_maps.layout import layout_of, to_metres
from terrain_recon.sensors.points.placement import strided, sweep_polynomial

_LIDAR_SPACING = 0.12  # m between the points that go into the local map
_CAMERA_SPACING = 0.04  # m; also for a 2D laser
_COLUMN_WIDTH = 0.6  # m
_FIRST_SPACING = 0.5  # m, that is tried in thinning
_FROM_ABOVE = np.c_[np.eye(3), [0, 0, 1000]]  # What has no rays shows the ground as a sensor up there would.


@dataclass(frozen=True)
class SampledScan:
    """A frame's downsampled points, in the sensor's frame."""

    points: Floats
    times: Floats  # s after the frame's stamp
    variances: Doubles  # along the ray
    mount: Doubles  # the sensor's pose on the body, (3, 4)
    is_lidar: bool = False  # It has beams at many elevations.
    is_height_map: bool = False
    is_stereo: bool = False
    is_2d: bool = False  # It is a level 2D laser, which sees only walls.
    fine: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # the rows that are registered
    coarse: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # those for a pose that may be far off

    @property
    def has_rays(self) -> bool:
        """Whether the points were seen from the mount. Those of a height map or a cloud in a world frame were not."""
        return self.mount is not _FROM_ABOVE

    def in_body(self, frame: PosedFrame, body: Transform, elevation: float = 0.0) -> Doubles:
        """Return rows of x, y, z and variance as seen from `body`, deskewed by the poses that the frame carries."""
        terms = sweep_polynomial(frame.sweep or {0.0: frame.sensor}, body.inverse())
        rows = np.empty((len(self.points), 4))
        deskew_points(self.points, self.times, terms, elevation, rows)
        rows[:, 3] = self.variances
        return rows


NO_POINTS = SampledScan(np.zeros((0, 3), np.float32), np.zeros(0, np.float32), np.zeros(0), _FROM_ABOVE)


def sample_scan(frame: PosedFrame, height_map: HeightMapSettings, seconds: float = math.inf) -> SampledScan:
    """Choose the points of a frame that comes so many seconds after the last one.

    The local map needs so many points a second, and not a frame. So a fast lidar gives it fewer from each.
    """
    content = frame.frame.content
    if isinstance(content, HeightFrame):
        return _thinned(_from_height_map(content, height_map), 1.0)
    share = 0.5 if seconds < PARAMETERS.fast_period and not content.model.is_camera else 1.0
    return _thinned(_from_cloud(content, frame, round(share * PARAMETERS.sampled_points)), share)


def _thinned(scan: SampledScan, mapped_share: float) -> SampledScan:
    """Keep the points that go into the local map, and choose those of them that are registered.

    Most of a scan is ground, but only what stands on it shows a move along the ground. So each has its own quota.
    """
    in_body = scan.points @ scan.mount[:, :3].T.astype(np.float32)
    is_upright = heights_in_columns(in_body, _COLUMN_WIDTH) > _COLUMN_WIDTH / 3
    upright = np.flatnonzero(is_upright)
    flat = np.flatnonzero(~is_upright)
    chosen = []
    mapped, *registered = PARAMETERS.quotas
    for quota in (round(mapped_share * mapped), *registered):
        upright = _spread(in_body, upright, 2 * quota // 3)
        flat = _spread(in_body, flat, max(quota // 3, 2 * quota // 3 - len(upright)))
        chosen.append(np.sort(np.concatenate([flat, upright])))
    kept, fine, coarse = chosen
    return replace(
        scan,
        points=scan.points.take(kept, axis=0),
        times=scan.times[kept],
        variances=scan.variances[kept],
        fine=np.searchsorted(kept, fine),
        coarse=np.searchsorted(kept, coarse),
    )


def _spread(points: Floats, rows: Indices, quota: int) -> Indices:
    """Choose up to so many of these rows, evenly spread in space."""
    if len(rows) <= quota:
        return rows
    # Points lie on surfaces, so their number falls at most with the square of their spacing.
    spacing = _FIRST_SPACING
    kept = one_in_each_voxel(points, rows, spacing)
    for _ in range(3):
        if quota <= len(kept) < 1.5 * quota:
            break
        spacing *= math.sqrt(len(kept) / (1.2 * quota))
        kept = one_in_each_voxel(points, rows, spacing)
    return kept[stratified(len(kept), quota)]


def _from_cloud(content: PointFrame, frame: PosedFrame, most_points: int) -> SampledScan:
    cloud = content.cloud
    model = content.model
    is_camera = model.is_camera
    if frame.is_mounted:
        eye = np.zeros(3)
        mount = matrix_of(frame.body.inverse() @ frame.sensor)
    else:  # The cloud is in a world frame, and was seen from the vehicle.
        eye = frame.sensor.inverse().apply(frame.body.translation)
        mount = _FROM_ABOVE
    if content.planar and abs(mount[2, 2]) < math.cos(PARAMETERS.level_laser_tilt):
        return NO_POINTS
    if is_camera:
        reach = min(model.max_range, math.sqrt(PARAMETERS.most_depth_noise / model.range_sigma_growth))
    else:
        reach = max(model.max_range, PARAMETERS.laser_reach)
    spacing = _CAMERA_SPACING if is_camera or content.planar else _LIDAR_SPACING
    rows = stratified(len(cloud.points), most_points)
    if is_camera:
        # Thinning keeps the first point of each voxel. In the image's order that is the one from the highest ray, so
        # noisy ground would seem to rise with its distance, and the track would bend upwards.
        rows = np.random.default_rng(0).permutation(rows)
    rows, points, squares = sample_cloud(strided(cloud.points), rows, eye, spacing, max(model.min_range, 1e-3), reach)
    if len(rows) and np.count_nonzero(is_farthest := squares > 0.9999 * squares.max()) > 0.01 * len(rows):
        # Some drivers give a ray that met nothing a fixed range. That sphere would ride along with the sensor.
        rows = rows[~is_farthest]
        points = points[~is_farthest]
        squares = squares[~is_farthest]
    times = np.zeros(len(rows)) if cloud.times is None or not frame.sweep else cloud.times[rows]
    variances = (model.range_sigma + model.range_sigma_growth * squares) ** 2
    is_lidar = frame.is_mounted and not content.planar and not is_camera
    is_stereo = content.image is not None and not content.image.from_other_camera
    return SampledScan(
        points, plain(times, np.float32), variances, mount, is_lidar, is_stereo=is_stereo, is_2d=content.planar
    )


def _from_height_map(content: HeightFrame, settings: HeightMapSettings) -> SampledScan:
    pixels = content.height.pixels
    layout = layout_of(pixels.shape, settings)
    down, across = np.divmod(stratified(pixels.size, PARAMETERS.sampled_pixels), pixels.shape[1])
    x = layout.front - layout.pixel * down
    y = layout.left - layout.pixel * across
    z = to_metres(replace(content.height, pixels=pixels[down, across]), settings.scale)
    is_known = np.isfinite(z)
    points = np.column_stack([x, y, z])[is_known].astype(np.float32)
    variances = (layout.sigma + layout.sigma_growth * (x * x + y * y)[is_known]) ** 2
    return SampledScan(points, np.zeros(len(points), np.float32), variances, _FROM_ABOVE, is_height_map=True)


def stratified(count: int, most: int) -> Indices:
    """Pick up to `most` of `count` rows by stratified sampling. An even stride would pick whole rings or columns."""
    if count <= most:
        return np.arange(count)
    return ((np.arange(most) + _jitter()[:most]) * (count / most)).astype(np.int64)


@functools.cache
def _jitter() -> Doubles:
    return np.random.default_rng(0).random(PARAMETERS.sampled_points)
