"""Plain NumPy binning of scans, which speeds are given as multiples of. Prints its median time in ms.

Run it in a process of its own, with malloc told to keep its memory: otherwise it times page faults.
"""

import statistics
import sys
import time

import numpy as np

ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(10**9),
    "MALLOC_TRIM_THRESHOLD_": str(2 * 10**9),
    "OPENBLAS_NUM_THREADS": "1",
}
REACH, CELLS_A_METRE = 50, 10
SIDE = 2 * (REACH + 5) * CELLS_A_METRE
TURN = np.array([[0.8, -0.6, 0.0], [0.6, 0.8, 0.0], [0.0, 0.0, 1.0]])

if __name__ == "__main__":
    seconds = []
    for path in sys.argv[1:]:
        scan = np.fromfile(path, np.float32).reshape(-1, 4)[:, :3]
        began = time.perf_counter()
        placed = scan[scan[:, 0] ** 2 + scan[:, 1] ** 2 < REACH**2].astype(np.float64) @ TURN.T + (REACH + 5)
        cells = (placed[:, 0] * CELLS_A_METRE).astype(np.int64) * SIDE + (placed[:, 1] * CELLS_A_METRE).astype(np.int64)
        for weights in (placed[:, 2], None):  # sums, then counts
            np.bincount(cells, weights, SIDE * SIDE)
        seconds.append(time.perf_counter() - began)
    print(statistics.median(seconds) * 1e3)
