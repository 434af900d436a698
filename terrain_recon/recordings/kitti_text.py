"""Reads the text files of a KITTI raw drive: timestamps, navigation rows and calibration."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text
from terrain_recon.geometry.transform import Transform, is_rotation
from terrain_recon.messages.types import SECOND, STAMP_LIMIT

_STAMP = re.compile(r"(\d{4})-(\d\d)-(\d\d)[ T\t]+(\d\d):(\d\d):(\d\d)(?:[.,](\d+))?Z?", re.ASCII)
_OXTS_COLUMNS = 30


def read_stamps(path: Path) -> dict[int, int]:
    """Return the stamps by frame number, read as UTC. A blank line stands for a missing frame."""
    stamps = {}
    lines = (line.strip() for line in read_text(path).split("\n"))
    for number, line in enumerate(line for line in lines if not line.startswith("#")):
        if line:
            try:
                stamps[number] = _parse_stamp(line)
            except ValueError:
                raise InputError(
                    f"{path} gives {line[:40]!r} for frame {number}, not a time such as 2011-09-26 13:04:32.335337762."
                ) from None
    return stamps


def _parse_stamp(text: str) -> int:
    if not (match := _STAMP.fullmatch(text)):
        raise ValueError(text)
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    whole = int(datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp())
    stamp = whole * SECOND + int((match[7] or "")[:9].ljust(9, "0"))
    if not 0 <= stamp < STAMP_LIMIT:
        raise ValueError(text)
    return stamp


@dataclass(frozen=True)
class OxtsRow:
    """One reading of KITTI's inertial navigation system, which is made by OxTS."""

    position: tuple[float, float, float]  # latitude, longitude, altitude
    attitude: tuple[float, float, float]  # roll, pitch, yaw from true east
    acceleration: NDArray[np.float64]
    angular_velocity: NDArray[np.float64]
    accuracy: float | None  # m


def read_oxts(path: Path) -> OxtsRow:
    row = _numbers(" ".join(line.partition("#")[0] for line in read_text(path).split("\n")))
    if row is None or len(row) != _OXTS_COLUMNS:
        raise InputError(f"{path} does not hold the {_OXTS_COLUMNS} numbers of a navigation row.")
    accuracy = row[23] if 0 < row[23] < 1e6 else None
    return OxtsRow(
        (row[0], row[1], row[2]), (row[3], row[4], row[5]), np.array(row[11:14]), np.array(row[17:20]), accuracy
    )


class CalibrationFile:
    """A file whose lines read `name: numbers`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = (line.partition("#")[0].partition(":") for line in read_text(path).split("\n"))
        self._values = {name.strip(): text for name, _, text in lines}

    def has(self, name: str) -> bool:
        return name in self._values

    def matrix(self, name: str) -> Transform:
        """Return the transform that a line gives as a 3 by 4 matrix."""
        rotation, translation = np.hsplit(self._array(name, 12).reshape(3, 4), [3])
        return Transform(self._checked(name, rotation), translation[:, 0])

    def transform(self) -> Transform:
        """Return the transform that the lines R and T give."""
        return Transform(self.rotation("R"), self._array("T", 3))

    def rotation(self, name: str) -> NDArray[np.float64]:
        return self._checked(name, self._array(name, 9).reshape(3, 3))

    def _checked(self, name: str, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        if not is_rotation(matrix):
            raise self._bad(name, "a rotation")
        return matrix

    def projection(self, name: str) -> NDArray[np.float64]:
        matrix = self._array(name, 12).reshape(3, 4)
        if min(matrix[0, 0], matrix[1, 1]) < 1 or matrix[1, 0] or matrix[2, :3].tolist() != [0, 0, 1]:
            raise self._bad(name, "a camera's projection")
        return matrix

    def size(self, name: str) -> tuple[int, int]:
        width, height = map(int, self._array(name, 2))
        if min(width, height) < 1:
            raise self._bad(name, "an image's size")
        return width, height

    def _array(self, name: str, count: int) -> NDArray[np.float64]:
        values = _numbers(self._values.get(name, ""))
        if values is None or len(values) != count or max(map(abs, values)) > 1e6:
            raise self._bad(name, f"{count} numbers")
        return np.array(values)

    def _bad(self, name: str, wanted: str) -> InputError:
        return InputError(f"{self._path} needs {wanted} on its line `{name}:`; restore the data set's own file.")


def _numbers(text: str) -> list[float] | None:
    try:
        values = [float(word) for word in text.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        return None
    return values if all(map(math.isfinite, values)) else None
