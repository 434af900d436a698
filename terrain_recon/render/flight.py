"""Plans the paths of the camera and the vehicle, so that they follow the ground and keep clear of obstacles."""

import math
from collections.abc import Callable

import numpy as np

from terrain_recon.config.film import RenderOptions
from terrain_recon.driving.routes import Route
from terrain_recon.errors import InputError
from terrain_recon.geometry.bezier import Floats
from terrain_recon.geometry.bezier_path import BezierPath, frames_facing
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.render.camera import Camera
from terrain_recon.render.obstacles import heights_around, is_obstructed, structure_around

CLEARANCE = 1.0  # m that the camera keeps above anything within that distance, unless it was asked to fly lower
_STEP = 0.5  # m between looks at the ground
_DRIVE_SPACING = 3.0  # m; shorter wobbles of the drive are smoothed away
_LONGEST_STEP = 100.0  # m; a longer one parts two drives
_SHORTEST_DRIVE = 2.0  # m
_FARTHEST_WAYPOINT = 2000.0  # m outside the map
_HIGHEST = 9000.0  # m
_CAMERA_EASING = 6.0  # m over which the camera's changes of height are smoothed
_VEHICLE_EASING = 1.0  # m
_CLIMB = 1.8  # m gained within one easing, on the way up to an obstacle
_MOST_REACH = 3.0  # m searched for obstacles, however large a model is
_DEEPEST_DIP = 3.0  # m
_WIDEST_DETOUR = 5.0  # m
_MOST_CLIMBS = 8
_LOOK_AHEAD = 16.0  # m; the camera tilts down to the ground this far off
_MOST_TILT = math.radians(17)  # keeps the horizon in the picture


def drive_route(terrain: StoredMap, warn: Callable[[str], None]) -> BezierPath | None:
    """Return the recorded drive as a smooth path on the ground, or None if the vehicle hardly moved."""
    track = terrain.trajectory()[:, 1:4]
    track = track[np.isfinite(track).all(axis=1)]
    if len(track) < 2:
        return None
    drives = np.split(track, np.flatnonzero(np.linalg.norm(np.diff(track, axis=0), axis=1) > _LONGEST_STEP) + 1)
    track = max(drives, key=lambda drive: np.ptp(drive[:, :2], axis=0).max())
    if np.ptp(track[:, :2], axis=0).max() < _SHORTEST_DRIVE:
        return None
    if len(drives) > 1:
        warn(f"The map holds {len(drives)} drives that lie apart; the widest is followed. --waypoints takes any path.")
    return _on_ground(terrain, BezierPath.fitted(track, _DRIVE_SPACING))


def waypoint_route(terrain: StoredMap, waypoints: Route) -> BezierPath:
    """Return a smooth path through waypoints. Where they have no heights, it lies on the ground."""
    heights = np.zeros(len(waypoints.positions)) if waypoints.heights is None else waypoints.heights
    points = np.column_stack([waypoints.positions, heights])
    west, south, east, north = terrain.bounds
    outside = np.abs(points - np.clip(points, (west, south, -_HIGHEST), (east, north, _HIGHEST))).max(axis=1)
    if outside.max() > _FARTHEST_WAYPOINT:
        raise InputError(
            f"Waypoint {outside.argmax() + 1} lies far from the map, which spans x {west:.0f} to {east:.0f} and "
            f"y {south:.0f} to {north:.0f}; give waypoints in metres in the map's frame."
        )
    if np.ptp(points, axis=0).max() < 0.01:
        raise InputError("A path needs at least two different waypoints.")
    path = BezierPath.through(points)
    return _on_ground(terrain, path) if waypoints.heights is None else path


