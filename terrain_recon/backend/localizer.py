"""The back end for localising in a stored map. It gathers what the vehicle sees, and has `MapTracker` place that."""

import math
from collections import deque
from concurrent import futures
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyproj

from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.backend.cloud_sampling import is_near, sample_points
from terrain_recon.backend.gnss import LocatedFix
from terrain_recon.backend.map_tracking import Hint, MapPlacement, MapTracker, Observation
from terrain_recon.backend.odometry_noise import Travel
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.sensors.frames import PosedFrame

_TRACKING_PERIOD_S = 0.5  # of stamps, between two matches
_DOUBTING_PERIOD_S = 0.2  # after a match that contradicted the map
_TRACKING_SAMPLES = 3
_TRACKING_POINTS = 6000
_SEARCH_PERIOD_S = 3.0  # between two searches, unless the vehicle has moved by the next distance
_SEARCH_SPACING_M = 2.0
_SEARCH_SAMPLES = 24  # They stand for about as much of the way as a keyframe cloud does.
_SEARCH_LENGTH_M = 12.0
_SEARCH_POINTS = 60_000
_POINTS_A_SAMPLE = 12_000
_FIX_REACH_SIGMAS = 3.0
_LEAST_FIX_REACH_M = 10.0


class _Sample(NamedTuple):
    stamp: int
    pose: Transform  # of the vehicle, in the local frame
    points: Doubles  # in the local frame, in random order


