"""Tells a stray pose from a lasting jump, and a stray stamp from time that began again."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from terrain_recon.messages import SECOND
from terrain_recon.navigation.rotations import Vector, lerp
from terrain_recon.navigation.timeline import REWIND

_TOLERANCE = 3.0  # m from where the last velocity leads
_ACCELERATION = 8.0  # m/s², for what may happen between sparse poses
_START_SPEED = 45.0  # m/s, allowed while no velocity is known
_LONG_GAP = 3 * SECOND
_DOUBT = SECOND // 2  # how long odd poses are held before they are believed
_MAX_HELD = 200


@dataclass(slots=True)
class Candidate:
    stamp: int
    position: Vector
    reading: Any
    jumped: bool = False


class Screen:
    """A pose that follows from the last two passes at once. Any other is held until later ones show what it was."""

    def __init__(self, skipped: Counter[str], warn: Callable[[str], None]) -> None:
        self._skipped = skipped
        self._warn = warn
        self._passed: list[Candidate] = []  # the last two
        self._held: list[Candidate] = []
        self.jumps = 0

    def add(self, candidate: Candidate) -> list[Candidate]:
        if self._passed and _follows(self._passed, candidate):
            self._discard_held()
            return self._pass([candidate])
        newest = self._held[-1:] or self._passed[-1:]
        if newest and 0 <= newest[0].stamp - candidate.stamp <= REWIND and (self._held or len(self._passed) > 1):
            self._skipped["out_of_order"] += 1
            return []
        if self._held and candidate.stamp <= self._held[-1].stamp:
            self._discard_held()
        self._held.append(candidate)
        if not self._passed and len(self._held) == 2 and _follows(self._held[:1], candidate):
            return self._believe_held()
        if len(self._held) < 3:
            return []
        if not _follows(self._held[-3:-1], candidate):
            # Of three that disagree the oldest goes, but a vehicle that hops about is still mapped.
            if len(self._held) > 5:
                return self._believe_held()
            if _follows(self._held[-2:-1], candidate):
                self._discard_held(keep=2)
            elif _follows(self._held[-3:-2], candidate):
                self._skipped["outlier"] += 1
                del self._held[-2]
            return []
        lasted = candidate.stamp - self._held[0].stamp >= _DOUBT or len(self._held) >= _MAX_HELD
        return self._believe_held() if lasted or not self._passed or self._is_new_time() else []

    def flush(self, until: int | None = None) -> list[Candidate]:
        """Stop waiting. A lone pose that contradicts the track stays in doubt, or at the end is a stray."""
        if not self._held or (until is not None and self._held[0].stamp > until + _LONG_GAP):
            return []
        lone = self._held[0]
        if len(self._held) > 1 or not self._passed or (self._is_new_time() and lone.stamp > self._passed[-1].stamp):
            return self._believe_held()
        if until is None:
            self._discard_held()
        return []

    def _is_new_time(self) -> bool:
        return not 0 < self._held[0].stamp - self._passed[-1].stamp < _LONG_GAP

    def _believe_held(self) -> list[Candidate]:
        held = self._held
        if self._passed:
            first, last = held[0], self._passed[-1]
            if first.stamp <= last.stamp:
                first.jumped = True
            elif not self._is_new_time() and not (len(held) > 1 and _continues(last, first, held[1])):
                first.jumped = True
                self.jumps += 1
                if self.jumps == 1:
                    self._warn(
                        f"The poses jumped by {math.dist(first.position, last.position):.1f} m at "
                        f"{first.stamp / SECOND:.2f} s and stayed there. Mapping goes on from the new place; "
                        "a smooth pose source, or --trajectory, avoids the seam."
                    )
        self._passed, self._held = [], []
        return self._pass(held)

    def _pass(self, candidates: list[Candidate]) -> list[Candidate]:
        self._passed = (self._passed + candidates)[-2:]
        return candidates

    def _discard_held(self, keep: int = 0) -> None:
        for stray in self._held[: len(self._held) - keep]:
            late = self._passed and stray.stamp <= self._passed[-1].stamp
            self._skipped["out_of_order" if late else "outlier"] += 1
        del self._held[: len(self._held) - keep]


def _follows(track: list[Candidate], candidate: Candidate) -> bool:
    last = track[-1]
    gap = candidate.stamp - last.stamp
    usual = last.stamp - track[0].stamp
    if not 0 < gap < max(_LONG_GAP, 3 * usual):
        return False
    seconds = gap / SECOND
    step = math.dist(candidate.position, last.position)
    if usual <= 0:
        return step < _TOLERANCE + _START_SPEED * seconds
    # Stamps jitter, so a step no longer than the one before is never odd.
    stride = math.dist(track[0].position, last.position)
    if step < _TOLERANCE + stride:
        return True
    expected = lerp(track[0].position, last.position, 1 + gap / usual)
    allowed = _TOLERANCE + _ACCELERATION * seconds**2 + stride * min(gap / usual, 3.0) / 2
    return math.dist(candidate.position, expected) < allowed or (gap > 3 * usual and step < _START_SPEED * seconds)


def _continues(last: Candidate, first: Candidate, second: Candidate) -> bool:
    """Whether the odd step was only the first at a new speed."""
    speed = math.dist(first.position, second.position) / max(second.stamp - first.stamp, 1)
    return math.dist(last.position, first.position) < _TOLERANCE + 1.5 * speed * (first.stamp - last.stamp)
