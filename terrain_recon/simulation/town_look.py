"""Paints the town as a camera sees it: facades, foliage, cars and road marks. Its shapes stay plain boxes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.simulation.circuit import CORNER_RADIUS, Circuit
from terrain_recon.simulation.surface import X0, X1, Y0, Y1, Z0, Z1

Values = NDArray[Any]  # It has one row for each ray.

_PLASTERS = np.array(
    [(226, 204, 160), (176, 98, 76), (206, 208, 204), (222, 176, 132), (164, 182, 190), (196, 150, 120)]
)
_PAINTS = np.array([(210, 180, 60), (40, 74, 140), (214, 216, 220), (46, 110, 84), (70, 72, 78)])
_GLASS = (48, 68, 90)
_WHITE = (236, 234, 226)
_ASPHALT = (86, 87, 92)
_PAVING = (168, 162, 152)
_STOREY = 3.0  # m
_BAY = 2.6  # m from one window to the next, about
_PAVEMENT = 2.5  # m wide
_CROSSINGS = 45.0  # m apart


def road_colors(circuit: Circuit, half_width: float, points: Values, colors: Values) -> Values:
    """Return the colours of places on the ground, with the road and its pavements painted over them."""
    # The road's middle lies one corner radius from a rectangle.
    x = points[:, 0]
    y = points[:, 1] - CORNER_RADIUS
    inner_x = np.clip(x, 0, circuit.straights[0])
    inner_y = np.clip(y, 0, circuit.straights[1])
    outwards = np.hypot(x - inner_x, y - inner_y) - CORNER_RADIUS
    across = np.abs(outwards)
    along = inner_x + inner_y + CORNER_RADIUS * np.arctan2(np.abs(x - inner_x), np.abs(y - inner_y))
    grain = (0.88 + 0.12 * _noise(points[:, :2], 0.06) + 0.12 * _noise(points[:, :2], 1.7))[:, None]
    is_joint = (along % 0.6 < 0.04) | (across % 0.5 < 0.04)
    is_crossing = (along + 20) % _CROSSINGS < 3
    is_line = (np.abs(across - half_width + 0.35) < 0.07) | ((across < 0.08) & (along % 6 < 3))
    is_marked = np.where(is_crossing, outwards % 1 < 0.5, is_line)
    colors = _where(across < half_width + _PAVEMENT, np.where(is_joint, 0.75, 1)[:, None] * grain * _PAVING, colors)
    return _where(across < half_width, grain * _where(is_marked, _WHITE, _ASPHALT), colors)


def facade_colors(boxes: Values, points: Values, footing: float) -> Values:
    """Return the colours of places on buildings, which reach `footing` metres into the ground, given each one's box."""
    along, length, light = _on_side(boxes, points)
    height = points[:, 2] - boxes[:, Z0] - footing
    bay, across = np.divmod(along / length * np.maximum(length // _BAY, 1), 1)
    storey, up = np.divmod(height, _STOREY)
    aside = np.abs(across - 0.5) * _BAY
    below_roof = boxes[:, Z1] - points[:, 2]
    has_window = (storey >= 0) & (below_roof + up > 2.8)
    is_door = (storey == 0) & (bay % 4 == 1)
    sill = np.where(is_door, 0.0, 0.95)
    is_frame = has_window & (aside < 0.62) & (up > sill) & (up < 2.4)
    is_pane = is_frame & (aside < 0.53) & (aside > 0.03) & (up > sill + 0.1) & (up < 2.31) & (np.abs(up - 1.9) > 0.03)
    course, in_course = np.divmod(height, 0.3)
    is_mortar = (storey < 1) & ((in_course < 0.03) | ((along + 0.35 * course) % 0.7 < 0.03))
    colors = _pick(_PLASTERS, boxes) * (np.where(is_mortar, 0.72, 0.92) + 0.1 * _noise(points, 0.2))[:, None]
    colors = _where((below_roof < 0.3) | ((storey > 0) & (up < 0.14)) | is_frame, _WHITE, colors)
    glass = _GLASS * (0.7 + 0.9 * _hash(bay + 7 * storey + boxes[:, X0]) + 0.25 * up)[:, None]
    return _where(is_pane, _where(is_door, (104, 62, 40), glass), colors) * light


def car_colors(boxes: Values, points: Values) -> Values:
    """Return the colours of places on cars, given each one's box."""
    along, length, light = _on_side(boxes, points)
    height = points[:, 2] - boxes[:, Z0]
    from_end = np.minimum(along, length - along)
    is_side = length > 3
    is_window = (height > 0.72) & (height < 1.15) & np.where(is_side, np.abs(from_end - 1.4) < 0.62, from_end > 0.15)
    is_lamp = ~is_side & (np.abs(height - 0.48) < 0.08) & (np.abs(from_end - 0.3) < 0.2)
    from_hub = np.where(is_side, np.hypot(from_end - 0.8, height - 0.14), np.inf)
    colors = _where(is_window, _GLASS, _where(is_lamp, _WHITE, _pick(_PAINTS, boxes)))
    return _where(from_hub < 0.16, _PAVING, _where((from_hub < 0.36) | (height < 0.14), (28, 28, 30), colors)) * light


def foliage_colors(points: Values) -> Values:
    """Return the colours of places in the crowns of trees, as clumps of leaves in light and shade."""
    lit = 0.55 * _noise(points, 0.55) + 0.45 * _noise(points, 0.16)
    return np.array((14, 40, 20)) + np.array((150, 170, 60)) * lit[:, None] ** 2 * 1.4


def _on_side(boxes: Values, points: Values) -> tuple[Values, Values, Values]:
    """Return how far each point lies along its side of its box, that side's length, and its light as a column."""
    gaps = np.abs(points[:, [0, 0, 1, 1]] - boxes[:, [X0, X1, Y0, Y1]])
    side = gaps.argmin(axis=1)
    along = np.where(side < 2, gaps[:, 2], gaps[:, 0])
    length = np.where(side < 2, boxes[:, Y1] - boxes[:, Y0], boxes[:, X1] - boxes[:, X0])
    return along, length, np.array([0.9, 0.76, 1.0, 0.82])[side, None]


def _where(condition: Values, colors: Any, others: Any) -> Values:
    return np.where(condition[:, None], colors, others)


def _pick(palette: Values, boxes: Values) -> Values:
    """Choose one of some colours for each box, always the same one."""
    return palette[(_hash(boxes[:, X0] + boxes[:, Y0]) * len(palette)).astype(int) % len(palette)]


def _hash(values: Values) -> Values:
    return np.sin(values * 12.9898) * 43758.5453 % 1


def _noise(points: Values, size: float) -> Values:
    """Return a fixed number from 0 to 1 for each cell of a warped grid whose cells have about this size."""
    cells = points / size
    return _hash(np.floor(cells + 0.6 * np.sin(np.roll(cells, 1, axis=1) * 2.1)) @ (1.0, 7.31, 19.7)[: points.shape[1]])
