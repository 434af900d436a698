"""The first stage: gives each frame its pose in the local frame, with an uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.rotations import Doubles, is_tilted
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.cameras import Cameras, body_step
from terrain_recon.odometry.drift_correction import correct_drift
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.estimator import Estimator
from terrain_recon.odometry.kalman import TWIST
from terrain_recon.odometry.local_map import LocalMap, StoredLocalMap
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.quality import FrameQuality, QualityLog
from terrain_recon.odometry.scan import NO_POINTS, SampledScan, sample_scan
from terrain_recon.odometry.start import Hindsight, begin_track, restarted
from terrain_recon.odometry.sweep import SweepMotion, middle_of_sweep
from terrain_recon.odometry.track import Track
from terrain_recon.odometry.visual.feature_tracker import VisualMotion
from terrain_recon.runtime.state_codec import decode, encode
from terrain_recon.sensors.frames import Drop, HeightFrame, PosedFrame

_LOST_HINT = (
    "A scan fits nowhere on the map, and there are no poses to go by; check the sensor's view, or record odometry too."
)
_GAP_WARNING = "The poses have a gap, so the scans alone are tracked through it, and get no colours. {why}"


@dataclass(frozen=True)
class _Update:
    """What `commit` applies."""

    track: Track
    sweep: SweepMotion
    scan: SampledScan
    points: Doubles
    quality: FrameQuality
    hindsight: Hindsight | None
    travelled: float = 0.0
    clears_map: bool = True
    scan_sigma: float = math.inf  # m
    seen: VisualMotion | None = None


@dataclass(frozen=True)
class _TrackingLost(Drop):
    quality: FrameQuality


@dataclass(frozen=True)
class _OdometryState:
    track: Track | None = None
    local_map: StoredLocalMap = field(default_factory=StoredLocalMap)
    quality: QualityLog = field(default_factory=QualityLog)
    # A map of an earlier release has no track, but a correction. It holds for a drive that goes on from this pose, or
    # for any drive if there is none.
    correction: Transform = field(default_factory=Transform.identity)
    corrected_at: StampedPose | None = None


class Odometry:
    """Call `estimate` for each frame, and then `commit` its result unless mapping refuses it."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._warn = warn
        self._is_locked = _locked_axes(settings)
        self._warned: set[str] = set()
        self.last_frame: PosedFrame | None = None  # The last that was committed in this run, in the local frame.
        self._learnt: Hindsight | None = None
        self._hindsight: Hindsight | None = None
        self._track: Track | None = None
        self._track_in_gap: Track | None = None  # It goes on from `_track` while the given poses are missing.
        self._map = LocalMap()
        self._cameras = Cameras()
        self._quality = QualityLog()
        self._inherited: tuple[Transform, StampedPose | None] = (Transform.identity(), None)

    @property
    def local_from_given(self) -> Transform:
        """The transform from the given poses' frame to the local frame, at the vehicle."""
        if (track := self._track) is None:
            return self._inherited[0]
        return track.pose @ track.given.pose.inverse() if track.has_poses else Transform.identity()

    @property
    def is_initialized(self) -> bool:
        """Whether enough frames have come to know how the drive began."""
        return self._hindsight is None or self._hindsight.is_complete

    @property
    def hindsight(self) -> Hindsight | None:
        """What to begin a second pass over the first frames with, if that would place them noticeably better."""
        found = self._hindsight
        return found if found and found.matters else None

    @property
    def heading_bias(self) -> float | None:
        """The bias of the given heading that the scans show, in radians, once they have seen enough travel."""
        return self._track.course.heading_bias if self._track else None

    @property
    def covariance(self) -> Doubles:
        """The covariance of the last pose since its drive began: a translation and a rotation, in the local frame."""
        return self._quality.covariance

    @property
    def twist(self) -> tuple[Doubles, Doubles]:
        """The filter's linear and angular velocity at the last frame, and their covariance, in the body's axes."""
        if self._track is None:
            return np.zeros(6), np.zeros((6, 6))
        state = self._track.state
        to_body = np.zeros((6, 6))
        to_body[:3, :3] = to_body[3:, 3:] = state.pose.rotation.T
        return to_body @ state.twist, to_body @ state.covariance[TWIST, TWIST] @ to_body.T

    @property
    def trusts_gyro(self) -> bool:
        """Whether the gyro's readings may be taken as they are."""
        return self._track is not None and not self._track.imu.fault and not self._track.imu.repairs

    @property
    def imu_clock_offset(self) -> float:
        return self._track.imu.clock_offset if self._track else 0.0

    @property
    def problems(self) -> dict[str, str]:
        """What makes the map doubtful, by cause."""
        found = {"imu": self._track.imu.fault if self._track else "", "poses_conflict": self._quality.conflict}
        return {cause: text for cause, text in found.items() if text}

    def begin_with(self, hindsight: Hindsight | None) -> None:
        """The frames from which this was learnt will now be given again."""
        self._learnt = hindsight

    def begins_drive(self, frame: PosedFrame) -> bool:
        """Tell whether the track so far says nothing of this frame, as when a recording begins again."""
        if frame.aiding.missing_pose:
            return False
        if (track := self._track) is None or track.has_poses != frame.aiding.has_poses:
            return True
        return _is_another_drive(track.given, frame)

    def estimate(self, frame: PosedFrame) -> OdometryEstimate | Drop:
        """Find the pose of a frame that carries its given poses. This changes no state."""
        middle = middle_of_sweep(frame)
        scan = self._sample(frame)
        given_pose = frame.body
        if frame.aiding.missing_pose:
            if (update := self._bridge_gap(frame, middle, scan)) is None:
                return Drop("no_pose", frame.aiding.missing_pose)
            given_pose = self.local_from_given.inverse() @ update.track.pose
        elif self._track is None or self.begins_drive(frame):
            update = self._begin(frame, middle, scan)
            update = replace(update, seen=Cameras().track(frame))
        else:
            seen = self._cameras.track(frame)
            update = replace(self._follow(self._track, frame, middle, scan, seen), seen=seen)
        quality = update.quality
        if quality.lost and not quality.has_poses and not quality.restarted:
            return _TrackingLost("tracking_lost", _LOST_HINT, replace(quality, covariance=np.zeros((6, 6))))
        sensor = update.track.sensors.get(frame.frame.topic)
        return OdometryEstimate(
            frame=replace(update.sweep.place_frame(frame), beam_elevation=sensor.elevation if sensor else 0.0),
            given_pose=given_pose,
            mid_sweep_pose=update.track.pose,
            points=update.points,
            place_camera=lambda given, stamp: update.sweep.place(given, stamp or frame.frame.stamp),
            is_level_2d_scan=scan.is_2d,
            lost=quality.lost,
            restarted=quality.restarted,
            step_covariance=quality.covariance,
            map_distance=quality.distance,
            update=update,
        )

    def commit(self, estimate: OdometryEstimate) -> None:
        """Move on to this frame, so that the next one is registered to it."""
        update: _Update = estimate.update
        if update.clears_map and self._map.cells:
            self._map = LocalMap()
        if update.quality.restarted or not update.quality.lost:
            # The local map is in the filter's frame, so the points go in at the filter's pose.
            self._map.insert(update.points, update.track.state.pose, update.travelled)
        self._cameras.commit(estimate.frame.frame.topic, update.seen)
        if why := estimate.frame.aiding.missing_pose:
            self._track_in_gap = update.track
            self._warn_once("gap", _GAP_WARNING.format(why=why))
        else:
            self._track = update.track
            self._track_in_gap = None
        self.last_frame = estimate.frame
        self._hindsight = update.hindsight
        self._learnt = None
        self._inherited = (Transform.identity(), None)
        self._quality.add(replace(update.quality, distance=estimate.map_distance), self._warn)
        imu = update.track.imu
        for kind, text in (imu.repairs | {imu.fault: imu.fault}).items():
            if text and self.is_initialized:
                self._warn_once(kind, text)

    def count_drop(self, drop: Drop) -> None:
        """Enter a frame that `estimate` refused in the quality report."""
        if isinstance(drop, _TrackingLost):
            self._quality.add(drop.quality, self._warn)

    def report(self) -> dict[str, Any]:
        return self._quality.report()

    def explanation(self) -> str:
        """Return what last went badly, if anything has."""
        return " ".join(filter(None, (self.problems.get("imu"), self._quality.explanation)))

    def state(self) -> dict[str, Any]:
        return encode(_OdometryState(self._track, self._map.stored(), self._quality, *self._inherited))

    def restore(self, stored: dict[str, Any] | None) -> None:
        state = decode(_OdometryState, stored or {})
        self._track = state.track
        self._track_in_gap = None
        self._map = LocalMap(state.local_map)
        self._cameras = Cameras()
        self._quality = state.quality
        self._inherited = (state.correction, state.corrected_at)
        self._hindsight = None

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(text)

    def _sample(self, frame: PosedFrame) -> SampledScan:
        if self._is_locked.all() and isinstance(frame.frame.content, HeightFrame):
            return NO_POINTS  # Fusion compares it with the map's cells in any case.
        seconds = abs(frame.frame.stamp - self._track.given.stamp) / SECOND if self._track else math.inf
        return sample_scan(frame, self._settings.height_map, seconds)

    def _begin(self, frame: PosedFrame, middle: StampedPose, scan: SampledScan) -> _Update:
        local_from_given, corrected_at = self._inherited
        if corrected_at and _is_another_drive(corrected_at, frame):
            local_from_given = Transform.identity()
        may_level = self._settings.corrects_position and not is_tilted(local_from_given)
        learnt = self._learnt if self._learnt and self._learnt.frame.given.stamp == middle.stamp else None
        track, sweep, points, hindsight = begin_track(frame, middle, scan, local_from_given, may_level, learnt)
        quality = FrameQuality(frame.frame.stamp, track.pose.translation, track.has_poses, restarted=True)
        return _Update(track, sweep, scan, points, quality, hindsight)

    def _bridge_gap(self, frame: PosedFrame, middle: StampedPose, scan: SampledScan) -> _Update | None:
        """Track a frame in a gap of the given poses by its scan alone. Return None unless that fixes its pose.

        The track with poses waits meanwhile, and later takes the whole gap as one step. So whatever happens in the gap,
        accurate poses after it are still kept.
        """
        if self._track is None or not self.is_initialized:
            return None
        at_origin = StampedPose(self._track.given.stamp, Transform.identity())
        last = self._track_in_gap or replace(self._track, has_poses=False, given=at_origin)
        if not 0 <= middle.stamp - last.given.stamp < PARAMETERS.longest_coast * SECOND:
            return None
        update = self._follow(last, frame, middle, scan, None)
        return update if update.scan_sigma < PARAMETERS.loose_prior else None

    def _follow(
        self, last: Track, frame: PosedFrame, middle: StampedPose, scan: SampledScan, seen: VisualMotion | None
    ) -> _Update:
        """Find the pose of a frame that continues the track."""
        step = Estimator(last, self._map, frame, middle, scan, body_step(seen, frame, last)).run()
        track, covariance, travelled = correct_drift(last, step, frame, middle, scan, self._is_locked)
        patience = PARAMETERS.patience if last.has_poses else PARAMETERS.patience_without_poses
        gives_up = step.lost and abs(middle.stamp - last.last_tracked_stamp) > patience * SECOND
        if gives_up:
            track = restarted(track, middle.stamp)

        # Along an axis on which the given poses are kept, so is their motion during the sweep. That holds for the
        # frame that mapping gets; registration has used the filter's own deskewing.
        deskewing = (
            step.deskew_coefficients * (1 - track.agreement.gains) if track.has_poses else step.deskew_coefficients
        )
        sweep = SweepMotion(middle, track.pose, deskewing)
        # The first scan was deskewed without knowing the velocity. This one takes its place in the local map.
        was_skewed = track.knows_velocity and not last.knows_velocity and not track.has_poses and bool(frame.sweep)
        points = scan.in_body(sweep.place_frame(frame), track.pose) if was_skewed else step.points

        quality = FrameQuality(
            stamp=frame.frame.stamp,
            position=track.pose.translation,
            has_poses=track.has_poses,
            is_final=bool(self._is_locked.all()),
            lost=step.lost,
            restarted=gives_up,
            distance=step.fit.median_distance,
            scene_size=step.fit.arm if step.fit.has_overlap else math.inf,
            moved=math.dist(track.pose.translation, middle.pose.translation) if track.has_poses else 0.0,
            conflict_m=step.conflict_m,
            disagreement=track.agreement.disagreement(self._is_locked),
            covariance=covariance,
        )
        hindsight = self._hindsight
        if hindsight and not hindsight.is_complete:
            hindsight = hindsight.after(track, step.scan_sigma, is_restarted=gives_up)
        clears_map = gives_up or was_skewed
        return _Update(track, sweep, scan, points, quality, hindsight, travelled, clears_map, step.scan_sigma)


def _locked_axes(settings: Settings) -> NDArray[np.bool_]:
    """Return, for x, y, z, roll, pitch and yaw, whether the settings forbid correcting that axis."""
    if settings.corrects_position:
        return np.zeros(6, bool)
    corrects_altitude = settings.fusion.drift_correction and not settings.pose.trajectory
    return np.array([True, True, False, False, False, True]) if corrects_altitude else np.ones(6, bool)


def _is_another_drive(last: StampedPose, frame: PosedFrame) -> bool:
    pause, distance = PARAMETERS.new_drive
    has_paused = not -1 < (frame.frame.stamp - last.stamp) / SECOND < pause
    has_left = not frame.aiding.has_poses or math.dist(last.pose.translation, frame.body.translation) > distance
    return has_paused and has_left
