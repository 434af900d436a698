"""Gives a frame its poses: at its stamp, over its sweep, and for the camera that colours it."""

import math
import time

from terrain_recon.errors import BadMessageError
from terrain_recon.fusion.painter import View, view_of
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import SECOND, Cloud, Picture
from terrain_recon.navigation.navigator import Navigator, Placement, Unplaced
from terrain_recon.sensors.frames import Drop, Frame, Placed, Sweep
from terrain_recon.sensors.points.binning import LONGEST_SWEEP


def span_of(cloud: Cloud) -> tuple[float, float] | None:
    times = cloud.times
    if times is None or not len(times):
        return None
    # A sample will do, as the motion is extended to all points, and it shrugs off a few wild times.
    sample = sorted(filter(math.isfinite, times[:: len(times) // 100 | 1].tolist())) or [0.0]
    first, last = sample[len(sample) // 50], sample[-1 - len(sample) // 50]
    return (first, last) if -LONGEST_SWEEP < first < last - 1e-4 and last < LONGEST_SWEEP else None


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
    frame.seconds += time.perf_counter() - began
    return Placed(frame, found.sensor, found.body, sweep if len(sweep) > 1 else None)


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
