"""The keyframes' corrections, which say where each stretch of a drive belongs in the map."""

from dataclasses import dataclass, field

import numpy as np

from terrain_recon.geometry.rotations import matrix_of
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.edits import KeyframeRow

_NO_ROTATION = np.eye(3).tolist()


@dataclass
class Keyframes:
    """Submaps and the trajectory lie in the local frame. Each is tied to a keyframe, whose correction places it.

    `corrections` and `hidden` are replaced and never changed, so that snapshots can share them.
    """

    corrections: tuple[Transform, ...] = field(default_factory=lambda: (Transform.identity(),))  # map_from_local
    hidden: frozenset[int] = frozenset()  # These keyframes are stored, but are no part of the map.
    unsaved: set[int] = field(default_factory=lambda: {0})

    def __len__(self) -> int:
        return len(self.corrections)

    def is_identity(self, number: int) -> bool:
        correction = self.corrections[number]
        return correction.translation.tolist() == [0, 0, 0] and correction.rotation.tolist() == _NO_ROTATION

    def load(self, rows: list[KeyframeRow]) -> None:
        if rows:
            matrices = (row.correction for row in rows)
            self.corrections = tuple(Transform(matrix[:, :3].copy(), matrix[:, 3].copy()) for matrix in matrices)
            self.hidden = frozenset(row.number for row in rows if row.hidden)
            self.unsaved = set()

    def take_unsaved(self) -> dict[int, KeyframeRow]:
        """Return the rows of the keyframes that have changed since the last call."""
        rows = {}
        for number in sorted(self.unsaved):
            if number < len(self):
                correction = self.corrections[number]
                matrix = matrix_of(correction)
                rows[number] = KeyframeRow(number, number in self.hidden, matrix)
        self.unsaved = set()
        return rows
