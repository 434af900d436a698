"""Keeps the corrected poses and the map's origin."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

from terrain_recon.config.navigation import HeadingSettings
from terrain_recon.errors import MapError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.navigation.heading.corrector import CorrectorState, HeadingCorrector
from terrain_recon.navigation.heading.hindsight import StopBackfill
from terrain_recon.navigation.poses.track import PoseBuffer
from terrain_recon.navigation.sample import PoseSample
from terrain_recon.navigation.timeline import MAX_LENGTH

_KEPT_SPAN = 30 * SECOND  # of poses in memory
_SAVED_SPAN = 5 * SECOND // 2  # of poses in the map file, for a run that resumes
_MAX_HELD = MAX_LENGTH * 8 // 10  # samples that may wait for the heading bias
_SAME_DRIVE_GAP = 10 * SECOND  # after the saved poses; a later pose begins another drive


@dataclass(frozen=True)
class HistoryState:
    """What a resumed run needs of the history of poses."""

    frame: str
    from_first_pose: bool
    start: tuple[float, ...] | None  # x, y, z and heading of the origin
    corrector: CorrectorState
    samples: list[PoseSample]  # the last few


class History:
    """Corrects each sample's heading, and keeps the recent samples in `track`.

    If it is `retroactive`, the first samples are held back until the heading bias is known, and are then revised. From
    then on the history is `settled`, and each sample is final as it comes.
    """

    def __init__(
        self, heading: HeadingSettings, from_first_pose: bool, retroactive: bool, warn: Callable[[str], None]
    ) -> None:
        self.corrector = HeadingCorrector(heading, warn)
        self.track = PoseBuffer()
        self.from_first_pose = from_first_pose
        self.origin = Transform.identity()  # map_from_source
        self.frame = ""  # in which the source gives its poses
        # A trajectory file's first and last stamps. It can be read again, so its reader decides what is kept.
        self.file_span: tuple[int, int] | None = None
        self.settled = not retroactive
        self.count = 0
        self.restarts = 0
        self._retroactive = retroactive
        self._warn = warn
        self._start: tuple[float, ...] | None = None  # x, y, z and heading of the origin, once it is final
        self._held: list[PoseSample] = []
        self._final: list[PoseSample] = []
        self._backfill = StopBackfill()
        self._kept_until = 0  # the held samples stay in the track until their frames have been located again
        self._resumed = False  # whether the state was restored, and no new sample has come since

    @property
    def span(self) -> int:
        """How many nanoseconds back poses are still needed."""
        stamps = self.track.stamps
        return _KEPT_SPAN + (stamps[-1] - stamps[0] if stamps and stamps[-1] <= self._kept_until else 0)

    def in_map(self, sample: PoseSample) -> StampedPose:
        """Return a sample's corrected pose in the map's frame."""
        return StampedPose(sample.stamp, self.origin @ sample.pose if self.from_first_pose else sample.pose)

    def fix(self, pose: Transform) -> Transform:
        """Take `pose` as the only one there is."""
        self.settled = True
        if self._start is None:
            self._start = self._place_origin(pose, pose.yaw)
        return pose

    def check_frame(self, frame: str, may_differ: bool) -> None:
        """Note the frame of the poses. Raise MapError if the map was made in another, unless that is allowed."""
        if frame and self.frame and frame != self.frame and not may_differ:
            raise MapError(
                f"The map was made from poses in the frame {self.frame!r}, but these are in {frame!r}; "
                "resume with the same kind of poses, or start a new map."
            )
        self.frame = frame or self.frame

    def add(self, sample: PoseSample, from_course: bool) -> None:
        """Correct and keep the next sample. An attitude `from_course` came from the positions, and so has no bias."""
        if self._resumed and not self._follows_saved(sample):
            return
        if self.track and sample.stamp <= self.track.stamps[-1]:
            self.settle()
            self.track.clear()
            self.restarts += 1
            self._kept_until = 0
            self._warn("Time went backwards, as when a recording loops. The pose buffers are reset; mapping goes on.")
        self.count += 1
        self.corrector.correct(sample, self.settled, learn=not from_course)
        self.track.append(sample.stamp, sample)
        if self._start is None and not self._held:
            start = self._place_origin(sample.pose, sample.attitude[0] - sample.correction)
            self._start = start if self.settled else None
        if self.settled:
            self._final.append(sample)
        else:
            self._held.append(sample)
            self._kept_until = sample.stamp + _KEPT_SPAN
            if (not sample.guessed if from_course else self.corrector.decided) or len(self._held) >= _MAX_HELD:
                self.settle()
        if not self.file_span:
            self.track.keep(self.span)

    def settle(self) -> None:
        """Stop waiting for the heading bias, and revise the held samples by what is known of it."""
        held = self._held
        self._held = []
        self.settled = True
        if not held:
            return
        if known := next((sample for sample in held if not sample.guessed), None):
            for sample in held:
                sample.quaternion = known.quaternion if sample.guessed else sample.quaternion
        self.corrector.revise(held)
        if self._start is None:
            self._start = self._place_origin(held[0].pose, held[0].attitude[0] - held[0].correction)
        self._final += held

    def take_final(self, ended: bool) -> list[PoseSample]:
        """Return the samples that have become final since the last call, or all that are left if the input `ended`."""
        final = self._final
        self._final = []
        if not self._retroactive:
            return final
        ready = [done for sample in final for done in self._backfill.add(sample)]
        return ready + self._backfill.flush() if ended else ready

    def state(self) -> HistoryState:
        """Return the origin, what heading correction has learnt, and the last few samples."""
        stamps = self.track.stamps
        first = max(bisect.bisect_left(stamps, stamps[-1] - _SAVED_SPAN) - 2, 0) if stamps else 0
        recent = [] if self.file_span else self.track.values[first:]
        start = self._start
        if start is None and self._held:
            start = (*self._held[0].pose.translation.tolist(), self._held[0].attitude[0] - self._held[0].correction)
        return HistoryState(self.frame, self.from_first_pose, start, self.corrector.state, recent)

    def restore(self, state: HistoryState) -> None:
        """Go on from a stored state. Raises MapError if its map has another kind of origin."""
        if state.from_first_pose != self.from_first_pose:
            origin = "first_pose" if state.from_first_pose else "source"
            raise MapError(f"The map was made with origin set to {origin}; set the same to resume it.")
        self.frame = state.frame
        if start := state.start:
            self._start = self._place_origin(Transform.from_euler(start[:3]), start[3])
        if self.track or not state.samples:
            return
        self.corrector.resume(state.corrector)
        for sample in state.samples:
            self.track.append(sample.stamp, sample)
        self.settled = True
        self._resumed = True

    def _follows_saved(self, sample: PoseSample) -> bool:
        """Return whether a sample is new to a resumed run. One from another drive puts the saved poses aside."""
        stamps = self.track.stamps
        saved = self.track.at(sample.stamp) if stamps[0] <= sample.stamp <= stamps[-1] else None
        if saved and math.dist(saved.position, sample.position) < 1:
            return False
        self._resumed = False
        if not 0 < sample.stamp - stamps[-1] < _SAME_DRIVE_GAP:
            self.track.clear()
            self.corrector.start_afresh()
            self.settled = not self._retroactive
        return True

    def _place_origin(self, first: Transform, heading: float) -> tuple[float, ...]:
        """Put the map's origin at the first pose if that is asked for, and return its position and heading."""
        if self.from_first_pose:
            self.origin = Transform.from_euler(first.translation, yaw=heading).inverse()
        return (*first.translation.tolist(), heading)
