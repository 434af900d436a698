"""Holds the heading at rest, learns its bias at high speed, and takes the known bias out at any speed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from terrain_recon.config.navigation import HeadingSettings
from terrain_recon.geometry.transform import wrap_angle
from terrain_recon.navigation.heading.bias import BiasLearner
from terrain_recon.navigation.heading.hindsight import anchor_first_stop
from terrain_recon.navigation.heading.motion import TICK, MotionClassifier, Tick
from terrain_recon.navigation.heading.standstill import Standstill
from terrain_recon.navigation.sample import FAST, STILL, PoseSample

_MAX_GAP = 2.5  # s between poses that are still one movement
_MAX_CLIMB = math.radians(60)  # A nose this steep has no heading to speak of.
_EASING_TIME = 0.5  # s; the time constant with which the correction follows the bias
_EASING_RATE = math.radians(2.5)  # the most by which it changes in a second
_COARSE_NOISE = 0.08  # m of position noise, above which a stop is hard to tell
_SLOW_LIMIT = 100.0  # m after which a vehicle that never drives fast stops waiting for a bias
_TROUBLES = {
    "heading": "Heading and course over ground differ by more than 35 degrees: the navigation has failed, the robot "
    "moves sideways, or the pose's x axis is not its forward direction. No bias is learnt from this. If the "
    "difference is constant, correct the IMU's mount or set heading.correction to always.",
    "altitude": "The altitude changes far faster than the vehicle's pitch allows: the navigation has failed, or the "
    "pose is not that of a ground vehicle. No heading bias is learnt from this, and the map may be distorted.",
}


@dataclass
class CorrectorState:
    """What heading correction has learnt. It is stored for resuming."""

    learner: BiasLearner
    motion: MotionClassifier = field(default_factory=MotionClassifier)
    standstill: Standstill = field(default_factory=Standstill)
    applied: float = 0.0  # the part of the bias that has been eased in so far
    last: tuple[float, float] | None = None  # time and unwrapped heading
    altitude: float = 0.0  # at the last tick


class HeadingCorrector:
    """Sets each sample's `correction` from that sample and the earlier ones.

    The first samples come before the bias is known, and `revise` corrects them afterwards.
    """

    def __init__(self, settings: HeadingSettings, warn: Callable[[str], None]) -> None:
        self.active = settings.correction != "never"
        self.state = CorrectorState(BiasLearner(forced=settings.correction == "always"))
        self._fast_speed = settings.fast_speed
        self._warn = warn
        self._travelled = 0.0  # m

    @property
    def learner(self) -> BiasLearner:
        return self.state.learner

    @property
    def decided(self) -> bool:
        """Whether there is no more reason to hold samples back until the bias is known."""
        return not self.active or self.learner.decided or self._travelled > _SLOW_LIMIT

    def correct(self, sample: PoseSample, settled: bool, learn: bool) -> None:
        """Set the sample's regime and correction.

        The correction follows the learnt bias only once the earlier samples are `settled`. A sample whose heading must
        not be corrected, since `learn` is false, ends the correction for good.
        """
        self.active = self.active and learn
        state = self.state
        time = sample.seconds
        heading, climb = sample.attitude
        if state.last is None or sample.jumped or not 0 < time - state.last[0] < _MAX_GAP or abs(climb) > _MAX_CLIMB:
            state.motion = MotionClassifier(jitter=state.motion.jitter)
            state.standstill = Standstill()
            self.learner.stretch = None
            state.last = (time, heading)
        dt = time - state.last[0]
        turn = wrap_angle(heading - state.last[1])
        heading = state.last[1] + turn
        state.last = (time, heading)
        motion = state.motion
        if not motion.ticks or time - motion.ticks[-1].time >= TICK:
            self._tick(sample, heading, climb)
        sample.regime = motion.regime
        if self.active:
            # Coarse positions hide the first metre of a departure, which only a proven bad compass is worth.
            holding = state.standstill.held is not None
            trusted = holding or self.learner.engaged or sample.velocity or motion.noise < _COARSE_NOISE
            stop = motion.stop_heading if motion.regime == STILL and trusted else None
            state.standstill.update(time, dt, heading, turn, sample.yaw_rate, stop, motion.speed)
            if stop is None and settled:
                self._ease(dt)
            sample.correction = state.applied + state.standstill.offset
            sample.held_since = motion.stop_time if state.standstill.holds_arrival_heading else None

    def revise(self, samples: list[PoseSample]) -> None:
        """Apply what is known by now to all the samples so far."""
        if not self.active:
            return
        self.learner.conclude()
        change = self.learner.bias - self.state.applied
        self.state.applied = self.learner.bias
        anchor_first_stop(samples)
        for sample in samples if change else ():
            sample.correction += change

    def resume(self, state: CorrectorState) -> None:
        """Go on from a stored state, under this run's `heading.correction`."""
        state.learner.forced = self.learner.forced
        self.state = state

    def start_afresh(self) -> None:
        """Begin another recording, whose compass may have another bias. The old one stands until that is known."""
        self.state.learner = BiasLearner(self.learner.forced, bias=self.learner.bias)
        self._travelled = 0.0
        self.state.last = None

    def _tick(self, sample: PoseSample, heading: float, climb: float) -> None:
        """Classify the motion up to this sample, and pass a step at high speed on to the learner."""
        x, y, z = sample.body_position
        motion = self.state.motion
        twist = complex(*sample.velocity or (0.0, 0.0))
        last = motion.ticks[-1] if motion.ticks else None
        twist_speed = abs(twist) if sample.velocity else None
        step = motion.add(Tick(sample.seconds, x, y, heading), twist_speed, self._fast_speed)
        rise = z - self.state.altitude
        self.state.altitude = z
        if last is None or motion.regime == STILL:
            self.learner.stretch = None
            return
        dt = sample.seconds - last.time
        self._travelled += motion.speed * dt
        if motion.regime != FAST or not self.active:
            self.learner.stretch = None
            return
        rise_error = rise - math.copysign(abs(step), step.real) * math.tan(climb)
        self.learner.at_vehicle = sample.at_vehicle
        self.learner.drive(step, twist * dt, rise_error, (last.heading, heading), motion.noise)
        if self.learner.trouble in _TROUBLES:
            self._warn(_TROUBLES[self.learner.trouble])

    def _ease(self, dt: float) -> None:
        """Move the correction smoothly towards the learnt bias, so that the heading never jumps."""
        gap = self.learner.bias - self.state.applied
        step = gap if abs(gap) < 1e-5 else gap * -math.expm1(-dt / _EASING_TIME)
        self.state.applied += min(max(step, -_EASING_RATE * dt), _EASING_RATE * dt)
