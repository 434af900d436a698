"""Compares a sensor's clock with the poses', through the times at which their messages arrived."""

import dataclasses
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from terrain_recon.messages.types import SECOND, Fix, PoseReading
from terrain_recon.navigation.sample import Unplaced

_MAX_LAG = 5 * SECOND // 2  # This is more than any driver takes to deliver a frame, or SLAM a pose.
_USUAL_LAG = SECOND // 4  # between a message's stamp and its arrival
_MAX_POSE_AGE = 3 * SECOND // 2  # for a pose to tell the time on its clock
_PACE_TOLERANCE = 0.03  # by which the speeds of two clocks may differ
_PACE_TIME = 4 * SECOND  # over which two clocks' speeds are compared before an offset is offered
OFFSET_DOUBT = (
    "That comes from the times of arrival, so it is uncertain by the sensor's delay, about 0.1 s; "
    "if walls double in turns, lower it by that much."
)


def pace_hint(stamped: int, passed: int) -> str | None:
    """Return a sentence if two clocks run at different speeds.

    The sensor's stamps advanced by `stamped` nanoseconds while those of the poses advanced by `passed`.
    """
    if min(stamped, passed) <= 0 or abs(stamped - passed) < _PACE_TOLERANCE * passed + _USUAL_LAG:
        return None
    return (
        f"The sensor's clock runs at {stamped / passed:.0%} of the poses' speed, as when one is in simulated time and "
        "the other in wall time; start all their publishers with use_sim_time:=true."
    )


class ZeroStamps:
    """Gives poses that are stamped zero their time of arrival. A single zero may be a simulator's true first stamp."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._in_a_row = 0
        self._first: PoseReading | Fix | None = None

    def mended(self, topic: str, pose: PoseReading | Fix, received: int | None) -> list[PoseReading | Fix]:
        """Return the pose with a usable stamp. At the second zero in a row, the first pose comes again before it."""
        self._in_a_row = 0 if pose.stamp else self._in_a_row + 1
        if not (self._in_a_row and received):
            return [pose]
        restamped = dataclasses.replace(pose, stamp=received)
        if self._in_a_row == 1:
            self._first = restamped
            return [pose]
        self._warn(f"The stamps of {topic} are zero, so the time of arrival stands in for them.")
        return [self._first, restamped] if self._in_a_row == 2 and self._first else [restamped]


@dataclass
class _SensorClock:
    """What has been learnt of one sensor's stamps."""

    first: int  # its first stamp
    last: int | None = None  # its latest stamp, as its driver gave it
    repeated: bool = False  # whether it gives several frames the same whole second
    trusted: bool = False  # whether its stamps are used from now on, even on a frame that comes late
    began: tuple[int, int] | None = None  # a stamp, and the poses' clock as it arrived


class Clocks:
    """Notices sensors whose stamps are missing, coarse, or on another clock than those of the poses."""

    def __init__(self, time_offset: float, warn: Callable[[str], None]) -> None:
        self._time_offset = time_offset
        self._warn = warn
        self._poses: deque[tuple[int, int]] = deque(maxlen=3)  # stamp and arrival
        self._earliest_pose: int | None = None
        self._sensors: dict[str, _SensorClock] = {}
        self._received = 0  # when the last frame arrived
        self.problem = ""  # set once two clocks run at different speeds

    def note_pose(self, stamp: int, received: int) -> None:
        """Take note of a pose's stamp and of the time at which it arrived."""
        self._poses.append((stamp, received))
        self._earliest_pose = stamp if self._earliest_pose is None else self._earliest_pose

    def align(self, name: str, stamp: int, received: int) -> int | Unplaced:
        """Return the stamp by which to place a sensor's frame, or why it cannot be placed.

        `stamp` already includes `pose.time_offset`. The time of arrival replaces a stamp that is zero, or that has only
        whole seconds.
        """
        shift = round(self._time_offset * SECOND)
        own = stamp - shift
        arrival = self._on_pose_clock(received)
        self._received = received
        guess = received if arrival is None else arrival
        sensor = self._sensors.setdefault(name, _SensorClock(stamp))
        repeats = own == sensor.last or (sensor.last is None and guess - stamp > _USUAL_LAG)
        coarse = own % SECOND == 0 and (repeats or sensor.repeated)
        sensor.repeated = coarse and sensor.last is not None
        sensor.last = own
        if (own == 0 and guess > _MAX_LAG) or (coarse and 0 <= guess - stamp < 2 * SECOND):
            if sensor.repeated or own == 0:  # A first frame may fall on a whole second by chance.
                self._warn(
                    f"The stamps of {name} are {'whole seconds' if own else 'zero'}, so the time of arrival stands in "
                    "for them. Have the driver stamp its messages for a sharper map."
                )
            return guess + shift
        if arrival is None or shift or sensor.trusted:
            return stamp
        if abs(arrival - stamp) >= _MAX_LAG:
            sensor.began = sensor.began or (stamp, arrival)
            passed = arrival - sensor.began[1]
            self.problem = pace_hint(stamp - sensor.began[0], passed) or ""
            hint = self.offset_hint(arrival - stamp)
            if stamp > arrival or sensor.first < (self._earliest_pose or 0) - SECOND:
                return Unplaced("no_pose", hint, is_guess=not self.problem and passed < _PACE_TIME)
            self._warn(f"Frames on {name} come late, and are mapped by their stamps. {hint}")
        sensor.trusted = True
        return stamp

    @property
    def agree(self) -> bool:
        """Whether a missing pose cannot be put down to the clocks: they matched, or no pose arrives any more."""
        is_silent = bool(self._poses) and self._received - self._poses[-1][1] > _MAX_POSE_AGE
        return is_silent or (bool(self._sensors) and all(sensor.trusted for sensor in self._sensors.values()))

    def offset_hint(self, offset: int) -> str:
        """Return advice for a sensor whose stamps need `offset` added, beyond the present `pose.time_offset`."""
        seconds = offset / SECOND
        return self.problem or (
            f"The sensor's stamps are {abs(seconds):.1f} s {'behind' if seconds > 0 else 'ahead of'} the poses'; "
            f"if their clocks differ, set pose.time_offset to {seconds + self._time_offset:.2f}. {OFFSET_DOUBT}"
        )

    def _on_pose_clock(self, received: int) -> int | None:
        """Return what the poses' clock read at a time of arrival, if a pose came near enough to tell."""
        if not self._poses or abs(received - self._poses[-1][1]) > _MAX_POSE_AGE:
            return None
        lags = sorted(arrived - stamp for stamp, arrived in self._poses)
        return received - lags[len(lags) // 2]
