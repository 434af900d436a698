"""Turns messages that come in any order into posed frames in stamp order. Nothing waits without bound."""

import bisect
import dataclasses
import functools
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.ros_types import is_static_tf
from terrain_recon.messages.types import SECOND, Fix, Incoming, NavigationMessage, StampedPose
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.navigation.sample import PoseSample, Unplaced
from terrain_recon.pipeline.assembler import Arrival, CameraFrame, FrameAssembler
from terrain_recon.pipeline.color_cameras import ColorCameras
from terrain_recon.pipeline.layer_sources import LayerSources
from terrain_recon.pipeline.placing import camera_views, fills_a_second, fit_times_to_period, place
from terrain_recon.pipeline.report import Tally, Warn
from terrain_recon.pipeline.sensor_origin import SensorOrigins
from terrain_recon.recordings.tum import read_tum
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.cameras.registration import with_picture
from terrain_recon.sensors.frames import Drop, Frame, PosedFrame, Shot
from terrain_recon.sensors.plausibility.first_frames import FirstFramesCheck

_POSE_WAIT = 5 * SECOND // 2  # This lets GNSS at 1 Hz miss a fix.
_FIRST_POSE_WAIT = 8 * SECOND
_MOUNT_WAIT = 10 * SECOND
_SENSOR_WAIT = 3 * SECOND // 20  # for the camera, and for other sensors' earlier frames
_SILENT = SECOND  # A stream this far behind is not waited for.
_MOST_WAITING_BYTES = 256 * 2**20
_MOST_WAITING_FRAMES = 512
_SKIP_HINTS = {
    "unsaved": "The map could not be saved, and memory holds no more of it; free some disk space.",
    "no_pose": "They came before the first pose.",
}
WITHOUT_POSES = "There are no poses, so the scans alone tell how the sensor moves; set topics.pose if there are some."


