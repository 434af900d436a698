"""Keeps account of how well each frame was tracked, and gives the verdict on a run."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from terrain_recon.geometry.rotations import Doubles, skew
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.parameters import PARAMETERS

_BIN = 0.001  # m, of the histogram of the frames' distances from the map
_BINS = 500
_SAME_STRETCH = 3.0  # s between two troubled frames
_MOST_STRETCHES = 50
_LASTING = 5  # frames before a trouble is warned of; a lost frame is at once

_TROUBLES = {
    "lost": "Tracking was lost at {place}: the scans fit nowhere on the map. {cure}",
    "conflict": "At {place} the given poses move but the scans do not, and all that they see could be riding along, "
    "as in a lift. The poses are followed; if the wheels were spinning, the map is wrong from here.",
    "misaligned": "At {place} the scans lie well off the map; check the sensor's mount, its stamps and the poses.",
    "unconstrained": "At {place} the scene is too bare to tell how the sensor moves, and there are no poses. "
    "The last speed is kept up, so lengths may be wrong from here; record odometry too.",
    "unverified": "",  # The given poses carry the map through a bare scene. That is no fault, but nothing checks them.
}
_BY_GIVEN_POSES = "Mapping goes on by the given poses; check the sensor's view, its mount and its stamps."
_WAITING = "Mapping waits for a scan that fits."
_BEGUN_ANEW = (
    "Tracking could not be found again, and there are no poses. Mapping goes on from a guess at {place}, "
    "so what follows may not line up with what came before."
)


@dataclass(frozen=True)
class FrameQuality:
    """How one frame was tracked."""

    stamp: int
    position: Doubles
    has_poses: bool
    is_final: bool = False  # The user has said that its given pose is not to be changed.
    lost: bool = False  # It did not fit the map, and has the predicted pose.
    restarted: bool = False  # The local map begins anew with it.
    distance: float = math.nan  # m; the median of its points from the map
    scene_size: float = math.inf  # m; the typical distance of its points
    moved: float = 0.0  # m from the given position
    conflict_m: float = 0.0  # m by which it contradicts the given poses, with nothing to say which is right
    disagreement: float = 0.0  # m by which the last few metres of scans differ from poses that may not be corrected
    covariance: Doubles = field(default_factory=lambda: np.zeros((6, 6)))  # that its step adds to the pose's error


@dataclass
class TroubledStretch:
    trouble: str
    start: float  # s
    end: float
    frames: int
    position: list[float]  # where it began
    error_m: float = 0.0  # the largest estimated error over 10 m within it
    left_out: int = 0  # of its frames, which are not in the map


@dataclass
class QualityLog:
    """The running account of a map's frames."""

    histogram: list[int] = field(default_factory=lambda: [0] * _BINS)
    frames: dict[str, int] = field(default_factory=dict)  # by trouble, or "tracked"
    moved: dict[str, float] = field(default_factory=lambda: {"last": 0.0, "most": 0.0})
    stretches: list[TroubledStretch] = field(default_factory=list)
    restarts: int = 0  # with no poses to bridge them
    position: Doubles | None = None
    start: Doubles | None = None  # where the drive began
    covariance: Doubles = field(default_factory=lambda: np.zeros((6, 6)))  # of the pose, since the drive began
    recent_covariance: Doubles = field(default_factory=lambda: np.zeros((6, 6)))  # the same over about the last 10 m
    largest_error: float = 0.0  # m
    largest_recent_error: float = 0.0  # m
    conflict_m: float = 0.0  # m, in the present conflict
    conflict: str = ""  # the text of the first one
    trouble: str = field(default="", init=False)  # of the last frame
    explanation: str = field(default="", init=False)  # of the last trouble

    def add(self, frame: FrameQuality, warn: Callable[[str], None]) -> None:
        if math.isfinite(frame.distance):
            self.histogram[min(int(frame.distance / _BIN), _BINS - 1)] += 1
        self.moved = {"last": frame.moved, "most": max(self.moved["most"], frame.moved)}
        # A conflict must show in three frames close together, since a single scan can fit the one before it by chance.
        conflict_m = min(frame.conflict_m, PARAMETERS.least_conflict / 2.5)
        if conflict_m:
            self.conflict_m += conflict_m
        else:
            self.conflict_m *= 1 - PARAMETERS.conflict_fading
        error = self._propagate(frame)
        self.trouble = self._trouble_of(frame, error)
        kind = self.trouble or "tracked"
        self.frames[kind] = self.frames.get(kind, 0) + 1
        if self.trouble:
            self._note_trouble(frame, error, warn)

    def report(self) -> dict[str, Any]:
        counts = np.cumsum(self.histogram)
        has_overlap = bool(counts[-1])
        median, worst = ((np.searchsorted(counts, np.array([0.5, 0.95]) * counts[-1]) + 0.5) * _BIN * 100).round(2)
        quality = {
            "verdict": self._verdict(has_overlap),
            "error_m": {"over_10_m": round(self.largest_recent_error, 3), "total": round(self.largest_error, 3)},
            "alignment_p95_cm": float(worst) if has_overlap else None,
            "moved_m": {name: round(value, 3) for name, value in self.moved.items()},
            "frames": dict.fromkeys(("tracked", *_TROUBLES), 0) | self.frames,
            "trouble": self.trouble or None,
            "stretches": [asdict(stretch) for stretch in self.stretches if not self._is_harmless(stretch)],
        }
        return {"alignment_cm": float(median) if has_overlap else None, "quality": quality}

    def _verdict(self, has_overlap: bool) -> str:
        total = sum(self.frames.values())
        doubtful = total - self.frames.get("tracked", 0) - sum(map(self._is_harmless, self.stretches))
        faulty = doubtful - self.frames.get("unverified", 0)
        if self.restarts or faulty > PARAMETERS.poor_share * total:
            return "poor"
        if not has_overlap and not faulty:
            return "unknown"
        return "fair" if doubtful else "good"

    def _is_harmless(self, stretch: TroubledStretch) -> bool:
        """Tell whether a stretch is one frame that was left out, after which the track went on.

        The map is then the same as if that frame had never come.
        """
        has_ended = self.trouble != stretch.trouble or stretch is not self.stretches[-1]
        return stretch.frames == stretch.left_out == 1 and has_ended

    def _propagate(self, frame: FrameQuality) -> float:
        """Carry the pose's covariance on to this frame, and return the position's error over the last 10 m."""
        if self.position is None or (frame.restarted and not frame.lost):
            self.position = frame.position
            self.start = frame.position
            self.covariance = np.zeros((6, 6))
            self.recent_covariance = np.zeros((6, 6))
        travel = frame.position - self.position
        self.position = frame.position
        transition = np.eye(6)
        transition[:3, 3:] = -skew(travel)
        self.covariance = transition @ self.covariance @ transition.T + frame.covariance
        progress = max(math.hypot(*travel), PARAMETERS.idle_speed / 10)
        fade = math.exp(-progress / PARAMETERS.comparison_length)
        self.recent_covariance = fade * self.recent_covariance + frame.covariance
        # An error of the heading or the tilt moves the far end of the stretch. In a small room, nothing is 10 m away.
        reach = math.inf if self.start is None else math.dist(frame.position, self.start) + frame.scene_size
        lever = min(PARAMETERS.comparison_length, reach)
        variances = self.recent_covariance.diagonal()
        error = math.sqrt(variances[:3].sum() + variances[3:].sum() * lever**2 / 3)
        self.largest_recent_error = max(self.largest_recent_error, error)
        self.largest_error = max(self.largest_error, math.sqrt(np.trace(self.covariance[:3, :3])))
        return error

    def _trouble_of(self, frame: FrameQuality, error: float) -> str:
        if frame.lost:
            return "lost"
        if self.conflict_m > PARAMETERS.least_conflict:
            return "conflict"
        if frame.distance > PARAMETERS.misaligned or frame.disagreement > PARAMETERS.misaligned:
            return "misaligned"
        if error > PARAMETERS.uncertain and not frame.is_final:
            return "unverified" if frame.has_poses else "unconstrained"
        return ""

    def _note_trouble(self, frame: FrameQuality, error: float, warn: Callable[[str], None]) -> None:
        seconds = frame.stamp / SECOND
        stretch = self._stretch_at(seconds, frame.position)
        stretch.end = seconds
        stretch.frames += 1
        if frame.lost and not frame.has_poses and not frame.restarted:
            stretch.left_out += 1
        stretch.error_m = round(max(stretch.error_m, error), 3)
        cure = _BY_GIVEN_POSES if frame.has_poses else _WAITING
        text = _TROUBLES[self.trouble].format(place=_place(stretch.start, stretch.position), cure=cure)
        lasting = 1 if self.trouble in ("lost", "conflict") else _LASTING
        if text and stretch.frames >= lasting:
            self.explanation = f"{text} Frames so far: {stretch.frames}."
        if text and stretch.frames == lasting:
            warn(text)
        if self.trouble == "conflict":
            self.conflict = self.conflict or text
        if frame.lost and frame.restarted and not frame.has_poses:
            self.restarts += 1
            warn(_BEGUN_ANEW.format(place=_place(seconds, frame.position.tolist())))

    def _stretch_at(self, seconds: float, position: Doubles) -> TroubledStretch:
        """Return the stretch of the present trouble that this frame continues, or begin one."""
        last = next((stretch for stretch in reversed(self.stretches) if stretch.trouble == self.trouble), None)
        if last and abs(seconds - last.end) < _SAME_STRETCH:
            return last
        if len(self.stretches) == _MOST_STRETCHES:
            self.stretches.remove(min(self.stretches, key=lambda stretch: stretch.frames))
        self.stretches.append(TroubledStretch(self.trouble, seconds, seconds, 0, position.round(1).tolist()))
        return self.stretches[-1]


