"""How well the frames agreed with the map, how far the poses were moved, and where that went badly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND

_BIN, _BINS = 0.001, 500  # m; the histogram of the frames' distances from the map
_POOR_DISTANCE = 0.15  # m
_POOR_SHARE = 0.1  # of the frames
_SAME_STRETCH = 3.0  # s between two troubled frames
_MOST_STRETCHES = 50
_TROUBLES = {
    "lost": "Tracking was lost at {place}: the scans fit nowhere on the map. {cure}",
    "misaligned": "At {place} the scans lie well off the map; check the sensor's mount, its stamps and the poses.",
    "unconstrained": "At {place} the scene is too bare to tell how the sensor moves, and there are no poses. "
    "The last speed is kept up, so lengths may be wrong from here; record odometry too.",
}
_BY_NAVIGATION = "Mapping goes on by navigation; check the sensor's view, its mount and its stamps."
_WAITING = "Mapping waits for a scan that fits."
_BEGUN_ANEW = (
    "Tracking could not be found again, and there are no poses. Mapping goes on from a guess at {place}, "
    "so what follows may not line up with what came before."
)
_LASTING = {"lost": 1, "misaligned": 5, "unconstrained": 5}  # frames, before a trouble is told


@dataclass(frozen=True)
class Step:
    """How one frame's pose follows from that of the frame before."""

    lost: bool = False  # the frame did not fit, and has the expected pose
    restarted: bool = False  # tracking begins anew with this frame; unless it was lost, a drive does too
    free: int = 0  # directions that the scene left open
    distance: float = math.nan  # the median of the points from the map, in m
    moved: float = 0.0  # m from navigation's position


class Quality:
    def __init__(self) -> None:
        self.explanation = ""  # of the last trouble
        self._restarts = 0  # with no poses to bridge them
        self._histogram = [0] * _BINS
        self._frames = {"tracked": 0, "lost": 0, "misaligned": 0, "unconstrained": 0}
        self._moved = {"last": 0.0, "most": 0.0}
        self._stretches: list[dict[str, Any]] = []
        self._trouble = ""  # of the last frame

    def add(self, step: Step, stamp: int, pose: Transform, alone: bool, warn: Callable[[str], None]) -> None:
        if math.isfinite(step.distance):
            self._histogram[min(int(step.distance / _BIN), _BINS - 1)] += 1
        self._moved = {"last": step.moved, "most": max(self._moved["most"], step.moved)}
        troubles = {
            "lost": step.lost,
            "misaligned": step.distance > _POOR_DISTANCE,
            "unconstrained": alone and step.free,
        }
        self._trouble = trouble = next((name for name, holds in troubles.items() if holds), "")
        self._frames[trouble or "tracked"] += 1
        if not trouble:
            return
        stretch = self._stretch_for(trouble, stamp / SECOND, pose)
        stretch["end"], stretch["frames"] = stamp / SECOND, stretch["frames"] + 1
        text = _TROUBLES[trouble].format(
            place=_place(stretch["start"], stretch["position"]), cure=_WAITING if alone else _BY_NAVIGATION
        )
        if stretch["frames"] >= _LASTING[trouble]:
            self.explanation = f"{text} Frames so far: {stretch['frames']}."
        if stretch["frames"] == _LASTING[trouble]:
            warn(text)
        if alone and step.lost and step.restarted:
            self._restarts += 1
            warn(_BEGUN_ANEW.format(place=_place(stamp / SECOND, pose.translation.tolist())))

    def report(self) -> dict[str, Any]:
        counts, troubled = np.cumsum(self._histogram), sum(self._frames.values()) - self._frames["tracked"]
        median, worst = (
            round((int(np.searchsorted(counts, share * counts[-1])) + 0.5) * _BIN * 100, 2) for share in (0.5, 0.95)
        )
        verdict = (
            "poor"
            if self._restarts or troubled > _POOR_SHARE * sum(self._frames.values())
            else "fair"
            if troubled
            else "good"
        )
        quality = {
            "verdict": verdict if counts[-1] or troubled else "unknown",
            "alignment_p95_cm": worst if counts[-1] else None,
            "moved_m": {name: round(value, 3) for name, value in self._moved.items()},
            "frames": dict(self._frames),
            "trouble": self._trouble or None,
            "stretches": [dict(each) for each in self._stretches],
        }
        return {"alignment_cm": median if counts[-1] else None, "quality": quality}

    def state(self) -> dict[str, Any]:
        counts = {"histogram": list(self._histogram), "frames": dict(self._frames), "moved": dict(self._moved)}
        return counts | {"restarts": self._restarts, "stretches": [dict(each) for each in self._stretches]}

    def restore(self, state: dict[str, Any]) -> None:
        self._histogram, self._frames, self._moved = (
            list(state["histogram"]),
            dict(state["frames"]),
            dict(state["moved"]),
        )
        self._stretches, self._restarts = [dict(each) for each in state["stretches"]], state.get("restarts", 0)

    def _stretch_for(self, trouble: str, seconds: float, pose: Transform) -> dict[str, Any]:
        last = next((stretch for stretch in reversed(self._stretches) if stretch["trouble"] == trouble), None)
        if last and abs(seconds - last["end"]) < _SAME_STRETCH:
            return last
        if len(self._stretches) == _MOST_STRETCHES:
            self._stretches.remove(min(self._stretches, key=lambda stretch: stretch["frames"]))
        position = pose.translation.round(1).tolist()
        self._stretches.append(
            {"trouble": trouble, "start": seconds, "end": seconds, "frames": 0, "position": position}
        )
        return self._stretches[-1]


def describe_quality(report: dict[str, Any]) -> str:
    """The verdict of a report, in a line or two."""
    quality = report["quality"]
    if report["alignment_cm"] is None:
        text = f"Quality: {quality['verdict']}; no frame overlapped another enough to compare them."
    else:
        text = f"Quality: {quality['verdict']}. Frames lie {report['alignment_cm']:.1f} cm from the map"
        most = quality["moved_m"]["most"]
        text += f", and poses were moved by up to {most:.2f} m." if most >= 0.005 else "."
    worst = sorted(quality["stretches"], key=lambda stretch: -stretch["frames"])[:3]
    places = [f"{each['frames']} {each['trouble']} at {_place(each['start'], each['position'])}" for each in worst]
    return text + (f"\nTroubled frames: {'; '.join(places)}." if places else "")


def _place(seconds: float, position: list[float]) -> str:
    return f"{seconds:.1f} s (x {position[0]:.0f}, y {position[1]:.0f})"
