"""What one transaction writes to a map file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TileKey
from terrain_recon.map.submap import Submap

TrajectoryRow = Sequence[Any]  # stamp, x, y, z, qx, qy, qz, qw in the local frame, and the keyframe


class SubmapRow(NamedTuple):
    """All that is kept in memory of a submap that has been paged out."""

    number: int  # later submaps have higher ones
    key: TileKey
    keyframe: int
    altitude: float  # roughly, in the local frame
    active: bool


class KeyframeRow(NamedTuple):
    """A keyframe as it is stored."""

    number: int
    hidden: bool
    correction: NDArray[np.float64]  # (3, 4) map_from_local


@dataclass
class Edits:
    """The changes of one save. A submap or a record that is None is removed."""

    submaps: dict[int, tuple[SubmapRow, Submap] | None] = field(default_factory=dict)
    keyframes: dict[int, KeyframeRow] = field(default_factory=dict)
    keyframe_count: int | None = None
    records: dict[str, bytes | None] = field(default_factory=dict)
    trajectory_from: int | None = None  # the row from which `trajectory` replaces what is stored
    trajectory: list[TrajectoryRow] = field(default_factory=list)

    def after(self, unsaved: "Edits") -> "Edits":
        """Return these edits together with earlier ones that never reached the disk."""
        first = self.trajectory_from
        rows = self.trajectory
        if unsaved.trajectory_from is not None and first is not None and first > unsaved.trajectory_from:
            rows = unsaved.trajectory[: first - unsaved.trajectory_from] + rows
            first = unsaved.trajectory_from
        keyframes = {n: row for n, row in unsaved.keyframes.items() if n < (self.keyframe_count or 0)} | self.keyframes
        records = unsaved.records | self.records
        return Edits(unsaved.submaps | self.submaps, keyframes, self.keyframe_count, records, first, rows)
