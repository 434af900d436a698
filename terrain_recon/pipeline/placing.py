"""Gives a frame its poses: at its stamp, over its sweep, and for the camera that colours it."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator

import numpy as np

from terrain_recon.errors import BadMessageError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Picture
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.navigation.sample import Placement, Unplaced
from terrain_recon.sensors.cameras.lens import Lens, View, view_of
from terrain_recon.sensors.frames import Aiding, Drop, Frame, PointFrame, PosedFrame, Shot, Sweep
from terrain_recon.sensors.points.placement import LONGEST_SWEEP

_SAME_WAY = math.cos(math.radians(12))  # between two cameras' axes
_FAST_STREAM = 0.6  # s between frames


def span_of(cloud: Cloud) -> tuple[float, float] | None:
    """Return the first and last of a cloud's point times, in seconds after its stamp, if they are plausible."""
    times = cloud.times
    if times is None or not len(times):
        return None
    # A sample will do, as the motion is extended to all points, and it shrugs off a few wild times.
    sample = sorted(filter(math.isfinite, times[:: len(times) // 100 | 1].tolist())) or [0.0]
    first = sample[len(sample) // 50]
    last = sample[-1 - len(sample) // 50]
    return (first, last) if -LONGEST_SWEEP < first < last - 1e-4 and last < LONGEST_SWEEP else None


def fit_times_to_period(frame: Frame, period: float) -> None:
    """Scale point times that are shares of the sweep to seconds, if the stream has several frames a second."""
    if isinstance(content := frame.content, PointFrame) and content.cloud.times is not None and period < _FAST_STREAM:
        cloud = dataclasses.replace(content.cloud, times=content.cloud.times * np.float32(period))
        frame.content = dataclasses.replace(content, cloud=cloud)
        frame.span = span_of(cloud)


def fills_a_second(frame: Frame) -> bool:
    """Tell whether a frame's point times span about a second, as they do if they are shares of the sweep."""
    return frame.span is not None and 0.7 < frame.span[1] - frame.span[0] <= 1


def place(frame: Frame, navigator: Navigator, force: bool, missing_pose: str = "") -> PosedFrame | Unplaced:
    """Look up where the sensor and the body were at a frame's stamp, and the sensor during its sweep.

    The result is in the frame of the given poses, with the heading corrected; odometry later moves it to the local
    frame. With `force`, no more poses or IMU readings are waited for. With a `missing_pose`, which says why the poses
    do not cover this frame, the body stays at the origin.
    """
    began = time.perf_counter()
    locate = navigator.locate_without_pose if missing_pose else navigator.locate
    found = locate(frame.frame_id, frame.stamp, force)
    if isinstance(found, Unplaced):
        return found
    sweep: Sweep = {}
    if frame.span:
        first, last = frame.span
        for moment in (last, (first + last) / 2, first):
            then = locate(frame.frame_id, frame.stamp + round(moment * SECOND), force)
            if isinstance(then, Placement):
                sweep[moment] = then.sensor
            elif then.may_wait and moment == last:
                return then
    aiding = _aiding(frame, navigator, force)
    if isinstance(aiding, Unplaced):
        return aiding
    if missing_pose:
        aiding = aiding._replace(has_poses=False, missing_pose=missing_pose)
    frame.seconds += time.perf_counter() - began
    return PosedFrame(frame, found.sensor, found.body, sweep if len(sweep) > 1 else None, aiding)


def _aiding(frame: Frame, navigator: Navigator, force: bool) -> Aiding | Unplaced:
    """Gather the IMU's readings up to the end of the frame's sweep, and what else odometry needs to know."""
    aiding = Aiding(navigator.has_poses, None, navigator.heading_correction(frame.stamp))
    if (imu := navigator.imu) is None:
        return aiding
    end = frame.stamp + round(max(frame.span or (0.0,)) * SECOND)
    if imu.must_wait(end, force):
        return Unplaced("no_pose", "The IMU's readings have not reached the frame's stamp; check topics.imu.", True)
    return aiding._replace(imu=imu.window(navigator.body_frame, frame.frame_id, frame.stamp, frame.follows or end, end))


def camera_views(frame: Frame, navigator: Navigator) -> Iterator[View | Drop]:
    """Yield what each of the frame's images shows and from where, or why it cannot be used."""
    poses: list[Transform] = []
    image = frame.content.image if isinstance(frame.content, PointFrame) else None
    if image and image.photo and isinstance(left := navigator.locate(frame.frame_id, frame.stamp, True), Placement):
        pixels, pinhole = image.photo
        yield View(pixels, Lens(*pinhole), left.sensor @ image.mount, frame.stamp, has_colored_scan=True)
    for shot in frame.shots:
        topic = shot.raw.topic
        calibration = shot.calibration
        if calibration is None:
            yield Drop("no_calibration", f"{topic} has no CameraInfo yet.")
            continue
        found = navigator.locate(calibration.frame, shot.stamp, force=True) if poses else None
        if isinstance(found, Placement) and any(_sees_the_same(found.sensor, pose) for pose in poses):
            continue  # Another camera shows the same, so this image is not decoded.
        view = _view(shot, calibration, navigator)
        if isinstance(view, View):
            poses.append(view.pose)
        yield view


def _view(shot: Shot, calibration: Calibration, navigator: Navigator) -> View | Drop:
    """Decode an image, and look up its camera's pose in the frame of the given poses."""
    try:
        picture = decode(shot.raw)
    except BadMessageError as error:
        return Drop(error.reason, str(error))
    if not isinstance(picture, Picture):
        return Drop("bad_message", f"{shot.raw.topic} holds no images.")
    found = navigator.locate(picture.frame or calibration.frame, shot.stamp, force=True)
    if isinstance(found, Unplaced):
        return Drop(found.reason, found.hint)
    view = view_of(picture, calibration, shot.raw.topic, found.sensor)
    if isinstance(view, Drop):
        return view
    match_stereo = functools.partial(shot.match_stereo, picture) if shot.match_stereo else None
    return dataclasses.replace(view, stamp=shot.stamp, match_stereo=match_stereo)


def _sees_the_same(a: Transform, b: Transform) -> bool:
    """Tell whether two cameras look in nearly the same direction."""
    return bool(a.rotation[:, 2] @ b.rotation[:, 2] > _SAME_WAY)
