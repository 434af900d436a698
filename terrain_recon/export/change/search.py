"""Searches for a displacement between two visits that is too large for the fine alignment to find.

The slopes of the two are matched by masked normalised cross-correlation (Padfield, 2012), at each of some rotations.
Slopes are used because they do not depend on a visit's error of altitude.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.export.change.sparse_grid import Floats, SparseGrid

_REACH = 10.0  # m
_YAWS = np.radians(np.arange(-10, 11, 2))
_NEAR = 1.0  # m, within which the fine alignment needs no help
_NEAR_YAW = np.radians(2.1)
_WINDOW = 192  # samples along the side of the part of the site that is matched
_STEEPEST = 0.3  # A steeper slope counts as this, so that the walls of a new pit do not outweigh the rest.
_LEAST_OVERLAP = 0.5  # of the largest overlap at any displacement
_CLEARLY_BETTER = 0.7  # A far displacement may leave this share of the mismatch that the best near one leaves.


def search_displacement(early: SparseGrid, late: SparseGrid) -> Callable[[Floats], Floats] | None:
    """Return a function from the earlier visit's places to their shifts, if a far displacement fits clearly best."""
    spacing = early.spacing
    places = early.places
    centre = places[np.argmin(np.hypot(*(places - np.median(places, axis=0)).T))]
    reach = round(_REACH / spacing)
    template, template_mask = _slope_image(early, centre, spacing, _WINDOW, 0.0)
    steps = np.arange(-reach, reach + 1) * spacing
    is_near = np.hypot(*np.meshgrid(steps, steps)) <= _NEAR
    mismatches = []
    for yaw in _YAWS:
        image, mask = _slope_image(late, centre, spacing, _WINDOW + 2 * reach, yaw)
        overlap = _correlation(mask, template_mask)
        energies = _correlation((image**2).sum(axis=2), template_mask) * _correlation(mask, (template**2).sum(axis=2))
        score = _correlation(image, template) / np.sqrt(np.maximum(energies, 1e-6))
        mismatches.append(np.where(overlap > _LEAST_OVERLAP * overlap.max(), 1 - score, 1))
    mismatch = np.array(mismatches)
    if mismatch.min() >= _CLEARLY_BETTER * mismatch[np.abs(_YAWS) < _NEAR_YAW][:, is_near].min():
        return None
    turn, row, column = np.unravel_index(mismatch.argmin(), mismatch.shape)
    offset = np.array([steps[column], steps[row]])
    return lambda at: (at - centre + offset) @ _rotation(_YAWS[turn]).T + centre - at


def _slope_image(
    ground: SparseGrid, centre: Floats, spacing: float, side: int, yaw: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Sample a square that is turned by `yaw`. Return its slopes less their mean, and 1 where they are known."""
    steps = (np.arange(side) - side // 2) * spacing
    places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) @ _rotation(yaw).T + centre
    slopes = np.stack(np.gradient(ground.at(places).reshape(side, side), spacing)[::-1], axis=-1)
    known = np.isfinite(slopes).all(axis=2)
    mean = slopes[known].mean(axis=0) if known.any() else 0.0
    image = np.where(known[..., None], (slopes - mean).clip(-_STEEPEST, _STEEPEST), 0)
    return image.astype(np.float32), known.astype(np.float32)


def _correlation(image: NDArray[np.float32], template: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(cv2.matchTemplate(image, template, cv2.TM_CCORR), np.float32)


def _rotation(yaw: float) -> Floats:
    return np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
