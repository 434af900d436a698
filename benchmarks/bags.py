"""Writes a real sequence as a ROS 2 bag, with its own poses, with none, or with simulated wheels or an IMU."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation, RotationSpline

from benchmarks import sequences
from benchmarks.sequences import BODY_FROM_OPTICAL, RealSequence
from benchmarks.trajectories import Array, distance_driven, pose_matrices, stored_trajectory
from benchmarks.workspace import Workspace, write_bag
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import (
    SECOND,
    Calibration,
    Cloud,
    Fix,
    FrameLinks,
    ImuReading,
    Picture,
    PoseReading,
    RawMessage,
)

# "gnss" is wheels and the sequence's own GNSS fixes. "imu" has no poses.
Aiding = Literal["own", "none", "wheels", "gnss", "imu"]

START = 1_700_000_000  # s, the stamp of a sequence's first frame
BODY_FRAME = "base_link"
OPTICAL_FRAME = "camera_optical"

_WHEEL_SCALE = 1.02
_WHEEL_HEADING_DRIFT = 0.03  # degrees a metre
_WHEEL_HEADING_WALK = 0.2  # degrees after one metre

# A cheap MEMS IMU. The gyro's three axes, in rad/s, come before the accelerometer's, in m/s².
_IMU_RATE = 200.0  # Hz
_IMU_BIAS = np.array([-0.003, 0.005, 0.004, -0.07, 0.05, 0.06])
_IMU_BIAS_WALK = np.repeat([2e-5, 3e-4], 3)  # after one second
_IMU_NOISE = np.repeat([0.004, 0.04], 3)  # of one reading
_GRAVITY = 9.81  # m/s²

_NO_DEPTH = 0xFFFF  # in the kitchen's images; ROS uses 0
_CAMERA_TOPICS = {
    "stereo": ("/stereo/left/image_rect", "/stereo/right/image_rect"),
    "depth": ("/camera/depth/image_rect_raw", "/camera/color/image_rect_color"),
}


def sequence_bag(workspace: Workspace, sequence: RealSequence, aiding: Aiding) -> Path:
    """Return the bag of a sequence or a part of one, which is written once and then taken from the cache."""
    name = f"{sequence.folder.name}_{aiding}_{len(sequence)}_frames_from_{sequence.times[0] * 1000:.0f}_ms"
    sources = (Path(__file__), Path(sequences.__file__))
    return workspace.cached(name, lambda path: write_bag(path, _messages(sequence, aiding)), sources)


def mapped_frames(path: Path, sequence: RealSequence) -> tuple[NDArray[np.intp], Array]:
    """Return the numbers of the frames that a map of the sequence's bag has fused, and their poses in that map."""
    stamps, poses = stored_trajectory(path)
    halfway = (sequence.times[:-1] + sequence.times[1:]) / 2
    return np.searchsorted(halfway, stamps - START), poses


def wheel_odometry(sequence: RealSequence) -> Array:
    """Return the poses that wheels would give: too long, with a drifting heading, no altitude, and the true tilt.

    A part that begins after the recording's first frame starts anew at the origin, as after a restart.
    """
    positions = sequence.poses[:, :3, 3]
    rotations = Rotation.from_matrix(sequence.poses[:, :3, :3])
    lengths = np.diff(distance_driven(positions))
    walk = np.random.default_rng(0).normal(0, _WHEEL_HEADING_WALK * np.sqrt(lengths))
    heading_error = np.radians(np.concatenate([[0.0], np.cumsum(_WHEEL_HEADING_DRIFT * lengths + walk)]))
    origin = positions[0]
    if sequence.times[0] > 0:
        heading_error -= rotations[0].as_euler("xyz")[2]
        origin = np.zeros(3)
    drift = Rotation.from_rotvec(np.outer(heading_error, (0, 0, 1)))
    steps = _WHEEL_SCALE * drift.apply(np.diff(positions, axis=0, prepend=positions[:1]))
    return pose_matrices(drift * rotations, (origin + np.cumsum(steps, axis=0)) * (1, 1, 0))


def simulated_imu(sequence: RealSequence) -> tuple[Array, Array, Array]:
    """Return the times, angular velocities and specific forces of an IMU that follows a spline through the poses."""
    times = np.arange(sequence.times[0], sequence.times[-1] + 2 / _IMU_RATE, 1 / _IMU_RATE)
    attitude = RotationSpline(sequence.times, Rotation.from_matrix(sequence.poses[:, :3, :3]))
    position = CubicSpline(sequence.times, sequence.poses[:, :3, 3], bc_type="natural")
    specific_force = attitude(times).apply(position(times, 2) + np.array([0, 0, _GRAVITY]), inverse=True)
    readings = np.hstack([attitude(times, 1), specific_force])
    random = np.random.default_rng(1)
    bias_steps = _IMU_BIAS_WALK / np.sqrt(_IMU_RATE) * random.standard_normal(readings.shape)
    readings += _IMU_BIAS + np.cumsum(bias_steps, axis=0) + _IMU_NOISE * random.standard_normal(readings.shape)
    return times, readings[:, :3], readings[:, 3:]