def with_causes(report: dict[str, Any], causes: list[str]) -> dict[str, Any]:
    """Return the report with these causes added. A run with any cause is `poor`, however well its scans fit."""
    causes = list(dict.fromkeys([*report.get("causes", ()), *causes]))
    quality = report["quality"] | {"verdict": "poor"} if causes else report["quality"]
    return report | {"causes": causes, "quality": quality}


def describe_quality(report: dict[str, Any]) -> str:
    """Return the verdict of a report in a line or two. That of an older map may lack the estimated error."""
    quality = report["quality"]
    if report["alignment_cm"] is None:
        text = f"Quality: {quality['verdict']}; no frame overlapped another enough to compare them."
    else:
        text = f"Quality: {quality['verdict']}. Frames lie {report['alignment_cm']:.1f} cm from the map"
        most = quality["moved_m"]["most"]
        text += f", and poses were moved by up to {most:.2f} m." if most >= 0.005 else "."
    if error := quality.get("error_m"):
        text += f" Estimated error: up to {error['over_10_m']:.2f} m in each 10 m, and {error['total']:.2f} m in all."
    worst = sorted(quality["stretches"], key=lambda stretch: -stretch["frames"])[:3]
    places = [f"{each['frames']} {each['trouble']} at {_place(each['start'], each['position'])}" for each in worst]
    return text + (f"\nTroubled frames: {'; '.join(places)}." if places else "")


def _place(seconds: float, position: list[float]) -> str:
    return f"{seconds:.1f} s (x {position[0]:.0f}, y {position[1]:.0f})"
