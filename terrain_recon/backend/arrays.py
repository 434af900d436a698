"""The names that the back end gives to kinds of numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Indices = NDArray[np.integer]
Mask = NDArray[np.bool_]
Rows = NDArray[Any]  # a structured array, with one of the types in `factors.py`
