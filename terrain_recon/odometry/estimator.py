"""One step of the Kalman filter: predict, register the scan, and weigh all that measured the motion."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from terrain_recon.geometry.rotations import UP, Doubles, is_tilted, norm, pose_difference, so3_log
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, StampedPose
from terrain_recon.odometry.kalman import (
    FilterState,
    StepMeasurement,
    update_with_pose,
    update_with_step,
    update_with_vertical,
)
from terrain_recon.odometry.local_map import LocalMap
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.prediction import ImuReadings, predict
from terrain_recon.odometry.registration import LEVEL_AXES, PoseMeasurement, Registration, ScanFit
from terrain_recon.odometry.scan import SampledScan
from terrain_recon.odometry.search import find_pose, rests_on_strays
from terrain_recon.odometry.sweep import SweepMotion, deskew_coefficients
from terrain_recon.odometry.track import LearntNoise, SensorHistory, Track
from terrain_recon.sensors.frames import PosedFrame

_UNKNOWN = 100.0  # m²; a variance that takes a direction out of a measurement
_NO_CLIMB = 1e-6  # m; a measured altitude is never so steady
_JUMP_TIME = 1.5  # s within which a leap of the given poses is judged by the velocity


@dataclass(frozen=True)
class FilterStep:
    """What the filter made of one frame."""

    state: FilterState
    noise: LearntNoise
    deskew_coefficients: Doubles  # what the given poses miss of the motion during the sweep, as `SweepMotion` takes it
    points: Doubles  # the scan's, deskewed, in the body's frame
    fit: ScanFit
    saw_features: bool  # A camera measured the step, and well enough to check the given poses.
    scan_measurement: PoseMeasurement | None = None  # what was taken from the scan
    lost: bool = False
    conflict_m: float = 0.0  # m by which the scan contradicts the given step, where nothing can say which is right

    @cached_property
    def scan_sigma(self) -> float:
        """The standard deviation of the horizontal position by the scan alone. It is a metre where that is open."""
        information = self.scan_measurement.information if self.scan_measurement else np.zeros((6, 6))
        return float(np.sqrt(np.linalg.inv(information + np.eye(6)).diagonal()[:2].max()))


class Estimator:
    """Takes the filter from the last frame to this one. It changes neither the track nor the local map."""

    def __init__(
        self,
        track: Track,
        local_map: LocalMap,
        frame: PosedFrame,
        middle: StampedPose,
        scan: SampledScan,
        visual: StepMeasurement | None,
    ) -> None:
        self._track = track
        self._map = local_map
        self._frame = frame
        self._middle = middle
        self._scan = scan
        self._visual = visual
        self._sensor = track.sensors.get(frame.frame.topic) or SensorHistory(track.state.pose)
        self._seconds = min(abs(middle.stamp - track.given.stamp) / SECOND, PARAMETERS.new_drive[0])
        self._imu = track.imu.readings(frame.aiding.imu, middle.stamp, self._seconds)
        if self._imu and self._seconds > PARAMETERS.longest_coast:
            # Over a long gap, accelerometers drift by more than a scan can be searched for, so only the gyro is used.
            self._imu = replace(self._imu, forces=None)
        # Whether the prediction rests on an IMU with accelerometers, which has been checked against the other sensors.
        self._is_inertial = self._imu is not None and self._imu.forces is not None and track.imu.is_verified
        self._given_step = track.given.pose.inverse() @ middle.pose
        self._nominal = _nominal_step_variances(self._given_step, middle.pose)

    def run(self) -> FilterStep:
        """Return the state at this frame."""
        # 1. Predict by the IMU, or by constant velocity.
        predicted = self._predict(self._imu)

        # 2. The steps that a camera and the given poses measured turn that into a guess of the pose.
        given = self._given_measurement(predicted)
        steps = [step for step in (self._visual, given) if step]
        prior = predicted
        for step in steps:  # A motion model never overrules a sensor, so it is widened where one contradicts it.
            prior = prior.inflated_for(step.innovation(prior), step.expected_variances(prior), self._seconds)
        guess = _with_steps(prior, steps)

        # 3. Deskew the scan, and register it from that guess.
        deskewing = self._deskew_coefficients(guess)
        points = self._deskewed(deskewing)
        registration = Registration(self._map, self._scan, points)
        fit = self._register(registration, guess, predicted, is_sensed=bool(steps))
        if uses_foliage := registration.needs_foliage(fit):
            registration = Registration(self._map, self._scan, points, uses_foliage=True)
            fit = self._register(registration, guess, predicted, is_sensed=bool(steps))
        is_changed_world = False
        if self._scan.is_height_map:
            fit, is_changed_world = self._without_sliding(fit, guess, points)
        unregistered = FilterStep(guess, self._track.noise, deskewing, points, fit, _is_precise(self._visual))
        if self._scan.is_stereo:
            return replace(unregistered, noise=self._learnt_noise(predicted, guess, given))
        if is_changed_world or self._is_lost(fit):
            return replace(unregistered, lost=True)

        # 4. Update the prior with the scan and the steps together.
        measurement, conflict_m = self._scan_measurement(fit, guess, predicted, given)
        state = self._updated(prior, measurement, steps)

        # 5. If that shows another velocity than the scan was deskewed with, deskew it and update once more.
        final_deskewing = self._deskew_coefficients(state)
        half_sweep = float(np.ptp(list(self._frame.sweep or [0.0]))) / 2
        distortion_m = registration.size_of(final_deskewing[0] - deskewing[0]) * half_sweep
        if distortion_m > PARAMETERS.converged and self._track.knows_velocity:
            points = self._deskewed(final_deskewing)
            fit = Registration(self._map, self._scan, points, uses_foliage=uses_foliage).refine(fit)
            measurement, conflict_m = self._scan_measurement(fit, guess, predicted, given)
            state = self._updated(prior, measurement, steps)
        return replace(
            unregistered,
            state=state,
            noise=self._learnt_noise(predicted, state, given),
            deskew_coefficients=final_deskewing,
            points=points,
            fit=fit,
            scan_measurement=measurement,
            conflict_m=conflict_m,
        )

    def _predict(self, imu: ImuReadings | None) -> FilterState:
        map_tilt = 0.0  # Without an IMU, the attitude's own noise covers it.
        if imu:
            map_tilt = PARAMETERS.lidar_map_tilt if self._scan.is_lidar else PARAMETERS.least_drift[1]
        state = predict(self._track.state, self._seconds, imu, self._track.noise.accelerations, map_tilt)
        window = self._frame.aiding.imu
        if window is None or window.up is None or not self._track.imu.is_usable or not self._seconds:
            return state
        return update_with_vertical(state, window.up, PARAMETERS.attitude_sigma / min(self._seconds, 1.0) ** 0.5)

    def _given_measurement(self, predicted: FilterState) -> StepMeasurement | None:
        """Return the step of the given poses, unless there are none or they have leapt as no moving vehicle can."""
        if not self._track.has_poses:
            return None
        scaled = Transform(self._given_step.rotation, self._track.course.scale * self._given_step.translation)
        step = StepMeasurement(scaled, np.diag(self._nominal + self._track.noise.steps))
        coasted = norm(predicted.pose.translation - predicted.previous_pose.translation)
        leap = norm(step.innovation(predicted)[:3])
        least = PARAMETERS.jump[0] + PARAMETERS.gate * float(np.sqrt(predicted.step_covariance[0, 0]))
        is_moving = 0 < self._seconds < _JUMP_TIME and coasted > 2 * PARAMETERS.idle_speed * self._seconds
        # The longer step is the suspect: after a leap that was followed, it is the velocity that is wrong.
        has_leapt = is_moving and least < leap < PARAMETERS.jump[1] and norm(step.step.translation) > coasted
        return None if has_leapt else step

    def _deskew_coefficients(self, state: FilterState) -> Doubles:
        """Return the motion during the sweep that the given poses miss, along the axes on which they are poor."""
        track = self._track
        imu = self._imu if track.imu.is_verified else None
        if not track.has_poses or (self._is_inertial and track.knows_velocity):
            return deskew_coefficients(self._frame, self._middle, state, imu)
        # This is each axis's share of the motion that is taken from the filter. It grows with the given steps' proven
        # noise. A gyro gives all of the rotation, and planar poses give no roll or pitch.
        shares = track.noise.steps / (track.noise.steps + self._nominal)
        if imu:
            shares[3:] = 1.0
        elif not is_tilted(self._middle.pose):
            shares[3:5] = 1.0
        return deskew_coefficients(self._frame, self._middle, state, imu) * shares

    def _deskewed(self, deskewing: Doubles) -> Doubles:
        body = Transform.identity()
        frame = SweepMotion(self._middle, body, deskewing).place_frame(self._frame)
        return self._scan.in_body(frame, body, self._sensor.elevation)

    def _register(
        self, registration: Registration, guess: FilterState, predicted: FilterState, is_sensed: bool
    ) -> ScanFit:
        if self._scan.is_stereo:
            # Matching stereo depth to itself bends the ground, so the scan only shows how well the frame fits.
            return registration.measure(guess.pose)
        sigmas = np.sqrt(np.abs(guess.step_covariance.diagonal()))
        others = [predicted.pose] if self._track.knows_velocity or not is_sensed else []
        if self._track.has_poses:
            others.append(predicted.previous_pose @ self._given_step)
        elif sigmas[0] > PARAMETERS.search_spacing[0] / 2:
            others.append(Transform(predicted.pose.rotation, predicted.previous_pose.translation))  # It may have stood.
        if self._imu and not self._track.imu.is_verified:
            others.append(self._predict(None).pose)
        fit = find_pose(registration, guess.pose, sigmas, self._sensor.inlier_shares, others, is_sensed)
        # An IMU drifts, so it must yield to a scan far sooner than given poses do. But it does not yield to chance.
        if self._is_inertial and rests_on_strays(registration, guess.pose, sigmas, fit):
            return registration.measure(guess.pose)
        return fit

    def _without_sliding(self, fit: ScanFit, guess: FilterState, points: Doubles) -> tuple[ScanFit, bool]:
        """Keep a height map from sliding to wherever it fits, since it may be mistimed and has yet to be checked.

        Also tell whether the world has changed: a pose that stood still cannot have drifted far.
        """
        change = pose_difference(guess.pose, fit.pose)
        sigmas = np.sqrt(np.abs(guess.step_covariance.diagonal()))
        if (np.abs(change) * LEVEL_AXES > PARAMETERS.gate * sigmas).any():
            upright = Registration(self._map, self._scan, points, axes=1 - LEVEL_AXES)
            fit = upright.solve(guess.pose, (abs(change[2]) + PARAMETERS.inlier_distance, 0.0))
        has_stood = norm(self._given_step.translation) < PARAMETERS.converged
        return fit, has_stood and abs(change[2]) > PARAMETERS.inlier_distance

    def _is_lost(self, fit: ScanFit) -> bool:
        usual = self._sensor.inlier_shares
        is_alone = not self._track.has_poses and self._visual is None
        if not is_alone:
            return fit.is_contradicted
        if usual is None:
            return False  # The first frames have too little in common to judge them.
        is_blinded = usual[0] > PARAMETERS.least_inlier_ratio and fit.inlier_shares[0] < PARAMETERS.blinded * usual[0]
        return is_blinded or fit.is_contradicted

    def _scan_measurement(
        self, fit: ScanFit, guess: FilterState, predicted: FilterState, given: StepMeasurement | None
    ) -> tuple[PoseMeasurement, float]:
        """Return the scan's measurement, less what may come from things that ride along with the sensor.

        A van ahead, a trailer or a lift's cabin makes the sensor seem to stand. So where only such things show
        the motion that the given poses tell of, they keep the say along it. If the two also contradict each other and
        no IMU takes a side, the size of that conflict is returned too. With no poses, the motion model decides.
        """
        measured = fit.measurement
        if not self._track.has_poses and self._visual is None and self._scan.is_lidar:
            return self._without_passer_by(fit, predicted), 0.0
        if given is None or self._scan.is_height_map:
            return measured, 0.0
        motion = np.concatenate([guess.previous_pose.rotation @ given.step.translation, np.zeros(3)])
        if not self._scan.is_lidar:
            # A camera always sees just a patch of the ground. That does not ride along, so it keeps its say on how far
            # the camera is above it. It is level, as a floor or a stair is, or else it slopes as the vehicle does.
            up = max(UP, guess.pose.rotation[:, 2], key=lambda axis: float(axis @ fit.ground_normal))
            motion[:3] -= up * (up @ motion[:3])
        if (length := norm(motion)) < PARAMETERS.step_translation[0]:
            return measured, 0.0
        along = motion / length
        shortfall_m = -float(along @ pose_difference(guess.pose, fit.pose))
        is_conflict = shortfall_m > max(length / 2, PARAMETERS.gate * float(np.sqrt(along @ fit.covariance @ along)))
        if not (fit.rests_on_one_object(motion) or (is_conflict and fit.rests_on_own_lane(motion))):
            return measured, 0.0
        doubted = measured.with_noise(_UNKNOWN * np.outer(along, along))
        if not is_conflict:
            return doubted, 0.0
        if self._is_inertial:
            expected = float(np.sqrt(along @ predicted.step_covariance @ along))
            if PARAMETERS.gate * expected < shortfall_m:
                travelled = float(along[:3] @ (predicted.pose.translation - predicted.previous_pose.translation))
                return (doubted if travelled > length - shortfall_m / 2 else measured), 0.0
        return doubted, shortfall_m

    def _without_passer_by(self, fit: ScanFit, predicted: FilterState) -> PoseMeasurement:
        """Return the scan's measurement, less the directions in which a moving object alone may have decided it.

        One object cannot tell the sensor's motion from its own, as when a person walks ahead on open ground. It is
        believed only if it streams past as the motion model expects, since then it does not keep pace with the sensor.
        """
        measured = fit.measurement
        travel = (fit.pose.translation - predicted.previous_pose.translation)[:2]
        surprise = pose_difference(predicted.pose, fit.pose)[:2]
        covariance = (predicted.step_covariance + fit.covariance)[:2, :2]
        is_expected = surprise @ np.linalg.solve(covariance, surprise) < PARAMETERS.gate**2
        if is_expected and norm(travel) > PARAMETERS.companion_speed * self._seconds:
            return measured
        for direction in np.linalg.eigh(fit.covariance[:2, :2])[1].T:
            along = np.concatenate([direction, np.zeros(4)])
            if fit.rests_on_one_passer_by(along):
                measured = measured.with_noise(_UNKNOWN * np.outer(along, along))
        return measured

    def _updated(self, prior: FilterState, scan: PoseMeasurement, steps: list[StepMeasurement]) -> FilterState:
        """Apply the scan first, so that a step which contradicts it is seen to be an outlier."""
        loose = np.linalg.inv(scan.information + np.eye(6) / _UNKNOWN)
        surprise = pose_difference(prior.pose, scan.pose)
        prior = prior.inflated_for(surprise, prior.pose_covariance.diagonal() + loose.diagonal(), self._seconds)
        return _with_steps(update_with_pose(prior, scan), steps)

    def _learnt_noise(self, predicted: FilterState, state: FilterState, given: StepMeasurement | None) -> LearntNoise:
        noise = self._track.noise
        accelerations = noise.accelerations
        if self._track.knows_velocity and self._seconds and self._imu is None:
            accelerations = (state.twist - predicted.twist) ** 2 / max(self._seconds, 0.1)
        steps = given.innovation(state) ** 2 if given else noise.steps
        return noise.updated(accelerations, steps, self._nominal)


def _is_precise(step: StepMeasurement | None) -> bool:
    """Tell whether a step was measured better than the loose prior of registration, on each axis of its translation."""
    return step is not None and bool(step.covariance.diagonal()[:3].max() < PARAMETERS.loose_prior**2)


def _with_steps(state: FilterState, steps: list[StepMeasurement]) -> FilterState:
    for step in steps:
        state = update_with_step(state, step)
    return state


def _nominal_step_variances(step: Transform, pose: Transform) -> Doubles:
    """Return the variances of a step by wheel odometry of ordinary quality."""
    sizes = np.array([1.0, norm(step.translation), norm(so3_log(step.rotation))])
    sigmas = np.repeat([sizes @ PARAMETERS.step_translation, sizes @ PARAMETERS.step_rotation], 3)
    if not is_tilted(pose):
        sigmas[3:5] += PARAMETERS.unsensed_tilt
    climb = pose.rotation[2] @ step.rotation.T @ step.translation
    if abs(climb) < _NO_CLIMB:  # Poses with no altitude miss the climb that the body's tilt shows, at every step.
        sigmas[2] += PARAMETERS.gate * abs(step.translation[2])
    return sigmas**2
