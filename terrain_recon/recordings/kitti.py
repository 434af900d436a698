"""A KITTI raw drive, as the messages that a ROS vehicle would have published."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.clouds import MAX_POINTS
from terrain_recon.messages.types import (
    SECOND,
    Calibration,
    Cloud,
    Decoded,
    Fix,
    FrameLinks,
    ImuReading,
    Message,
    PackedPicture,
    PoseReading,
)
from terrain_recon.recordings import kitti_text
from terrain_recon.recordings.source import Contents, Warn, in_record_order

POINTS, FIX, IMU, MOUNTS = "/velodyne_points", "/oxts/fix", "/oxts/imu", "/tf_static"
# The body is the INS. As in ROS, both images of the pair are in the left camera's frame.
_BODY, _LIDAR, _CAMERA = "base_link", "velodyne", "stereo_optical"
_CAMERAS = {"left": "02", "right": "03"}
_SWEEP = 0.1  # s, where the drive does not say
_POINT_BYTES = 16


def is_kitti_drive(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in ("velodyne_points", "oxts", "image_02"))


@dataclass(frozen=True)
class _Frame:
    number: int
    stamp: int
    file: Path


@dataclass(frozen=True)
class _Stream:
    type: str
    frames: list[_Frame]
    make: Callable[[_Frame], Message | PackedPicture]


class KittiDrive:
    def __init__(self, folder: Path, warn: Warn) -> None:
        self._folder, self._warn = folder, warn
        self._streams: dict[str, _Stream] = {}
        navigation = self._frames("oxts", ".txt")
        self._streams[FIX] = _Stream(ros_types.NAV_SAT_FIX, navigation, _fix)
        self._streams[IMU] = _Stream(ros_types.IMU, navigation, _imu)
        self._streams[POINTS] = _Stream(ros_types.POINT_CLOUD, self._frames("velodyne_points", ".bin"), self._scan)
        self._images = {side: self._frames(f"image_{number}", ".png") for side, number in _CAMERAS.items()}
        self._lacking: InputError | None = None  # why the lidar cannot be placed
        self._mounts: list[tuple[str, Transform]] = []
        self._calibrate()
        self._streams = {topic: stream for topic, stream in self._streams.items() if stream.frames}
        if self._mounts and self._streams:
            first = min(frame.stamp for stream in self._streams.values() for frame in stream.frames)
            mounts = _Stream(ros_types.TF_MESSAGE, [_Frame(0, first, folder)], self._static_transforms)
            self._streams = {MOUNTS: mounts} | self._streams

    def contents(self) -> Contents:
        contents = Contents()
        for topic, stream in self._streams.items():
            contents.add(topic, stream.type, len(stream.frames))
            contents.cover(stream.frames[0].stamp, stream.frames[-1].stamp)
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Decoded]:
        if self._lacking and POINTS in topics:
            raise self._lacking
        return in_record_order((0, self._read(topic, start, end)) for topic in self._streams if topic in topics)

    def _read(self, topic: str, start: int, end: int) -> Iterator[Decoded]:
        stream = self._streams[topic]
        for frame in stream.frames:
            if start <= frame.stamp < end:
                try:
                    yield Decoded(topic, stream.make(frame), frame.stamp)
                except (InputError, OSError) as error:
                    if topic != IMU:  # the fix is from the same file
                        self._warn(f"{error} That frame is left out.")

    def _frames(self, sensor: str, suffix: str) -> list[_Frame]:
        """The files that exist and have a stamp. Line N of the timestamps belongs to the file numbered N."""
        data = self._folder / sensor / "data"
        named = (file for file in data.glob("*") if file.suffix == suffix and file.stem.isascii())
        files = {int(file.stem): file for file in named if file.stem.isdigit()}
        if not files:
            return []
        table = self._folder / sensor / "timestamps.txt"
        stamps = kitti_text.read_stamps(table)
        if unstamped := sorted(files.keys() - stamps.keys()):
            self._warn(f"{table} has no time for {len(unstamped)} of its files, such as {files[unstamped[0]].name}.")
        frames = (_Frame(number, stamps[number], files[number]) for number in files.keys() & stamps.keys())
        return sorted(frames, key=lambda frame: (frame.stamp, frame.number))

    def _calibration(self, name: str) -> kitti_text.CalibrationFile:
        for folder in (self._folder.resolve().parent, self._folder.absolute().parent, self._folder):
            if (folder / name).is_file():
                return kitti_text.CalibrationFile(folder / name)
        raise InputError(f"{name} is missing; unpack the day's calibration files into {self._folder.resolve().parent}.")

    def _calibrate(self) -> None:
        has_images = any(self._images.values())
        try:
            body_from_lidar = self._calibration("calib_imu_to_velo.txt").transform().inverse()
        except InputError as error:
            if has_images and not self._streams[POINTS].frames:
                raise
            self._lacking = error
            return
        self._mounts.append((_LIDAR, body_from_lidar))
        if has_images:
            try:
                self._add_cameras(body_from_lidar)
            except InputError as error:
                self._warn(f"{error} The cameras are left out.")

    def _add_cameras(self, body_from_lidar: Transform) -> None:
        cameras = self._calibration("calib_cam_to_cam.txt")
        reference_from_lidar = self._calibration("calib_velo_to_cam.txt").transform()
        projections = {side: cameras.projection(f"P_rect_{number}") for side, number in _CAMERAS.items()}
        sizes = {side: cameras.size(f"S_rect_{number}") for side, number in _CAMERAS.items()}
        # KITTI projects from camera 0's place, with each camera's offset in the last column.
        offsets = {side: np.linalg.solve(matrix[:, :3], matrix[:, 3]) for side, matrix in projections.items()}
        left_from_lidar = Transform(cameras.rotation("R_rect_00"), offsets["left"].astype(float)) @ reference_from_lidar
        self._mounts.append((_CAMERA, body_from_lidar @ left_from_lidar.inverse()))
        for side, frames in self._images.items():
            intrinsics = projections[side][:, :3]
            projection = np.column_stack([intrinsics, [intrinsics[0, 0] * (offsets[side] - offsets["left"])[0], 0, 0]])
            camera = Calibration(0, _CAMERA, *sizes[side], intrinsics, np.zeros(5), "plumb_bob", np.eye(3), projection)
            info = functools.partial(_camera_info, camera)
            self._streams[f"/stereo/{side}/camera_info"] = _Stream(ros_types.CAMERA_INFO, frames, info)
            images = _Stream(ros_types.COMPRESSED_IMAGE, frames, _image)
            self._streams[f"/stereo/{side}/image_rect_color/compressed"] = images

    def _static_transforms(self, frame: _Frame) -> FrameLinks:
        links = (PoseReading(frame.stamp, _BODY, name, at.translation, at.quaternion) for name, at in self._mounts)
        return FrameLinks(tuple(links), static=True)

    @functools.cached_property
    def _sweeps(self) -> dict[int, float]:
        """How long each scan took, in seconds."""
        try:
            tables = (self._folder / "velodyne_points" / f"timestamps_{edge}.txt" for edge in ("start", "end"))
            starts, ends = map(kitti_text.read_stamps, tables)
        except InputError:
            return {}
        sweeps = {number: (ends[number] - starts[number]) / SECOND for number in starts.keys() & ends.keys()}
        return {number: sweep for number, sweep in sweeps.items() if 0 <= sweep < 3 * _SWEEP}

    def _scan(self, frame: _Frame) -> Cloud:
        count = frame.file.stat().st_size // _POINT_BYTES
        if count > MAX_POINTS:
            raise InputError(f"{frame.file} holds {count:,} points, more than the limit of {MAX_POINTS:,}.")
        scan = np.fromfile(frame.file, "<f4", 4 * count).reshape(-1, 4)
        # The lidar turns clockwise from the rear, and faces forward at the stamp.
        with np.errstate(invalid="ignore"):
            times = np.arctan2(scan[:, 1], scan[:, 0]) * (-self._sweeps.get(frame.number, _SWEEP) / math.tau)
        return Cloud(frame.stamp, _LIDAR, scan[:, :3], times, intensity=scan[:, 3])


def _fix(frame: _Frame) -> Fix:
    row = kitti_text.read_oxts(frame.file)
    return Fix(frame.stamp, _BODY, *row.position, 0, row.accuracy)


def _imu(frame: _Frame) -> ImuReading:
    row = kitti_text.read_oxts(frame.file)
    attitude = Transform.from_euler((0, 0, 0), *row.attitude).quaternion
    return ImuReading(frame.stamp, _BODY, attitude, row.angular_velocity, row.acceleration)


def _camera_info(camera: Calibration, frame: _Frame) -> Calibration:
    return dataclasses.replace(camera, stamp=frame.stamp)


def _image(frame: _Frame) -> PackedPicture:
    return PackedPicture(frame.stamp, _CAMERA, np.fromfile(frame.file, np.uint8), "bgr8; png compressed bgr8")
