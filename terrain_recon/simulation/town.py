"""Makes a town along a closed road, with buildings, trees, posts, parked cars, oncoming cars and walkers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.simulation import town_look
from terrain_recon.simulation.circuit import Circuit
from terrain_recon.simulation.surface import BLUE, GROUND, RED, GroundRaster, sample_tops
from terrain_recon.simulation.world import Box, World

Span = tuple[float, float]
_Part = tuple[str, Span, Span, Span]  # a name; along the road, away from it, and above the ground
_COLORS = {
    "building": (190, 150, 120),
    "trunk": (92, 70, 50),
    "canopy": (52, 104, 48),
    "post": (200, 200, 205),
    "parked car": (210, 180, 60),
}
_FOOTING = -3.0  # m; deep enough for any slope
_ROAD_HALF_WIDTH = 4.0  # m
# Spacing (m), speed along the road (m/s), offset to the left (m), half length and width (m), and the span of height.
_MOVERS = ((150.0, -8.0, 2.7, (2.1, 0.9), (0.2, 1.45)), (110.0, 1.3, -3.4, (0.2, 0.25), (0.0, 1.75)))
_MOVER_COLOR = (190, 40, 40)


@dataclass
class Town(World):
    """A world whose traffic follows its closed road."""

    traffic: bool = True

    def boxes_at(self, time: float, vehicle_x: float) -> NDArray[np.float64]:
        if not self.traffic or self.circuit is None:
            return self._table
        tables = [self._table]
        for spacing, speed, left, (length, width), span in _MOVERS:
            count = math.ceil(self.circuit.length / spacing)
            distances = (np.arange(count) + 0.15) * self.circuit.length / count + speed * time
            places, headings = self.circuit.place(distances, left)
            half_x = np.where(np.abs(np.cos(headings)) > math.sqrt(0.5), length, width)
            half_y = length + width - half_x
            x = places.real
            y = places.imag
            z = _heights(self.ground, places)
            bounds = (x - half_x, x + half_x, y - half_y, y + half_y, z + span[0], z + span[1])
            tables.append(np.column_stack((*bounds, np.tile((*_MOVER_COLOR, speed, 0), (count, 1)))))
        return np.concatenate(tables)

    def seen_colors(self, boxes: NDArray[np.float64], points: NDArray[np.float64], hits: NDArray[np.int32]) -> NDArray:
        colors = super().seen_colors(boxes, points, hits)

        def hitting(name: str) -> NDArray[np.bool_]:
            return np.isin(hits, np.flatnonzero((boxes[:, RED : BLUE + 1] == _COLORS[name]).all(axis=1)))

        if self.circuit:
            rays = hits == GROUND
            colors[rays] = town_look.road_colors(self.circuit, _ROAD_HALF_WIDTH, points[rays], colors[rays])
        rays = hitting("building")
        colors[rays] = town_look.facade_colors(boxes[hits[rays]], points[rays], -_FOOTING)
        rays = hitting("parked car")
        colors[rays] = town_look.car_colors(boxes[hits[rays]], points[rays])
        rays = hitting("canopy")
        colors[rays] = town_look.foliage_colors(points[rays])
        return colors


def make_town(ground: GroundRaster, bare: GroundRaster, length: float, seed: int, traffic: bool) -> Town:
    """Line both sides of a road that is `length` metres around with random buildings and things."""
    circuit = Circuit(length)
    random = np.random.default_rng([seed, 7])
    far_corner = circuit.place(circuit.starts[2])[0]
    boxes = []
    for start, straight in zip(circuit.starts, circuit.straights, strict=True):
        origin, heading = circuit.place(start)
        for side in (1, -1):
            # The outer side runs on around the corners.
            overhang = 8.0 if side < 0 else 0.0
            for name, along, away, up in _roadside(random, -overhang, straight + overhang):
                corners = origin + np.exp(1j * heading) * (np.array(along) + 1j * side * np.array(away))
                x = tuple(np.sort(corners.real))
                y = tuple(np.sort(corners.imag))
                if side > 0 and name == "building" and not _is_inside(x, y, complex(far_corner)):
                    continue
                z = float(_heights(ground, corners.mean(keepdims=True))[0])
                boxes.append(Box(name, x, y, (z + up[0], z + up[1]), _COLORS[name], hangs=name == "canopy"))
    return Town(ground, tuple(boxes), bare, circuit=circuit, traffic=traffic)


def _is_inside(x: tuple[float, ...], y: tuple[float, ...], far_corner: complex) -> bool:
    """Tell whether a building within the block keeps clear of the road on its other sides."""
    return x[0] > -5 and x[1] < far_corner.real + 5 and y[0] > 5 and y[1] < far_corner.imag - 5


def _roadside(random: np.random.Generator, start: float, end: float) -> Iterator[_Part]:
    """Yield the boxes along one side of a straight, from `start` to `end` metres along it."""
    at = start
    while (front := random.uniform(7, 24)) + at < end:
        setback = random.uniform(8, 14)
        depth = random.uniform(6, 12)
        height = random.uniform(3, 12)
        yield "building", (at, at + front), (setback, setback + depth), (_FOOTING, height)
        at += front + random.uniform(2, 14)
    at = start + random.uniform(0, 5)
    while at + 4.2 < end:
        kind = random.integers(3)
        away = _ROAD_HALF_WIDTH + random.uniform(0.3, 1.5)
        if kind == 0:
            yield "parked car", (at, at + 4.2), (away, away + 1.8), (0.2, 1.45)
        elif kind == 1:
            yield "post", (at, at + 0.16), (away, away + 0.16), (_FOOTING, 4.0)
        else:
            away = away + 1
            crown = random.uniform(1.2, 2.4)
            yield "trunk", (at - 0.2, at + 0.2), (away - 0.2, away + 0.2), (_FOOTING, 3.2)
            yield "canopy", (at - crown, at + crown), (away - crown, away + crown), (3.2, 3.2 + 1.5 * crown)
        at += random.uniform(6, 18)


def _heights(ground: GroundRaster, places: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Return the ground's height at places that are given as x + iy."""
    return sample_tops(ground, np.zeros((0, 11)), np.column_stack((places.real, places.imag)))[:, 0]
