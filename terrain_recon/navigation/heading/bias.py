"""Learns the heading bias from the course over ground, and decides whether there is one to correct."""

import cmath
import math
from dataclasses import dataclass, field
from statistics import median

from terrain_recon.geometry.transform import wrap_angle
from terrain_recon.navigation.heading.bias_fit import BiasFit, Chord, fit_bias, newest

# The path is cut into chords, each long enough for the noise of the positions to leave its direction clear.
_MIN_CHORD = 2.0  # m
_MAX_CHORD = 15.0  # m
_CHORD_PER_NOISE = 30.0  # m of chord for each metre of position noise
_WIDE_TURN = 0.06  # 1/m; gentler curves leave little doubt about a lever arm
_MAX_CURVATURE = 0.15  # 1/m; tighter chords are not used
_WINDOW_DISTANCE = 160.0  # m of the latest chords that are kept
# Shorter windows in m, and by how much each may differ from a longer one before the bias counts as changed.
_WINDOWS = ((20.0, math.radians(2.0)), (40.0, math.radians(0.9)), (80.0, math.radians(0.35)))
_REFIT_DISTANCE = 5.0  # m between fits, and twice that while nothing is corrected

_HEALTHY_BIAS = math.radians(2.5)  # Less is left alone, since mounting and tyre slip reach 1.7 degrees.
_NEGLIGIBLE_BIAS = math.radians(0.75)  # Below this, a correction that is under way is ended.
_MAX_BIAS = math.radians(28)  # More is a robot that moves sideways, or a frame that does not face forward.
_OBVIOUS_BIAS = math.radians(7)  # Drifting positions cannot fake this much for long.
_POSITION_WANDER = 0.2  # m that good positions stray across the path, which no scatter shows
_PRECISE_ERROR = math.radians(0.2)  # the standard deviation of a fit that counts as precise

# A bias is taken out once it has shown over one of these distances.
_DISTANCE_IF_PRECISE = 16.0  # m
_USUAL_DISTANCE = 24.0  # m
_DISTANCE_IF_TURNING = 60.0  # m, for a fit that a lever arm may sway
_DECISION_DISTANCE = 80.0  # m after which a heading that has shown no bias counts as healthy

# These tell when the course says nothing about the heading.
_OUTLIER_ANGLE = math.radians(35)  # between a chord's heading and its course
_MAX_SLIP_ANGLE = math.radians(2)  # between the twist's velocity and the vehicle's forward direction
_RISE_MEMORY = 15.0  # m over which a climb that the pitch does not explain is summed
_MAX_RISE_ERROR = 7.0  # m of that sum, which is a steady 25 degrees
_MAX_OUTLIER_DISTANCE = 8.0  # m of rejected chords, after which the course is distrusted
_DISTRUST_DISTANCE = 300.0  # m for which it then is


@dataclass
class Stretch:
    """The part of the path that will become the next chord. Its sums are in the frame of the sensed heading."""

    start_heading: float
    ahead: float = 0.0
    left: float = 0.0
    twist_ahead: float = 0.0
    twist_left: float = 0.0
    rise_error: float = 0.0  # height gained beyond what the pitch explains


