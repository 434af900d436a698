"""Cubic Bézier curves and bicubic patches, as in Farin's "Curves and Surfaces for CAGD"."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Four B-spline controls in a row give the Bézier controls of the span between the middle two.
_FROM_B_SPLINE = np.array([[1, 4, 1, 0], [0, 4, 2, 0], [0, 2, 4, 0], [0, 1, 4, 1]]) / 6


def bernstein(t: Floats) -> Floats:
    """Return the cubic Bernstein polynomials at each t, which weigh the four control points, shaped (..., 4)."""
    s = 1 - t
    return np.stack([s**3, 3 * s**2 * t, 3 * s * t**2, t**3], axis=-1)


def bernstein_slope(t: Floats) -> Floats:
    """Return the derivatives of the cubic Bernstein polynomials at each t, shaped (..., 4)."""
    s = 1 - t
    return 3 * np.stack([-(s**2), s**2 - 2 * s * t, 2 * s * t - t**2, t**2], axis=-1)


def curves_along(controls: Floats) -> Floats:
    """Convert the (n, d) control points of a uniform cubic B-spline to (n - 3, 4, d) Bézier curves.

    The curves share their tangent and curvature where they meet.
    """
    return _FROM_B_SPLINE @ sliding_window_view(controls, 4, axis=0).swapaxes(1, 2)


def curves_through(points: Floats) -> Floats:
    """Return (n - 1, 4, d) Bézier curves that pass through n points, with shared tangents as in a Catmull-Rom spline.

    No two points in a row may be equal.
    """
    chords = np.diff(points, axis=0)
    lengths = np.linalg.norm(chords, axis=1, keepdims=True)
    directions = chords / lengths
    tangents = np.concatenate([directions[:1], (directions[:-1] + directions[1:]) / 2, directions[-1:]])
    # Each handle is scaled to its own chord, so that a short leg beside a long one makes no loop.
    handles = points[:-1] + tangents[:-1] * lengths / 3, points[1:] - tangents[1:] * lengths / 3
    return np.stack([points[:-1], *handles, points[1:]], axis=1)


def patches_over(controls: Floats) -> Floats:
    """Convert a (rows, columns) grid of B-spline control heights to (rows - 3, columns - 3, 4, 4) Bézier patches.

    Neighbours share their edge and the tangents across it, and no patch leaves the range of its controls.
    """
    return _FROM_B_SPLINE @ sliding_window_view(controls, (4, 4)) @ _FROM_B_SPLINE.T


def tessellate(patches: Floats, level: int) -> tuple[Floats, Floats, Floats]:
    """Sample (..., 4, 4) patches at level + 1 points a side.

    Return the values, their slopes along the rows, and their slopes along the columns.
    """
    t = np.linspace(0, 1, level + 1)
    weights = bernstein(t)
    slopes = bernstein_slope(t)
    return weights @ patches @ weights.T, weights @ patches @ slopes.T, slopes @ patches @ weights.T
