"""Reads a KITTI raw drive without the product's reader, so that it can serve as a reference."""

from pathlib import Path

import numpy as np
import pyproj
from PIL import Image
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from benchmarks.streets import SCAN_RANGE, PlacedScan
from benchmarks.trajectories import Array, pose_matrices, transform_points

DRIVE_0005 = "kitti/*/*_0005_sync"  # in the data folder

# The options with which `build` maps only the lidar, or only the colour cameras.
LASER_ALONE = ("--set", "topics.points=/velodyne_points")
STEREO = (
    *("--set", "topics.left=/stereo/left/image_rect_color/compressed"),
    *("--set", "topics.right=/stereo/right/image_rect_color/compressed"),
)

_SWEEP = 0.1  # s
_SECTORS = 64  # of a sweep; the points of each share one pose


class RawDrive:
    """A `..._sync` folder, with the calibration files in its parent. The body's frame is that of the INS."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scan_files = sorted(folder.glob("velodyne_points/data/*.bin"))
        lidar_from_body = self._rigid_calibration("imu_to_velo")
        self.body_from_lidar = np.linalg.inv(lidar_from_body)
        rectified_from_camera = np.eye(4)
        rectified_from_camera[:3, :3] = self._calibration("cam_to_cam", "R_rect_00").reshape(3, 3)
        rectified_from_body = rectified_from_camera @ self._rigid_calibration("velo_to_cam") @ lidar_from_body
        self._pixel_from_body = self._calibration("cam_to_cam", "P_rect_02").reshape(3, 4) @ rectified_from_body

    def scan(self, frame: int) -> Array:
        """Read the x, y and z of one scan, in the lidar's frame."""
        return np.fromfile(self.scan_files[frame], np.float32).reshape(-1, 4)[:, :3].astype(float)

    def scan_times(self) -> Array:
        """Read when the lidar faced forward in each scan, in seconds from the first."""
        lines = (self.folder / "velodyne_points" / "timestamps.txt").read_text().splitlines()
        stamps = np.array(lines, "datetime64[ns]")
        return (stamps - stamps[0]) / np.timedelta64(1, "s")

    def navigation_rows(self) -> Array:
        """Read the INS's row for each frame. `oxts/dataformat.txt` names the columns."""
        return np.array([np.loadtxt(file) for file in sorted(self.folder.glob("oxts/data/*.txt"))])

    def ins_poses(self, crs: str) -> Array:
        """Return the INS's pose for each frame in a projected system, whose north differs a little from true north."""
        latitude, longitude, altitude, roll, pitch, yaw = self.navigation_rows()[:, :6].T
        projection = pyproj.Proj(crs)
        convergence = np.radians(projection.get_factors(longitude, latitude).meridian_convergence)
        rotations = Rotation.from_euler("xyz", np.column_stack([roll, pitch, yaw + convergence]))
        return pose_matrices(rotations, np.column_stack([*projection(longitude, latitude), altitude]))

    def placed_scans(self, stamps: Array, poses: Array) -> dict[int, PlacedScan]:
        """Deskew and place each scan but the first and the last, given one pose of the body for each frame."""
        times = stamps - stamps[0]
        rotation_at = Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))
        position_at = make_interp_spline(times, poses[:, :3, 3], k=1)
        scans = {}
        for frame in range(1, len(poses) - 1):
            points = self.scan(frame)
            points = points[np.hypot(points[:, 0], points[:, 1]) < SCAN_RANGE]
            sweep = np.clip(times[frame] + _SWEEP * np.linspace(-0.5, 0.5, _SECTORS + 1), 0, times[-1])
            lidar = pose_matrices(rotation_at(sweep), position_at(sweep)) @ self.body_from_lidar
            sectors = np.rint(_SECTORS * sweep_shares(points)).astype(int)
            placed = np.einsum("nij,nj->ni", lidar[sectors, :3, :3], points) + lidar[sectors, :3, 3]
            scans[frame] = PlacedScan(lidar[_SECTORS // 2, :3, 3], placed)
        return scans

    def photo_file(self, frame: int) -> Path:
        """Return the path of the left colour camera's photo, which may be absent."""
        return self.folder / "image_02" / "data" / f"{frame:010}.png"

    def seen_in_photo(self, frame: int, pose: Array, points: Array) -> tuple[Array, Array]:
        """Return those points of the map that fall within a frame's photo, and the RGB of their pixels."""
        with Image.open(self.photo_file(frame)) as image:
            photo = np.asarray(image.convert("RGB"), float)
        projected = transform_points(self._pixel_from_body, transform_points(np.linalg.inv(pose), points))
        is_ahead = projected[:, 2] > 1
        columns, rows = np.rint(projected[is_ahead, :2] / projected[is_ahead, 2:]).astype(int).T
        is_inside = (rows >= 0) & (rows < photo.shape[0]) & (columns >= 0) & (columns < photo.shape[1])
        return points[is_ahead][is_inside], photo[rows[is_inside], columns[is_inside]]

    def _calibration(self, file: str, key: str) -> Array:
        for line in (self.folder.parent / f"calib_{file}.txt").read_text().splitlines():
            name, _, numbers = line.partition(":")
            if name == key:
                return np.array(numbers.split(), float)
        raise KeyError(f"calib_{file}.txt has no {key}")

    def _rigid_calibration(self, file: str) -> Array:
        matrix = np.eye(4)
        matrix[:3, :3] = self._calibration(file, "R").reshape(3, 3)
        matrix[:3, 3] = self._calibration(file, "T")
        return matrix


def sweep_shares(points: Array) -> Array:
    """Return when each point was measured, from 0 to 1. The lidar starts facing backwards and turns clockwise."""
    return 0.5 - np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)
