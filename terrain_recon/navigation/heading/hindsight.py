"""Corrects the heading at rest in ways that only later poses allow."""

import dataclasses
import math
from collections import deque
from statistics import fmean, linear_regression, median

from terrain_recon.geometry.transform import wrap_angle
from terrain_recon.navigation.heading.standstill import FADE_DISTANCE, FADE_TIME
from terrain_recon.navigation.sample import STILL, PoseSample

_DELAY = 5.0  # s for which samples are held back
_RECOVERED = 2.0  # m after a stop, by when the compass has recovered from its wander


class StopBackfill:
    """A stop is noticed a little after it begins. This gives the samples in between the heading that is then held.

    It changes copies, because a frame's placement must not depend on how late it was asked for.
    """

    def __init__(self) -> None:
        self._recent: deque[PoseSample] = deque()
        self._held_since: float | None = None

    def add(self, sample: PoseSample) -> list[PoseSample]:
        """Take the next sample, and return those that can no longer change."""
        done = self.flush() if sample.jumped else []
        if (since := sample.held_since) is not None and since != self._held_since:
            self._held_since = since
            held = sample.attitude[0] - sample.correction
            self._recent = deque(_facing(old, held) if old.seconds >= since else old for old in self._recent)
        self._recent.append(sample)
        while sample.seconds - self._recent[0].seconds > _DELAY:
            done.append(self._recent.popleft())
        return done

    def flush(self) -> list[PoseSample]:
        """Return all the samples that are still held back."""
        done = list(self._recent)
        self._recent = deque()
        return done


def _facing(sample: PoseSample, heading: float) -> PoseSample:
    """Return a copy of a sample whose corrected heading is the given one."""
    change = wrap_angle(sample.attitude[0] - sample.correction - heading)
    return dataclasses.replace(sample, correction=sample.correction + change)


def anchor_first_stop(samples: list[PoseSample]) -> None:
    """Choose the heading of a drive that begins parked, when the compass may already have wandered.

    There are three estimates: the first heading, the mean over the stop, and the heading just after it. Their median is
    taken, and the samples are changed in place.
    """
    first = next((index for index, sample in enumerate(samples) if sample.regime == STILL), None)
    if first is None or math.dist(samples[0].position, samples[first].position) > 0.15:
        return
    end = next((index for index in range(first, len(samples)) if samples[index].regime != STILL), len(samples))
    stop = samples[:end]
    base = samples[0].correction
    held = stop[-1].attitude[0] - (stop[-1].correction - base)
    wander = [wrap_angle(sample.attitude[0] - held) for sample in stop]
    unheld = [abs(angle - (sample.correction - base)) for angle, sample in zip(wander, stop, strict=True)]
    if all(sample.correction == base for sample in stop) or max(unheld) > math.radians(4):
        return  # Either the compass is steady, or the vehicle turned on the spot.
    leaving = _departure(samples[end:], stop[-1], held)
    shift = median((wander[0], fmean(wander), wander[0] if leaving is None else leaving))
    for angle, sample in zip(wander, stop, strict=True):
        sample.correction = base + angle - shift
    for sample in samples[end:]:
        distance = math.dist(sample.position, stop[-1].position)
        time = sample.seconds - stop[-1].seconds
        sample.correction -= shift * math.exp(-2 * distance / FADE_DISTANCE - abs(time) / FADE_TIME)


def _departure(samples: list[PoseSample], stop: PoseSample, held: float) -> float | None:
    """Return the heading at the stop, less `held`, extrapolated back from where the compass had recovered."""
    distances = []
    angles = []
    for sample in samples:
        distance = math.dist(sample.position, stop.position)
        if distance >= _RECOVERED:
            distances.append(distance)
            angles.append(wrap_angle(sample.attitude[0] - held))
            if distance > distances[0] + _RECOVERED:
                return linear_regression(distances, angles).intercept
    return None