def stamp_at(time: float) -> int:
    """Return the stamp, in nanoseconds, of a time in seconds from the first frame."""
    return START * SECOND + round(time * SECOND)


def pose_messages(times: Array, poses: Array) -> Iterator[RawMessage]:
    """Yield the poses as Odometry messages with no twist."""
    for time, pose in zip(times, poses, strict=True):
        yield encode("/odom", _pose_reading(time, "odom", BODY_FRAME, pose))


def camera_mount(body_from_camera: Array) -> RawMessage:
    """Return the static transform to the optical frame of a camera whose own frame has x ahead and z up."""
    return static_link(BODY_FRAME, OPTICAL_FRAME, body_from_camera @ BODY_FROM_OPTICAL)


def static_link(parent: str, child: str, parent_from_child: Array) -> RawMessage:
    """Return one transform on /tf_static."""
    return encode("/tf_static", FrameLinks((_pose_reading(0.0, parent, child, parent_from_child),), static=True))


def image_messages(topic: str, time: float, pixels: NDArray, projection: Array) -> Iterator[RawMessage]:
    """Yield a CameraInfo and its image. Pixels of 16 bits are depths in millimetres."""
    stamp = stamp_at(time)
    height, width = pixels.shape[:2]
    one_channel = "16UC1" if pixels.dtype == np.uint16 else "mono8"
    calibration = Calibration.ideal(stamp, OPTICAL_FRAME, (width, height), projection)
    yield encode(f"{topic.rpartition('/')[0]}/camera_info", calibration)
    yield encode(topic, Picture(stamp, OPTICAL_FRAME, pixels, "rgb8" if pixels.ndim == 3 else one_channel))


def in_order(*streams: Iterator[RawMessage]) -> Iterator[RawMessage]:
    """Merge streams by time. Of messages with the same time, that of the earlier stream comes first."""
    return heapq.merge(*streams, key=lambda message: message.received)


def _pose_reading(time: float, parent: str, child: str, pose: Array) -> PoseReading:
    return PoseReading(stamp_at(time), parent, child, pose[:3, 3], Rotation.from_matrix(pose[:3, :3]).as_quat())


def _messages(sequence: RealSequence, aiding: Aiding) -> Iterator[RawMessage]:
    streams = []
    if aiding == "own":
        streams.append(pose_messages(sequence.times, sequence.poses))
    if aiding in ("wheels", "gnss"):
        streams.append(pose_messages(sequence.times, wheel_odometry(sequence)))
    if aiding == "gnss":
        streams.append(_fix_messages(sequence))
    if aiding == "imu":
        streams.append(_imu_messages(sequence))
    if sequence.sensor == "lidar":
        return in_order(*streams, _scan_messages(sequence))
    return in_order(iter([camera_mount(np.eye(4))]), *streams, _camera_messages(sequence))


def _fix_messages(sequence: RealSequence) -> Iterator[RawMessage]:
    """Yield the fixes of `gnss.txt`, which has a row of time, latitude, longitude and altitude for each frame."""
    for time, (_, *place) in zip(sequence.times, np.loadtxt(sequence.folder / "gnss.txt"), strict=False):
        latitude, longitude, altitude = place
        yield encode("/fix", Fix(stamp_at(time), BODY_FRAME, latitude, longitude, altitude, status=0))


def _imu_messages(sequence: RealSequence) -> Iterator[RawMessage]:
    for time, angular_velocity, specific_force in zip(*simulated_imu(sequence), strict=True):
        yield encode("/imu", ImuReading(stamp_at(time), BODY_FRAME, None, angular_velocity, specific_force))


def _scan_messages(sequence: RealSequence) -> Iterator[RawMessage]:
    for index, time in enumerate(sequence.times):
        yield encode("/points", Cloud(stamp_at(time), BODY_FRAME, sequence.scan(index)))


def _camera_messages(sequence: RealSequence) -> Iterator[RawMessage]:
    for time, files in zip(sequence.times, sequence.files, strict=True):
        for topic, file, projection in zip(_CAMERA_TOPICS[sequence.sensor], files, sequence.projections, strict=True):
            with Image.open(file) as image:
                pixels = np.asarray(image.convert("L") if sequence.sensor == "stereo" else image)
            if pixels.itemsize > 1:
                pixels = np.where(pixels == _NO_DEPTH, 0, pixels).astype(np.uint16)
            yield from image_messages(topic, time, pixels, projection)
