"""Leads a registered pose back to navigation, by no more in one frame than registration's own noise.

Registration drifts too. So poses that are true stay where they are, and only those that have evidently left are
let go. The frame is moved, never the map, which follows as it is renewed.
"""

import math

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.turns import Doubles, levelling, moved, norm, rotation_of, step_between

_SHIFT, _RISE, _TURN, _TILT = 0.008, 0.003, 0.0005, 0.001  # m and rad in one frame
_SHIFT_ZONE, _RISE_ZONE, _TURN_ZONE, _TILT_ZONE = 0.5, 0.3, math.radians(1), math.radians(1)
# An altitude that parts by more than this, in m, is drifting. A faster pull than that slope would then tilt the ground.
_NOISE_ZONE, _SLOPE = 0.01, 0.002
_EVERY = 17  # of a frame's points are enough to find their middle

# With only altitude and tilt corrected, navigation is never let go.
_FOLLOW_DISTANCE = 40.0  # m driven, over which a small offset is handed to the map
_FIRM_OFFSET = 0.15  # m; a larger one is handed over ever faster
_LEAST_LEFT_IN, _MOST_LEFT_IN = 0.01, 0.04  # m a metre, and m
_TILT_LEFT_IN = 0.25  # share, a metre driven


def tethered(
    pose: Transform, navigation: Transform | None, to_gravity: Doubles | None, driven: float, points: Doubles
) -> Transform:
    """It turns about the middle of `points`, so that what a sensor sees ahead of it stays on the map."""
    turn = np.zeros(3)
    if navigation is not None:
        gap = step_between(pose, navigation)
        turn[:2] = _at_most(gap[3:5], _TILT * _hold(gap[3:5], _TILT_ZONE))
        turn[2:] = _at_most(gap[5:], _TURN * _hold(gap[5:], _TURN_ZONE) * _hold(gap[:2], _SHIFT_ZONE))
    if to_gravity is not None:
        turn[:2] = _at_most(to_gravity[:2], _TILT)
    weights = 1 / points[::_EVERY, 3]
    arm = pose.rotation @ (weights @ points[::_EVERY, :3]) / (weights.sum() + 1e-30)
    shift = arm - rotation_of(turn) @ arm
    if navigation is not None:
        gap = gap[:3] - shift
        shift[:2] += _at_most(gap[:2], _SHIFT * _hold(gap[:2], _SHIFT_ZONE))
        rise = max(_RISE * _hold(gap[2:], _NOISE_ZONE), _SLOPE * driven * _hold(gap[2:], _RISE_ZONE))
        shift[2:] += _at_most(gap[2:], rise)
    return moved(pose, np.concatenate([shift, turn]))


def tethered_in_altitude(pose: Transform, navigation: Transform, driven: float, measured: bool) -> Transform:
    offset = float(pose.translation[2] - navigation.translation[2])
    share = min(1.0, driven / _FOLLOW_DISTANCE * (1 + (offset / _FIRM_OFFSET) ** 2))
    left_in = min(share * abs(offset) + _LEAST_LEFT_IN * min(driven, 1.0), abs(offset))
    left_in = min(left_in, _MOST_LEFT_IN) if measured else left_in
    tilt = -levelling(pose.rotation @ navigation.rotation[2])
    tilt -= _at_most(tilt * min(driven * _TILT_LEFT_IN, 1.0), _TILT)
    return moved(navigation, np.array([0, 0, offset - math.copysign(left_in, offset), *tilt]))


def _hold(gap: Doubles, zone: float) -> float:
    """1 within the zone, and 0 from twice as far."""
    return min(max(2 - norm(gap) / zone, 0.0), 1.0)


def _at_most(vector: Doubles, length: float) -> Doubles:
    return vector * min(1.0, length / (norm(vector) + 1e-30))
