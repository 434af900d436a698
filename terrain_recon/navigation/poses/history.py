"""The corrected poses: held while the heading bias is unknown, then final; and the map's origin."""

import bisect
import math
from collections.abc import Callable
from typing import Any

from terrain_recon.config.navigation import HeadingSettings
from terrain_recon.errors import MapError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.navigation.heading.corrector import HeadingCorrector
from terrain_recon.navigation.heading.hindsight import StopBackfill
from terrain_recon.navigation.poses.track import Track
from terrain_recon.navigation.sample import Sample
from terrain_recon.navigation.stored import SAMPLE
from terrain_recon.navigation.timeline import MAX_LENGTH

_KEPT = 30 * SECOND
_SAVED = 5 * SECOND // 2
_MAX_HELD = MAX_LENGTH * 8 // 10
_SAME_DRIVE = 10 * SECOND


class History:
    def __init__(
        self, heading: HeadingSettings, from_first_pose: bool, retroactive: bool, warn: Callable[[str], None]
    ) -> None:
        self.corrector = HeadingCorrector(heading, warn)
        self.track = Track()
        self.from_first_pose = from_first_pose
        self.origin = Transform.identity()  # map_from_source
        self.frame = ""  # the source's
        # A trajectory file's first and last stamps. It can be read again, so its reader decides what is kept.
        self.file_span: tuple[int, int] | None = None
        self.settled = not retroactive
        self.count = self.restarts = 0
        self._retroactive = retroactive
        self._warn = warn
        self._start: tuple[float, ...] | None = None  # x, y, z and heading of the origin, once it is final
        self._held: list[Sample] = []
        self._final: list[Sample] = []
        self._backfill = StopBackfill()
        self._kept_until = 0  # the held samples stay in the track until their frames have been located again
        self._resumed = False  # and no new sample has come since

    @property
    def span(self) -> int:
        """How far back poses are needed."""
        stamps = self.track.stamps
        return _KEPT + (stamps[-1] - stamps[0] if stamps and stamps[-1] <= self._kept_until else 0)

    def in_map(self, sample: Sample) -> StampedPose:
        return StampedPose(sample.stamp, self.origin @ sample.pose if self.from_first_pose else sample.pose)

    def fix(self, pose: Transform) -> Transform:
        """Take `pose` as the only one there is."""
        self.settled = True
        if self._start is None:
            self._start = self._place_origin(pose, pose.yaw)
        return pose

    def check_frame(self, frame: str, may_differ: bool = False) -> None:
        if frame and self.frame and frame != self.frame and not may_differ:
            raise MapError(
                f"The map was made from poses in the frame {self.frame!r}, but these are in {frame!r}; "
                "resume with the same kind of poses, or start a new map."
            )
        self.frame = frame or self.frame

    def add(self, sample: Sample, from_course: bool) -> None:
        """`from_course` marks an attitude that came from the positions, and so has no bias."""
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
            self._kept_until = sample.stamp + _KEPT
            if (not sample.guessed if from_course else self.corrector.decided) or len(self._held) >= _MAX_HELD:
                self.settle()
        if not self.file_span:
            self.track.keep(self.span)

    def settle(self) -> None:
        held, self._held, self.settled = self._held, [], True
        if not held:
            return
        if known := next((sample for sample in held if not sample.guessed), None):
            for sample in held:
                sample.quaternion = known.quaternion if sample.guessed else sample.quaternion
        self.corrector.revise(held)
        if self._start is None:
            self._start = self._place_origin(held[0].pose, held[0].attitude[0] - held[0].correction)
        self._final += held

    def take_final(self, ended: bool) -> list[Sample]:
        final, self._final = self._final, []
        if not self._retroactive:
            return final
        return [done for sample in final for done in self._backfill.add(sample)] + (
            self._backfill.flush() if ended else []
        )

    def state(self) -> dict[str, Any]:
        stamps = self.track.stamps
        first = max(bisect.bisect_left(stamps, stamps[-1] - _SAVED) - 2, 0) if stamps else 0
        recent = [] if self.file_span else self.track.values[first:]
        start = self._start
        if start is None and self._held:
            start = (*self._held[0].pose.translation.tolist(), self._held[0].attitude[0] - self._held[0].correction)
        return {
            "frame": self.frame,
            "from_first_pose": self.from_first_pose,
            "start": start,
            "corrector": self.corrector.state(),
            "samples": [SAMPLE.dump(sample) for sample in recent],
        }

    def restore(self, state: dict[str, Any]) -> None:
        if state["from_first_pose"] != self.from_first_pose:
            origin = "first_pose" if state["from_first_pose"] else "source"
            raise MapError(f"The map was made with origin set to {origin}; set the same to resume it.")
        self.frame = state["frame"]
        if start := state["start"]:
            self._start = self._place_origin(Transform.from_euler(start[:3]), start[3])
        if self.track or not state["samples"]:
            return
        self.corrector.restore(state["corrector"])
        for sample in map(SAMPLE.load, state["samples"]):
            self.track.append(sample.stamp, sample)
        self.settled = self._resumed = True

    def _follows_saved(self, sample: Sample) -> bool:
        """Whether a sample is new to a resumed run. One from another drive puts the saved poses aside."""
        stamps = self.track.stamps
        saved = self.track.at(sample.stamp) if stamps[0] <= sample.stamp <= stamps[-1] else None
        if saved and math.dist(saved.position, sample.position) < 1:
            return False
        self._resumed = False
        if not 0 < sample.stamp - stamps[-1] < _SAME_DRIVE:
            self.track.clear()
            self.corrector.start_afresh()
            self.settled = not self._retroactive
        return True

    def _place_origin(self, first: Transform, heading: float) -> tuple[float, ...]:
        if self.from_first_pose:
            self.origin = Transform.from_euler(first.translation, yaw=heading).inverse()
        return (*first.translation.tolist(), heading)
