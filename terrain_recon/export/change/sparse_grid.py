"""A grid that holds values only where there is ground, so that a long route takes little memory."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class SparseGrid:
    """Values at some of the points of a square grid, whose point (0, 0) lies at x = y = `first` metres."""

    def __init__(self, points: NDArray[np.int64], values: Floats, spacing: float, first: float = 0.0) -> None:
        self._keys, order = np.unique(_keys(points), return_index=True)
        self.points = points[order]
        self.values = values[order]
        self.spacing = spacing
        self._first = first

    @property
    def places(self) -> Floats:
        """The x and y of each point, in metres."""
        return self.points * self.spacing + self._first

    def find(self, points: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the index of each of these grid points, or -1 for one that has no value."""
        keys = _keys(points)
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[found] == keys, found, -1)

    def slopes(self) -> Floats:
        """Return the central differences of the values along x and y, or NaN where a neighbour is missing."""
        values = np.append(self.values, np.nan)
        steps = np.eye(2, dtype=np.int64)
        rises = [values[self.find(self.points + step)] - values[self.find(self.points - step)] for step in steps]
        return np.column_stack(rises) / (2 * self.spacing)

    def corners(self, places: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Return the indices of the four points around each place, and their bilinear weights.

        The weight of a missing point is NaN.
        """
        whole, part = np.divmod((places - self._first) / self.spacing, 1)
        steps = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])[:, None]
        found = self.find(whole.astype(np.int64) + steps)
        return found, np.where(found < 0, np.nan, np.where(steps, part, 1 - part).prod(axis=-1))

    def at(self, places: Floats) -> Floats:
        """Interpolate the values bilinearly at each place."""
        found, weights = self.corners(places)
        return np.einsum("cn,cn...->n...", weights, self.values[found])

    def at_crossings(self, xs: Floats, ys: Floats) -> Floats:
        """Return what `at` would for each x with each y, indexed [y, x]. Both must rise. This is much quicker."""
        columns, east = np.divmod((xs - self._first) / self.spacing, 1)
        rows, north = np.divmod((ys - self._first) / self.spacing, 1)
        window = np.meshgrid(np.arange(columns[0], columns[-1] + 2), np.arange(rows[0], rows[-1] + 2))
        found = self.find(np.stack(window, axis=-1).astype(np.int64))
        values = self.values[found]
        values[found < 0] = np.nan
        for axis, cells, shares in ((1, columns, east), (0, rows, north)):
            before = (cells - cells[0]).astype(np.intp)
            shape = [-1 if other == axis else 1 for other in range(values.ndim)]
            values = values.take(before, axis) + np.diff(values, axis=axis).take(before, axis) * shares.reshape(shape)
        return values


def _keys(points: NDArray[np.int64]) -> NDArray[np.int64]:
    """Pack each grid point's x and y into one integer that can be sorted and searched."""
    return (points[..., 0] << 32) + points[..., 1]
