"""Checks the values that a program passes to the Python API, so that a wrong one raises an InputError."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from terrain_recon.errors import InputError


def as_array(
    name: str, values: ArrayLike, kind: DTypeLike, shape: tuple[int | None, ...] | None = None
) -> NDArray[Any]:
    """Return a copy of the values, which the caller may then reuse. None in `shape` stands for any size."""
    try:
        array = np.array(values, kind, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers, with rows of equal length.") from error
    if shape is not None:
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
            raise InputError(f"{name} must have the shape {str(shape).replace('None', 'n')}, not {array.shape}.")
    return array


def as_number(name: str, value: Any) -> float:
    """Return the value as a finite float."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return number


def as_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise InputError(f"{name} must be a file's name, not {value!r}.")
    return Path(value)
