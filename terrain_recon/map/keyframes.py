"""Where each stretch of the drive belongs in the map."""

from dataclasses import dataclass, field

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.edits import KeyframeRow

_UNTURNED = np.eye(3).tolist()


@dataclass
class Keyframes:
    """Submaps and the trajectory lie in the local frame. Each is tied to a keyframe, whose correction places it."""

    corrections: list[Transform] = field(default_factory=lambda: [Transform.identity()])  # map_from_local
    hidden: set[int] = field(default_factory=set)  # stored, but no part of the map
    unsaved: set[int] = field(default_factory=lambda: {0})

    def __len__(self) -> int:
        return len(self.corrections)

    def is_identity(self, number: int) -> bool:
        correction = self.corrections[number]
        return correction.translation.tolist() == [0, 0, 0] and correction.rotation.tolist() == _UNTURNED

    def load(self, rows: list[KeyframeRow]) -> None:
        if rows:
            self.corrections = [Transform(row.correction[:, :3].copy(), row.correction[:, 3].copy()) for row in rows]
            self.hidden, self.unsaved = {row.number for row in rows if row.hidden}, set()

    def take_unsaved(self) -> dict[int, KeyframeRow]:
        numbers, self.unsaved = sorted(number for number in self.unsaved if number < len(self)), set()
        matrices = (np.column_stack([self.corrections[n].rotation, self.corrections[n].translation]) for n in numbers)
        return {n: KeyframeRow(n, n in self.hidden, matrix) for n, matrix in zip(numbers, matrices, strict=True)}
