"""Small operations on the faces and vectors of any mesh."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.runtime.jit import kernel


def lengths(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the vectors' lengths as a column. This is several times as fast as numpy's norm."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


@kernel
def renumbered(faces: NDArray[np.int32], vertices: int) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Return the vertices that `faces` use, and the faces numbered among those."""
    numbers = np.zeros(vertices, np.int32)
    corners = faces.flatten()
    for vertex in corners:
        numbers[np.uint32(vertex)] = 1
    used = np.flatnonzero(numbers)
    for number in range(len(used)):
        numbers[used[number]] = number
    for at in range(len(corners)):
        corners[at] = numbers[np.uint32(corners[at])]
    return used, corners.reshape(faces.shape)
