"""Checks that the first frames show level ground below the sensor, and that they agree with each other."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.messages.types import SECOND, Calibration
from terrain_recon.sensors.frames import PointFrame, PosedFrame
from terrain_recon.sensors.plausibility.findings import (
    disagreements,
    ground_faults,
    lens_faults,
    motion_faults,
    out_of_range,
)
from terrain_recon.sensors.plausibility.sample import FrameSample, find_planes, thinned

_SAMPLES = 5  # of each sensor as it starts, and as many again once it moves
# Samples lie a pause or a stride apart at first, and later only a stride will do.
_PAUSE = 0.9 * SECOND
_STRIDE = 1.5  # m
_AGREEING = 3  # samples that must show a cause
_LEAST_POINTS = 50
_MOST_POINTS = 12_000
_REACH = 20.0  # m, or more for a sensor that is far from everything
_IN_RANGE = 0.02  # of a frame's points


@dataclass
class _SensorSamples:
    """The samples of one sensor that have been checked so far, and how many of them showed each fault."""

    frame: str
    last: FrameSample | None = None
    taken: int = 0
    moved: int = 0  # samples that lie a stride from the one before
    votes: Counter[str] = field(default_factory=Counter)


class FirstFramesCheck:
    """Looks for faults of the set-up in each sensor's first frames, and keeps them in `problems` by their cause.

    It only warns, so the frames are mapped as they are.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.problems: dict[str, str] = {}
        self._warn = warn
        self._sensors: dict[str, _SensorSamples] = {}
        self._suspected: dict[tuple[str, str], str] = {}

    def is_done(self, topic: str) -> bool:
        """Return whether enough of a sensor's frames have been checked."""
        return topic in self._sensors and self._sensors[topic].moved >= _SAMPLES

    def add(self, placed: PosedFrame, calibration: Calibration | None = None) -> None:
        """Check a frame, if a sample is due. `calibration` is that of the camera that its points came from."""
        frame = placed.frame
        sensor = self._sensors.setdefault(frame.topic, _SensorSamples(frame.frame_id))
        if not isinstance(content := frame.content, PointFrame) or not self._is_due(sensor, placed):
            return
        sample, beyond = _sample_of(placed, content)
        before = sensor.last
        sensor.last = sample
        sensor.taken += 1
        if _stride(before, placed) >= _STRIDE or not placed.aiding.has_poses:
            sensor.moved += 1
        findings = [out_of_range(frame.topic, beyond, calibration is not None)] if beyond else []
        if not beyond and len(sample.points) >= _LEAST_POINTS:
            findings += [] if content.planar else ground_faults(placed, sample, before, calibration)
            if before and placed.aiding.has_poses and not findings:
                findings += motion_faults(placed, sample, before)
            for topic, other in self._sensors.items():
                if other is not sensor and other.last and abs(other.last.stamp - sample.stamp) < _PAUSE:
                    findings += disagreements(placed, sample, topic, other.frame, other.last)
        for cause, text in dict(reversed(findings)).items():
            sensor.votes[cause] += 1
            self._suspected[frame.topic, cause] = text
        self._conclude(_AGREEING)

    def add_camera(self, topic: str, calibration: Calibration) -> None:
        """Check a camera's calibration."""
        for finding in lens_faults(topic, calibration):
            self.report(*finding)

    def finish(self) -> None:
        """Judge a short recording by the few samples that there are."""
        self._conclude(1)

    def report(self, cause: str, text: str) -> None:
        """Record a fault and warn of it, unless one with the same cause is known."""
        if cause not in self.problems:
            self.problems[cause] = text
            self._warn(text)

    def _is_due(self, sensor: _SensorSamples, placed: PosedFrame) -> bool:
        if sensor.last is None:
            return True
        paused = sensor.taken < _SAMPLES and abs(placed.frame.stamp - sensor.last.stamp) > _PAUSE
        return sensor.moved < _SAMPLES and (paused or _stride(sensor.last, placed) >= _STRIDE)

    def _conclude(self, least: int) -> None:
        """Report the faults that most samples show, or that all show if there are at least `least`."""
        for (topic, cause), text in self._suspected.items():
            sensor = self._sensors[topic]
            votes = sensor.votes[cause]
            is_plain = votes >= max(_AGREEING, min(sensor.taken, _SAMPLES + 1) * 0.6) or least <= votes == sensor.taken
            if is_plain and not (cause == "axes" and "intrinsics" in self.problems):
                self.report(cause, text)


def _stride(before: FrameSample | None, placed: PosedFrame) -> float:
    return math.dist(before.body.translation, placed.body.translation) if before else 0.0


def _sample_of(placed: PosedFrame, content: PointFrame) -> tuple[FrameSample, float]:
    """Return a frame's sample, and its median range if next to none of it is within range, or else zero."""
    some = content.cloud.points[:: len(content.cloud.points) // _MOST_POINTS | 1]
    some = some[np.isfinite(some).all(axis=1) & some.any(axis=1)]
    position = (placed.sensor if placed.is_mounted else placed.body).translation
    points = placed.sensor.apply(some) - position
    ranges = np.linalg.norm(points, axis=1)
    beyond = len(points) and np.mean(ranges < content.model.max_range) < _IN_RANGE
    reach = min(max(_REACH, 1.5 * np.quantile(ranges, 0.1)) if len(points) else 0.0, content.model.max_range)
    points = thinned(points[(ranges > content.model.min_range) & (ranges < reach)], 0.2)
    has_planes = len(points) >= _LEAST_POINTS and not content.planar
    planes = find_planes(points) if has_planes else (None, None)
    if planes[1] and abs(planes[1].depth) < 0.02 and planes[1].share > 0.95:
        planes = (None, None)  # This is the sweep of a 2D laser.
    sample = FrameSample(placed.frame.stamp, points, position, placed.body, *planes)
    return sample, float(np.median(ranges)) if beyond else 0.0
