"""Measures each frame's altitude, roll and pitch error against the map.

The frame is shifted, never the map. Part of each error is left in, which leads the map back to the
navigation's altitude; taking all of it out would let the map run away.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.comparison import GAP, Samples, fit_plane, middle
from terrain_recon.map.observations import Plane

LEAST_SAMPLES = 40
_LEAST_AGREEMENT = 0.3  # of the samples, on the fitted plane
_MAX_TILT = 0.035  # rad
_STANDING = 0.02  # m a frame
_FOLLOW_DISTANCE = 40.0  # m driven, over which a small offset is handed to the map
_FIRM_OFFSET = 0.15  # m; a larger one is handed over ever faster
_LEAST_LEFT_IN = 0.01  # m a metre; keeps the noise of the measurement from wandering off with good poses
_MOST_LEFT_IN = 0.04  # m; well inside fusion's gate, so it never splits a surface in two
_TILT_LEFT_IN = 0.25  # share, a metre driven
_MOST_TILT_LEFT_IN = 0.001  # rad


class Drift:
    def __init__(self, max_offset: float) -> None:
        self._max_offset = max_offset
        self.offset = 0.0
        self._position: list[float] | None = None

    def measure(self, samples: Samples, position: NDArray[np.float64]) -> Plane | None:
        """What would put the frame on the map, or None where the two do not agree on that."""
        if len(samples) < LEAST_SAMPLES:
            return None
        *plane, agreement = fit_plane(samples, self.offset)
        # Where the pose stood still it cannot have drifted, so a large gap is a change in the world.
        if agreement < 2 * _LEAST_AGREEMENT and self._travelled(position) > _STANDING:
            *other, other_agreement = fit_plane(samples, middle(samples[:, GAP]))
            if other_agreement > agreement:
                plane, agreement = other, other_agreement
        offset, slope_x, slope_y = plane
        if agreement < _LEAST_AGREEMENT or abs(offset) > self._max_offset or math.hypot(slope_x, slope_y) > _MAX_TILT:
            return None
        return Plane(offset, slope_x, slope_y)

    def correct(self, measured: Plane | None, position: NDArray[np.float64]) -> Plane:
        """What to add to a frame that is being fused."""
        offset, slope_x, slope_y = measured or Plane(self.offset)
        driven = min(self._travelled(position), _FOLLOW_DISTANCE)
        share = min(1.0, driven / _FOLLOW_DISTANCE * (1 + (offset / _FIRM_OFFSET) ** 2))
        left_in = min(share * abs(offset) + _LEAST_LEFT_IN * min(driven, 1.0), abs(offset))
        left_in = left_in if measured is None else min(left_in, _MOST_LEFT_IN)
        self.offset = offset - math.copysign(left_in, offset)
        self._position = position.tolist()
        kept = 1 - min(1.0, driven * _TILT_LEFT_IN, _MOST_TILT_LEFT_IN / (math.hypot(slope_x, slope_y) + 1e-9))
        return Plane(self.offset, slope_x * kept, slope_y * kept)

    def state(self) -> dict[str, Any]:
        return {"offset": self.offset, "position": self._position}

    def restore(self, state: dict[str, Any]) -> None:
        self.offset, self._position = state["offset"], state["position"]

    def _travelled(self, position: NDArray[np.float64]) -> float:
        return math.inf if self._position is None else math.dist(self._position, position.tolist())
