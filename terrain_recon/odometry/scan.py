"""The points of any kind of frame that registration works with."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.matching import ANGLE_SIGMA
from terrain_recon.odometry.thinning import one_in_each_cube, place_points, raise_beams, sample_cloud
from terrain_recon.odometry.turns import Doubles, matrix_of
from terrain_recon.odometry.voxels import FINEST
from terrain_recon.runtime.jit import plain
from terrain_recon.sensors.frames import HeightFrame, PointFrame, PosedFrame
from terrain_recon.sensors.height_maps.layout import layout_of, to_metres
from terrain_recon.sensors.points.placement import strided

_LOOKED_AT = 16_000  # points of a cloud
_PIXELS = 3000  # of a height map
_DENSE_SPACING, _SPARSE_SPACINGS = 0.15, (1.0, 0.5, 0.2)  # m
_FEWEST_SPARSE = 1000
_LASER_REACH = 80.0  # m, or as far as is mapped
_MOST_NOISE = FINEST / 2  # m; a camera's useful range ends where its depth may miss the voxel
_LEVEL = math.cos(math.radians(6))
_ABOVE = np.c_[np.eye(3), [0, 0, 1000]]  # what has no rays shows the ground as from this mount


@dataclass(frozen=True)
class Scan:
    """Points in the sensor's frame."""

    points: NDArray[np.float32]
    times: NDArray[np.float32]
    variances: Doubles
    sparse: NDArray[np.int64]  # evenly thinned rows, in an order in which the first few are spread over all
    mount: Doubles  # the sensor in the body's frame, (3, 4)
    is_lidar: bool = False  # a laser with beams at many elevations
    is_height_map: bool = False
    planar: bool = False
    is_level: bool = False  # a 2D laser that sees only walls

    def in_body(self, placed: PosedFrame, body: Transform) -> Doubles:
        """Rows of x, y, z and variance as seen from `body`, with the motion during the sweep undone."""
        sweep = placed.sweep or {0.0: placed.sensor}
        poses = np.empty((len(sweep), 3, 4))
        for matrix, pose in zip(poses, sweep.values(), strict=True):
            matrix[:, :3], matrix[:, 3] = pose.rotation, pose.translation - body.translation
        terms, powers = np.zeros((3, 3, 4)), np.array(list(sweep))[:, None] ** np.arange(len(sweep))
        terms[: len(sweep)] = np.linalg.solve(powers, (body.rotation.T @ poses).reshape(-1, 12)).reshape(-1, 3, 4)
        rows = np.empty((len(self.points), 4))
        place_points(self.points, self.times, terms, rows)
        rows[:, 3] = self.variances
        return rows


_NO_POINTS = Scan(np.zeros((0, 3), np.float32), np.zeros(0, np.float32), np.zeros(0), np.zeros(0, np.int64), _ABOVE)


def scan_of(placed: PosedFrame, settings: Settings, elevation: float) -> Scan:
    """A lidar's beams are raised by `elevation`.

    A height map whose pose stays as it is needs no points: fusion compares it with the map's cells anyway.
    """
    if not isinstance(content := placed.frame.content, HeightFrame):
        return _from_points(content, placed, elevation)
    is_corrected = settings.corrects_position or settings.fusion.drift_correction
    return _from_heights(content, settings.height_map) if is_corrected else _NO_POINTS


def _from_points(frame: PointFrame, placed: PosedFrame, elevation: float) -> Scan:
    cloud, model = frame.cloud, frame.model
    # A cloud that is already in the map's frame was seen from the vehicle.
    eye = np.zeros(3) if placed.is_mounted else placed.sensor.inverse().apply(placed.body.translation)
    reach = max(model.max_range, _LASER_REACH)
    if model.range_sigma_growth:
        reach = min(model.max_range, math.sqrt(_MOST_NOISE / model.range_sigma_growth))
    spacing = _DENSE_SPACING / (3 if frame.planar or model.range_sigma_growth else 1)
    rows, nearest = _sample(len(cloud.points), _LOOKED_AT), max(model.min_range, 1e-3)
    rows, points, squares = sample_cloud(strided(cloud.points), rows, eye, spacing, nearest, reach)
    variances = (model.range_sigma + model.range_sigma_growth * squares) ** 2 + ANGLE_SIGMA**2 * squares
    times = np.zeros(len(rows), np.float32) if cloud.times is None or not placed.sweep else cloud.times[rows]
    sparse = _spread(points)
    mount = matrix_of(placed.body.inverse() @ placed.sensor) if placed.is_mounted else _ABOVE
    is_lidar = placed.is_mounted and not (frame.planar or model.range_sigma_growth)
    if is_lidar:
        raise_beams(points, elevation)
    is_level = frame.planar and abs(mount[2, 2]) > _LEVEL
    return Scan(points, plain(times, np.float32), variances, sparse, mount, is_lidar, False, frame.planar, is_level)


def _from_heights(frame: HeightFrame, settings: HeightMapSettings) -> Scan:
    pixels = frame.height.pixels
    layout = layout_of(pixels.shape, settings)
    down, across = np.divmod(_sample(pixels.size, _PIXELS), pixels.shape[1])
    picture = replace(frame.height, pixels=pixels[down, across])
    x, y, z = (
        layout.front - layout.pixel * down,
        layout.left - layout.pixel * across,
        to_metres(picture, settings.scale),
    )
    known = np.isfinite(z)
    points = np.column_stack([x[known], y[known], z[known]]).astype(np.float32)
    variances = (layout.sigma + layout.sigma_growth * (x * x + y * y)[known]) ** 2
    return Scan(
        points, np.zeros(len(points), np.float32), variances, _shuffled(len(points)), _ABOVE, is_height_map=True
    )


def _spread(points: NDArray[np.float32]) -> NDArray[np.int64]:
    """As far apart as leaves enough of them, so that near ground does not outweigh all else."""
    for spacing in _SPARSE_SPACINGS:
        if len(rows := one_in_each_cube(points, spacing)) >= min(_FEWEST_SPARSE, len(points)):
            break
    return rows[_shuffled(len(rows))]


def _sample(count: int, most: int) -> NDArray[np.int64]:
    """Up to `most` rows of `count`. An even stride would pick whole rings or columns of a scan."""
    return np.arange(count) if count <= most else (_fractions(most) * count).astype(np.int64)


@functools.cache
def _fractions(count: int) -> Doubles:
    return (np.arange(count) + np.random.default_rng(0).random(count)) / count


def _shuffled(count: int) -> NDArray[np.int64]:
    stride = round(count * 0.618)
    while count and math.gcd(stride, count) != 1:
        stride += 1
    return np.arange(count) * stride % max(count, 1)
