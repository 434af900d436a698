"""The layout of a sample of structure, and weighted means over neighbouring samples."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.mesh.structure.lattice import AROUND
from terrain_recon.runtime.jit import inlined

# A sample is a row of sums, so that samples merge by adding. Colours are weighted by PAINT.
POSITION = slice(0, 3)
COUNT = 3
COLOR = slice(4, 7)
SEEN = 7
PAINT = 8
FLOOR = 9  # The altitude of the ground beneath.
COLUMNS = 10

Samples = NDArray[np.float64]


@inlined
def present_neighbors(near: NDArray[np.int32], row: int, cells: NDArray[np.uint32]) -> int:
    """List a row's existing neighbours in `cells`, with no branch to mispredict. Returns how many there are."""
    count = 0
    for column in range(AROUND):
        cells[np.uint32(count)] = near[row, column]
        count += near[row, column] >= 0
    return count


@inlined
def gaussian_weight(means: Samples, cell: int, x: float, y: float, z: float, spread: float) -> float:
    """Approximate a Gaussian weight without the cost of `exp`. A cell counts the same however many samples it has."""
    squared = (means[cell, 0] - x) ** 2 + (means[cell, 1] - y) ** 2 + (means[cell, 2] - z) ** 2
    weight = 1 - squared * (0.5 / 256 / spread**2)
    for _ in range(8):
        weight *= weight
    return weight


@inlined
def mean_position(
    means: Samples, cells: NDArray[np.uint32], count: int, x: float, y: float, z: float, spread: float
) -> tuple[float, float, float]:
    """Return the mean position of the first `count` of `cells`, weighted by their nearness to (x, y, z)."""
    total = sum_x = sum_y = sum_z = 0.0
    for index in range(count):
        cell = cells[index]
        weight = gaussian_weight(means, cell, x, y, z, spread)
        total += weight
        sum_x += weight * means[cell, 0]
        sum_y += weight * means[cell, 1]
        sum_z += weight * means[cell, 2]
    return sum_x / total, sum_y / total, sum_z / total
