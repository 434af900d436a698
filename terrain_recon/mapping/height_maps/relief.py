"""Finds out whether a height map has turned flat: it shows a bare plane where the map has rocks, holes or hills."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.plane_fit import no_points, solve_plane, with_point
from terrain_recon.map.cells import TILE_MASK, TILE_SHIFT
from terrain_recon.map.channels import Records
from terrain_recon.map.height_cells import SHOWN, SIGMA_STEP
from terrain_recon.runtime.jit import inlined, kernel

_FITTED_CELLS = 400
_NOISE_SIGMAS = 5.0  # Hardly one of a frame's cells lies farther from the truth.
_LEAST_RELIEF = 0.1  # m from a plane, beyond the noise
_SETTLED_SUPPORT = 8  # frames. A height with less may be the trace of something that passed.
_LEAST_CELLS = 4


@kernel
def share_flattened(cells: Records, slots: NDArray[np.int32], pool: Records) -> float:
    """Return the share of the compared cells whose relief a frame lacks, or zero unless that frame is a bare plane.

    `cells` are the frame's observations. `slots` and `pool` hold the map, as for `cell_update.fuse_cells`.
    """
    stride = (len(cells) // _FITTED_CELLS + 1) | 1
    sums = no_points(0.0)
    for index in range(0, len(cells), stride):
        sums = with_point(sums, 1.0, float(cells[index].column), float(cells[index].row), cells[index].height)
    frame_plane = solve_plane(sums, 1.0)
    for observed in cells:  # Nearly every frame ends here, at one of its first cells.
        if abs(observed.height - _height_on(frame_plane, observed)) > _LEAST_RELIEF + _NOISE_SIGMAS * observed.sigma:
            return 0.0

    # The map gets a plane of its own, so that an error in the frame's altitude or tilt is not taken for relief.
    sums = no_points(0.0)
    for index in range(0, len(cells), stride):
        height = _settled_height(cells[index], slots, pool)[0]
        if not np.isnan(height):
            sums = with_point(sums, 1.0, float(cells[index].column), float(cells[index].row), height)
    if not sums[0]:
        return 0.0
    map_plane = solve_plane(sums, 1.0)
    compared = in_relief = flattened = 0
    for observed in cells:
        height, sigma = _settled_height(observed, slots, pool)
        relief = height - _height_on(map_plane, observed)
        compared += not np.isnan(relief)
        if abs(relief) > _LEAST_RELIEF + _NOISE_SIGMAS / 2 * sigma:
            in_relief += 1
            flattened += (observed.height - _height_on(frame_plane, observed)) / relief < 0.5
    # Far from the sensor, noise alone hides a part of any relief, but not most of it.
    return flattened / compared if flattened >= max(_LEAST_CELLS, in_relief / 2) else 0.0


@inlined
def _height_on(plane: tuple[float, float, float], observed: Any) -> float:
    return plane[0] + plane[1] * observed.column + plane[2] * observed.row


@inlined
def _settled_height(observed: Any, slots: NDArray[np.int32], pool: Records) -> tuple[float, float]:
    """Return the height that the map shows in an observed cell and its best sigma, or NaN if it is not settled."""
    slot = slots[observed.row >> TILE_SHIFT, observed.column >> TILE_SHIFT]
    if slot < 0:
        return np.nan, np.nan
    shown = pool[slot, SHOWN, observed.row & TILE_MASK, observed.column & TILE_MASK]
    return float(shown.height) if shown.support >= _SETTLED_SUPPORT else np.nan, shown.best_sigma * SIGMA_STEP
