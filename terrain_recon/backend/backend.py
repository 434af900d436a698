"""The third stage. It cuts the drive into sessions and keyframes, and applies what is found for each to the map."""

import copy
import math
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.cloud_sampling import CloudSampler, SamplerState
from terrain_recon.backend.gnss import LocatedFix
from terrain_recon.backend.keyframe_processor import KeyframeData, KeyframeProcessor, ProcessorState
from terrain_recon.backend.odometry_noise import Travel
from terrain_recon.backend.pose_check import UNVERIFIED_PLACEMENT
from terrain_recon.backend.revisits import merge_revisited_submaps, retire_drifted_submaps
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.sensors.frames import PosedFrame

_KEYFRAME_LENGTH_M = 10.0
_RESULT_DELAY_S = 1.0  # of stamps, from the end of a keyframe until its result is applied
_SHORTEST_STRIDE_M = 0.5  # Shorter moves do not count as travel, so that jitter at rest does not add up.
_GAP_M = 15.0  # Across such a distance between two frames, the local frame may have slipped.
_JUMP_M = 5.0  # A pose that lies this much farther from the last than the top speed allows begins a new session.
_TOP_SPEED_M_S = 40.0
_LONGEST_PAUSE_S = 60.0  # After a longer pause, the vehicle may be anywhere.
_LONGEST_RESTART_S = 5.0  # A later run goes on with the same session only if its first frame follows so soon.
_FIX_SPACING_M = 2.0
_OLDEST_FIX_S = 1.0  # between a fix and its frame


class ReferenceFrame(NamedTuple):
    """The frame of the given poses."""

    name: str = "map"
    crs: str | None = None


@dataclass
class Session:
    """Where the present session has got to. Positions are the vehicle's, in the local frame."""

    frame: str  # The CRS of the given poses, or else the name of their frame.
    stamp: int  # of the last frame
    position: Doubles  # at the last frame
    last_stride: Doubles  # where travel was last counted
    frames: int = 0
    travel: Travel = field(default_factory=Travel)  # during the present keyframe
    fixes: list[LocatedFix] = field(default_factory=list)  # that the pose graph does not have yet
    last_fix: Doubles | None = None  # The antenna's position at the last fix that was kept.


@dataclass
class BackendState:
    """With the map's records, this is all that a resumed run needs."""

    session: Session | None = None
    sampler: SamplerState = field(default_factory=SamplerState)
    processor: ProcessorState = field(default_factory=ProcessorState)  # as it was before `pending`
    pending: KeyframeData | None = None  # A finished keyframe whose result has not been applied yet.


