"""Turns the given poses, TF and the IMU's readings into the pose of any sensor at any stamp."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError
from terrain_recon.geometry.crs import projected_crs
from terrain_recon.geometry.transform import Transform, wrap_angle
from terrain_recon.messages.inputs import PoseInput
from terrain_recon.messages.types import Fix, FrameLinks, ImuReading, NavigationMessage, PoseReading, StampedPose
from terrain_recon.navigation.imu_buffer import ImuBuffer
from terrain_recon.navigation.poses.clocks import Clocks, ZeroStamps
from terrain_recon.navigation.poses.conflict import ConflictWatch
from terrain_recon.navigation.poses.course import CourseState
from terrain_recon.navigation.poses.from_file import FilePoses
from terrain_recon.navigation.poses.geodesy import UtmZone
from terrain_recon.navigation.poses.history import History, HistoryState
from terrain_recon.navigation.poses.missing import MissingPoses
from terrain_recon.navigation.poses.sources import GnssSource, PoseSource, Source
from terrain_recon.navigation.sample import Placement, PoseSample, Unplaced, corrected_pose
from terrain_recon.navigation.tf.mounting import Mounting
from terrain_recon.navigation.tf.poses import TfPoses
from terrain_recon.navigation.tf.tree import MAX_FRAMES, WORLD_FRAMES, FrameRoute, FrameTree, StaticLink, is_named
from terrain_recon.runtime.state_codec import decode, encode

_MAX_WARNINGS = 200


@dataclasses.dataclass
class NavigatorState:
    """What a resumed run needs of the given poses and of TF."""

    history: HistoryState
    links: dict[str, StaticLink]  # by child frame
    epsg: int | None = None  # of the UTM zone, where GNSS gives the poses
    course: CourseState = dataclasses.field(default_factory=CourseState)


class Navigator:
    """Checks, corrects and keeps the vehicle's poses.

    Poses are held back until the heading bias is known, and for a few seconds after that, to correct them with
    hindsight. Without `retroactive` each is given at once and the bias eases in.
    `watch` sees each sample as it becomes final. Without `gives_poses`, those of a `trajectory` only place frames.
    """

    def __init__(
        self,
        settings: Settings,
        pose: PoseInput,
        warn: Callable[[str], None],
        trajectory: Sequence[StampedPose] = (),
        retroactive: bool = True,
        watch: Callable[[PoseSample], None] | None = None,
        gives_poses: bool = True,
    ) -> None:
        self._settings = settings
        self._input = pose
        self._warn_user = warn
        self._watch = watch
        self._warned: set[str] = set()
        self._zero_stamps = ZeroStamps(self._warn)
        self._tree = FrameTree(settings.mounts)
        self._mounting = Mounting(self._tree, self._warn)
        aided = pose.imu is not None and settings.corrects_position
        self.imu = ImuBuffer(self._tree, self._warn) if aided else None
        self.has_poses = True
        self._crs = projected_crs(settings.crs) if settings.crs else None
        if self._crs and (pose.kind in ("gnss", "none") or settings.origin != "source"):
            raise SettingsError("crs is for poses that are already projected, and kept so by origin: source; unset it.")
        self._clocks = Clocks(settings.pose.time_offset, self._warn)
        self._conflict = ConflictWatch()
        skips_attitudes = settings.corrects_position and not settings.topics.pose
        self._tf_poses = TfPoses(self._tree, self._warn, skips_attitudes) if pose.kind == "tf" else None
        source = GnssSource if pose.kind == "gnss" else PoseSource
        self._source: Source = source(self._tree, pose.imu is not None, self._warn)
        heading = settings.heading
        if (pose.kind == "trajectory" or settings.pose.trajectory) and heading.correction == "auto":
            heading = dataclasses.replace(heading, correction="never")  # they were given as the better poses
        self._history = History(heading, settings.origin == "first_pose", retroactive, self._warn)
        self._missing = MissingPoses(pose.topic, self._history, self._source.skipped, self._clocks)
        self._fixed: Transform | None = None
        self._file: FilePoses | None = None
        if pose.kind == "fixed":
            row = settings.pose.fixed or (0.0,) * 6
            self._fixed = self._history.fix(Transform.from_euler(row[:3], *row[3:]))
        elif pose.kind == "none":
            self.go_without_poses()
        elif pose.kind == "trajectory" and isinstance(self._source, PoseSource):
            self._file = FilePoses(trajectory, self._source, self._history, self._take, whole=gives_poses)

    @property
    def settled(self) -> bool:
        """Whether the poses are final. Until then, later poses may revise the heading of earlier ones."""
        return self._history.settled

    @property
    def heading_bias(self) -> float:
        """The bias that is being taken off the sensed heading, in radians."""
        corrector = self._history.corrector
        return corrector.learner.bias if corrector.active else 0.0

    @property
    def restarts(self) -> int:
        """The number of times that the stamps went backwards."""
        return self._history.restarts

    @property
    def latest(self) -> StampedPose | None:
        """The newest of the given poses, with its heading corrected."""
        samples = self._history.track.values
        return self._history.in_map(samples[-1]) if samples else None

    @property
    def latest_with_sensed(self) -> tuple[StampedPose, Transform] | None:
        """The newest of the given poses, both with and without its heading corrected."""
        if not (samples := self._history.track.values[-1:]):
            return None
        sensed = dataclasses.replace(samples[0], correction=0.0)
        return self._history.in_map(samples[0]), self._history.in_map(sensed).pose

    @property
    def frame_id(self) -> str:
        """The name of the frame of the given poses."""
        return "first_pose" if self._history.from_first_pose else self._source.frame or self._history.frame or "map"

    @property
    def body_frame(self) -> str:
        return self._source.body

    @property
    def crs(self) -> str | None:
        """The coordinate reference system of the given poses, if they are georeferenced."""
        zone = self._source.zone if isinstance(self._source, GnssSource) else None
        return f"EPSG:{zone.epsg}" if zone and not self._history.from_first_pose else self._crs

    @property
    def problems(self) -> dict[str, str]:
        """The text of each problem with the poses or their clock, by the code of its cause."""
        found = {"poses_conflict": self._conflict.problem, "clocks": self._clocks.problem}
        return {cause: text for cause, text in found.items() if text}

    def add(self, topic: str, message: NavigationMessage, received: int | None = None) -> Iterator[StampedPose]:
        """Take in a message, and return the poses that became final. `received` is its time of arrival."""
        stamp = None
        if isinstance(message, FrameLinks):
            for link in message.links:
                self._tree.add(link, message.static)
                if self._tf_poses and not self._tree.is_overfull:
                    self._conflict.add_link(link)
            if self._tree.is_overfull:
                self._warn(f"TF has more than the limit of {MAX_FRAMES:,} frames; the later ones are left out.")
            if self._tf_poses and not message.static and message.links:
                self._add_poses(self._tf_poses.add(message.links))
                stamp = min(link.stamp for link in message.links)
        elif isinstance(message, ImuReading):
            if topic == self._input.imu:
                self._source.imu.add(message)
                self._source.imu.attitudes.keep(self._history.span)
                if self.imu:
                    self.imu.add(message, self._history.span)
        elif topic == self._input.topic:
            for reading in self._zero_stamps.mended(topic, message, received):
                stamp = reading.stamp
                self._add_reading(reading)
        if stamp is not None and received is not None:
            self._clocks.note_pose(stamp, received)
        self._take(self._source.release())
        return self._final_poses()

    def go_without_poses(self) -> None:
        """Keep the body at the origin from now on, so that the odometry finds all of its motion."""
        self.has_poses = False
        self._tf_poses = None
        self._mounting.is_quiet = True
        self._history.check_frame("map", self._settings.closes_loops)
        self._history.fix(Transform.identity())

    def is_without_tf_poses(self, frame: str) -> bool:
        """Tell whether poses are expected from TF, but nothing there places the vehicle."""
        if self._tf_poses is None or self._history.frame not in ("", "map") or self._history.count:
            return False
        return not self._tf_poses.has_body() and not is_named(self._tree.ancestry(frame)[-1], WORLD_FRAMES)

    def settle(self) -> None:
        """Stop waiting for the heading bias. One that shows later eases in."""
        self._history.settle()

    def finish(self) -> Iterator[StampedPose]:
        """Return all the poses that were held back, because the input has ended."""
        self._flush()
        self.settle()
        return self._final_poses(ended=True)

    def align(self, topic: str, stamp: int, received: int) -> int | Unplaced:
        """Return the stamp to locate a frame by. A missing one is mended, and one on another clock is refused."""
        return stamp if self._fixed or not self.has_poses else self._clocks.align(topic, stamp, received)

    def locate(self, frame: str, stamp: int, force: bool = False) -> Placement | Unplaced:
        """Return where `frame` and the body were at `stamp`. With `force`, nothing more is waited for."""
        poses = self._body_at(frame, stamp, force)
        if isinstance(poses, Unplaced):
            return poses
        body, sensed = poses
        if to_world := self._fixed_route_to_world(frame):
            # Such points were placed with the sensed pose, so they take the same correction as the body.
            return Placement(body @ sensed().inverse() @ to_world.at(stamp), body)
        return self._on_body(body, frame, stamp, force)

    def locate_without_pose(self, frame: str, stamp: int, force: bool = False) -> Placement | Unplaced:
        """Return where `frame` was on a body at the origin, for a stamp that the poses do not cover."""
        if self._fixed_route_to_world(frame):
            return Unplaced("no_pose", self.why_no_pose(stamp))
        return self._on_body(Transform.identity(), frame, stamp, force)

    def learn_from_odometry(self, heading_bias: float | None, imu_clock_offset: float) -> None:
        """Take in the bias of the heading that the scans show, if they do, and how late the IMU's stamps are."""
        self._history.corrector.learner.by_scans = heading_bias
        if self.imu:
            self.imu.clock_offset = imu_clock_offset

    def heading_correction(self, stamp: int) -> float:
        """Return the angle that has been taken off the sensed heading at a stamp."""
        track = self._history.track
        return track.values[track.around(stamp)[0]].correction if track else 0.0

    def why_no_pose(self, stamp: int) -> str:
        """Return what the user should check when a frame with this stamp has no pose."""
        return self._missing.explain(stamp)

    def has_parent(self, frame: str) -> bool:
        return self._tree.link(frame) is not None

    def root_link(self) -> tuple[str, Transform]:
        """Return the frame at the top of the vehicle's TF tree, and its pose on the body."""
        body = min(self._mounting.assumed.copy(), default="") or self.body_frame
        root = self._tree.ancestry(body)[-1]
        return root, self._tree.mount(body, root) or Transform.identity()

    def mounts_on(self, frame: str, names: re.Pattern[str]) -> dict[str, Transform]:
        """Return the pose in `frame` of each frame whose name matches, if it is carried by the same rigid body."""
        routes = {name: self._tree.route(frame, name) for name in self._tree.frames if names.search(name)}
        carried = {name: route for name, route in routes.items() if route and all(up.fixed for up in route.from_target)}
        return {name: route.at(2**63) for name, route in carried.items()}

    def antenna(self, frame: str) -> tuple[float, ...]:
        """Return where a receiver sits in the body's frame, which is at its origin unless TF says otherwise."""
        mount = self._tree.mount(self._source.body, frame)
        return tuple(mount.translation.tolist()) if mount else (0.0, 0.0, 0.0)

    def report(self) -> dict[str, Any]:
        corrector = self._history.corrector
        learner = corrector.learner
        return {
            "heading_bias_deg": _degrees(self.heading_bias),
            "heading": {
                "corrected": corrector.active and learner.bias != 0,
                "measured_bias_deg": None if learner.measured is None else _degrees(learner.measured),
                "trouble": learner.trouble or None,
            },
            "poses": {
                "source": self._input.kind if self.has_poses else "none",
                "used": self._history.count,
                "skipped": {reason: count for reason, count in self._source.skipped.items() if count},
                "jumps": self._source.gate.jumps,
                "restarts": self.restarts,
            },
        }

    def state(self) -> dict[str, Any]:
        """Return an encoded `NavigatorState`."""
        state = NavigatorState(self._history.state(), self._tree.static_links())
        if isinstance(self._source, GnssSource):
            state.epsg = self._source.zone.epsg if self._source.zone else None
            state.course = self._source.course.state
        return encode(state)

    def restore(self, stored: dict[str, Any]) -> None:
        """Go on from `state()`. Raises MapError, here or at the first pose, if the map is in another frame."""
        if not stored:
            return
        state = decode(NavigatorState, stored)
        self._history.restore(state.history)
        self._history.check_frame(self._source.frame, self._settings.closes_loops)
        self._tree.add_static_links(state.links)
        if isinstance(self._source, GnssSource) and state.epsg:
            self._source.zone = UtmZone(state.epsg)
            self._source.course.state = state.course

    def _warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(text)
            self._warn_user(text)

    def _add_reading(self, message: PoseReading | Fix) -> None:
        if isinstance(message, PoseReading):
            self._add_poses([message])
        elif isinstance(self._source, GnssSource):
            self._source.add(message)

    def _add_poses(self, readings: list[PoseReading]) -> None:
        if isinstance(self._source, PoseSource):
            for reading in readings:
                self._source.add(reading)
                self._conflict.add_pose(reading, self._input.topic or "/tf")

    def _flush(self, until: int | None = None) -> None:
        if self._tf_poses:
            self._add_poses(self._tf_poses.flush())
        self._take(self._source.flush(until))

    def _take(self, samples: list[PoseSample]) -> None:
        source = self._source
        if samples:
            self._history.check_frame(source.frame, self._settings.closes_loops)
            self._missing.note_good_pose()
        for sample in samples:
            self._history.add(sample, from_course=isinstance(source, GnssSource) and source.uses_course)

    def _final_poses(self, ended: bool = False) -> Iterator[StampedPose]:
        samples = self._history.take_final(ended)
        if self._watch:
            for sample in samples:
                self._watch(sample)
        return map(self._history.in_map, samples)  # This is lazy, as a trajectory gives millions at once.

    def _fixed_route_to_world(self, frame: str) -> FrameRoute | None:
        """Return the route from a frame to that of the poses, if it stands still in the world and not on the body."""
        to_body = self._tree.route(self._source.body, frame)
        if not self.has_poses or (to_body and to_body.is_fixed):
            return None
        to_world = self._tree.route(self._source.frame or "map", frame)
        return to_world if to_world and to_world.is_fixed else None

    def _on_body(self, body: Transform, frame: str, stamp: int, force: bool) -> Placement | Unplaced:
        mount = self._mounting.find(self._source.body, frame, stamp, force, nameless=not self._source.child_frame)
        return mount if isinstance(mount, Unplaced) else Placement(body @ mount, body)

    def _body_at(self, frame: str, stamp: int, force: bool) -> tuple[Transform, Callable[[], Transform]] | Unplaced:
        """Return given_from_body at a stamp, and a function for the same pose before heading correction."""
        if not self.has_poses:
            return Transform.identity(), Transform.identity
        if (fixed := self._fixed or (self._static_pose(frame) if force else None)) is not None:
            return self._history.origin @ fixed, lambda: fixed
        if self._file:
            self._file.cover(stamp)
        track = self._history.track
        moment = track.at(stamp) if len(track) > 1 and stamp <= track.stamps[-1] else None
        # Long before all the poses, it may be the first frame of a recording that is played again.
        if moment is None and not (len(track) > 1 and track.stamps[0] < stamp < track.stamps[-1]):
            if not force and not self._file:
                return Unplaced("no_pose", self.why_no_pose(stamp), may_wait=True)
            self._flush(stamp)
            moment = track.at(stamp)
        if moment is None:
            return Unplaced("no_pose", self.why_no_pose(stamp))
        position, quaternion, lever, correction, sparse = moment
        attitude = (self._source.attitude(stamp) if sparse else None) or quaternion
        body = self._history.origin @ corrected_pose(position, attitude, lever, correction)
        return body, lambda: corrected_pose(position, attitude, lever, 0.0)

    def _static_pose(self, frame: str) -> Transform | None:
        """Return the body's pose if TF is all there is and none of it moves."""
        if not self._tf_poses or self._tree.moving_frames:
            return None
        world = self._tree.ancestry(frame)[-1]
        if not is_named(world, WORLD_FRAMES):
            return None
        self._source.frame = world
        return self._history.fix(self._tree.mount(world, self._source.body) or Transform.identity())


def _degrees(angle: float) -> float:
    """Return an angle in degrees, for the report. Adding zero turns -0.0 into 0.0."""
    return round(math.degrees(wrap_angle(angle)), 3) + 0.0
