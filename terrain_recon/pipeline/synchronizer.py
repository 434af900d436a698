"""From messages in any order to placed frames in stamp order. Nothing waits without bound."""

import bisect
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError
from terrain_recon.fusion.painter import View
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, NavigationMessage, RawMessage
from terrain_recon.navigation.navigator import Navigator, Unplaced
from terrain_recon.pipeline.assembler import Arrival, FrameAssembler
from terrain_recon.pipeline.image_buffer import ImageBuffer
from terrain_recon.pipeline.placing import camera_view, place, span_of
from terrain_recon.pipeline.report import Tally, Warn
from terrain_recon.recordings.tum import read_tum
from terrain_recon.sensors.frames import Drop, Frame, Placed, PointFrame, Shot

_POSE_WAIT = 5 * SECOND // 2  # lets GNSS at 1 Hz miss a fix
_SENSOR_WAIT = 3 * SECOND // 20  # for the camera, and for other sensors' earlier frames
_SILENT = SECOND  # a stream this far behind is not waited for
_MOST_WAITING_BYTES = 256 * 2**20
_MOST_WAITING_FRAMES = 512


@dataclass
class _Waiting:
    stamp: int
    arrival: Arrival
    frame: Frame | None = None


class Synchronizer:
    """What `Pipeline` and `HeightMapper` share. Waiting is measured in stamps, never by a clock."""

    def __init__(self, settings: Settings, warn: Warn) -> None:
        self.tally = Tally(warn)
        self.inputs = Inputs(PoseInput("tf"))
        self.navigator = Navigator(settings, self.inputs.pose, warn)
        self._settings, self._warn = settings, warn
        self._assembler = FrameAssembler(settings, self.tally)
        self._camera = ImageBuffer()
        self._waiting: list[_Waiting] = []
        self._newest: dict[str, int] = {}  # stamp, by topic
        self._bad_navigation = 0
        self._resumed: dict[str, Any] | None = None

    def use_inputs(self, inputs: Inputs) -> None:
        if inputs.pose != self.inputs.pose:
            state = self.navigation_state() if self.tally.fused else self._resumed
            file = self._settings.pose.trajectory
            trajectory = read_tum(Path(file)) if inputs.pose.kind == "trajectory" else ()
            self.navigator = Navigator(self._settings, inputs.pose, self._warn, trajectory)
            if state:
                self.navigator.restore(state)
        self.inputs = inputs

    def restore(self, navigation: dict[str, Any]) -> None:
        self._resumed = navigation
        self.navigator.restore(navigation)

    def navigation_state(self) -> dict[str, Any]:
        return self._resumed if self._resumed and not self.tally.fused else self.navigator.state()

    def feed(self, raw: RawMessage) -> Iterator[Placed]:
        """The frames that this message makes ready."""
        if raw.topic in self.inputs.navigation_topics:
            self._add_navigation(raw)
        else:
            if self.inputs.camera and raw.topic == self.inputs.camera.image:
                self._add_shot(raw)
            for arrival in self._assembler.add(raw, self.inputs):
                yield from self._admit(arrival, raw.received)
        yield from self._release()

    def finish(self) -> Iterator[Placed]:
        for arrival in self._assembler.flush(self.inputs):
            yield from self._admit(arrival, None)
        self.navigator.finish()
        yield from self._release(everything=True)

    def skip(self, topic: str, reason: str, count: int) -> None:
        if topic in self.inputs.frame_topics:
            hint = f"Frames on {topic} came faster than they could be used; slow the source, or coarsen the resolution."
            self.tally.count_skipped(topic, Drop(reason, hint), count)
            if topic not in (*self.inputs.clouds, *self.inputs.scans):
                self._assembler.note_skipped(count)

    def view_for(self, frame: Frame) -> View | None:
        view = camera_view(frame, self.navigator)
        if isinstance(view, Drop):
            self.tally.warn("camera", f"The camera gives no colour: {view.hint}")
            return None
        return view

    def report(self) -> dict[str, Any]:
        report = self.tally.report() | self.navigator.report()
        return report | ({"unreadable_poses": self._bad_navigation} if self._bad_navigation else {})

    def explanation(self) -> str:
        """Why frames are dropped, or why none has been used."""
        if reasons := self.tally.explanation():
            return reasons
        if self._waiting:
            head = self._waiting[0]
            found = self.navigator.locate(head.arrival.frame_id, head.stamp)
            return found.hint if isinstance(found, Unplaced) and not self.tally.fused else ""
        if self.tally.fused:
            return ""
        topics = " or ".join(self.inputs.frame_topics)
        return f"No frame has come on {topics}." if topics else "No sensor topic has been found."

    def _add_navigation(self, raw: RawMessage) -> None:
        try:
            message = decode(raw)
        except BadMessageError as error:
            self._bad_navigation += 1
            self.tally.warn("navigation", str(error))
            return
        if isinstance(message, NavigationMessage):
            self.navigator.add(raw.topic, message, received=raw.received)

    def _add_shot(self, raw: RawMessage) -> None:
        stamp = peek_stamp(raw)
        aligned = None if stamp is None else self._on_pose_clock(raw.topic, stamp, raw.received)
        if isinstance(aligned, int):
            self._camera.add(Shot(aligned, raw))

    def _on_pose_clock(self, topic: str, stamp: int, received: int | None) -> int | Unplaced:
        stamp += round(self._settings.pose.time_offset * SECOND)
        return stamp if received is None else self.navigator.align(topic, stamp, received)

    def _admit(self, arrival: Arrival, received: int | None) -> Iterator[Placed]:
        stamp = self._on_pose_clock(arrival.topic, arrival.stamp, received)
        if isinstance(stamp, Unplaced):
            self.tally.count(Drop(stamp.reason, stamp.hint))
            return
        if stamp < self._newest.get(arrival.topic, stamp) - _SILENT:  # the bag looped, or the last stamp was wild
            yield from self._release(everything=True)
            self._newest.clear()
        self._newest[arrival.topic] = stamp
        self.tally.note_stamp(arrival.topic, stamp)
        bisect.insort(self._waiting, _Waiting(stamp, arrival), key=lambda item: (item.stamp, item.arrival.topic))

    def _release(self, everything: bool = False) -> Iterator[Placed]:
        while self._waiting:
            head = self._waiting[0]
            force = everything or self._is_overdue(head.stamp)
            if not force and self._expects_earlier(head):
                return
            outcome = self._try_placing(head, force)
            if isinstance(outcome, Unplaced) and outcome.may_wait:
                return
            del self._waiting[0]
            if isinstance(outcome, Placed):
                self._attach_shot(outcome.frame)
                yield outcome
            else:
                self.tally.count(Drop(outcome.reason, outcome.hint))

    def _try_placing(self, waiting: _Waiting, force: bool) -> Placed | Unplaced | Drop:
        if waiting.frame is None:
            arrival = waiting.arrival
            if isinstance(found := self.navigator.locate(arrival.frame_id, waiting.stamp, force), Unplaced):
                return found
            began = time.perf_counter()
            if isinstance(content := arrival.make(), Drop):
                return content
            span = span_of(content) if self._settings.laser.deskew else None
            size = max(arrival.size, content.cloud.points.nbytes if isinstance(content, PointFrame) else 0)
            seconds = arrival.seconds + time.perf_counter() - began
            waiting.frame = Frame(arrival.topic, waiting.stamp, arrival.frame_id, content, size, seconds, span)
        return place(waiting.frame, self.navigator, force)

    def _attach_shot(self, frame: Frame) -> None:
        if self.inputs.camera and isinstance(frame.content, PointFrame) and frame.content.cloud.colors is None:
            frame.shot = self._camera.take(frame.stamp)
            frame.calibration = self._assembler.calibrations.get(self.inputs.camera.info)
            frame.size += len(frame.shot.raw.data) if frame.shot else 0

    def _is_overdue(self, stamp: int) -> bool:
        latest = self.navigator.latest
        # Poses from a file all exist from the start, so they tell nothing of how long a frame has waited.
        recorded = latest.stamp if latest and self.inputs.pose.kind not in ("fixed", "trajectory") else stamp
        return (
            max(recorded, *self._newest.values(), stamp) - stamp > _POSE_WAIT
            or len(self._waiting) > _MOST_WAITING_FRAMES
            or sum(item.arrival.size for item in self._waiting) > _MOST_WAITING_BYTES
        )

    def _expects_earlier(self, head: _Waiting) -> bool:
        """Whether another sensor or the camera may still send something that belongs before this frame."""
        if max(self._newest.values(), default=head.stamp) - head.stamp > _SENSOR_WAIT:
            return False
        others = [self._newest.get(topic) for topic in self.inputs.frame_topics if topic != head.arrival.topic]
        streams = [*others, self._camera.newest] if self.inputs.camera else others
        starting = not self.tally.fused and not self.tally.dropped
        return any(starting if newest is None else 0 < head.stamp - newest < _SILENT for newest in streams)
