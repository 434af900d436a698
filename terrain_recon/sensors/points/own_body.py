"""Leaves out returns from the vehicle itself: those in its footprint, and those that ride along with it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.jit import lean_kernel
from terrain_recon.map.observations import Plane, Records, Window, from_sensor, plane_at

_STEP = 0.2  # m, of the grid around the sensor, which is aligned with the vehicle
_AHEAD, _ASIDE = 15, 7  # steps each way: as large as a van
_LEARNING_DISTANCE = 3.0  # m driven; a rock would have crossed a step many times over
_RIDING = 0.6  # share of that distance in which a step held something
_ABOVE_GROUND = 0.3  # m; lower things are never taken for the body


@lean_kernel
def _mask_body(
    cells: Records,
    lookup: NDArray[np.int32],
    window: Window,
    heading: float,
    footprint: tuple[float, float, float, float],
    ground: Plane,
    riding: NDArray[np.bool_],
    occupied: NDArray[np.bool_],
) -> None:
    cos, sin = math.cos(heading), math.sin(heading)
    rear, front, right, left = footprint
    radius = max(math.hypot(_AHEAD, _ASIDE) * _STEP, math.hypot(max(-rear, front), max(-right, left)))
    radius = min(radius, window.reach)
    size = window.resolution
    for row in range(int((window.y - radius) / size), int((window.y + radius) / size) + 1):
        for column in range(int((window.x - radius) / size), int((window.x + radius) / size) + 1):
            index = lookup[row, column]
            if index < 0:
                continue
            seen = cells[index]
            x, y = from_sensor(window, column, row)
            if not seen.top > plane_at(ground, x, y) + _ABOVE_GROUND:
                continue
            ahead, aside = cos * x + sin * y, cos * y - sin * x
            step = math.floor(ahead / _STEP) + _AHEAD, math.floor(aside / _STEP) + _ASIDE
            on_grid = 0 <= step[0] < 2 * _AHEAD and 0 <= step[1] < 2 * _ASIDE
            if on_grid:
                occupied[step] = True
            if (rear < ahead < front and right < aside < left) or (on_grid and riding[step]):
                seen.top = np.nan


class OwnBody:
    """What one sensor sees of the vehicle."""

    def __init__(self, footprint: tuple[float, ...]) -> None:
        self._footprint = footprint
        self._share = np.zeros((2 * _AHEAD, 2 * _ASIDE))
        self._driven = 0.0
        self._position: list[float] | None = None

    def mask(
        self,
        cells: Records,
        lookup: NDArray[np.int32],
        window: Window,
        ground: Plane,
        sensor: Transform,
        body: Transform,
    ) -> None:
        """Empty the observations of the body. `ground` is what the vehicle stands on."""
        x, y, _ = (body.rotation.T @ (sensor.translation - body.translation)).tolist()
        rear, front, right, left = self._footprint
        occupied = np.zeros(self._share.shape, np.bool_)
        riding = self._share > _RIDING if self._driven > _LEARNING_DISTANCE else occupied.copy()
        outline = (rear - x, front - x, right - y, left - y)
        _mask_body(cells, lookup, window, body.yaw, outline, ground, _grown(riding), occupied)
        position = body.translation.tolist()
        step = min(math.dist(position, self._position or position), _LEARNING_DISTANCE / 4)
        self._position = position
        self._driven += step
        if step:
            self._share += (occupied - self._share) * step / min(self._driven, 2 * _LEARNING_DISTANCE)

    def state(self) -> dict[str, Any]:
        return {"share": self._share.tolist(), "driven": self._driven, "position": self._position}

    def restore(self, state: dict[str, Any]) -> None:
        self._share, self._driven, self._position = np.array(state["share"]), state["driven"], state["position"]


def _grown(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """One step wider, as the map's cells do not line up with the vehicle."""
    rows = mask.copy()
    rows[1:] |= mask[:-1]
    rows[:-1] |= mask[1:]
    grown = rows.copy()
    grown[:, 1:] |= rows[:, :-1]
    grown[:, :-1] |= rows[:, 1:]
    return grown
