"""Thins a frame to a sample of its points, and finds the planes that it shows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Points = NDArray[np.float64]

_BAND = 0.08  # m, within which a point lies on a plane; it widens with the sensor's distance
NEAR = 3.0  # m; a sensor that is higher over the ground may fly
_RANSAC_TRIALS = 50  # for each pool of points
_RANSAC_POINTS = 600
_STEEPEST_GROUND = math.radians(45)
_GROUND_SHARE = 0.04  # of the points
_BELOW_FRAME = 0.3  # m that the ground may lie above a frame's origin, as a vehicle's frame is on it


@dataclass(frozen=True)
class Plane:
    """A plane, relative to the sensor."""

    normal: Points  # which points upwards
    depth: float  # m from the sensor down to it; negative where it is overhead
    share: float  # of the points
    spread: float  # m from the sensor within which most of its points lie

    def tilt(self, up: Any = (0, 0, 1)) -> float:
        """Return the angle between the plane's normal and a unit vector."""
        return math.acos(min(abs(float(self.normal @ up)), 1.0))

    def heights(self, points: Points) -> Points:
        """Return how far each point lies above the plane."""
        return points @ self.normal + self.depth


@dataclass(frozen=True)
class FrameSample:
    """A few of a frame's points, with the poses and the planes by which the frame is judged."""

    stamp: int
    points: Points  # relative to the sensor, along the map's axes
    position: Points  # of the sensor
    body: Transform
    ground: Plane | None
    boundary: Plane | None  # the largest plane near the sensor with little behind it


def thinned(points: Points, cell: float) -> Points:
    """Return one point of each voxel, so that what is near does not outvote the rest."""
    keys = np.floor(points / cell).astype(np.int64) @ (1, 1 << 20, 1 << 40)
    return points[np.unique(keys, return_index=True)[1]]


def find_planes(points: Points) -> tuple[Plane | None, Plane | None]:
    """Return the best plane below the sensor, and the best one near it whichever way that lies.

    They are found by RANSAC (Fischler and Bolles, 1981). Points behind a plane count against it, since neither the
    ground nor a wall can be seen through.
    """
    random = np.random.default_rng(0)
    voters = points[random.permutation(len(points))[:_RANSAC_POINTS]]
    # Scant ground is found among the outermost points, whichever way it lies.
    ranked = voters[np.argsort(voters, axis=0).T]
    few = len(voters) // 4
    pools = [voters, *ranked[:, :few], *ranked[:, -few:], ranked[2, :few]]
    a, b, c = np.concatenate([some[random.integers(len(some), size=(3, _RANSAC_TRIALS))] for some in pools], 1)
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
    ground_votes = np.where(is_below, support - beneath, 0)
    bound_votes = np.where(np.abs(depths) < NEAR, support - np.minimum(beneath, above), 0)
    votes = (ground_votes, bound_votes)
    least = max(_GROUND_SHARE * len(voters), 3)
    ground, bound = (_fitted(voters, on_plane[some.argmax()]) if some.max() > least else None for some in votes)
    return ground, bound


def _fitted(points: Points, chosen: NDArray[np.bool_]) -> Plane:
    """Return the least-squares plane through the chosen points."""
    inliers = points[chosen]
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    normal = normal * math.copysign(1, normal[2])
    spread = float(np.quantile(np.linalg.norm(inliers, axis=1), 0.9))
    return Plane(normal, -float(inliers.mean(axis=0) @ normal), float(chosen.mean()), spread)
