"""Counts what became of every frame, warns of those that were dropped, and summarises a run's report."""

import logging
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.quality import describe_quality
from terrain_recon.sensors.frames import Drop

Warn = Callable[[str], None]
log_warning: Warn = logging.getLogger("terrain_recon").warning

_WARNING_PERIOD = 10.0  # s between two warnings of one kind
_TIMED_FRAMES = 20_000  # The report's times are those of the most recent frames.
_OUTAGE_PERIODS = 3.5  # A stream that is silent for so many of its periods has lost frames.
_LONGEST_OUTAGE_S = 3600  # After a longer silence, another recording has begun.


class Tally:
    """The counts of fused, dropped and missed frames, and the time that frames took."""

    def __init__(self, warn: Warn) -> None:
        self.fused = 0
        self.dropped: Counter[str] = Counter()
        self.missed = 0
        self._warn = warn
        self._hints: dict[str, str] = {}
        self._warned: dict[str, float] = {}
        self._milliseconds: dict[str, deque[float]] = {}
        self._stamps: dict[str, deque[int]] = {}
        self._skipped: Counter[str] = Counter()  # The frames of each topic that were shed since its last message.

    def count(self, drop: Drop | None, frames: int = 1, quietly: bool = False) -> None:
        """Count frames as dropped, or as fused if `drop` is None. A negative number takes an earlier count back."""
        if drop is None:
            self.fused += frames
            return
        self.dropped[drop.reason] += frames
        if frames > 0:
            self._hints[drop.reason] = drop.hint
        if frames > 0 and not quietly:
            self.warn(drop.reason, f"{drop.reason} ({self.dropped[drop.reason]} so far): {drop.hint}")

    def count_skipped(self, topic: str, drop: Drop, frames: int) -> None:
        """Count frames that were shed before they were decoded, so that they do not also count as missed."""
        self._skipped[topic] += frames
        self.count(drop, frames)

    def warn(self, kind: str, text: str) -> None:
        """Pass a warning on, unless one of its kind was just given."""
        now = time.monotonic()
        if now - self._warned.get(kind, -_WARNING_PERIOD) >= _WARNING_PERIOD:
            self._warned[kind] = now
            self._warn(text)

    def note(self, text: str) -> None:
        """Pass a warning on, once."""
        if text not in self._warned:
            self._warned[text] = 0.0
            self._warn(text)

    def period(self, topic: str) -> float | None:
        """Return the median seconds between a topic's frames, once two have come."""
        gaps = [b - a for a, b in pairwise(self._stamps.get(topic, ())) if b > a]
        return statistics.median_low(gaps) / SECOND if gaps else None

    def time(self, what: str, seconds: float) -> None:
        """Note one frame's time, under this key of the report."""
        self._milliseconds.setdefault(what, deque(maxlen=_TIMED_FRAMES)).append(seconds * 1e3)

    def note_stamp(self, topic: str, stamp: int) -> None:
        """Estimate, from a gap in a steady stream, how many frames never arrived."""
        stamps = self._stamps.setdefault(topic, deque(maxlen=9))
        skipped = self._skipped.pop(topic, 0)
        if len(stamps) > 3:
            period = statistics.median_low(b - a for a, b in pairwise(stamps))
            gap = stamp - stamps[-1]
            if 0 < period * (_OUTAGE_PERIODS + skipped) < gap < _LONGEST_OUTAGE_S * SECOND:
                missed = round(gap / period) - 1 - skipped
                self.missed += missed
                self.warn(
                    "missed", f"{topic} was silent for {gap / SECOND:.1f} s: about {missed} frames never arrived."
                )
        stamps.append(stamp)

    def report(self) -> dict[str, Any]:
        dropped = dict((+self.dropped).most_common())
        frames = {"received": self.fused + sum(dropped.values()), "fused": self.fused, "dropped": dropped}
        report: dict[str, Any] = {"frames": frames | {"missed": self.missed}}
        for what, times in ({"frame_ms": [0.0]} | self._milliseconds).items():
            median, p99 = np.percentile(times, (50, 99)).round(3).tolist()
            report[what] = {"median": median, "p99": p99}
        return report

    def explanation(self) -> str:
        """Return the reasons for which frames were dropped, with the most common first."""
        reasons = (+self.dropped).most_common(3)
        return " ".join(f"{count} dropped as {reason}: {self._hints[reason]}" for reason, count in reasons)


def summarize_localization(report: dict[str, Any]) -> str:
    """Return the report of a run in a stored map as a line for the user."""
    found = report["localization"]
    line = f"Localised {found['frames']} of {report['frames']['received']} frames."
    if found["frames"]:
        line += f" First found after {found['found_after_m']:.1f} m, and lost {found['times_lost']} times since."
    return line


def summarize(report: dict[str, Any]) -> str:
    """Return a report as a few lines for the user."""
    frames = report["frames"]
    lines = [f"Fused {frames['fused']} of {frames['received']} frames into {report['tiles']} tiles"]
    lines[0] += f", at {report['frame_ms']['median']:.1f} ms a frame." if frames["fused"] else "."
    if frames["dropped"]:
        lines.append("Dropped: " + ", ".join(f"{count} {reason}" for reason, count in frames["dropped"].items()) + ".")
    if frames.get("missed"):
        lines.append(f"About {frames['missed']} more never arrived.")
    if report.get("causes"):
        lines.append(f"The map may be wrong ({', '.join(report['causes'])}); see the warnings.")
    if report.get("loops"):
        lines.append(
            f"Closed {report['loops']} loops; the largest correction was {report['largest_correction_m']:.2f} m."
        )
    if (gnss := report.get("gnss")) and gnss["georeferenced"]:
        lines.append(f"Georeferenced by {gnss['fixes']} fixes, of which {gnss['outvoted']} were outvoted.")
    if report.get("heading_bias_deg"):
        lines.append(f"Heading bias: {report['heading_bias_deg']:.2f} degrees.")
    if frames["fused"] and "quality" in report:
        lines.append(describe_quality(report))
    return "\n".join(lines)