class Synchronizer:
    """Holds each frame until its poses have come. Waiting is measured in stamps, never by a clock.

    Every command and node feeds one. `on_pose` is called with each corrected pose once it is final. `retroactive` and
    `watch` are passed on to the `Navigator`. If it `keeps_pose_gaps`, the scans in a gap of the poses are passed on
    for odometry to track, and are not dropped.
    """

    def __init__(
        self,
        settings: Settings,
        warn: Warn,
        *,
        tally: Tally | None = None,
        retroactive: bool = True,
        keeps_pose_gaps: bool = False,
        watch: Callable[[PoseSample], None] | None = None,
        on_pose: Callable[[StampedPose], object] | None = None,
    ) -> None:
        self.tally = tally or Tally(warn)
        self.inputs = Inputs(PoseInput("tf"))
        self.check = FirstFramesCheck(warn)
        self.layers = LayerSources(settings, self.tally.warn)
        self.unplaced: dict[str, str] = {}  # by topic, why its last such frame could not be placed
        self._new_navigator = functools.partial(
            Navigator, settings, warn=warn, retroactive=retroactive, watch=watch, gives_poses=bool(on_pose or watch)
        )
        self.navigator = self._new_navigator(self.inputs.pose)
        self._settings = settings
        self._keeps_pose_gaps = keeps_pose_gaps and settings.corrects_position
        self._on_pose = on_pose or (lambda pose: None)
        self._warn = warn
        self._assembler = FrameAssembler(settings, self.tally, self.check.report)
        self._cameras = ColorCameras(self._assembler, self.inputs)
        self._origins = SensorOrigins(settings.laser.frame, self.tally.note)
        self._waiting: list[Arrival] = []
        self._newest: dict[str, int] = {}  # stamp, by topic
        self._fixes: deque[Fix] = deque(maxlen=_MOST_WAITING_FRAMES)
        self._bad_navigation = 0
        self._last_placed: int | None = None  # a frame's stamp
        self._first_stamp: int | None = None  # of the frames that were overdue
        self._resumed: dict[str, Any] | None = None

    def use_inputs(self, inputs: Inputs) -> None:
        """Go on with these topics. If the source of the poses changes, a new navigator takes over the state."""
        if inputs.pose != self.inputs.pose:
            state = self.navigation_state() if self.tally.fused else self._resumed
            file = self._settings.pose.trajectory
            trajectory = read_tum(Path(file)) if inputs.pose.kind == "trajectory" else ()
            self.navigator = self._new_navigator(inputs.pose, trajectory=trajectory)
            if state:
                self.navigator.restore(state)
            if inputs.pose.kind == "none" and not self._settings.topics.pose:
                self._warn(WITHOUT_POSES)
        self.inputs = inputs
        self._cameras.use_inputs(inputs)
        self.layers.use_inputs(inputs, self._assembler.calibrations)

    def restore(self, navigation: dict[str, Any]) -> None:
        """Go on from a stored `navigation_state`."""
        self._resumed = navigation
        self.navigator.restore(navigation)

    def navigation_state(self) -> dict[str, Any]:
        """Return the navigator's state for storing. A resumed one stays as it was until a frame is fused."""
        return self._resumed if self._resumed and not self.tally.fused else self.navigator.state()

    def feed(self, raw: Incoming) -> Iterator[PosedFrame]:
        """Take in a message, and yield the frames that it makes ready."""
        if raw.topic in self.inputs.navigation_topics:
            self._add_navigation(raw)
        else:
            self.layers.add(raw)
            if raw.topic in self._cameras:
                self._add_shot(raw)
            for arrival in self._assembler.add(raw, self.inputs):
                yield from self._admit(arrival, raw.received)
        yield from self._release()

    def finish(self) -> Iterator[PosedFrame]:
        """Yield or drop every frame that still waits, because the input has ended."""
        for arrival in self._assembler.flush(self.inputs):
            yield from self._admit(arrival, None)
        for pose in self.navigator.finish():
            self._on_pose(pose)
        yield from self._release(everything=True)
        self.check.finish()

    def skip(self, topic: str, reason: str, count: int) -> None:
        """Count frames that were lost before they got here."""
        if topic in self.inputs.frame_topics:
            hint = f"Frames on {topic} came faster than they could be used; slow the source, or coarsen the resolution."
            self.tally.count_skipped(topic, Drop(reason, _SKIP_HINTS.get(reason, hint)), count)
            if topic not in (*self.inputs.clouds, *self.inputs.scans):
                self._assembler.counted_already += count

    def views_for(self, frame: Frame) -> list[View]:
        """Decode the frame's camera images, and warn of those that cannot be used."""
        views = list(camera_views(frame, self.navigator))
        for fault in (view for view in views if isinstance(view, Drop)):
            self.tally.warn("camera", f"A camera gives no colour: {fault.hint}")
        return [view for view in views if isinstance(view, View)]

    def report(self) -> dict[str, Any]:
        report = self.tally.report() | self.navigator.report() | self.layers.report() | {"causes": list(self.problems)}
        return report | ({"unreadable_poses": self._bad_navigation} if self._bad_navigation else {})

    def explanation(self) -> str:
        """Return what is wrong with the inputs, why frames are dropped, or why none has been used."""
        reasons = f"{self._why_unused()} {self.layers.explanation()}".strip()
        return " ".join([*(text for text in self.problems.values() if text not in reasons), reasons]).strip()

    @property
    def problems(self) -> dict[str, str]:
        """The text of each problem with the inputs, by the code of its cause."""
        return self.check.problems | self.navigator.problems

    def _why_unused(self) -> str:
        if reasons := self.tally.explanation():
            return reasons
        if self._waiting:
            head = self._waiting[0]
            found = self.navigator.locate(head.frame_id, head.stamp)
            return found.hint if isinstance(found, Unplaced) and not self.tally.fused else ""
        if self.tally.fused:
            return ""
        topics = " or ".join(self.inputs.frame_topics)
        return f"No frame has come on {topics}." if topics else "No sensor topic has been found."

    def _add_navigation(self, raw: Incoming) -> None:
        try:
            message = decode(raw)
        except BadMessageError as error:
            self._bad_navigation += 1
            self.tally.warn("navigation", str(error))
            return
        if isinstance(message, Fix) and raw.topic == self.inputs.gnss:
            self._fixes.append(message if message.stamp else dataclasses.replace(message, stamp=raw.received))
        if isinstance(message, NavigationMessage):
            for pose in self.navigator.add(raw.topic, message, raw.received):
                self._on_pose(pose)
        if conflict := self.navigator.problems.get("poses_conflict"):
            self.check.report("poses_conflict", conflict)

    def _add_shot(self, raw: Incoming) -> None:
        """Keep a colour camera's image, still encoded, for the frame that is nearest to it in time."""
        stamp = peek_stamp(raw)
        aligned = None if stamp is None else self._on_pose_clock(raw.topic, stamp, raw.received)
        if isinstance(aligned, int):
            self._cameras.add(Shot(aligned, raw))

    def _on_pose_clock(self, topic: str, stamp: int, received: int | None) -> int | Unplaced:
        stamp += round(self._settings.pose.time_offset * SECOND)
        return stamp if received is None else self.navigator.align(topic, stamp, received)

    def _admit(self, arrival: Arrival | Drop, received: int | None) -> Iterator[PosedFrame]:
        """Put a frame in the queue, with its stamp on the poses' clock. If time went back, first empty the queue."""
        if isinstance(arrival, Drop):
            self.tally.count(arrival)
            return
        stamp = self._on_pose_clock(arrival.topic, arrival.stamp, received)
        if isinstance(stamp, Unplaced):
            self._refuse(arrival.topic, stamp)
            return
        if stamp < self._newest.get(arrival.topic, stamp) - _SILENT:  # The bag looped, or the last stamp was wild.
            yield from self._release(everything=True)
            self._newest.clear()
        self._newest[arrival.topic] = stamp
        self.tally.note_stamp(arrival.topic, stamp)
        if received is not None:
            self.layers.note_frame(stamp, received)
        arrival.stamp = stamp
        bisect.insort(self._waiting, arrival, key=lambda item: (item.stamp, item.topic))

    def _release(self, everything: bool = False) -> Iterator[PosedFrame]:
        """Yield the oldest frames until one has to wait. With `everything`, none waits."""
        while self._waiting:
            head = self._waiting[0]
            lacks_poses = self._may_track_without_poses() and self.navigator.is_without_tf_poses(head.frame_id)
            force = everything or self._is_overdue(head.stamp, _FIRST_POSE_WAIT if lacks_poses else _POSE_WAIT)
            if force and not everything and self._awaits_mount(head):
                return
            if lacks_poses and force:
                self.navigator.go_without_poses()
                self._warn(WITHOUT_POSES)
            if not force and self._expects_earlier(head):
                return
            outcome = self._place_first(force)
            if isinstance(outcome, Unplaced) and outcome.may_wait:
                return
            del self._waiting[0]
            if isinstance(outcome, PosedFrame):
                self._last_placed = outcome.frame.stamp
                self._attach_fix(outcome.frame)
                if not outcome.aiding.missing_pose:  # Images and labels are placed by the given poses.
                    self._cameras.attach(outcome.frame, self.tally.period(outcome.frame.topic))
                    self._attach_image(outcome)
                    self._examine(outcome)
                    self.layers.attach(outcome.frame, self.navigator)
                yield outcome
            else:
                self._refuse(head.topic, outcome)

    def _place_first(self, force: bool) -> PosedFrame | Unplaced | Drop:
        """Find the poses of the oldest frame. A camera's images become points only once they have a pose."""
        head = self._waiting[0]
        if isinstance(head, CameraFrame):
            if isinstance(found := self.navigator.locate(head.frame_id, head.stamp, force), Unplaced):
                return found
            began = time.perf_counter()
            if isinstance(content := head.make(), Drop):
                return content
            size = max(head.size, content.cloud.points.nbytes)
            seconds = head.seconds + time.perf_counter() - began
            head = Frame(head.topic, head.stamp, head.frame_id, content, size, seconds)
            self._waiting[0] = head
        elif unplaced := self._origins.restore(head, self.navigator, force):
            return unplaced
        if fills_a_second(head):
            if period := self.tally.period(head.topic):
                fit_times_to_period(head, period)
            elif not force:
                return Unplaced("no_pose", "The second frame has yet to come.", may_wait=True)
        head.follows = self._last_placed
        placed = place(head, self.navigator, force)
        if isinstance(placed, Unplaced) and placed.reason == "no_pose" and not placed.may_wait and self._goes_on(head):
            return place(head, self.navigator, force, missing_pose=placed.hint)
        return placed

    def _goes_on(self, frame: Frame) -> bool:
        """Tell whether a frame with no pose is a scan that follows on from the last one, so that it can be tracked."""
        is_scan = frame.topic in (*self.inputs.clouds, *self.inputs.scans)
        follows_on = frame.follows is not None and 0 <= frame.stamp - frame.follows < _SILENT
        return self._keeps_pose_gaps and is_scan and follows_on

    def _refuse(self, topic: str, why: Unplaced | Drop) -> None:
        self.unplaced[topic] = why.hint
        self.tally.count(Drop(why.reason, why.hint), quietly=isinstance(why, Unplaced) and why.is_guess)

    def _examine(self, placed: PosedFrame) -> None:
        """Pass a sensor's first frames to the plausibility checks."""
        topic = placed.frame.topic
        inputs = self.inputs
        if self.check.is_done(topic):
            return
        calibrations = self._assembler.calibrations
        depth_cameras = (*inputs.depths, *(inputs.stereo or ()))
        if self._settings.depth.intrinsics and not inputs.stereo:  # The setting replaces their CameraInfo.
            depth_cameras = ()
        for_depth = {camera.image: calibrations.get(camera.info) for camera in depth_cameras}
        for_color = {camera.image: calibrations.get(camera.info) for camera in inputs.color_cameras}
        for image, calibration in (for_depth | for_color).items():
            if calibration:
                self.check.add_camera(image, calibration)
        self.check.add(placed, for_depth.get(topic))

    def _attach_image(self, posed: PosedFrame) -> None:
        """Give a depth camera's frame the picture in which visual odometry tracks features."""
        frame = posed.frame
        if self._settings.corrects_position and any(depth.image == frame.topic for depth in self.inputs.depths):
            began = time.perf_counter()
            frame.content = with_picture(posed, self.views_for(frame))
            frame.seconds += time.perf_counter() - began

    def _may_track_without_poses(self) -> bool:
        """Tell whether the scans may stand in for poses, if TF turns out to hold only the vehicle's own joints."""
        return self.inputs.can_track_itself and self._settings.corrects_position and not self._settings.topics.pose

    def _awaits_mount(self, head: Arrival) -> bool:
        """Tell whether an early frame should wait longer for its mount, as a latched /tf_static can take seconds."""
        self._first_stamp = head.stamp if self._first_stamp is None else self._first_stamp
        if not any(map(is_static_tf, self.inputs.transforms)) or self._is_overdue(self._first_stamp, _MOUNT_WAIT):
            return False
        found = self.navigator.locate(head.frame_id, head.stamp)
        return isinstance(found, Unplaced) and found.reason == "no_transform"

    def _attach_fix(self, frame: Frame) -> None:
        """Give a frame the last GNSS fix before it, and the place of that fix's antenna."""
        while self._fixes and not frame.stamp < self._fixes[0].stamp < frame.stamp + _POSE_WAIT:
            frame.fix = self._fixes.popleft()
        if frame.fix:
            frame.antenna = self.navigator.antenna(frame.fix.frame)

    def _is_overdue(self, stamp: int, patience: int) -> bool:
        """Tell whether the input has gone on for `patience` nanoseconds past a stamp, or the queue is full."""
        latest = self.navigator.latest
        # Poses from a file all exist from the start, so they tell nothing of how long a frame has waited.
        recorded = latest.stamp if latest and self.inputs.pose.kind not in ("fixed", "trajectory") else stamp
        return (
            max(recorded, *self._newest.values(), stamp) - stamp > patience
            or len(self._waiting) > _MOST_WAITING_FRAMES
            or sum(item.size for item in self._waiting) > _MOST_WAITING_BYTES
        )

    def _expects_earlier(self, head: Arrival) -> bool:
        """Tell whether another sensor or a camera may still send something that belongs before this frame."""
        if max(self._newest.values(), default=head.stamp) - head.stamp > _SENSOR_WAIT:
            return False
        others = [self._newest.get(topic) for topic in self.inputs.frame_topics if topic != head.topic]
        streams = [*others, *self._cameras.newest_stamps()]
        starting = not self.tally.fused and not self.tally.dropped
        return any(starting if newest is None else 0 < head.stamp - newest < _SILENT for newest in streams)