class Flight:
    """The camera flies the route, `rise` metres above it, at an even speed."""

    def __init__(self, terrain: StoredMap, route: BezierPath, rise: float, options: RenderOptions) -> None:
        points = _samples(route) + np.array([0, 0, rise])
        lift = _avoiding(terrain, points, min(CLEARANCE, options.height), options.ground_only)
        self.path = _refitted(points, lift) if lift.any() else BezierPath(route.curves + np.array([0, 0, rise]))
        heights = points[:, 2] + lift - _ground(terrain, points)
        above = float(np.nanmedian(heights)) if np.isfinite(heights).any() else options.height
        self._fog = options.fog_from(above)
        tilt = min(math.atan2(above, _LOOK_AHEAD), _MOST_TILT)
        self._tilt = Transform.from_euler((0, 0, 0), pitch=tilt)

    def camera(self, share: float) -> Camera:
        """Return the camera at a share of the way, from 0 to 1."""
        pose = _pose(self.path, share)
        return Camera(pose @ self._tilt, self._fog)

    def vehicle(self, share: float) -> Transform | None:
        """Return None, as a flight has no vehicle."""
        return None


class Chase:
    """A vehicle `size` metres long takes the route at an even speed, and the camera follows it."""

    def __init__(self, terrain: StoredMap, route: BezierPath, size: float, options: RenderOptions) -> None:
        points = _samples(route)
        if not options.ground_only and (detour := _detour(terrain, points, size)).any():
            points = _samples(_on_ground(terrain, BezierPath.through(points + detour)))
        self.path = _refitted(points, _eased(_shortfall(terrain, points, size / 8, 0.0), _VEHICLE_EASING))
        distances = _distances(self.path)
        self._shares = distances / self.path.length
        forward = self.path.frames(distances)[..., 0]
        heading = _smoothed(np.unwrap(np.arctan2(forward[:, 1], forward[:, 0])), 2 * _CAMERA_EASING)
        ahead = np.column_stack([np.cos(heading), np.sin(heading), np.zeros(len(heading))])
        center = self.path.positions(distances)
        center[:, 2] = _smoothed(center[:, 2], _CAMERA_EASING)
        height = max(options.height, size / 2)
        behind = 1.8 * height + 1.5 * size
        self._eyes = center - behind * ahead + (0, 0, height)
        self._eyes[:, 2] += _avoiding(terrain, self._eyes, CLEARANCE, options.ground_only)
        self._targets = center + 0.4 * behind * ahead
        self._fog = options.fog_from(height)

    def camera(self, share: float) -> Camera:
        """Return the camera at a share of the way, from 0 to 1."""
        eye, target = (
            np.array([np.interp(share, self._shares, axis) for axis in points.T])
            for points in (self._eyes, self._targets)
        )
        return Camera(Transform(frames_facing(target - eye), eye), self._fog)

    def vehicle(self, share: float) -> Transform | None:
        """Return the vehicle's pose at a share of the way."""
        return _pose(self.path, share)


def _pose(path: BezierPath, share: float) -> Transform:
    return Transform(path.frames(share * path.length), path.positions(share * path.length))


def _distances(path: BezierPath) -> Floats:
    return np.linspace(0, path.length, math.ceil(path.length / _STEP) + 1)


def _samples(path: BezierPath) -> Floats:
    return path.positions(_distances(path))


def _refitted(points: Floats, lift: Floats) -> BezierPath:
    """Return a smooth path through points that are each raised by their `lift`."""
    return BezierPath.through(points + lift[:, None] * (0, 0, 1))


def _ground(terrain: StoredMap, points: Floats) -> Floats:
    """Return the median height of the ground under each point, or NaN where none is known."""
    found = (heights_around(terrain, x, y, _STEP) for x, y, _ in points)
    return np.array([np.median(heights) if len(heights) else np.nan for heights in found])


def _on_ground(terrain: StoredMap, path: BezierPath) -> BezierPath:
    """Move a path up or down onto the ground, and bridge the stretches where that is unknown."""
    points = _samples(path)
    gap = _ground(terrain, points) - points[:, 2]
    known = np.flatnonzero(np.isfinite(gap))
    if not len(known):
        return path
    return _refitted(points, _smoothed(np.interp(np.arange(len(gap)), known, gap[known]), _DRIVE_SPACING))


