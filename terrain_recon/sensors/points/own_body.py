"""Leaves out returns from the vehicle itself: those in its footprint, and those that ride along with it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.runtime.jit import lean_kernel
from terrain_recon.sensors.points.range_image import Floats

_STEP = 0.2  # m, of the grid around the sensor, which is aligned with the vehicle
_AHEAD, _ASIDE = 15, 7  # steps each way: as large as a van
_LEARNING_DISTANCE = 3.0  # m driven; a rock would have crossed a step many times over
_RIDING = 0.6  # share of that distance in which a step held something
_ABOVE_GROUND = 0.3  # m; lower things are never taken for the body
_ABOVE_SENSOR = 0.6  # m; nor are higher ones, as a ceiling rides along too


@lean_kernel
def _mask_body(
    xyz: Floats,
    heading: float,
    footprint: tuple[float, float, float, float],
    ground: tuple[float, float, float],
    riding: NDArray[np.bool_],
    occupied: NDArray[np.bool_],
    is_body: NDArray[np.bool_],
) -> None:
    cos, sin = math.cos(heading), math.sin(heading)
    rear, front, right, left = footprint
    radius = max(math.hypot(_AHEAD, _ASIDE) * _STEP, math.hypot(max(-rear, front), max(-right, left)))
    for point in range(len(is_body)):
        x, y, z = xyz[0, point], xyz[1, point], xyz[2, point]
        if x * x + y * y < radius**2 and z > ground[0] + ground[1] * x + ground[2] * y + _ABOVE_GROUND:
            ahead, aside = cos * x + sin * y, cos * y - sin * x
            step = math.floor(ahead / _STEP) + _AHEAD, math.floor(aside / _STEP) + _ASIDE
            on_grid = 0 <= step[0] < 2 * _AHEAD and 0 <= step[1] < 2 * _ASIDE and z < _ABOVE_SENSOR
            if on_grid:
                occupied[step] = True
            is_body[point] = (on_grid and riding[step]) or (
                rear < ahead < front and right < aside < left and z < _ABOVE_SENSOR
            )


class OwnBody:
    """What one sensor sees of the vehicle."""

    def __init__(self, footprint: tuple[float, ...]) -> None:
        self._footprint = footprint
        self._share = np.zeros((2 * _AHEAD, 2 * _ASIDE))
        self._driven = 0.0
        self._position: list[float] | None = None

    def mask(
        self, xyz: Floats, ground: tuple[float, float, float], sensor: Transform, body: Transform
    ) -> NDArray[np.bool_]:
        """Which points are the body's. `ground` is the height and slopes of what the vehicle stands on."""
        x, y, _ = (body.rotation.T @ (sensor.translation - body.translation)).tolist()
        rear, front, right, left = self._footprint
        occupied = np.zeros(self._share.shape, np.bool_)
        riding = self._share > _RIDING if self._driven > _LEARNING_DISTANCE else occupied.copy()
        outline = (rear - x, front - x, right - y, left - y)
        is_body = np.zeros(xyz.shape[1], np.bool_)
        _mask_body(xyz, body.yaw, outline, ground, _grown(riding), occupied, is_body)
        position = body.translation.tolist()
        step = min(math.dist(position, self._position or position), _LEARNING_DISTANCE / 4)
        self._position = position
        self._driven += step
        if step:
            self._share += (occupied - self._share) * step / min(self._driven, 2 * _LEARNING_DISTANCE)
        return is_body

    def state(self) -> dict[str, Any]:
        return {"share": self._share.tolist(), "driven": self._driven, "position": self._position}

    def restore(self, state: dict[str, Any]) -> None:
        self._share, self._driven, self._position = np.array(state["share"]), state["driven"], state["position"]


def _grown(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """One step wider, as a sweep's motion blurs the body."""
    rows = mask.copy()
    rows[1:] |= mask[:-1]
    rows[:-1] |= mask[1:]
    grown = rows.copy()
    grown[:, 1:] |= rows[:, :-1]
    grown[:, :-1] |= rows[:, 1:]
    return grown
