"""Trajectory files: TUM lines, `stamp x y z qx qy qz qw` with the stamp in seconds, or KITTI rows with none."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import InputError
from terrain_recon.files.paths import user_path
from terrain_recon.files.table import Table, is_number, read_table
from terrain_recon.geometry.transform import Transform, is_rotation
from terrain_recon.messages.types import SECOND, StampedPose

SPELLINGS = {"stamp": "stamp timestamp time t ts sec secs seconds"}
SPELLINGS |= {"x": "x tx px east easting", "y": "y ty py north northing", "z": "z tz pz alt altitude height elevation"}
SPELLINGS |= {f"q{axis}": f"q{axis} quat{axis} quaternion{axis} orientation{axis}" for axis in "xyzw"}
_LAYOUT = " ".join(SPELLINGS)
_MATRIX = "r11 r12 r13 x r21 r22 r23 y r31 r32 r33 z".split()  # noqa: SIM905
_MAX_SECONDS = 2**32
_MAX_COORDINATE = 1e9


@dataclass(frozen=True)
class StampedPoses(Sequence[StampedPose]):
    """Poses in stamp order, held in arrays, since objects would take ten times the memory."""

    stamps: NDArray[np.int64]
    rows: NDArray[np.float64]  # x, y, z, qx, qy, qz, qw

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, index: Any) -> Any:
        row = self.rows[index]
        return StampedPose(int(self.stamps[index]), Transform.from_quaternion(row[:3], row[3:]))


def tum_line(pose: StampedPose) -> str:
    seconds, nanoseconds = divmod(abs(pose.stamp), SECOND)
    position = " ".join(f"{value:.6f}" for value in pose.pose.translation)
    quaternion = " ".join(f"{value:.9f}" for value in pose.pose.quaternion)
    return f"{'-' if pose.stamp < 0 else ''}{seconds}.{nanoseconds:09d} {position} {quaternion}\n"


def is_tum_file(path: Path) -> bool:
    """Whether the file is empty or begins like one that `tum_line` made."""
    with path.open("rb") as file:
        cells = file.readline(1000).decode("ascii", errors="replace").split()
    return not path.stat().st_size or (len(cells) == len(SPELLINGS) and all(map(is_number, cells)))


def read_tum(path: Path) -> StampedPoses:
    """Return a file's poses in stamp order, without the rows in which tracking was lost (NaN, or a zero quaternion).

    A header row that names all eight columns sets their order.
    """
    if is_kitti(table := read_table(user_path(path), SPELLINGS, [_LAYOUT])):
        raise InputError(f"{path} holds KITTI rows, which need a recording's scans; give stamped poses, `{_LAYOUT}`.")
    return table_poses(table)


def is_kitti(table: Table) -> bool:
    """Whether the rows are 3 by 4 matrices, or 4 by 4 ones."""
    return not table.columns and sum(map(bool, table.first)) in (12, 16)


def kitti_poses(table: Table) -> list[Transform]:
    poses = []
    for where, numbers in table.numbers([*_MATRIX, *"0001"][: sum(map(bool, table.first))]):
        matrix = np.array(numbers[:12], float).reshape(3, 4)
        rotation = matrix[:, :3]
        if not ((abs(matrix) < _MAX_COORDINATE).all() and is_rotation(rotation, tolerance=0.05)):
            raise InputError(f"{where} is no rigid pose; a KITTI row reads `{' '.join(_MATRIX)}`.")
        left, _, right = np.linalg.svd(rotation)  # Rounded digits leave it a little skewed, so orthonormalise.
        poses.append(Transform(left @ right, matrix[:, 3]))
    return poses


def table_poses(table: Table) -> StampedPoses:
    if table.columns and (missing := SPELLINGS.keys() - table.columns.keys()):
        raise InputError(f"{table.path} has no column {min(missing)}; a trajectory needs `{_LAYOUT}`.")
    stamps = array("q")
    rows = array("d")
    for where, (seconds, *numbers) in table.numbers(list(SPELLINGS)):
        values = list(map(float, numbers))
        if not abs(float(seconds)) < _MAX_SECONDS:
            raise InputError(f"{where}: the stamp {seconds:.6g} is not in seconds; head its column `stamp_ns` or so.")
        if not all(abs(value) < _MAX_COORDINATE for value in values) or not (norm := math.hypot(*values[3:])):
            continue
        if abs(norm - 1) > 0.1:
            raise InputError(f"{where}: the quaternion has length {norm:.3g}, not 1; the columns must be `{_LAYOUT}`.")
        stamps.append(round(seconds * SECOND))
        rows.extend(values)
    if not stamps:
        raise InputError(f"{table.path} holds no usable pose; each line must read `{_LAYOUT}`.")
    distinct, firsts, groups = np.unique(np.frombuffer(stamps, np.int64), return_index=True, return_inverse=True)
    poses = np.frombuffer(rows).reshape(-1, 7)
    if (differs := np.linalg.norm(poses[firsts[groups], :3] - poses[:, :3], axis=1) > 1e-3).any():
        raise InputError(
            f"{table.path} repeats the stamp {stamps[differs.argmax()] / SECOND:.6f} with another pose; "
            "save the stamps with all their digits."
        )
    return StampedPoses(distinct, poses[firsts])
