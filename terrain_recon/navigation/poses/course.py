"""Derives heading and pitch from the course over ground, for a receiver that gives only positions."""

import math
from collections import deque
from dataclasses import dataclass

from terrain_recon.geometry.transform import wrap_angle
from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.heading.noise import Jitter
from terrain_recon.navigation.rotations import Vector, facing, minus
from terrain_recon.navigation.sample import PoseSample

_LOOK_AHEAD = 6 * SECOND // 10  # the longest that a fix waits for later ones
# The chord through a fix reaches an arm's length to either side of it.
_MIN_ARM = 0.75  # m
_MAX_ARM = 6.0  # m
_ARM_PER_NOISE = 25.0  # m for each metre of position noise
# A vehicle that seems slower than both of these stands, and only its fixes drift.
_DRIFT_SPEED = 0.7  # m/s
_DRIFT_SHARE = 0.15  # of its top speed
_MAX_CLIMB = math.radians(35)
# A vehicle that seems to reverse for longer was going forward after all. The limit grows with the way driven forward.
_MIN_REVERSE = 30.0  # m
_MAX_REVERSE = 100.0  # m


@dataclass
class CourseState:
    """What the course has shown of the way that the vehicle faces. It is stored for resuming."""

    attitude: tuple[float, float] | None = None  # heading and climb
    forward: float = 0.0  # m driven forward in all
    backward: float = 0.0  # m of the present reversal


class CourseAttitude:
    """Points each fix along the chord that is centred on it. The heading is held at rest and kept in reverse."""

    def __init__(self) -> None:
        self.state = CourseState()
        self._trail: deque[Vector] = deque(maxlen=64)
        self._waiting: deque[PoseSample] = deque()
        self._recent: deque[Vector] = deque(maxlen=4)
        self._noise = Jitter()
        self._speed = 0.0
        self._top_speed = 0.0

    def add(self, sample: PoseSample) -> list[PoseSample]:
        """Take the next sample, and return those whose attitude is now known."""
        done = self.flush() if sample.jumped else []
        if sample.jumped:
            self._trail.clear()
            self._recent.clear()
        self._measure_noise(sample.position)
        self._waiting.append(sample)
        while len(self._waiting) > 1 and (
            sample.stamp - self._waiting[0].stamp >= _LOOK_AHEAD
            or _level_distance(sample.position, self._waiting[0].position) >= self._arm
        ):
            done.append(self._with_attitude(self._waiting.popleft(), sample))
        return done

    def flush(self) -> list[PoseSample]:
        """Return all the waiting samples, with the best attitude that there is for them."""
        done = [self._with_attitude(sample, self._waiting[-1]) for sample in self._waiting]
        self._waiting.clear()
        return done

    @property
    def _arm(self) -> float:
        return min(max(_MIN_ARM, _ARM_PER_NOISE * self._noise.median / 3), _MAX_ARM)

    def _measure_noise(self, position: Vector) -> None:
        """Measure the noise by third differences, whose median is three sigma and holds next to none of the driving."""
        self._recent.append(position)
        if len(self._recent) == 4:
            a, b, c, d = self._recent
            self._noise.add(math.hypot(*(d[i] - 3 * c[i] + 3 * b[i] - a[i] for i in (0, 1))) / 1.75)

    def _with_attitude(self, sample: PoseSample, later: PoseSample) -> PoseSample:
        """Point a sample along the chord from an earlier position to that of the `later` sample."""
        arm = self._arm
        here = sample.position
        ahead = later.position
        if later is not sample:
            self._speed = _level_distance(ahead, here) / (later.seconds - sample.seconds)
            self._top_speed = max(self._top_speed, self._speed)
        older = (point for point in reversed(self._trail) if _level_distance(point, here) >= arm)
        behind = next(older, self._trail[0] if self._trail else here)
        step = _level_distance(here, self._trail[-1]) if self._trail else 0.0
        if not self._trail or step >= arm / 4:
            self._trail.append(here)
            x, y, z = minus(ahead, behind)
            drifts = self._speed < min(_DRIFT_SHARE * self._top_speed, _DRIFT_SPEED)
            if not drifts and math.hypot(x, y) >= (1.0 if self.state.attitude else 1.5) * arm:
                self._set_attitude(math.atan2(y, x), math.atan2(z, math.hypot(x, y)), step)
        sample.quaternion = facing(*(self.state.attitude or (0.0, 0.0)))
        sample.guessed = self.state.attitude is None
        return sample

    def _set_attitude(self, course: float, climb: float, step: float) -> None:
        """Face along the course, or against it if the vehicle has begun to reverse."""
        state = self.state
        climb = min(max(climb, -_MAX_CLIMB), _MAX_CLIMB)
        against = state.attitude is not None and abs(wrap_angle(course - state.attitude[0])) > math.radians(110)
        if against and state.backward < min(max(3 * state.forward, _MIN_REVERSE), _MAX_REVERSE):
            state.attitude = (wrap_angle(course + math.pi), -climb)
            state.backward += step
        else:
            state.attitude = (course, climb)
            state.forward += step
            state.backward = 0.0


def _level_distance(a: Vector, b: Vector) -> float:
    return math.hypot(a[0] - b[0], a[1] - b[1])
