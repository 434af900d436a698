"""Reads a KITTI raw drive as the messages that a ROS vehicle would have published."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.types import (
    SECOND,
    Calibration,
    Cloud,
    Fix,
    FrameLinks,
    ImuReading,
    Incoming,
    PoseReading,
)
from terrain_recon.recordings import kitti_text
from terrain_recon.recordings.file_streams import Entry, FileStreams, Stream
from terrain_recon.recordings.scans.readers import read_scan_file
from terrain_recon.recordings.source import Warn
from terrain_recon.sensors.points.azimuth_times import timed_by_azimuth

POINTS = "/velodyne_points"
FIX = "/oxts/fix"
IMU = "/oxts/imu"
MOUNTS = "/tf_static"
# The body is the INS. As in ROS, both images of the pair are in the left camera's frame.
_BODY = "base_link"
_LIDAR = "velodyne"
_CAMERA = "stereo_optical"
_CAMERAS = {"left": "02", "right": "03"}
_SWEEP = 0.1  # s, where the drive does not say
_LATEST_PHOTO = SECOND // 20


def is_kitti_drive(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in ("velodyne_points", "oxts", "image_02"))


class KittiDrive(FileStreams):
    """A KITTI raw drive's scans, colour stereo images and INS readings, as topics."""

    def __init__(self, folder: Path, warn: Warn) -> None:
        super().__init__(warn)
        self._folder = folder
        self._read_oxts = functools.lru_cache(2)(kitti_text.read_oxts)  # a fix and an Imu come from each file
        navigation = self._frames("oxts", ".txt")
        self.streams[FIX] = Stream(ros_types.NAV_SAT_FIX, navigation, self._fix)
        self.streams[IMU] = Stream(ros_types.IMU, navigation, self._imu)
        self.streams[POINTS] = Stream(ros_types.POINT_CLOUD, self._frames("velodyne_points", ".bin"), self._scan)
        self._images = {side: self._photos(f"image_{number}") for side, number in _CAMERAS.items()}
        self._lacking: InputError | None = None  # why the lidar cannot be placed
        self._mounts: list[tuple[str, Transform]] = []
        self._calibrate()
        if self._mounts:
            start = [Entry(0, self.contents().start, folder)] if self.contents().counts else []
            self.streams = {MOUNTS: Stream(ros_types.TF_MESSAGE, start, self._static_transforms)} | self.streams

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[Incoming]:
        if self._lacking and POINTS in topics:
            raise self._lacking
        return super().read(topics, start, end)

    def _frames(self, sensor: str, suffix: str) -> list[Entry]:
        """Return the files that exist and have a stamp. Line N of the timestamps belongs to the file numbered N."""
        data = self._folder / sensor / "data"
        named = (file for file in data.glob("*") if file.suffix == suffix and file.stem.isascii())
        files = {int(file.stem): file for file in named if file.stem.isdigit()}
        if not files:
            return []
        table = self._folder / sensor / "timestamps.txt"
        stamps = kitti_text.read_stamps(table)
        if unstamped := sorted(files.keys() - stamps.keys()):
            self._warn(f"{table} has no time for {len(unstamped)} of its files, such as {files[unstamped[0]].name}.")
        frames = (Entry(number, stamps[number], files[number]) for number in files.keys() & stamps.keys())
        return sorted(frames, key=lambda frame: (frame.stamp, frame.number))

    def _photos(self, camera: str) -> list[Entry]:
        """Return a camera's images, stamped when they were taken.

        The lidar triggers the cameras as it faces forward. Their own stamps are of the arrival, 10 ms later.
        """
        triggers = {scan.number: scan.stamp for scan in self.streams[POINTS].entries}
        frames = ((frame, triggers.get(frame.number, 0)) for frame in self._frames(camera, ".png"))
        return [replace(frame, stamp=at) if 0 < frame.stamp - at < _LATEST_PHOTO else frame for frame, at in frames]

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
            if has_images and not self.streams[POINTS].entries:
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
            self.add_camera(f"/stereo/{side}", frames, Calibration.ideal(0, _CAMERA, sizes[side], projection))

    def _static_transforms(self, frame: Entry) -> FrameLinks:
        links = (PoseReading(frame.stamp, _BODY, name, at.translation, at.quaternion) for name, at in self._mounts)
        return FrameLinks(tuple(links), static=True)

    @functools.cached_property
    def _sweeps(self) -> dict[int, float]:
        """How long each scan took, in seconds, by its number."""
        try:
            tables = (self._folder / "velodyne_points" / f"timestamps_{edge}.txt" for edge in ("start", "end"))
            starts, ends = map(kitti_text.read_stamps, tables)
        except InputError:
            return {}
        sweeps = {number: (ends[number] - starts[number]) / SECOND for number in starts.keys() & ends.keys()}
        return {number: sweep for number, sweep in sweeps.items() if 0 <= sweep < 3 * _SWEEP}

    def _scan(self, frame: Entry) -> Cloud:
        return timed_by_azimuth(
            read_scan_file(frame.file, frame.stamp, _LIDAR), -self._sweeps.get(frame.number, _SWEEP)
        )

    def _fix(self, frame: Entry) -> Fix:
        row = self._read_oxts(frame.file)
        return Fix(frame.stamp, _BODY, *row.position, 0, row.accuracy)

    def _imu(self, frame: Entry) -> ImuReading:
        row = self._read_oxts(frame.file)
        attitude = Transform.from_euler((0, 0, 0), *row.attitude).quaternion
        return ImuReading(frame.stamp, _BODY, attitude, row.angular_velocity, row.acceleration)
