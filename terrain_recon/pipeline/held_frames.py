"""Frames that were fused on trial, kept until the heading bias is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.sensors.frames import Drop, Placed

_SAME_PLACE = 0.1  # m
_SAME_TURN = 0.1  # rad; a compass at rest wanders less
_KEPT_AT_A_PLACE = 20  # frames; enough to confirm what stands there, and to average its noise


@dataclass(frozen=True)
class Held:
    placed: Placed
    outcome: Drop | None


class HeldFrames:
    """Bounded in bytes. A long wait in one place gives up its surplus frames rather than fill the queue."""

    def __init__(self, memory_mb: float, mapper_state: dict[str, Any], trajectory_length: int, least: int) -> None:
        self.least = least  # frames that the trial needs, bias or no bias
        self.mapper_state, self.trajectory_length = mapper_state, trajectory_length  # as they were before
        self.frames: list[Held] = []
        self.surplus = 0  # fused frames that were let go
        self._room = memory_mb * 2**20

    def add(self, held: Held) -> bool:
        """Returns False once the queue is full."""
        self.frames.append(held)
        self._room -= held.placed.frame.size
        while self._room < 0 and (index := self._find_surplus()) is not None:
            gone = self.frames.pop(index)
            self._room += gone.placed.frame.size
            self.surplus += gone.outcome is None
        return self._room >= 0

    def _find_surplus(self) -> int | None:
        for index, held in enumerate(self.frames[:-_KEPT_AT_A_PLACE]):
            if is_near(held.placed.body, self.frames[index + _KEPT_AT_A_PLACE].placed.body, _SAME_PLACE, _SAME_TURN):
                return index
        return None


def is_near(a: Transform, b: Transform, metres: float, radians: float) -> bool:
    return bool(
        np.abs(a.translation - b.translation).max() < metres and np.abs(a.rotation - b.rotation).max() < radians
    )
