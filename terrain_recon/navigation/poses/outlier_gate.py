"""Tells an outlying pose from a lasting jump, and an outlying stamp from time that began again."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.rotations import Vector, lerp, minus
from terrain_recon.navigation.timeline import REWIND

_TOLERANCE = 3.0  # m from where the last velocity leads
_ACCELERATION = 8.0  # m/s², for what may happen between sparse poses
_START_SPEED = 45.0  # m/s, allowed while no velocity is known
_LONG_GAP = 3 * SECOND  # between stamps; a longer one is a leap in time
_HOLD_TIME = SECOND // 2  # how long odd poses are held before they are accepted
_MAX_HELD = 200  # poses
_MAX_AT_ODDS = 5  # held poses that agree with nothing, after which all are accepted


@dataclass(slots=True, eq=False)
class CandidatePose:
    """A position that is yet to pass the gate, with the message that it came from."""

    stamp: int
    position: Vector
    reading: Any
    jumped: bool = False


class OutlierGate:
    """Gates poses by a constant-velocity prediction from the last two.

    A pose that fits passes at once. Any other is held until later ones show whether it was an outlier, which is
    dropped, or the start of a new track, which is accepted and marked as a jump.
    """

    def __init__(self, skipped: Counter[str], warn: Callable[[str], None]) -> None:
        self._skipped = skipped
        self._warn = warn
        self._passed: list[CandidatePose] = []  # the last two
        self._held: list[CandidatePose] = []
        self._run: list[CandidatePose] = []  # those of the held that agree with each other
        self.jumps = 0

    def add(self, candidate: CandidatePose) -> list[CandidatePose]:
        """Take the next pose, and return those that have now passed."""
        if self._passed and _follows(self._passed, candidate) and not self._agrees_with_held(candidate):
            self._drop_held([])
            self._passed = [self._passed[-1], candidate]
            return [candidate]
        newest = self._held[-1:] or self._passed[-1:]
        if newest and 0 <= newest[0].stamp - candidate.stamp <= REWIND and (self._held or len(self._passed) > 1):
            self._skipped["out_of_order"] += 1
            return []
        self._held.append(candidate)
        run = self._agreeing_run()
        if run is None:
            # A vehicle that hops about is still mapped.
            return self._accept(self._held) if len(self._held) > _MAX_AT_ODDS else []
        if not self._passed or (len(run) > 2 and self._is_new_time(run[0])):
            return self._accept(run)
        lasted = (len(run) > 2 and candidate.stamp - run[0].stamp >= _HOLD_TIME) or len(self._held) >= _MAX_HELD
        return self._accept(run) if lasted else []

    def flush(self, until: int | None = None) -> list[CandidatePose]:
        """Stop waiting, for good or for a frame at the stamp `until`, and return the poses that then pass.

        A lone pose that contradicts the track stays held, and at the end of the input is an outlier.
        """
        held = self._held
        if not held or (until is not None and min(candidate.stamp for candidate in held) > until + _LONG_GAP):
            return []
        if len(held) > 1 or not self._passed or self._is_confirmed_leap(held[0], until):
            return self._accept(self._run or held)
        if until is None:
            self._drop_held([])
        return []

    def _agrees_with_held(self, candidate: CandidatePose) -> bool:
        """Return whether a pose fits the held ones better than the track.

        The gate widens with time, and would otherwise soon let in a jump that is only a little too long for it.
        """
        first = self._passed[0]
        last = self._passed[-1]
        if not self._held or first is last or not last.stamp < self._held[-1].stamp < candidate.stamp:
            return False

        def offset(pose: CandidatePose) -> Vector:
            expected = lerp(first.position, last.position, (pose.stamp - first.stamp) / (last.stamp - first.stamp))
            return minus(pose.position, expected)

        return math.dist(offset(candidate), offset(self._held[-1])) < math.hypot(*offset(candidate)) / 4

    def _is_confirmed_leap(self, lone: CandidatePose, frame_stamp: int | None) -> bool:
        """Return whether a frame made the same leap in time as this pose, or the input ended after a forward one."""
        leap = lone.stamp - self._passed[-1].stamp
        if frame_stamp is None:
            return leap >= _LONG_GAP
        return abs(leap) >= _LONG_GAP and abs(lone.stamp - frame_stamp) < _LONG_GAP

    def _agreeing_run(self) -> list[CandidatePose] | None:
        """Return the held poses that form one track with the newest."""
        *older, newest = self._held
        if self._run and _follows(self._run[-2:], newest):
            self._run.append(newest)
        elif len(older) > 1 and _is_steady(older[-2], older[-1], newest):
            self._run = [*older[-2:], newest]
        else:
            self._run = next(([pose, newest] for pose in reversed(older) if _follows([pose], newest)), [])
        return self._run or None

    def _is_new_time(self, first: CandidatePose) -> bool:
        """Return whether a pose's stamp lies before the last one that passed, or long after it."""
        return not 0 < first.stamp - self._passed[-1].stamp < _LONG_GAP

    def _accept(self, poses: list[CandidatePose]) -> list[CandidatePose]:
        """Pass those of the poses that are in stamp order, and drop the other held ones."""
        run = poses[-1:]
        for pose in reversed(poses[:-1]):
            if pose.stamp < run[0].stamp:
                run.insert(0, pose)
        self._drop_held(run)
        if self._passed:
            self._mark_break(self._passed[-1], run)
        self._passed = run[-2:]
        return run

    def _mark_break(self, last: CandidatePose, run: list[CandidatePose]) -> None:
        """Mark the first pose of a run as a jump, unless it may follow from the last one that passed."""
        first = run[0]
        if first.stamp <= last.stamp:
            first.jumped = True
        elif not self._is_new_time(first) and not (len(run) > 1 and _continues(last, first, run[1])):
            first.jumped = True
            self.jumps += 1
            if self.jumps == 1:
                self._warn(
                    f"The poses jumped by {math.dist(first.position, last.position):.1f} m at "
                    f"{first.stamp / SECOND:.2f} s and stayed there. The map is kept whole only where "
                    "position.correction can register the scans; a smooth pose source avoids the risk."
                )

    def _drop_held(self, accepted: list[CandidatePose]) -> None:
        for outlier in self._held:
            if outlier not in accepted:
                late = self._passed and outlier.stamp <= self._passed[-1].stamp
                self._skipped["out_of_order" if late else "outlier"] += 1
        self._held = []
        self._run = []


