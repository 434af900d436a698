"""Learns the heading bias from the course, and decides whether there is one to correct."""

import cmath
import math
from dataclasses import dataclass, field
from statistics import median

from terrain_recon.geometry.transform import wrap_angle
from terrain_recon.navigation.heading.bias_fit import Chord, Fit, fit_bias, newest

_MIN_CHORD, _MAX_CHORD = 2.0, 15.0  # m
_CHORD_PER_NOISE = 30.0
_WIDE_TURN, _MAX_CURVATURE = 0.06, 0.15  # 1/m
_MEMORY = 160.0  # m
# Shorter windows in m, and by how much each may differ from a longer one before the bias counts as changed.
_WINDOWS = ((20.0, math.radians(2.0)), (40.0, math.radians(0.9)), (80.0, math.radians(0.35)))
_REFIT = 5.0  # m between fits, and twice that while nothing is corrected

_HEALTHY = math.radians(2.5)  # mounting and tyre slip reach 1.7 degrees
_GONE = math.radians(0.75)
_MAX_BIAS = math.radians(28)  # more is a robot that moves sideways, or a frame that does not face forward
_WILD = math.radians(35)
_WANDER = 0.2  # m that good positions stray across the path, which no scatter shows
_PRECISE = math.radians(0.2)
_PLAIN = math.radians(7)  # drifting positions cannot fake this much for long
# Metres of evidence: for a precise fit, for any fit, for one that a lever arm may sway, and to stop waiting.
_LEAST, _ENOUGH, _AMPLE, _UNDECIDED = 16.0, 24.0, 60.0, 80.0
_MAX_WILD = 8.0  # m
_DISTRUST = 300.0  # m
_SLIP = math.radians(2)
_RISE_MEMORY, _MAX_RISE_ERROR = 15.0, 7.0  # m; together a steady 25 degrees


@dataclass
class Stretch:
    """The chord that is being driven. Sums are in the frame of the sensed heading."""

    start_heading: float
    ahead: float = 0.0
    left: float = 0.0
    twist_ahead: float = 0.0
    twist_left: float = 0.0
    rise_error: float = 0.0  # height gained beyond what the pitch explains


