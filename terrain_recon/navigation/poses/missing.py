"""Explains why a frame has no pose."""

from collections import Counter

from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.poses.clocks import Clocks
from terrain_recon.navigation.poses.history import History


class MissingPoses:
    """Works out whether the poses never came, were bad, have a gap, stopped, or are on another clock."""

    def __init__(self, topic: str | None, history: History, skipped: Counter[str], clocks: Clocks) -> None:
        """`skipped` is the source's running count of bad poses, by reason."""
        self._topic = topic
        self._history = history
        self._skipped = skipped
        self._clocks = clocks
        self._skipped_before: Counter[str] = Counter()  # as of the last good pose

    def note_good_pose(self) -> None:
        if self._skipped != self._skipped_before:
            self._skipped_before = self._skipped.copy()

    def explain(self, stamp: int) -> str:
        """Return a sentence that says why there is no pose at a stamp, and what to check."""
        stamps = self._history.track.stamps
        file_span = self._history.file_span
        where = self._topic or ("the trajectory file" if file_span else "/tf")
        if not stamps:
            if skipped := ", ".join(f"{count} {reason}" for reason, count in self._skipped.items() if count):
                return f"Every pose from {where} was skipped ({skipped}); check its source, or set topics.pose."
            return f"No pose has come from {where}; check topics.pose, or set pose.fixed for a sensor that stands."
        if stamps[0] < stamp < stamps[-1]:
            return f"The poses from {where} have a gap or a jump at {stamp / SECOND:.2f} s; check their source."
        if file_span:
            span = " to ".join(f"{end / SECOND:.2f}" for end in file_span)
            return f"The trajectory covers {span} s, but the frame is at {stamp / SECOND:.2f} s; see pose.time_offset."
        last = f"{stamps[-1] / SECOND:.2f} s"
        if stamp > stamps[-1] and (since := self._skipped - self._skipped_before):
            reason = since.most_common(1)[0][0].replace("not_finite", "NaN or infinite")
            return f"The poses from {where} have been unusable ({reason}) since {last}; check their source."
        if stamp > stamps[-1] and self._clocks.agree:
            return f"The poses from {where} stopped at {last}; check their source."
        return f"No pose from {where} lies near the frame's stamp. {self._clocks.offset_hint(stamps[-1] - stamp)}"