def _avoiding(terrain: StoredMap, points: Floats, clearance: float, ground_only: bool) -> Floats:
    """Return how far to raise each point of a flight. It ducks under a crown or a bridge where there is room."""
    z = points[:, 2]
    needed = _shortfall(terrain, points, CLEARANCE, clearance)
    columns = [] if ground_only else [structure_around(terrain, x, y, clearance + _STEP / 2) for x, y, _ in points]
    dips = np.zeros(len(points))
    for index, column in enumerate(columns):
        tries = np.arange(0, -needed[index], _STEP / 2)
        is_free = (np.abs(column[:, None] - (z[index] - tries)) >= clearance).all(axis=0)
        dips[index] = tries[is_free.argmax()] if is_free.any() else 0.0
    dips = _eased(dips, _CAMERA_EASING)
    needed += dips
    for _ in range(_MOST_CLIMBS):  # the way up to one obstacle may lead through another
        lift = _eased(needed, _CAMERA_EASING) - dips
        hits = [i for i, column in enumerate(columns) if (np.abs(column - z[i] - lift[i]) < clearance / 2).any()]
        if not hits:
            break
        needed[hits] = np.array([columns[index].max() for index in hits]) + clearance - z[hits] + dips[hits]
    return lift


def _detour(terrain: StoredMap, points: Floats, size: float) -> Floats:
    """Return the offset of each point of a drive with which it passes beside obstacles, on the nearer side."""
    left = np.cross((0, 0, 1), np.gradient(points, axis=0))
    left /= np.maximum(np.linalg.norm(left, axis=1, keepdims=True), 1e-9)
    radius = min(size / 3, _MOST_REACH)
    steps = np.arange(0, _WIDEST_DETOUR, _STEP / 2)

    def way_round(index: int, side: int) -> float:
        places = ((step, points[index] + side * step * left[index]) for step in steps)
        return next((step for step, at in places if not is_obstructed(terrain, at, radius, size / 2)), math.inf)

    needed = np.array([[way_round(index, side) for side in (1, -1)] for index in range(len(points))])
    for run in np.split(needed, np.flatnonzero(np.diff(needed[:, 0] > 0)) + 1):
        widest = run.max(axis=0)
        run[:, (widest.argmin() != np.arange(2)) | np.isinf(widest)] = 0
    return left * (_eased(needed[:, 0], _DRIVE_SPACING) - _eased(needed[:, 1], _DRIVE_SPACING))[:, None]


def _shortfall(terrain: StoredMap, points: Floats, reach: float, clearance: float) -> Floats:
    """Return by how much each point fails to clear the ground within `reach`. It is negative where there is room."""
    strides = np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1)
    reaches = np.minimum(reach + np.maximum(np.r_[strides, 0], np.r_[0, strides]) / 2, _MOST_REACH) + terrain.resolution
    tops = [heights_around(terrain, x, y, r).max(initial=-np.inf) for (x, y, _), r in zip(points, reaches, strict=True)]
    return np.maximum(np.array(tops) + clearance - points[:, 2], -_DEEPEST_DIP)


def _eased(needed: Floats, easing: float) -> Floats:
    """Return a smooth profile that is nowhere below `needed` or zero. It begins to rise early and falls late."""
    needed = np.maximum(needed, 0)
    ramp = _CLIMB / easing * _STEP * np.arange(len(needed))
    ramped = np.maximum(
        np.maximum.accumulate(needed + ramp) - ramp, np.maximum.accumulate((needed - ramp)[::-1])[::-1] + ramp
    )
    # Widened as far as it is then smoothed, it nowhere falls below what is needed.
    half = round(easing / _STEP)
    widened = np.lib.stride_tricks.sliding_window_view(np.pad(ramped, half), 2 * half + 1).max(axis=1)
    return np.maximum(_smoothed(widened, easing), needed)


def _smoothed(values: Floats, reach: float) -> Floats:
    """Filter evenly spaced values with a Hann window that reaches `reach` metres to each side."""
    half = round(reach / _STEP)
    weights = np.hanning(2 * half + 1)
    return np.convolve(np.pad(values, half, "reflect", reflect_type="odd"), weights / weights.sum(), "valid")
