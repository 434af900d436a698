"""A simulated world and the truth about it."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.simulation.circuit import Circuit
from terrain_recon.simulation.surface import SPEED, X0, X1, Y0, Y1, GroundRaster, hit_colors, sample_tops

_HALF_WHEELBASE = 0.9  # m
_HALF_TRACK = 0.6  # m
# Rocks and then grass come back between these distances from a route, in metres.
_CLEARED = (1.4, 2.6)
_WORN = (1.0, 2.0)


@dataclass(frozen=True)
class Box:
    """A thing in the world, as an axis-aligned box."""

    name: str
    x: tuple[float, float]  # at time 0
    y: tuple[float, float]
    z: tuple[float, float]
    color: tuple[int, int, int]
    speed: float = 0.0  # along x, m/s
    hangs: bool = False  # it is overhead, and so no part of the true height
    escorts: bool = False  # its x counts from the vehicle's

    @property
    def moves(self) -> bool:
        return self.escorts or self.speed != 0

    def covers(self, x: ArrayLike, y: ArrayLike, margin: float = 0.0) -> NDArray[np.bool_]:
        """Tell which places lie within the box's outline at time 0, grown by `margin`."""
        x = np.asarray(x)
        y = np.asarray(y)
        return (x > self.x[0] - margin) & (x < self.x[1] + margin) & (y > self.y[0] - margin) & (y < self.y[1] + margin)


@dataclass
class World:
    """The ground, the boxes on it, and the bounds that a route must keep to."""

    ground: GroundRaster
    boxes: tuple[Box, ...] = ()
    bare: GroundRaster | None = None  # the same ground where a track is worn into it
    # Where a route starts, which way it faces if that matters, and the circle that keeps it on the raster.
    start: tuple[float, float] = (0.0, 0.0)
    heading: float | None = None
    radius: float = math.inf
    max_winding: float = math.inf
    circuit: Circuit | None = None  # a road that the route keeps to
    _table: NDArray[np.float64] = field(init=False)

    def __post_init__(self) -> None:
        rows = [(*box.x, *box.y, *box.z, *box.color, box.speed, box.hangs) for box in self.boxes]
        self._table = np.array(rows, float).reshape(-1, 11)

    def wear_track(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> None:
        """Clear rocks and grass from along a route, which is given as closely spaced points."""
        if self.bare is None:
            return
        per_metre = self.ground.to_grid[0]
        size = len(self.ground.heights)
        spots = np.unique(np.round((x + 1j * y) * per_metre * 3)) / 3
        distance = np.full((size, size), np.inf, np.float32)
        reach = math.ceil(_CLEARED[1] * per_metre)
        for offset in (complex(i, j) for i in range(-reach, reach + 1) for j in range(-reach, reach + 1)):
            nodes = np.round(spots) + offset
            index = nodes.imag.astype(int) % size, nodes.real.astype(int) % size
            np.minimum.at(distance, index, (np.abs(nodes - spots) / per_metre).astype(np.float32))
        near = np.isfinite(distance)
        cleared, worn = (np.interp(distance[near], span, (1, 0)) for span in (_CLEARED, _WORN))
        heights = self.ground.heights.copy()
        colors = self.ground.colors.copy()
        heights[near] += (self.bare.heights[near] - heights[near]) * cleared
        colors[near] += (self.bare.colors[near] - colors[near]) * worn[:, None]
        self.ground = self.ground._replace(heights=heights, colors=colors)

    def height(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
        """Return the top of the ground and of what stands still on it, or NaN off the raster."""
        return self._survey(x, y)[..., 0]

    def color(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
        """Return the red, green and blue seen from above at each place, from 0 to 255."""
        return np.minimum(self._survey(x, y)[..., 1:], 255)

    def box(self, name: str) -> Box:
        """Return the first box of that name."""
        return next(box for box in self.boxes if box.name == name)

    def boxes_at(self, time: float, vehicle_x: float) -> NDArray[np.float64]:
        """Return the kernels' table of the boxes, with those that move at their places for this time."""
        table = self._table.copy()
        shift = table[:, SPEED] * time + [vehicle_x if box.escorts else 0.0 for box in self.boxes]
        table[:, [X0, X1]] += shift[:, None]
        return table

    def seen_colors(self, boxes: NDArray[np.float64], points: NDArray[np.float64], hits: NDArray[np.int32]) -> NDArray:
        """Return the colours that a camera sees where rays have hit the ground or these rows of the table of boxes."""
        return hit_colors(self.ground, boxes, points, hits)

    def stance(self, x: NDArray[np.float64], y: NDArray[np.float64], heading: NDArray[np.float64]) -> NDArray:
        """Return a row of altitude, roll and pitch for each place of a vehicle whose wheels rest on the ground."""
        reach = np.array([_HALF_WHEELBASE, -_HALF_WHEELBASE, 1j * _HALF_TRACK, -1j * _HALF_TRACK])
        wheels = x + 1j * y + reach[:, None] * np.exp(1j * heading)
        places = np.column_stack((wheels.real.ravel(), wheels.imag.ravel()))
        heights = sample_tops(self.ground, self._table[:0], places)[:, 0].reshape(4, -1)
        front, rear, left, right = heights
        pitch = np.arctan2(rear - front, 2 * _HALF_WHEELBASE)
        roll = np.arctan2((left - right) * np.cos(pitch), 2 * _HALF_TRACK)
        return np.column_stack((heights.mean(axis=0), roll, pitch))

    def _survey(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
        places = np.stack(np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float)), axis=-1)
        flat = places.reshape(-1, 2)
        standing = self._table[np.array([not box.moves for box in self.boxes], bool)]
        standing = standing[touching(standing, flat.min(axis=0, initial=np.inf), flat.max(axis=0, initial=-np.inf))]
        return sample_tops(self.ground, standing, flat).reshape(*places.shape[:-1], 4)


def touching(boxes: NDArray[np.float64], low: NDArray[np.float64], high: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Tell which rows of a table of boxes reach into the rectangle between two corners."""
    return (boxes[:, X1] >= low[0]) & (boxes[:, X0] <= high[0]) & (boxes[:, Y1] >= low[1]) & (boxes[:, Y0] <= high[1])
