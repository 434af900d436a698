"""Finds the returns from the vehicle itself: those within its footprint, and those that ride along with it."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.runtime.jit import lean_kernel
from terrain_recon.sensors.points.range_image import Floats

# A grid around the sensor, aligned with the vehicle and as large as a van, learns where the body is.
_CELL = 0.2  # m
_CELLS_AHEAD = 15  # And as many behind.
_CELLS_ASIDE = 7
_LEARNING_DISTANCE = 3.0  # m driven. By then a rock would have crossed a cell many times over.
_MIN_BODY_SHARE = 0.6  # A cell that held returns for this share of the distance driven is part of the body.
_SOLE_HEIGHT = 0.02  # m above the ground. Within the footprint, all that is higher is a leg, a wheel or the body.
_MIN_HEIGHT = 0.3  # m above the ground. Outside the footprint, lower returns are never taken for the body.
_MAX_HEIGHT = 0.6  # m above the sensor. Nor are higher ones, because a ceiling seems to ride along too.


@dataclass
class SelfFilter:
    """What one sensor has learnt of the vehicle's body. The fields are stored for resuming."""

    # For each cell, the share of the recent distance in which it held returns.
    share: NDArray[np.float64] = field(default_factory=lambda: np.zeros((2 * _CELLS_AHEAD, 2 * _CELLS_ASIDE)))
    driven: float = 0.0  # m
    position: list[float] | None = None  # Of the vehicle at the last scan.

    def find_body(
        self,
        xyz: Floats,
        footprint: tuple[float, ...],
        ground: tuple[float, float, float],
        sensor: Transform,
        body: Transform,
    ) -> NDArray[np.bool_]:
        """Return which points are from the body, and learn from them.

        `ground` is the height and the two slopes of the plane that the vehicle stands on.
        """
        x, y, _ = (body.rotation.T @ (sensor.translation - body.translation)).tolist()
        rear, front, right, left = footprint
        outline = (rear - x, front - x, right - y, left - y)
        body_cells = (self.share > _MIN_BODY_SHARE) & (self.driven > _LEARNING_DISTANCE)
        occupied = np.zeros(self.share.shape, np.bool_)
        is_body = np.zeros(xyz.shape[1], np.bool_)
        _mark_body(xyz, body.yaw, outline, ground, _dilated(body_cells), occupied, is_body)

        position = body.translation.tolist()
        step = min(math.dist(position, self.position or position), _LEARNING_DISTANCE / 4)
        self.position = position
        self.driven += step
        if step:
            self.share += (occupied.astype(float) - self.share) * step / min(self.driven, 2 * _LEARNING_DISTANCE)
        return is_body


@lean_kernel
def _mark_body(
    xyz: Floats,
    heading: float,
    footprint: tuple[float, float, float, float],
    ground: tuple[float, float, float],
    body_cells: NDArray[np.bool_],
    occupied: NDArray[np.bool_],
    is_body: NDArray[np.bool_],
) -> None:
    """Fill `is_body` for each point, and `occupied` for each cell of the grid."""
    cos = math.cos(heading)
    sin = math.sin(heading)
    rear, front, right, left = footprint
    radius = max(math.hypot(_CELLS_AHEAD, _CELLS_ASIDE) * _CELL, math.hypot(max(-rear, front), max(-right, left)))
    for point in range(len(is_body)):
        x = xyz[0, point]
        y = xyz[1, point]
        z = xyz[2, point]
        rise = z - (ground[0] + ground[1] * x + ground[2] * y)
        if x * x + y * y < radius**2 and rise > _SOLE_HEIGHT and z < _MAX_HEIGHT:
            ahead = cos * x + sin * y
            aside = cos * y - sin * x
            cell = math.floor(ahead / _CELL) + _CELLS_AHEAD, math.floor(aside / _CELL) + _CELLS_ASIDE
            on_grid = rise > _MIN_HEIGHT and 0 <= cell[0] < 2 * _CELLS_AHEAD and 0 <= cell[1] < 2 * _CELLS_ASIDE
            if on_grid:
                occupied[cell] = True
            is_body[point] = (on_grid and body_cells[cell]) or (rear < ahead < front and right < aside < left)


def _dilated(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the mask grown by one cell, because the motion during a sweep blurs the body."""
    rows = mask.copy()
    rows[1:] |= mask[:-1]
    rows[:-1] |= mask[1:]
    grown = rows.copy()
    grown[:, 1:] |= rows[:, :-1]
    grown[:, :-1] |= rows[:, 1:]
    return grown
