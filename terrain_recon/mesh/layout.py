"""Chooses the squares that show the map: small ones near the vehicle, larger ones far from it."""

import math
from collections.abc import Container

from terrain_recon.mesh.patches import MAX_LEVEL_STEP, SIDES, Steps
from terrain_recon.mesh.pyramid import TOP_LEVEL, Pyramid, Square, children

_FINEST_REACH = 4.0  # tiles shown at full detail around the vehicle, where the budgets allow
_LEAST_REACH = 2.0  # any less and neighbours could differ by more than MAX_LEVEL_STEP
_SHRINKING_STEPS = 16  # of coarseness, which shorten the reach; each one beyond them drops the finest level
MAX_COARSENESS = _SHRINKING_STEPS + TOP_LEVEL

Point = tuple[float, float]  # in tiles


def distance(square: Square, point: Point) -> float:
    """To the nearest part of the square, in tiles."""
    level, x, y = square
    side = 1 << level
    dx, dy = abs(point[0] - (x + 0.5) * side) - side / 2, abs(point[1] - (y + 0.5) * side) - side / 2
    return math.hypot(dx if dx > 0 else 0, dy if dy > 0 else 0)


def choose_squares(pyramid: Pyramid, center: Point, coarseness: int) -> set[Square]:
    """Squares that cover every tile once. More `coarseness` gives fewer, and takes from the far ones first.

    While it can, each level reaches four times as far as the last, so a long drive stays recognisable.
    """
    reach = _FINEST_REACH * 0.5 ** (coarseness / 2) if coarseness < _SHRINKING_STEPS else 0.0
    finest = max(coarseness - _SHRINKING_STEPS, 0)
    chosen = set()
    pending = list(pyramid.roots)
    while pending:
        square = pending.pop()
        below = square[0] - 1
        if below >= finest and distance(square, center) < max(_LEAST_REACH * 2**below, reach * 4**below):
            pending += (child for child in children(square) if child in pyramid)
        else:
            chosen.add(square)
    return chosen


def neighbor_steps(square: Square, squares: Container[Square]) -> Steps:
    level, x, y = square
    steps = range(1, MAX_LEVEL_STEP + 1)
    return tuple(
        next((step for step in steps if (level + step, (x + dx) >> step, (y + dy) >> step) in squares), 0)
        for dx, dy in SIDES
    )