@dataclass
class BiasLearner:
    forced: bool  # correct whatever is measured
    at_vehicle: bool = True  # the positions are those of the vehicle's own frame
    bias: float = 0.0  # to be taken out
    measured: float | None = None
    engaged: bool = False
    decided: bool = False
    trouble: str = ""  # why the course is not believed: "heading", "altitude" or "sideways"
    chords: list[Chord] = field(default_factory=list)
    stretch: Stretch | None = None
    centre: float | None = None  # angles are folded about this, which makes reversing look like driving forward
    unfitted: float = 0.0  # m since the last fit
    support: float = 0.0  # m for which the bias has held
    changing: float = 0.0  # m for which the oldest chords may still be of another bias
    wild: float = 0.0  # m of chords that fit no bias, lately
    rise_error: float = 0.0  # lately
    distrust: float = 0.0  # m until the course is believed again

    def drive(
        self, step: complex, twist: complex, rise_error: float, headings: tuple[float, float], noise: float
    ) -> None:
        """Take one step at high speed, between two sensed headings."""
        stretch = self.stretch = self.stretch or Stretch(headings[0])
        stretch.ahead += step.real
        stretch.left += step.imag
        stretch.twist_ahead += twist.real
        stretch.twist_left += twist.imag
        stretch.rise_error += rise_error
        if math.hypot(stretch.ahead, stretch.left) >= min(max(_CHORD_PER_NOISE * noise, _MIN_CHORD), _MAX_CHORD):
            self.stretch = None
            self._close(stretch, headings[1], noise)

    def conclude(self) -> None:
        """Nothing can wait any longer: go by the evidence so far, if it is clear."""
        if not self.decided and not self.distrust and self.chords:
            fit = fit_bias(self.chords)
            if self.forced or self._shows_bias(fit):
                self.bias, self.engaged, self.decided = fit.bias, True, True

    def _close(self, stretch: Stretch, heading: float, noise: float) -> None:
        path = complex(stretch.ahead, stretch.left)
        length, angle = abs(path), -cmath.phase(path)
        turn = heading - stretch.start_heading
        self.distrust = max(self.distrust - length, 0.0)
        self.rise_error = (self.rise_error + stretch.rise_error) * math.exp(-length / _RISE_MEMORY)
        if abs(turn) > min(_MAX_CURVATURE * length, 1.0):
            return
        if self.centre is None:
            self.centre = angle if self.forced and abs(_fold(angle)) > _WILD else 0.0
        folded = self.centre + _fold(angle - self.centre)
        gear = 1.0 if abs(wrap_angle(angle - folded)) < 1 else -1.0
        chord = Chord(length, folded, gear * turn / length, heading - turn / 2)
        slip = _fold(math.atan2(stretch.twist_left, stretch.twist_ahead))
        if not self.forced and abs(slip) > _SLIP + abs(chord.curvature):
            self._doubt(length, "sideways")
        elif abs(folded - self.centre) > _WILD + abs(chord.curvature):
            self._doubt(length, "heading")
        elif not self.forced and abs(self.rise_error) > _MAX_RISE_ERROR:
            self._doubt(length, "altitude")
        else:
            self.wild = max(self.wild - length / 2, 0.0)
            self.chords = newest([*self.chords, chord], _MEMORY, least=30)
            if not self.forced and self._swerves(noise):
                self._doubt(_MAX_WILD, "sideways")
            self._learn(length)

    def _swerves(self, noise: float) -> bool:
        """Whether the course has turned while the body did not, which no bias can explain."""
        recent = newest(self.chords, 20.0, least=8)
        headings = [chord.heading for chord in recent]
        if len(recent) < 6 or max(headings) - min(headings) > math.radians(3):
            return False
        before, after = (median(chord.angle for chord in part) for part in (recent[:3], recent[-3:]))
        return abs(after - before) > math.radians(8) + 4 * noise / recent[-1].length

    def _doubt(self, length: float, trouble: str) -> None:
        self.wild = min(self.wild + length, 4 * _MAX_WILD)
        if self.wild < max(_MAX_WILD, 1.5 * length if length < _MAX_WILD else 0.0):
            return
        self.trouble = trouble
        if not self.forced:
            self.distrust, self.decided, self.chords = _DISTRUST, True, []
            if self.support < _UNDECIDED:
                self.bias, self.engaged = 0.0, False

    def _learn(self, length: float) -> None:
        self.unfitted += length
        self.changing = max(self.changing - length, 0.0)
        self.support = self.support + length if self.engaged else 0.0
        if not self.chords or (self.decided and self.unfitted < _REFIT * (1 if self.engaged else 2)):
            return
        self.unfitted = 0.0
        whole = fit_bias(self.chords)
        windows = [newest(self.chords, distance) for distance, _ in _WINDOWS]
        fits = [fit_bias(window, whole.lever) if len(window) < len(self.chords) else whole for window in windows]
        best = _longest_consistent([*fits, whole])
        if best is not whole:
            self.changing = _MEMORY
        elif self.changing:
            best = fits[-1]
        self.measured = best.bias
        if self.forced:
            self._follow_always(best)
        elif self.engaged and (not self.distrust or whole.distance >= _AMPLE):
            self._follow(best, whole)
        elif not self.decided:
            self._decide(whole)
        elif not self.distrust and self._overturns(fits):
            self.bias, self.engaged = fits[1].bias, True

    def _follow_always(self, fit: Fit) -> None:
        if self.decided or _suffices(fit):
            self.bias = self.centre = fit.bias
            self.engaged = self.decided = True

    def _follow(self, best: Fit, whole: Fit) -> None:
        if whole.distance >= _UNDECIDED and max(abs(whole.bias), abs(best.bias)) < _GONE:
            self.bias, self.engaged = 0.0, False
        elif abs(best.bias) < _WILD:
            self.bias = best.bias

    def _decide(self, fit: Fit) -> None:
        if self._shows_bias(fit) and _suffices(fit):
            self.bias, self.engaged, self.decided = fit.bias, True, True
        elif (len(self.chords) >= 3 and abs(fit.bias) + _margin(fit) < _HEALTHY) or fit.distance >= _UNDECIDED:
            self.bias, self.decided = 0.0, True

    def _shows_bias(self, fit: Fit) -> bool:
        # In a steady turn a bias and a lever arm look alike. The vehicle's own frame gets the benefit of the doubt.
        doubt = fit.lever_error * (0.9 if self.at_vehicle and abs(fit.curvature) < _WIDE_TURN else 2.0)
        return fit.steady and max(_HEALTHY + _margin(fit), doubt) < abs(fit.bias) < _MAX_BIAS

    def _overturns(self, fits: list[Fit]) -> bool:
        """Whether a heading that was found healthy has a bias after all, by the fits to each of the windows."""
        count = 2 if abs(fits[1].bias) > _PLAIN else 3
        return fits[count - 1].distance >= _WINDOWS[count - 1][0] and all(map(self._shows_bias, fits[:count]))


def _longest_consistent(fits: list[Fit]) -> Fit:
    """The longest window that no shorter one contradicts: precise while the bias holds, quick when it changes."""
    for index, fit in enumerate(fits[1:], 1):
        for shorter, (_, allowed) in zip(fits[:index], _WINDOWS, strict=False):
            if abs(shorter.bias - fit.bias) > max(allowed, 2 * shorter.error):
                return fits[index - 1]
    return fits[-1]


def _margin(fit: Fit) -> float:
    return max(2 * fit.error, _WANDER / fit.distance)


def _suffices(fit: Fit) -> bool:
    needed = _AMPLE if fit.lever_error > _PRECISE else _ENOUGH if fit.error > _PRECISE else _LEAST
    return fit.distance >= needed


def _fold(angle: float) -> float:
    """The same line's angle within a quarter turn of zero."""
    return wrap_angle(2 * angle) / 2
