"""Looks up what a photo shows in given directions."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import kernel, plain
from terrain_recon.sensors.cameras.lens import Lens, View, pixel_at


def colors_towards(view: View, directions: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Return RGBA for (..., 3) directions in the map frame. All four are zero outside the picture."""
    flat = plain(directions.reshape(-1, 3), np.float32)
    return _look(flat, plain(view.pose.rotation, np.float32), view.lens, view.pixels).reshape(*directions.shape[:-1], 4)


@kernel
def _look(
    directions: NDArray[np.float32], axes: NDArray[np.float32], lens: Lens, pixels: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    colors = np.zeros((len(directions), 4), np.uint8)
    for ray in range(len(directions)):
        row, column = pixel_at(directions[ray, 0], directions[ray, 1], directions[ray, 2], axes, lens, pixels)
        if row >= 0:
            colors[ray, 3] = 255
            for channel in range(3):
                colors[ray, channel] = pixels[row, column, channel]
    return colors