def _is_steady(a: CandidatePose, b: CandidatePose, c: CandidatePose) -> bool:
    """Return whether three poses keep one velocity, however fast or far apart they are."""
    before = b.stamp - a.stamp
    after = c.stamp - b.stamp
    if not (before > 0 and 0.3 < after / before < 3):
        return False
    allowed = _TOLERANCE + _ACCELERATION * (after / SECOND) ** 2 + math.dist(a.position, b.position) / 4
    return math.dist(c.position, lerp(a.position, b.position, 1 + after / before)) < allowed


def _follows(track: list[CandidatePose], candidate: CandidatePose) -> bool:
    """Return whether a pose lies within the gate of a track's last one or two poses."""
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


def _continues(last: CandidatePose, first: CandidatePose, second: CandidatePose) -> bool:
    """Return whether an odd step was only the first at a new speed."""
    steps = (first.stamp - last.stamp) / max(second.stamp - first.stamp, 1)
    before = lerp(first.position, second.position, -steps)
    stride = math.dist(first.position, second.position)
    # A change of speed leaves the last pose anywhere between the new track's past and its start.
    places = (lerp(before, first.position, share / 4) for share in range(-2, 5))
    return min(math.dist(last.position, place) for place in places) < _TOLERANCE + stride * steps / 8
