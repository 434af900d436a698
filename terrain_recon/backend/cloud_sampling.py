"""Collects a few points from the present keyframe's frames, which later become its keyframe cloud."""

import math
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.backend import clouds
from terrain_recon.backend.arrays import Doubles
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.blobs import Blobs
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.sensors.frames import HeightFrame

_SPACING_M = 0.5  # A frame is sampled once the vehicle has moved this far, or turned by the next angle.
_SPACING_RAD = 0.3
_POINTS_A_SAMPLE = 3000
_POINTS_OF_FIRST_SAMPLE = 12_000  # A session's first frame may have to be found in a stored map on its own.
_MOST_SAMPLES = 48
_OWN_BODY_M = 1.5  # Nearer points may lie on the vehicle.
_WALL_HEIGHT_M = 1.5


@dataclass
class SamplerState:
    count: int = 0
    last_poses: dict[str, Transform] = field(default_factory=dict)  # The vehicle's at each topic's last sample.


class CloudSampler:
    """Each sample is one of the map's records, so that a save writes it only once and a resumed drive has it."""

    def __init__(self, records: Blobs, state: SamplerState) -> None:
        self._records = records
        self._state = state

    def add(self, estimate: OdometryEstimate, origin: Doubles) -> None:
        """Keep some of the frame's points, relative to the keyframe's origin, if the vehicle has moved enough."""
        state = self._state
        frame = estimate.frame.frame
        last_pose = state.last_poses.get(frame.topic)
        if last_pose and is_near(last_pose, estimate.mid_sweep_pose):
            return
        points = sample_points(estimate, _POINTS_A_SAMPLE if last_pose else _POINTS_OF_FIRST_SAMPLE, state.count)
        points = estimate.mid_sweep_pose.apply(points) - origin
        if state.count >= _MOST_SAMPLES:  # This happens when the vehicle keeps turning on the spot.
            points = np.concatenate([points, clouds.downsampled(clouds.unpack(self.packed_points()))])
            self.clear()
        self._records.put(_record_name(state.count), clouds.pack(points))
        state.last_poses[frame.topic] = estimate.mid_sweep_pose
        state.count += 1

    def packed_points(self) -> bytes:
        """Return the points of all samples, for `clouds.unpack`."""
        return b"".join(self._records.get(_record_name(number)) or b"" for number in range(self._state.count))

    def clear(self) -> None:
        for number in range(self._state.count):
            self._records.put(_record_name(number), None)
        self._state.count = 0


def sample_points(estimate: OdometryEstimate, most: int, seed: int) -> Doubles:
    """Return some of a frame's points in random order, as keyframe clouds hold them, seen from the vehicle."""
    rows = np.random.default_rng(seed).permutation(len(estimate.points))
    points = estimate.points.take(rows[:most], axis=0)[:, :3]
    if estimate.is_level_2d_scan:
        return as_walls_on_a_floor(points, seed)
    if isinstance(estimate.frame.frame.content, HeightFrame):
        return points
    return points[np.hypot(points[:, 0], points[:, 1]) > _OWN_BODY_M]


def as_walls_on_a_floor(points: Doubles, seed: int) -> Doubles:
    """Turn a level 2D scan into the surfaces that 3D matching needs: a floor along each ray, and a wall at its end."""
    along_ray, up_the_wall = np.random.default_rng(seed).random((2, len(points), 1))
    on_floor = points * (1, 1, 0)
    return np.concatenate([on_floor * np.sqrt(along_ray), on_floor + up_the_wall * (0, 0, _WALL_HEIGHT_M)])


def is_near(a: Transform, b: Transform) -> bool:
    """Tell whether two poses of the vehicle are so alike that one sample will do for both."""
    cosine = (np.vdot(a.rotation, b.rotation) - 1) / 2  # of the angle between the two attitudes
    return bool(math.dist(a.translation, b.translation) < _SPACING_M and cosine > math.cos(_SPACING_RAD))


def _record_name(number: int) -> str:
    return f"loops/samples/{number}"