class Localizer:
    """Call `begin_frame` and `add_frame` as for `Backend`, and then read `placement`. Use it from one thread."""

    def __init__(self, stored: Atlas, crs: str | None) -> None:
        self.waits = True  # If not, matching runs on another thread, and its result holds from the next frame on.
        self.placement = MapPlacement()
        self.tracker = MapTracker(stored)
        self._crs = crs
        self._to_map = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True) if crs else None
        self._thread = futures.ThreadPoolExecutor(1, "localizer")
        self._job: futures.Future[MapPlacement] | None = None
        self._is_job_outdated = False
        self._samples: deque[_Sample] = deque(maxlen=_SEARCH_SAMPLES)
        self._travel = Travel()  # since the last observation
        self._last_observed: _Sample | None = None  # The newest sample of the last observation.
        self._are_poses_in_map = False
        self._was_lost_by_odometry = False
        self._is_broken = False
        self._users_pose: Transform | None = None  # It waits for the next frame, which ties it to the local frame.
        self._users_hint: Hint | None = None
        self._gnss_hint: Hint | None = None

    def suggest(self, map_from_body: Transform) -> None:
        """Take a user's word for the vehicle's x, y and heading. It is lost until that has been checked."""
        self._users_pose = map_from_body
        self._lose()

    def begin_frame(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        self._are_poses_in_map = bool(self._crs) and reference.crs == self._crs

    def add_frame(self, estimate: OdometryEstimate) -> None:
        self._take_result()
        self._notice_breaks(estimate)
        self._travel.add_frame(estimate, 0.0)
        self._take_hints(estimate)
        is_due = self._job is None and self._is_due(StampedPose(estimate.frame.frame.stamp, estimate.mid_sweep_pose))
        self._sample(estimate, is_due)
        if is_due:
            observation = self._take_observation()
            if self.waits:
                self._adopt(self.tracker.update(self.placement, observation))
            else:
                self._job = self._thread.submit(self.tracker.update, self.placement, observation)

    def close(self) -> None:
        """Wait until the map is no longer being read."""
        self._thread.shutdown()

    def _lose(self) -> None:
        """Give up the placement, and seek the vehicle with the next frame."""
        self.placement = replace(self.placement, is_found=False)
        self._is_job_outdated = self._job is not None
        self._last_observed = None

    def _take_result(self) -> None:
        if (job := self._job) and job.done():
            is_outdated = self._is_job_outdated
            self._job = None
            self._is_job_outdated = False
            if not is_outdated:
                self._adopt(job.result())

    def _adopt(self, placement: MapPlacement) -> None:
        if self.placement.is_found and not placement.is_found:
            # The older samples may show the place that the vehicle was taken from.
            self._samples = deque(list(self._samples)[-1:], _SEARCH_SAMPLES)
            self._last_observed = None
        if placement.is_found:
            self._users_hint = None
        self.placement = placement

    def _notice_breaks(self, estimate: OdometryEstimate) -> None:
        """A scan that does not fit those before it is checked at once. After a restart, the vehicle may be anywhere."""
        if estimate.restarted or (estimate.lost and not self._was_lost_by_odometry):
            self._samples.clear()
            self._last_observed = None
            self._is_broken = True
        if estimate.restarted:
            self._users_hint = None
            self._gnss_hint = None
            self._lose()
        self._was_lost_by_odometry = estimate.lost

    def _take_hints(self, estimate: OdometryEstimate) -> None:
        body = estimate.frame.body
        frame = estimate.frame.frame
        if self._users_pose:
            x, y, _ = self._users_pose.translation
            self._users_hint = Hint(self._moving(body, x, y, self._users_pose.yaw))
            self._users_pose = None
        if self._are_poses_in_map:
            self._gnss_hint = Hint(estimate.given_pose @ body.inverse())
        elif self._to_map and frame.fix and (fix := LocatedFix.of(frame.fix, body.apply(frame.antenna))):
            x, y = self._to_map.transform(fix.longitude, fix.latitude)
            if math.isfinite(x + y):
                reach = max(_FIX_REACH_SIGMAS * fix.sigma, _LEAST_FIX_REACH_M)
                self._gnss_hint = Hint(self._moving(body, x, y, body.yaw), reach, has_heading=False)

    def _moving(self, body: Transform, x: float, y: float, yaw: float) -> Transform:
        """Return the level map_from_local that puts the body at this place, and at the altitude that it has now."""
        turn = Transform.from_euler(np.zeros(3), yaw=yaw - body.yaw)
        altitude = self.placement.map_from_local.apply(body.translation)[2]
        return Transform(turn.rotation, np.array([x, y, altitude]) - turn.apply(body.translation))

    def _sample(self, estimate: OdometryEstimate, is_due: bool) -> None:
        """Keep the frame's points if the vehicle has moved, or if they are about to be matched."""
        stamp = estimate.frame.frame.stamp
        pose = estimate.mid_sweep_pose
        last = self._samples[-1] if self._samples else None
        if last and is_near(last.pose, pose) and not is_due:
            return
        self._samples.append(_Sample(stamp, pose, pose.apply(sample_points(estimate, _POINTS_A_SAMPLE, stamp))))
        while math.dist(self._samples[0].pose.translation, pose.translation) > _SEARCH_LENGTH_M:
            self._samples.popleft()

    def _is_due(self, now: StampedPose) -> bool:
        """Tell whether it is time for the next match or search."""
        if (last := self._last_observed) is None:
            return True
        seconds = abs(now.stamp - last.stamp) / SECOND
        if self.placement.is_found:
            return seconds >= (_DOUBTING_PERIOD_S if self.placement.doubts else _TRACKING_PERIOD_S)
        has_moved = math.dist(now.pose.translation, last.pose.translation) >= _SEARCH_SPACING_M
        return seconds >= (_TRACKING_PERIOD_S if has_moved else _SEARCH_PERIOD_S)

    def _take_observation(self) -> Observation:
        is_found = self.placement.is_found
        samples = list(self._samples)
        if is_found:  # Only what is new is matched, so that the old place cannot vouch for a vehicle that was moved.
            since = self._last_observed.stamp if self._last_observed else 0
            samples = [sample for sample in samples[-_TRACKING_SAMPLES:] if sample.stamp > since] or samples[-1:]
        share = (_TRACKING_POINTS if is_found else _SEARCH_POINTS) // len(samples)
        position = samples[-1].pose.translation
        points = np.concatenate([sample.points[:share] for sample in samples]) - position
        drift = np.diag(self._travel.variances_of_way())
        observation = Observation(position, points, drift, self._is_broken, self._users_hint or self._gnss_hint)
        self._last_observed = samples[-1]
        self._travel = Travel()
        self._is_broken = False
        return observation
