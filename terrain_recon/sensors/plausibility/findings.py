"""Finds the faults of a set-up that a sample shows, and words them for the user."""

import cmath
import math
from collections.abc import Iterator

import numpy as np

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Calibration
from terrain_recon.sensors.frames import PosedFrame
from terrain_recon.sensors.plausibility.agreement import contradiction, ground_gap, misfit
from terrain_recon.sensors.plausibility.sample import NEAR, FrameSample, Plane

Finding = tuple[str, str]  # a cause and its text

_LEVEL = math.radians(6)  # Ground that leans less is level.
_TILTED = math.radians(12)  # A larger error of tilt or of direction is a fault.
_STEEP = math.radians(45)  # A plane that leans more is no ground.
_MOUNT_SLACK = 0.1  # m
_DOMINANT = 0.12  # of the points; a plane with fewer says nothing
_ALL = 0.9  # of the points; a plane with more is all that the sensor sees
_ROOM = 8.0  # m; a plane overhead that is no wider may be a ceiling
_SKYWARD = 0.6  # the upward part of the points' mean direction
_OFF_CENTRE = 0.12  # of the image's size
_GROUND_GAP = 0.2  # m between two sensors
_CONTRADICTED = 0.6  # of what stands
_OPTICAL = Transform.from_euler((0, 0, 0), -math.pi / 2, 0, -math.pi / 2)


def out_of_range(topic: str, median: float, is_camera: bool) -> Finding:
    """Return the finding for a sensor whose points nearly all lie beyond its range."""
    if median > 1000 and not is_camera:
        cure = "they must be in metres from the sensor, not in millimetres or in a map's coordinates"
    elif is_camera:
        cure = "check depth.scale, or raise depth.max_range or stereo.max_range"
    else:
        cure = f"set laser.max_range to {math.ceil(0.125 * median) * 10} or more"
    return "range", f"The points of {topic} lie about {median:,.0f} m away, which is out of range; {cure}."


def ground_faults(
    placed: PosedFrame, sample: FrameSample, before: FrameSample | None, calibration: Calibration | None
) -> Iterator[Finding]:
    """Yield a finding if a sample's ground is not level and below the sensor. `before` is the previous sample."""
    topic = placed.frame.topic
    aiding = placed.aiding
    ground = sample.ground
    up = aiding.imu.rough_up if aiding.imu else None
    gravity = np.array([0, 0, 1.0]) if up is None else placed.body.rotation @ up
    if gravity[2] < math.cos(_TILTED) * np.linalg.norm(gravity):
        return  # The IMU will level the map, so up is not yet known here.
    if ground:
        tilt = min(ground.tilt(), ground.tilt(placed.body.rotation[:, 2]))
        # A true slope stays where it is as the vehicle moves on; one that a wrong mount makes travels along.
        stride = math.dist(sample.position, before.position) if before else 0.0
        gap = ground_gap(sample, before) if before else None
        travels = tilt > _LEVEL and stride > 1 and (gap or 0.0) > 0.6 * stride * math.sin(tilt)
        # A hillside beside the vehicle does not pass beneath it at the sensor's own height.
        height = (placed.body.inverse() @ placed.sensor).translation[2]
        is_underfoot = height > 2 * _MOUNT_SLACK and abs(ground.depth - height) < _MOUNT_SLACK
        if calibration and tilt > _LEVEL and max(abs(share - 0.5) for share in _centre(calibration)) > _OFF_CENTRE:
            yield _stale_intrinsics(topic, calibration)
        elif aiding.has_poses and (travels or (tilt > _TILTED and is_underfoot)):
            lens = ", and the focal length in its CameraInfo" if calibration else ""
            leans = f"The ground in {topic} leans {math.degrees(tilt):.0f} degrees to the vehicle"
            yield "axes", f"{leans}; {_check_mount(placed)}{lens}."
    elif sample.boundary:
        yield from _misplaced_ground(placed, sample, sample.boundary)


