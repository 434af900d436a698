"""Collects a few points of the present keyframe's frames, which become its place's cloud."""

import numpy as np

from terrain_recon.backend import clouds
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.blobs import Blobs
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.turns import Doubles, norm, step_between
from terrain_recon.sensors.frames import HeightFrame, PosedFrame

_STRIDE, _TURN = 0.5, 0.3  # m and rad between the frames that are sampled
_POINTS, _FIRST_POINTS = 3000, 12_000  # of a frame; the first may have to find its place alone
_MOST_SAMPLES = 48
_OWN_BODY = 1.5  # m from the vehicle
_WALL_HEIGHT = 1.5  # m


class Gathering:
    """The samples lie in the map's records, so that a resumed drive has them too."""

    def __init__(self, records: Blobs) -> None:
        self._records = records
        self.sampled: dict[str, Transform] = {}  # the vehicle's pose at each topic's last sample
        self.count = 0

    def add(self, placed: PosedFrame, step: OdometryEstimate, pivot: Doubles) -> None:
        body, last = step.pose, self.sampled.get(placed.frame.topic)
        if last and norm((move := step_between(last, body))[:3]) < _STRIDE and norm(move[3:]) < _TURN:
            return
        rows = np.random.default_rng(self.count).permutation(len(step.points))  # they come in the order of the sweep
        points = step.points.take(rows[: _POINTS if last else _FIRST_POINTS], axis=0)[:, :3]
        if step.is_level_2d_scan:
            points = _as_walls_on_a_floor(points, self.count)
        elif not isinstance(placed.frame.content, HeightFrame):
            points = points[np.hypot(points[:, 0], points[:, 1]) > _OWN_BODY]
        points = body.apply(points) - pivot
        if self.count >= _MOST_SAMPLES:  # as when it turns on the spot
            points = np.concatenate([points, self.cloud(np.zeros(3))])
            self.clear()
        self._records.put(f"loops/samples/{self.count}", clouds.pack(points))
        self.sampled[placed.frame.topic] = body
        self.count += 1

    def cloud(self, centre: Doubles) -> Doubles:
        """Thinned, around a centre that is given from the pivot."""
        blobs = (self._records.get(f"loops/samples/{number}") or b"" for number in range(self.count))
        return clouds.thinned(clouds.unpack(b"".join(blobs)) - centre)

    def clear(self) -> None:
        for number in range(self.count):
            self._records.put(f"loops/samples/{number}", None)
        self.count = 0


def _as_walls_on_a_floor(points: Doubles, seed: int) -> Doubles:
    """What a level 2D laser sees, made into the surfaces that matching needs."""
    shares = np.random.default_rng(seed).random((2, len(points), 1))
    flat = points * (1, 1, 0)
    return np.concatenate([flat * np.sqrt(shares[0]), flat + shares[1] * (0, 0, _WALL_HEIGHT)])
