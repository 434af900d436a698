"""Gives a frame its poses: at its stamp, over its sweep, and for the camera that colours it."""

import dataclasses
import math
import time

import numpy as np

from terrain_recon.errors import BadMessageError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import SECOND, Cloud, Picture
from terrain_recon.navigation.inertia import GRAVITY
from terrain_recon.navigation.navigator import Navigator, Placement, Unplaced
from terrain_recon.sensors.cameras.lens import View, view_of
from terrain_recon.sensors.frames import Drop, Frame, Guidance, Placed, PointFrame, Sweep
from terrain_recon.sensors.points.placement import LONGEST_SWEEP

_FAST_STREAM = 0.6  # s between frames
_PLAIN_ACCELERATION = (0.3, 5.0)  # m/s²; less may be the poses' noise, and more is


def span_of(cloud: Cloud) -> tuple[float, float] | None:
    times = cloud.times
    if times is None or not len(times):
        return None
    # A sample will do, as the motion is extended to all points, and it shrugs off a few wild times.
    sample = sorted(filter(math.isfinite, times[:: len(times) // 100 | 1].tolist())) or [0.0]
    first, last = sample[len(sample) // 50], sample[-1 - len(sample) // 50]
    return (first, last) if -LONGEST_SWEEP < first < last - 1e-4 and last < LONGEST_SWEEP else None


def fit_times_to_period(frame: Frame, period: float) -> None:
    """Times that fill a second, in a stream of several frames a second, are shares of the sweep."""
    if isinstance(content := frame.content, PointFrame) and content.cloud.times is not None and period < _FAST_STREAM:
        cloud = dataclasses.replace(content.cloud, times=content.cloud.times * np.float32(period))
        frame.content, frame.span = dataclasses.replace(content, cloud=cloud), span_of(cloud)


def fills_a_second(frame: Frame) -> bool:
    return frame.span is not None and 0.7 < frame.span[1] - frame.span[0] <= 1


def place(frame: Frame, navigator: Navigator, force: bool) -> Placed | Unplaced:
    began = time.perf_counter()
    found = navigator.locate(frame.frame_id, frame.stamp, force)
    if isinstance(found, Unplaced):
        return found
    sweep: Sweep = {}
    if frame.span:
        first, last = frame.span
        for moment in (last, (first + last) / 2, first):
            then = navigator.locate(frame.frame_id, frame.stamp + round(moment * SECOND), force)
            if isinstance(then, Placement):
                sweep[moment] = then.sensor
            elif then.may_wait and moment == last:
                return then
    guidance = _guidance(frame, navigator, found.body, force)
    if isinstance(guidance, Unplaced):
        return guidance
    frame.seconds += time.perf_counter() - began
    return Placed(frame, found.sensor, found.body, sweep if len(sweep) > 1 else None, guidance)


def _guidance(frame: Frame, navigator: Navigator, pose: Transform, force: bool) -> Guidance | Unplaced:
    aiding, body, sensor = navigator.aiding, navigator.body_frame, frame.frame_id
    if aiding is None:
        return Guidance(navigator.has_poses)
    if aiding.must_wait(frame.stamp + round(max(frame.span or (0.0,)) * SECOND), force):
        return Unplaced("no_pose", "The IMU's readings have not reached the frame's stamp; check topics.imu.", True)
    gyro_since = None if navigator.has_poses else aiding.turns_since(body, sensor, frame.stamp)
    if (up := aiding.up(body, sensor, frame.stamp)) is None:
        return Guidance(navigator.has_poses, gyro_since)
    guidance = Guidance(navigator.has_poses, gyro_since, up.direction, up.is_force)
    start, end = aiding.inertia.force_window(frame.stamp)
    if not (up.is_force and navigator.has_poses and end > frame.stamp):
        return guidance
    # The first frames set the level, so for them the vehicle's own acceleration is worked out.
    found = [navigator.locate(sensor, start + (end - start) * tenths // 10, force) for tenths in (9, 5, 1)]
    places = [place.body.translation for place in found if isinstance(place, Placement)]
    if len(places) < len(found):
        return found[0] if isinstance(found[0], Unplaced) and found[0].may_wait else guidance
    acceleration = (places[0] - 2 * places[1] + places[2]) / (0.4 * (end - start) / SECOND) ** 2 @ pose.rotation
    if not _PLAIN_ACCELERATION[0] < math.hypot(*acceleration) < _PLAIN_ACCELERATION[1]:
        return guidance
    x, y, z = (acceleration / GRAVITY).tolist()
    return guidance._replace(acceleration=(x, y, z))


def camera_view(frame: Frame, navigator: Navigator) -> View | Drop | None:
    """What the frame's image shows and from where, or why it cannot be used."""
    if frame.shot is None:
        return None
    topic = frame.shot.raw.topic
    if frame.calibration is None:
        return Drop("no_calibration", f"{topic} has no CameraInfo yet.")
    try:
        picture = decode(frame.shot.raw)
    except BadMessageError as error:
        return Drop(error.reason, str(error))
    if not isinstance(picture, Picture):
        return None
    found = navigator.locate(picture.frame or frame.calibration.frame, frame.shot.stamp, force=True)
    if isinstance(found, Unplaced):
        return Drop(found.reason, found.hint)
    return view_of(picture, frame.calibration, topic, found.sensor)