def _misplaced_ground(placed: PosedFrame, sample: FrameSample, plane: Plane) -> Iterator[Finding]:
    """Yield a finding if the ground seems to lie overhead or to stand upright.

    A sensor may well see no ground, so only a plane that can be neither a wall nor a ceiling counts.
    """
    topic = placed.frame.topic
    frame = placed.frame.frame_id or "<frame>"
    if plane.share < _DOMINANT:
        return
    if plane.tilt() < _STEEP:
        if plane.depth < 0 and plane.spread > (_ROOM / 2 if plane.share > _ALL else _ROOM):
            why = "the sensor is upside down, or the poses have z down"
            yield "axes", f"The ground in {topic} is overhead: {why}; {_check_mount(placed)}."
    elif (sample.points[:, 2] / np.linalg.norm(sample.points, axis=1)).mean() > _SKYWARD:
        optical = placed.body.inverse() @ placed.sensor @ _OPTICAL
        row = ", ".join(f"{round(value, 3) + 0.0:g}" for value in (*optical.translation, *optical.euler))
        why = f"its points seem to have a camera's optical axes, z forward, but {frame!r} has x forward"
        cure = f"have its driver name the optical frame, or set mounts.{frame} to [{row}]"
        yield "axes", f"{topic} looks at the sky: {why}; {cure}."
    elif np.quantile(sample.points[:, 2], 0.05) < -NEAR:
        why = "the sensor's axes are not those of its frame"
        yield "axes", f"The ground in {topic} stands like a wall: {why}; {_check_mount(placed)}."


def motion_faults(placed: PosedFrame, sample: FrameSample, before: FrameSample) -> Iterator[Finding]:
    """Yield a finding if two samples show another distance or direction of travel than their poses do."""
    if (found := misfit(before, sample)) is None:
        return
    # The two steps are taken in the vehicle's frame, as complex numbers.
    travel = (sample.position - before.position)[:2]
    claimed, seen = (complex(*step) * cmath.rect(1, -sample.body.yaw) for step in (travel, travel + found.shift))
    topic = placed.frame.topic
    if not 0.6 * abs(claimed) < abs(seen) < 1.6 * abs(claimed):
        if found.may_be_traffic:
            return  # Odometry reports the conflict if nothing else can decide it.
        moves = f"By the poses the vehicle moves {abs(claimed):.1f} m while by {topic} it moves {abs(seen):.1f} m"
        yield "poses_conflict", f"{moves}; check the poses' units and clock, or choose others with topics.pose."
    elif abs(cmath.phase(seen)) > _TILTED:  # Otherwise the heading is off, and that is corrected.
        turn = f"about {math.degrees(cmath.phase(claimed / seen)):+.0f} degrees"
        yield "axes", f"{topic} moves askew of the poses, as if its yaw lacked {turn}; {_check_mount(placed)}."


def disagreements(
    placed: PosedFrame, sample: FrameSample, topic: str, frame: str, other: FrameSample
) -> Iterator[Finding]:
    """Yield a finding if a sample contradicts the `other` one, which is of the sensor with that topic and frame."""
    if (gap := ground_gap(sample, other) or 0.0) > _GROUND_GAP:
        what = f"put the ground {gap:.1f} m apart"
    elif max(contradiction(sample, other), contradiction(other, sample)) > _CONTRADICTED:
        what = "see the same things in different places"
    else:
        return
    cure = f"check the mounts of {frame!r} and {placed.frame.frame_id!r}"
    if frame == placed.frame.frame_id:
        cure = f"both carry the frame id {frame!r}, so give each its own, with its own mount"
    yield "sensors_disagree", f"{topic} and {placed.frame.topic} {what}; {cure}."


def lens_faults(topic: str, calibration: Calibration) -> Iterator[Finding]:
    """Yield a finding if the principal point is off by one factor in x and y, as for an image of another size."""
    across, down = _centre(calibration)
    if abs(across / max(down, 1e-9) - 1) < _OFF_CENTRE and abs(across - 0.5) > _OFF_CENTRE:
        yield _stale_intrinsics(topic, calibration)


def _check_mount(placed: PosedFrame) -> str:
    return f"check its transform, or set mounts.{placed.frame.frame_id or '<frame>'} to [x, y, z, roll, pitch, yaw]"


def _centre(calibration: Calibration) -> tuple[float, float]:
    """Return the principal point, as shares of the image's width and height."""
    (_, _, x), (_, _, y), _ = calibration.intrinsics.tolist()
    return (x / calibration.width, y / calibration.height) if calibration.width and calibration.height else (0.5, 0.5)


def _stale_intrinsics(topic: str, calibration: Calibration) -> Finding:
    (_, _, x), (_, _, y), _ = calibration.intrinsics.tolist()
    return (
        "intrinsics",
        f"The CameraInfo of {topic} puts the centre of a {calibration.width}x{calibration.height} image at "
        f"({x:.0f}, {y:.0f}), as if it were made for another size; calibrate again, or for depth set depth.intrinsics.",
    )
