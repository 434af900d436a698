"""A closed road in the shape of a rounded rectangle, which is driven counter-clockwise from the origin along +x."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

CORNER_RADIUS = 10.0  # m


class Circuit:
    """A closed road that is `length` metres around. Places are complex numbers, x + iy."""

    def __init__(self, length: float) -> None:
        self.length = length
        self._bend = CORNER_RADIUS * math.pi / 2
        self.straights = (length - 4 * self._bend) * np.array([0.3, 0.2, 0.3, 0.2])
        self.starts = np.cumsum([0.0, *(self.straights + self._bend)[:3]])  # distances at which the straights begin
        strides = (self.straights + CORNER_RADIUS * (1 + 1j)) * 1j ** np.arange(4)
        self._corners = np.cumsum([0, *strides[:3]])

    def place(self, distance: ArrayLike, left: ArrayLike = 0.0) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
        """Return the place `distance` along the road and `left` of its middle, and the road's unwrapped heading."""
        laps, rest = np.divmod(np.asarray(distance, float), self.length)
        side = np.searchsorted(self.starts, rest, "right") - 1
        along = rest - self.starts[side]
        turned = np.maximum(along - self.straights[side], 0) / CORNER_RADIUS
        ahead = np.minimum(along, self.straights[side]) + 1j * CORNER_RADIUS * (1 - np.exp(1j * turned))
        heading = (4 * laps + side) * math.pi / 2 + turned
        return self._corners[side] + ahead * 1j**side + 1j * np.exp(1j * heading) * left, heading
