"""A frame, thinned and turned so that z is up, with the planes that it shows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Points = NDArray[np.float64]

_BAND = 0.08  # m, within which a point lies on a plane; it widens with the sensor's distance
NEAR = 3.0  # m; a sensor that is higher over the ground may fly
_TRIALS = 50
_VOTERS = 600
_STEEPEST_GROUND = math.radians(45)
_GROUND_SHARE = 0.04  # of the points
_BELOW_FRAME = 0.3  # m that the ground may lie above a frame's origin, as a vehicle's frame is on it


@dataclass(frozen=True)
class Plane:
    normal: Points  # upwards
    depth: float  # m from the sensor down to it; negative where it is overhead
    share: float  # of the points
    spread: float  # m from the sensor within which most of its points lie

    def tilt(self, up: Any = (0, 0, 1)) -> float:
        return math.acos(min(abs(float(self.normal @ up)), 1.0))

    def heights(self, points: Points) -> Points:
        return points @ self.normal + self.depth


@dataclass(frozen=True)
class Sample:
    stamp: int
    points: Points  # from the sensor
    position: Points  # the sensor's
    body: Transform
    ground: Plane | None
    boundary: Plane | None  # the largest plane near the sensor with little behind it


def thinned(points: Points, cell: float) -> Points:
    """One point a cell, so that what is near does not outvote the rest."""
    keys = np.floor(points / cell).astype(np.int64) @ (1, 1 << 20, 1 << 40)
    return points[np.unique(keys, return_index=True)[1]]


def find_planes(points: Points) -> tuple[Plane | None, Plane | None]:
    """Planes with little behind them: the best one below the sensor, and the best near it whichever way it lies."""
    random = np.random.default_rng(0)
    voters = points[random.permutation(len(points))[:_VOTERS]]
    # Scant ground is found among the outermost points, whichever way it lies.
    ranked = voters[np.argsort(voters, axis=0).T]
    few = len(voters) // 4
    pools = [voters, *ranked[:, :few], *ranked[:, -few:], ranked[2, :few]]
    a, b, c = np.concatenate([some[random.integers(len(some), size=(3, _TRIALS))] for some in pools], 1)
    normals = np.cross(b - a, c - a)
    lengths = np.copysign(np.linalg.norm(normals, axis=1), normals[:, 2])
    spans = np.abs(lengths) > 1e-6
    if not spans.any():
        return None, None
    normals = normals[spans] / lengths[spans, None]
    depths = -np.einsum("ij,ij->i", normals, a[spans])
    band = _BAND * max(1.0, float(np.median(np.linalg.norm(voters, axis=1))) / 20)
    heights = normals @ voters.T + depths[:, None]
    on_plane = np.abs(heights) < band
    beneath = (heights < -4 * band).sum(axis=1)
    above = (heights > 4 * band).sum(axis=1)
    support = on_plane.sum(axis=1)
    is_below = (normals[:, 2] > math.cos(_STEEPEST_GROUND)) & (depths > -_BELOW_FRAME)
    votes = np.where(is_below, support - beneath, 0), (support - np.minimum(beneath, above)) * (np.abs(depths) < NEAR)
    least = max(_GROUND_SHARE * len(voters), 3)
    ground, bound = (_fitted(voters, on_plane[some.argmax()]) if some.max() > least else None for some in votes)
    return ground, bound


def _fitted(points: Points, chosen: NDArray[np.bool_]) -> Plane:
    inliers = points[chosen]
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    normal = normal * math.copysign(1, normal[2])
    spread = float(np.quantile(np.linalg.norm(inliers, axis=1), 0.9))
    return Plane(normal, -float(inliers.mean(axis=0) @ normal), float(chosen.mean()), spread)