class Backend:
    """Call `begin_frame` before a frame is fused, and `add_frame` after. Both belong on the thread that fuses.

    A finished keyframe is processed on a thread of its own, while fusion goes on. Its result is applied a fixed time of
    the recording later, or when the next keyframe ends, and is waited for if need be. The map therefore does not depend
    on how fast that thread ran. A robot that drives by the map cannot wait, so without `waits` a late result is
    applied when it comes.
    """

    def __init__(
        self, settings: Settings, atlas: Atlas, warn: Callable[[str], None], state: BackendState | None = None
    ) -> None:
        """To resume, give the `state` that was stored with what the atlas now holds."""
        self.state = state or BackendState()
        self.waits = True
        self._settings = settings
        self._atlas = atlas
        self._warn = warn
        self._sampler = CloudSampler(atlas.records, self.state.sampler)
        self._processor = KeyframeProcessor(atlas, copy.deepcopy(self.state.processor), warn)
        self._job: futures.Future[None] | None = None
        self._has_added_frames = False  # in this run
        self._is_finished = True
        self.status = self._processor.refresh_status()
        origins = self._processor.pose_graph.nodes["origin"]
        self._keyframe_origin = origins[-1].copy() if len(origins) else np.zeros(3)
        if self.state.pending:
            self._keyframe_origin = self.state.pending.position

    def begin_frame(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        """Make the atlas's newest keyframe the one that this frame belongs to, and apply a result that is due."""
        pending = self.state.pending
        is_ready = self.waits or self._job is None or self._job.done()
        if pending and is_ready and abs(frame.frame.stamp - pending.stamp) >= _RESULT_DELAY_S * SECOND:
            self._apply_pending()
        if not len(self._atlas) and len(self._atlas.keyframes) == 1:
            self._processor.state.map_frame = reference.name
            self._processor.state.gnss.crs = reference.crs
            self._sync_from_processor()
        session = self.state.session
        if session is None or not self._continues(session, frame, reference):
            self._begin_session(frame, reference)
            return
        if not len(self._processor.pose_graph.nodes):  # The session was stored with no pose graph.
            self._processor.adopt_stored_session(self._atlas, session.position, self._settings.closes_loops)
            self._begin_keyframe(session, session.position)
            self._sync_from_processor()
        if math.dist(frame.body.translation, session.position) > _GAP_M and self._makes_keyframes:
            self._bridge_gap(session, frame.body.translation)

    def add_frame(self, estimate: OdometryEstimate) -> None:
        """Add a fused frame to the trajectory and the present keyframe."""
        frame = estimate.frame
        self._atlas.trajectory.append(StampedPose(frame.frame.stamp, frame.body), self._atlas.keyframe)
        self.follow(estimate)

    def follow(self, estimate: OdometryEstimate) -> None:
        """Add a frame to the present keyframe, whether it was fused or not, and end that if it is long enough."""
        session = self.state.session
        assert session is not None
        frame = estimate.frame
        self._keep_fix(session, frame)
        self._advance(session, estimate)
        if self._settings.closes_loops:
            self._sampler.add(estimate, self._keyframe_origin)
        if session.frames == 1 and len(self._processor.clouds):
            # A new session is searched for at once, so that a wrong one is hidden before it is ever shown.
            self._processor.search(self._take_keyframe_data(session))
            self._sync_from_processor()
        if session.travel.distance >= _KEYFRAME_LENGTH_M and self._makes_keyframes:
            self._end_keyframe(session, estimate.given_pose.translation)

    def finish(self) -> None:
        """Apply all that is known, because the input has ended. More frames may still come."""
        self._apply_pending()
        if self.state.session is None or self._is_finished:
            return
        self._is_finished = True
        self._processor.finish(self._take_keyframe_data(self.state.session))
        self._sync_from_processor()
        if self._processor.is_lost:
            self._warn(
                "This drive was not found in the stored map, and is left out of it. Its poses contradict the map "
                "or are in another frame, and no place that it saw fixes where it was. Drive at least 20 m past "
                "things that the map shows, or place it by hand with `terrain-recon merge --place`."
            )
        if self._processor.is_unverified:
            self._warn(f"This drive {UNVERIFIED_PLACEMENT}; start such a drive near distinctive objects, or use GNSS.")
        if self._settings.topics.gnss and not self.status.report.get("gnss", {}).get("georeferenced"):
            self._warn(
                f"The fixes on {self._settings.topics.gnss} did not georeference this drive: it takes fixes "
                "that agree with each other over some 10 m of driving, on the same clock as the sensors."
            )

    def lost_sessions(self, first_keyframe: int) -> list[list[int]]:
        """Return the keyframes of each session that is hidden in the atlas, and that reaches `first_keyframe`."""
        self.wait_until_idle()
        pose_graph = self._processor.pose_graph
        hidden = (k for k in self._atlas.keyframes.hidden if first_keyframe <= k <= pose_graph.newest)
        return [list(session) for session in sorted({tuple(pose_graph.session_of(k).tolist()) for k in hidden})]

    def wait_until_idle(self) -> None:
        """Wait until the processor's thread has stopped reading the map, and apply nothing."""
        if self._job:
            futures.wait([self._job])

    @property
    def _makes_keyframes(self) -> bool:
        return bool(self._settings.corrects_position or self._settings.topics.gnss)

    # Sessions

    def _continues(self, session: Session, frame: PosedFrame, reference: ReferenceFrame) -> bool:
        """Tell whether the session's local frame goes on into this frame, with no need to test that against the map."""
        if session.frame != (reference.crs or reference.name):
            return False
        if not self._has_added_frames:  # The robot's odometry may have been restarted too.
            return _could_follow(session, frame, _LONGEST_RESTART_S)
        is_near = math.dist(frame.body.translation, session.position) < _JUMP_M
        return is_near or _could_follow(session, frame, _LONGEST_PAUSE_S)

    def _begin_session(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        self._apply_pending()
        processor = self._processor
        last = self.state.session
        position = frame.body.translation
        name = reference.crs or reference.name
        correction = Transform.identity()
        searches = self._settings.closes_loops
        is_in_map_frame = not searches or name == (self.status.crs or self.status.map_frame)
        if last:
            processor.add_fixes(tuple(last.fixes))
            is_near = math.dist(position, last.position) < _JUMP_M or _could_follow(last, frame, _LONGEST_PAUSE_S)
            if last.frame == name and is_near and not processor.is_lost:
                # The vehicle may have gone on from the last session, so that one's correction is the best first guess.
                correction = self._atlas.keyframes.corrections[-1]
                is_in_map_frame = True
        self._atlas.retire_all()
        self._sampler.clear()
        self.state.sampler.last_poses.clear()
        processor.begin_session(self._atlas, position, correction, name, is_in_map_frame, searches)
        self.state.session = Session(name, frame.frame.stamp, position, position)
        self._keyframe_origin = position
        self._sync_from_processor()

    # Frames

    def _keep_fix(self, session: Session, frame: PosedFrame) -> None:
        fix = frame.frame.fix
        stamp = frame.frame.stamp
        if fix is None or not session.frames or abs(fix.stamp - stamp) >= _OLDEST_FIX_S * SECOND:
            return
        # The vehicle's last velocity carries the antenna from the frame's stamp to the fix's.
        period = max(stamp - session.stamp, SECOND // 100)
        travel = (frame.body.translation - session.position) * (fix.stamp - stamp) / period
        antenna = frame.body.apply(frame.frame.antenna) + travel
        is_apart = session.last_fix is None or math.dist(session.last_fix, antenna) >= _FIX_SPACING_M
        if is_apart and (located := LocatedFix.of(fix, antenna)):
            session.fixes.append(located)
            session.last_fix = antenna

    def _advance(self, session: Session, estimate: OdometryEstimate) -> None:
        session.stamp = estimate.frame.frame.stamp
        session.position = estimate.frame.body.translation
        session.frames += 1
        stride = math.dist(session.position, session.last_stride)
        if stride >= _SHORTEST_STRIDE_M:
            session.last_stride = session.position
        else:
            stride = 0.0
        session.travel.add_frame(estimate, stride)
        self._has_added_frames = True
        self._is_finished = False

    # Keyframes

    def _take_keyframe_data(self, session: Session) -> KeyframeData:
        """Return the present keyframe as far as it has got, and hand over its fixes."""
        points = np.frombuffer(self._sampler.packed_points(), np.uint8)
        data = KeyframeData(session.stamp, session.position, points, tuple(session.fixes), copy.copy(session.travel))
        session.fixes = []
        return data

    def _end_keyframe(self, session: Session, prior_position: Doubles) -> None:
        """Begin the next keyframe, and start processing the one that has ended."""
        self._apply_pending()
        settings = self._settings
        data = self._take_keyframe_data(session)
        if self.status.crs == session.frame and settings.corrects_position and not settings.topics.gnss:
            data = replace(data, prior_position=prior_position)
        self._begin_keyframe(session, session.position)
        self.state.pending = data
        thread = futures.ThreadPoolExecutor(1, "backend")
        self._job = thread.submit(self._processor.process, data)
        thread.shutdown(wait=False)

    def _bridge_gap(self, session: Session, position: Doubles) -> None:
        """Frames are missing, so what is seen next must share no submap and no keyframe with what came before."""
        self._apply_pending()
        self._atlas.retire_all()
        self._processor.search(self._take_keyframe_data(session))
        session.travel.add_gap(math.dist(position, session.position))
        self._processor.begin_keyframe(position, session.travel)
        self._begin_keyframe(session, position)
        session.position = position
        session.last_stride = position
        self._apply_result()

    def _begin_keyframe(self, session: Session, origin: Doubles) -> None:
        """Give the atlas a keyframe that is placed like the one before it, until a result moves it."""
        keyframes = self._atlas.keyframes
        self._atlas.add_keyframe(keyframes.corrections[-1], hidden=self._atlas.keyframe in keyframes.hidden)
        self._sampler.clear()
        self._keyframe_origin = origin
        session.travel = Travel()

    # Results

    def _apply_pending(self) -> None:
        """Wait for the pending keyframe's result, if there is one, and apply it."""
        if self.state.pending is None:
            return
        try:
            if self._job:
                self._job.result()
            else:  # The map was saved, and then resumed, while this keyframe was being processed.
                self._processor.process(self.state.pending)
        finally:
            if self._job is None or self._job.done():
                self._job = None
                self.state.pending = None
                self._apply_result()

    def _apply_result(self) -> None:
        pose_graph = self._processor.pose_graph
        # Merging needs the new corrections in the atlas, and then changes the pose graph itself. So the pose graph is
        # applied here, and once more by `_sync_from_processor`.
        pose_graph.apply_corrections(self._atlas)
        retire_drifted_submaps(self._atlas, pose_graph)
        merge_revisited_submaps(self._atlas, pose_graph, self._processor.clouds)
        self._sync_from_processor()

    def _sync_from_processor(self) -> None:
        """Bring the atlas, the state that is saved and the status up to date with the processor, which is idle."""
        processor = self._processor
        processor.pose_graph.apply_corrections(self._atlas)
        self.status = processor.refresh_status()
        self.state.processor = copy.deepcopy(processor.state)
        while processor.warnings:
            self._warn(processor.warnings.pop(0))


def _could_follow(session: Session, frame: PosedFrame, longest_pause: float) -> bool:
    """Tell whether a frame comes within so many seconds of a session's last one, at a place that could be reached."""
    seconds = (frame.frame.stamp - session.stamp) / SECOND
    jump = math.dist(frame.body.translation, session.position)
    return -1 < seconds < longest_pause and jump < _JUMP_M + _TOP_SPEED_M_S * abs(seconds)


@dataclass(frozen=True)
class PausedBackend:
    """The back end for frames that are not fused. It keeps the vehicle placed, and leaves the trajectory alone."""

    backend: Backend

    def begin_frame(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        self.backend.begin_frame(frame, reference)

    def add_frame(self, estimate: OdometryEstimate) -> None:
        self.backend.follow(estimate)
