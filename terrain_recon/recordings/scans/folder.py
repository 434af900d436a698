"""A folder of scan files as a recording. A KITTI odometry or SemanticKITTI sequence is one, with more beside it."""

import dataclasses
import functools
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsort_keygen, natsorted, ns
from numpy.typing import NDArray

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.types import SECOND, Calibration, Cloud, FrameLinks, PoseReading
from terrain_recon.recordings.file_streams import Entry, FileStreams, Stream
from terrain_recon.recordings.kitti_text import CalibrationFile
from terrain_recon.recordings.scans.readers import READERS, read_scan_file
from terrain_recon.recordings.scans.stamps import seconds_in_names, stamps_in_names, stamps_in_table, stamps_of_poses
from terrain_recon.recordings.source import Warn

POINTS = "/points"
BODY = "base_link"
_LIDAR = "lidar"
_CAMERA = "camera_optical"
_USUAL_FOLDERS = ("velodyne", "scans", "lidar")


def find_scans(path: Path) -> list[Path]:
    """Return the scan files in `path`, or else in the one folder inside it that has some, in natural order."""
    if files := _scan_files(path):
        return files
    inner = {
        folder.name: files for folder in sorted(path.glob("*")) if folder.is_dir() and (files := _scan_files(folder))
    }
    usual = [name for name in inner if name.lower() in _USUAL_FOLDERS]
    if len(names := usual or list(inner)) > 1:
        raise InputError(f"{path} has several folders of scans ({', '.join(names[:6])}); name one of them.")
    return inner[names[0]] if names else []


def _scan_files(path: Path) -> list[Path]:
    files = path.glob("*") if path.is_dir() else [path]
    named = (file for file in files if file.suffix.lower() in READERS and not file.name.startswith("."))
    scans = [file for file in named if not file.is_dir()]
    # A point makes a decimal, so 98.375 precedes 98.5. But where both 3.1 and 3.10 exist, it parts two counters.
    as_decimals = natsort_keygen(lambda file: file.stem.lower(), ns.FLOAT | ns.NOEXP)
    if len(set(map(as_decimals, scans))) == len(scans):
        return sorted(scans, key=as_decimals)
    return natsorted(scans, key=lambda file: file.name.lower())


class ScanFolder(FileStreams):
    """A folder of scans. Those with no times of their own take the stamps of `poses`, if there is one for each."""

    def __init__(self, path: Path, files: list[Path], settings: Settings, poses: Path | None, warn: Warn) -> None:
        super().__init__(warn)
        name, copies = Counter(file.stem for file in files).most_common(1)[0]
        if copies > 1:
            raise InputError(f"{files[0].parent} holds the scan {name} in {copies} formats; keep one of each scan.")
        self._folder = files[0].parent.absolute()
        self._is_whole = path.is_dir()  # as opposed to a single scan
        self._is_inner = path.absolute() != self._folder  # The scans lie in a folder inside the one that was named.
        stamps = self._stamps(files, settings, poses)
        self.scans = [Entry(number, *scan) for number, scan in enumerate(sorted(zip(stamps, files, strict=True)))]
        self._frame = _LIDAR if _LIDAR in settings.mounts else BODY
        if self._calibration and self.camera_from_lidar:
            try:
                self._add_camera(self._calibration, self.camera_from_lidar)
            except (InputError, OSError) as error:
                warn(f"The camera is left out: {error}")
        self._keeps_fields = any(layer.field for layer in settings.layers)
        self._labels = self._folder.parent / "labels"
        self.streams[POINTS] = Stream(ros_types.POINT_CLOUD, self.scans, self._read_scan)

    def _read_scan(self, scan: Entry) -> Cloud:
        """Read a scan. It keeps its other fields only if a layer may want them, and has `label` if there are labels."""
        cloud = read_scan_file(scan.file, scan.stamp, self._frame)
        if not self._keeps_fields:
            return dataclasses.replace(cloud, fields={})
        if "label" in cloud.fields or not self._labels.is_dir():
            return cloud
        labels = self._read_labels(self._labels / f"{scan.file.stem}.label", len(cloud.points))
        return dataclasses.replace(cloud, fields={**cloud.fields, "label": labels})

    def _read_labels(self, file: Path, count: int) -> NDArray[Any]:
        """Read SemanticKITTI's class of each point. A scan may have no such file, and then has NaN."""
        if file.is_file():
            if file.stat().st_size == 4 * count:
                return np.fromfile(file, "<u2")[::2]  # The upper half of each 32-bit word numbers the instance.
            self._warn(f"{file} does not hold 4 bytes for each of its scan's {count:,} points, so it is left out.")
        return np.full(count, np.nan, np.float32)

    def _stamps(self, files: list[Path], settings: Settings, poses: Path | None) -> list[int]:
        if table := self._beside("times.txt"):
            return stamps_in_table(table, len(files))
        stamps = stamps_in_names(files) or stamps_of_poses(poses or self.pose_file, len(files))
        if not stamps and "scans.rate" not in settings.given:
            stamps = seconds_in_names(files)
        return stamps or [round(number * SECOND / settings.scans.rate) for number in range(len(files))]

    @property
    def pose_file(self) -> Path | None:
        """The file of poses that comes with the scans, if there is one."""
        sequence = self._folder.resolve().parent
        is_kitti = self._folder.name == "velodyne"
        files = [self._folder / "poses.txt"]
        if self._is_inner or is_kitti:  # SemanticKITTI keeps it in the sequence's folder.
            files.append(sequence / "poses.txt")
        if is_kitti:  # KITTI odometry keeps it in poses/, beside sequences/.
            files.append(sequence.parent.parent / "poses" / f"{sequence.name}.txt")
        return next((file for file in files if self._is_whole and file.is_file()), None)

    @functools.cached_property
    def camera_from_lidar(self) -> Transform | None:
        return self._calibration.matrix("Tr") if self._calibration and self._calibration.has("Tr") else None

    @functools.cached_property
    def _calibration(self) -> CalibrationFile | None:
        return CalibrationFile(file) if (file := self._beside("calib.txt")) else None

    def _beside(self, name: str) -> Path | None:
        """Return the file of this name in the scans' folder or the one above it, if there is one."""
        files = (folder / name for folder in (self._folder, self._folder.resolve().parent) if self._is_whole)
        return next((file for file in files if file.is_file()), None)

    def _add_camera(self, calibration: CalibrationFile, camera_from_lidar: Transform) -> None:
        """Add KITTI odometry's left colour camera, if its images are there."""
        from PIL import Image

        photos = (Entry(s.number, s.stamp, self._folder.parent / "image_2" / f"{s.file.stem}.png") for s in self.scans)
        if not (images := [photo for photo in photos if photo.file.is_file()]):
            return
        with Image.open(images[0].file) as image:
            size = image.size
        intrinsics, offset = np.hsplit(calibration.projection("P2"), [3])
        mount = (
            Transform(np.eye(3), np.linalg.solve(intrinsics, offset[:, 0]).astype(float)) @ camera_from_lidar
        ).inverse()
        link = PoseReading(self.scans[0].stamp, self._frame, _CAMERA, mount.translation, mount.quaternion)
        self.streams["/tf_static"] = Stream(ros_types.TF_MESSAGE, self.scans[:1], lambda _: FrameLinks((link,), True))
        self.add_camera("/camera", images, Calibration.ideal(0, _CAMERA, size, intrinsics @ np.eye(3, 4)))
