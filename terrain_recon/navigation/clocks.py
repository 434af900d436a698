"""Compares a sensor's clock with the poses', through the times at which their messages arrived."""

from collections import deque
from collections.abc import Callable

from terrain_recon.messages import SECOND
from terrain_recon.navigation.sample import Unplaced

_MAX_LAG = 5 * SECOND // 2  # more than any driver takes to deliver a frame
_MAX_LEAD = SECOND
_FRESH = 3 * SECOND // 2
_MAX_SENSORS = 1000


def offset_hint(offset: int, time_offset: float) -> str:
    """`offset` is what must be added to a sensor's stamps, beyond the present `pose.time_offset`."""
    seconds = offset / SECOND
    return (
        f"The sensor's stamps are {abs(seconds):.1f} s {'behind' if seconds > 0 else 'ahead of'} the poses'; "
        f"if their clocks differ, set pose.time_offset to {seconds + time_offset:.2f}."
    )


class Clocks:
    def __init__(self, time_offset: float, warn: Callable[[str], None]) -> None:
        self._time_offset = time_offset
        self._warn = warn
        self._poses: deque[tuple[int, int]] = deque(maxlen=3)  # stamp and arrival
        self._last_stamp: dict[str, int] = {}
        self._coarse: set[str] = set()  # sensors that stamp whole seconds
        self._agreed: set[str] = set()

    def note_pose(self, stamp: int, received: int) -> None:
        self._poses.append((stamp, received))

    def align(self, frame: str, stamp: int, received: int) -> int | Unplaced:
        shift = round(self._time_offset * SECOND)
        own = stamp - shift
        arrival = self._on_pose_clock(received)
        if own % SECOND:
            self._coarse.discard(frame)
        elif self._last_stamp.get(frame) == own:
            self._coarse.add(frame)
        if len(self._last_stamp) < _MAX_SENSORS:
            self._last_stamp[frame] = own
        guess = received if arrival is None else arrival
        if (own == 0 and guess > _MAX_LAG) or (frame in self._coarse and 0 <= guess - stamp < 2 * SECOND):
            self._warn(
                f"The stamps of {frame!r} are {'whole seconds' if own else 'zero'}, so the time of arrival stands in "
                "for them. Have the driver stamp its messages for a sharper map."
            )
            return guess + shift
        if arrival is None or shift or frame in self._agreed:
            return stamp
        if -_MAX_LEAD < arrival - stamp < _MAX_LAG:
            # From now on a late frame is a delayed one, and its stamp is right.
            self._agreed.add(frame)
            return stamp
        return Unplaced("no_pose", offset_hint(arrival - stamp, self._time_offset))

    def _on_pose_clock(self, received: int) -> int | None:
        if not self._poses or abs(received - self._poses[-1][1]) > _FRESH:
            return None
        lags = sorted(arrived - stamp for stamp, arrived in self._poses)
        return received - lags[len(lags) // 2]
