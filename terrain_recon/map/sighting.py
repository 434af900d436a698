"""Says when a place was seen, and decides from that which of two passes is the later one.

Stamps do not always tell. Two simulated drives may both begin at zero, and a clock that counts from power-on begins
anew each day. A pass erases what another one saw only if it is surely the later.
"""

from collections.abc import Iterable
from typing import NamedTuple

from terrain_recon.messages.types import SECOND

UNORDERED_DRIVES = (
    "The stamps cannot tell which drive is the later, because their times overlap or are not dates. Where the drives "
    "differ, the obstacles and holes of both are kept."
)

_WALL_CLOCK = 946_684_800 * SECOND  # The year 2000. An earlier stamp is from a simulation, or counts from power-on.
_BACKWARD_JUMP = 2 * SECOND  # Stamps of several sensors may be out of order by less than this.
_PAUSE = 60 * SECOND  # After so long a silence, another drive begins.


class Sighting(NamedTuple):
    """A moment of a drive."""

    stamp: int
    drive_start: int  # The first stamp of that drive.
    clock: int  # The first keyframe of the stretch in which stamps only grew. A stretch given later has a higher one.

    def is_of_same_drive(self, other: "Sighting") -> bool:
        return self.clock == other.clock and self.drive_start == other.drive_start

    def follows(self, other: "Sighting") -> bool:
        """Return whether this is surely no earlier than the other."""
        if self.is_of_same_drive(other):
            return self.stamp >= other.stamp
        return other.stamp < self.drive_start and (self.clock >= other.clock or other.stamp > _WALL_CLOCK)


def next_sighting(last: Sighting | None, stamp: int, keyframe: int) -> Sighting:
    """Return the sighting of a frame with this stamp and keyframe, given that of the frame before."""
    if last is None or stamp < last.stamp - _BACKWARD_JUMP:
        return Sighting(stamp, stamp, keyframe)
    if stamp > last.stamp + _PAUSE:
        return Sighting(stamp, stamp, last.clock)
    return last._replace(stamp=max(stamp, last.stamp))


def last_sightings(poses: Iterable[tuple[int, int]]) -> dict[int, Sighting]:
    """Return the last sighting of each keyframe, from the stamp and the keyframe of each pose of a trajectory."""
    sightings = {}
    last = None
    for stamp, keyframe in poses:
        last = sightings[keyframe] = next_sighting(last, stamp, keyframe)
    return sightings


def drive_ends(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Return the last of these sightings in each drive, in order of their stamps."""
    return sorted({(each.drive_start, each.clock): each for each in sorted(sightings)}.values())


def has_unordered_drives(sightings: Iterable[Sighting]) -> bool:
    """Return whether these sightings are of any two drives of which neither surely followed the other."""
    ends = drive_ends(sightings)
    return any(not later.follows(earlier) for index, later in enumerate(ends) for earlier in ends[:index])