@dataclass
class BiasLearner:
    """Compares the sensed heading with the course over ground, chord by chord.

    A wheeled vehicle moves the way that it faces, so a steady difference between the two is a bias of the heading. A
    sensor that is carried, or a robot that moves sideways, breaks that assumption; the learner then distrusts the
    course for a while and learns nothing from it.
    """

    forced: bool  # whether any bias that is measured is corrected, however small or large
    at_vehicle: bool = True  # whether the positions are those of the vehicle's own frame
    bias: float = 0.0  # rad that are to be taken off the sensed heading
    measured: float | None = None  # the bias of the latest fit, whether or not it is corrected
    by_scans: float | None = None  # the bias by the direction of travel that the scans show, where there are any
    engaged: bool = False  # whether a bias is being corrected
    decided: bool = False  # whether the first verdict on the bias has been reached
    trouble: str = ""  # why the course is not trusted: "heading", "altitude" or "sideways"
    chords: list[Chord] = field(default_factory=list)
    stretch: Stretch | None = None
    centre: float | None = None  # the angle about which others are folded, so that reversing looks like driving forward
    unfitted: float = 0.0  # m since the last fit
    support: float = 0.0  # m for which the bias has held
    changing: float = 0.0  # m for which the oldest chords may still be of another bias
    wild: float = 0.0  # m of recent chords that fit no bias
    rise_error: float = 0.0  # m of recent climb that the pitch does not explain
    distrust: float = 0.0  # m until the course is trusted again

    def drive(
        self, step: complex, twist: complex, rise_error: float, headings: tuple[float, float], noise: float
    ) -> None:
        """Add one step that was driven at high speed, between two sensed headings.

        `step` is the change of position, and `twist` is the same by the velocity that the poses report. Both are in the
        frame of the sensed heading, with forward as the real part and leftward as the imaginary part. `noise` is the
        standard deviation of a position.
        """
        stretch = self.stretch or Stretch(headings[0])
        self.stretch = stretch
        stretch.ahead += step.real
        stretch.left += step.imag
        stretch.twist_ahead += twist.real
        stretch.twist_left += twist.imag
        stretch.rise_error += rise_error
        if math.hypot(stretch.ahead, stretch.left) >= min(max(_CHORD_PER_NOISE * noise, _MIN_CHORD), _MAX_CHORD):
            self.stretch = None
            self._finish_chord(stretch, headings[1], noise)

    def conclude(self) -> None:
        """Decide by the evidence so far, if it is clear, because nothing can wait any longer."""
        if not self.decided and not self.distrust and self.chords:
            fit = fit_bias(self.chords)
            if self.forced or self._shows_bias(fit):
                self.bias = fit.bias
                self.engaged = True
                self.decided = True

    def _finish_chord(self, stretch: Stretch, heading: float, noise: float) -> None:
        """Turn a finished stretch into a chord, and learn from it unless it is an outlier."""
        path = complex(stretch.ahead, stretch.left)
        length = abs(path)
        angle = -cmath.phase(path)
        turn = heading - stretch.start_heading
        self.distrust = max(self.distrust - length, 0.0)
        self.rise_error = (self.rise_error + stretch.rise_error) * math.exp(-length / _RISE_MEMORY)
        if abs(turn) > min(_MAX_CURVATURE * length, 1.0):
            return
        if self.centre is None:
            self.centre = angle if self.forced and abs(_fold(angle)) > _OUTLIER_ANGLE else 0.0
        folded = self.centre + _fold(angle - self.centre)
        gear = 1.0 if abs(wrap_angle(angle - folded)) < 1 else -1.0
        chord = Chord(length, folded, gear * turn / length, heading - turn / 2)
        slip = _fold(math.atan2(stretch.twist_left, stretch.twist_ahead))
        if not self.forced and abs(slip) > _MAX_SLIP_ANGLE + abs(chord.curvature):
            self._reject_chord(length, "sideways")
        elif abs(folded - self.centre) > _OUTLIER_ANGLE + abs(chord.curvature):
            self._reject_chord(length, "heading")
        elif not self.forced and abs(self.rise_error) > _MAX_RISE_ERROR:
            self._reject_chord(length, "altitude")
        else:
            self.wild = max(self.wild - length / 2, 0.0)
            self.chords = newest([*self.chords, chord], _WINDOW_DISTANCE, least=30)
            if not self.forced and self._swerves(noise):
                self._reject_chord(_MAX_OUTLIER_DISTANCE, "sideways")
            self._learn(length)

    def _swerves(self, noise: float) -> bool:
        """Return whether the course has turned while the body did not, which no bias can explain."""
        recent = newest(self.chords, 20.0, least=8)
        headings = [chord.heading for chord in recent]
        if len(recent) < 6 or max(headings) - min(headings) > math.radians(3):
            return False
        before, after = (median(chord.angle for chord in part) for part in (recent[:3], recent[-3:]))
        return abs(after - before) > math.radians(8) + 4 * noise / recent[-1].length

    def _reject_chord(self, length: float, trouble: str) -> None:
        """Count a chord that fits no bias. After enough of them, the course is distrusted."""
        self.wild = min(self.wild + length, 4 * _MAX_OUTLIER_DISTANCE)
        if self.wild < max(_MAX_OUTLIER_DISTANCE, 1.5 * length if length < _MAX_OUTLIER_DISTANCE else 0.0):
            return
        self.trouble = trouble
        if not self.forced:
            self.distrust = _DISTRUST_DISTANCE
            self.decided = True
            self.chords = []
            if self.support < _DECISION_DISTANCE:
                self.bias = 0.0
                self.engaged = False

    def _learn(self, length: float) -> None:
        """Fit the bias again every few metres, and act on the result."""
        self.unfitted += length
        self.changing = max(self.changing - length, 0.0)
        self.support = self.support + length if self.engaged else 0.0
        if not self.chords or (self.decided and self.unfitted < _REFIT_DISTANCE * (1 if self.engaged else 2)):
            return
        self.unfitted = 0.0
        whole = fit_bias(self.chords)
        windows = [newest(self.chords, distance) for distance, _ in _WINDOWS]
        fits = [fit_bias(window, whole.lever) if len(window) < len(self.chords) else whole for window in windows]
        best = _longest_consistent([*fits, whole])
        if best is not whole:
            self.changing = _WINDOW_DISTANCE
        elif self.changing:
            best = fits[-1]
        self.measured = best.bias
        if self.forced:
            self._follow_always(best)
        elif self.engaged and (not self.distrust or whole.distance >= _DISTANCE_IF_TURNING):
            self._follow(best, whole)
        elif not self.decided:
            self._decide(whole)
        elif not self.distrust and self._shows_late_bias(fits):
            self.bias = fits[1].bias
            self.engaged = True

    def _follow_always(self, fit: BiasFit) -> None:
        """Take the fitted bias whatever its size, once there is enough evidence for a first one."""
        if self.decided or _suffices(fit):
            self.bias = fit.bias
            self.centre = fit.bias
            self.engaged = True
            self.decided = True

    def _follow(self, best: BiasFit, whole: BiasFit) -> None:
        """Keep a bias that is being corrected up to date, and end the correction if the bias has gone."""
        is_gone = whole.distance >= _DECISION_DISTANCE and max(abs(whole.bias), abs(best.bias)) < _NEGLIGIBLE_BIAS
        if is_gone or (self._scans_contradict(self.bias) and self._scans_contradict(best.bias)):
            self.bias = 0.0
            self.engaged = False
        elif abs(best.bias) < _OUTLIER_ANGLE and not self._scans_contradict(best.bias):
            self.bias = best.bias

    def _decide(self, fit: BiasFit) -> None:
        """Reach the first verdict, once the fit either shows a bias or rules one out."""
        if self._shows_bias(fit) and _suffices(fit):
            self.bias = fit.bias
            self.engaged = True
            self.decided = True
        elif (
            len(self.chords) >= 3 and abs(fit.bias) + _margin(fit) < _HEALTHY_BIAS
        ) or fit.distance >= _DECISION_DISTANCE:
            self.bias = 0.0
            self.decided = True

    def _shows_bias(self, fit: BiasFit) -> bool:
        """Return whether a fit is steady, and larger than a healthy heading or a lever arm could explain."""
        if self._scans_contradict(fit.bias):
            return False
        # In a steady turn a bias and a lever arm look alike. The vehicle's own frame gets the benefit of the doubt.
        doubt = fit.lever_error * (0.9 if self.at_vehicle and abs(fit.curvature) < _WIDE_TURN else 2.0)
        return fit.steady and max(_HEALTHY_BIAS + _margin(fit), doubt) < abs(fit.bias) < _MAX_BIAS

    def _scans_contradict(self, bias: float) -> bool:
        """Return whether the scans show that the body really moves at an angle, as a carried sensor does."""
        return self.by_scans is not None and abs(self.by_scans) < abs(self.by_scans - bias)

    def _shows_late_bias(self, fits: list[BiasFit]) -> bool:
        """Return whether a heading that was found healthy has a bias after all, by the fits to the windows."""
        count = 2 if abs(fits[1].bias) > _OBVIOUS_BIAS else 3
        return fits[count - 1].distance >= _WINDOWS[count - 1][0] and all(map(self._shows_bias, fits[:count]))


def _longest_consistent(fits: list[BiasFit]) -> BiasFit:
    """Return the fit to the longest window that no shorter one contradicts.

    That is precise while the bias holds, and quick to follow when it changes.
    """
    for index, fit in enumerate(fits[1:], 1):
        for shorter, (_, allowed) in zip(fits[:index], _WINDOWS, strict=False):
            if abs(shorter.bias - fit.bias) > max(allowed, 2 * shorter.error):
                return fits[index - 1]
    return fits[-1]


def _margin(fit: BiasFit) -> float:
    """Return by how many radians the fitted bias may be wrong."""
    return max(2 * fit.error, _POSITION_WANDER / fit.distance)


def _suffices(fit: BiasFit) -> bool:
    """Return whether a fit rests on a long enough distance to be acted on."""
    if fit.lever_error > _PRECISE_ERROR:
        return fit.distance >= _DISTANCE_IF_TURNING
    return fit.distance >= (_USUAL_DISTANCE if fit.error > _PRECISE_ERROR else _DISTANCE_IF_PRECISE)


def _fold(angle: float) -> float:
    """Return the angle of the same undirected line that lies within a quarter turn of zero."""
    return wrap_angle(2 * angle) / 2
