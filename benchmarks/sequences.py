"""Reads the real sequences that docs/benchmarks.md lists, each with the poses that come with it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pypcd4 import PointCloud
from scipy.spatial.transform import Rotation

from benchmarks.kitti_raw import DRIVE_0005, RawDrive
from benchmarks.trajectories import Array, pose_matrices
from benchmarks.workspace import Workspace

# A camera's optical frame has z ahead, x to the right and y down.
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])

_KITTI_PERIOD = 0.104  # s between the frames of KITTI 00
_KITTI_KEYFRAME_STEP = 2.0  # m, summed over the axes
_QUICK_FRAMES = 12


@dataclass(frozen=True)
class RealSequence:
    """The frames of one recording. The sensor sits at the body's origin."""

    folder: Path
    times: Array  # s from the first frame of the whole recording
    poses: Array  # the reference, world from body, of the shape (n, 4, 4)
    files: list[tuple[Path, ...]]  # for each frame: a scan, the left and right images, or depth and colour
    sensor: Literal["lidar", "stereo", "depth"] = "lidar"
    projections: tuple[Array, ...] = ()  # the 3x4 matrix of each camera
    has_altitude: bool = True  # whether the reference's z can be trusted

    def __len__(self) -> int:
        return len(self.times)

    def part(self, start: int, stop: int) -> "RealSequence":
        """Return the frames from `start` up to `stop`, which keep their times."""
        frames = slice(start, stop)
        return dataclasses.replace(self, times=self.times[frames], poses=self.poses[frames], files=self.files[frames])

    def scan(self, index: int) -> NDArray[np.float32]:
        """Read the x, y and z of one lidar scan."""
        (file,) = self.files[index]
        if file.suffix == ".bin":
            return np.fromfile(file, np.float32).reshape(-1, 4)[:, :3]
        return PointCloud.from_path(file).numpy(("x", "y", "z")).astype(np.float32)


def load_sequence(workspace: Workspace, name: str) -> RealSequence:
    """Read the sequence of that name from the data folder."""
    sequence = _READERS[name](workspace.find(DRIVE_0005 if name == "kitti0005" else name))
    sequence = dataclasses.replace(sequence, times=sequence.times - sequence.times[0])
    return sequence.part(0, workspace.size(len(sequence), _QUICK_FRAMES))


def read_kitti_poses(file: Path) -> Array:
    """Read a file with one row-major 3x4 matrix on each line."""
    return _orthonormalised(np.loadtxt(file).reshape(-1, 3, 4))


def _orthonormalised(matrices: Array) -> Array:
    return pose_matrices(Rotation.from_matrix(matrices[:, :3, :3]), matrices[:, :3, 3])


def _levelled(poses: Array, up: Array) -> Array:
    """Rotate the world so that the direction `up` becomes +z."""
    axis = np.cross(up, (0, 0, 1))
    angle = np.arctan2(np.linalg.norm(axis), up[2])
    rotation = Rotation.from_rotvec([angle * axis / max(float(np.linalg.norm(axis)), 1e-12)])
    return pose_matrices(rotation, np.zeros(3)) @ poses


def _campus(folder: Path) -> RealSequence:
    """Read the campus. Its world leans, so it is levelled by the plane that fits its path best."""
    poses = read_kitti_poses(folder / "odom_poses.txt")
    normal = np.linalg.eigh(np.cov(poses[:, :3, 3].T))[1][:, 0]
    up = normal if normal[2] > 0 else -normal
    scans = sorted(folder.glob("Scans/*.pcd"))
    return RealSequence(folder, np.loadtxt(folder / "times.txt"), _levelled(poses, up), [(scan,) for scan in scans])


def _hall(folder: Path) -> RealSequence:
    """Read the hall, whose 4x4 matrices hold the time in their last corner."""
    matrices = np.loadtxt(folder / "alidarPose.csv", delimiter=",", usecols=(0, 1, 2, 3)).reshape(-1, 4, 4)
    scans = [folder / f"full{index}.pcd" for index in range(len(matrices))]
    return RealSequence(folder, matrices[:, 3, 3], _orthonormalised(matrices), [(scan,) for scan in scans])


def _nclt(folder: Path) -> RealSequence:
    times = np.loadtxt(folder / "times.txt")
    scans = [folder / "scans" / f"{index}.pcd" for index in range(len(times))]
    return RealSequence(folder, times, read_kitti_poses(folder / "poses_lio.txt"), [(scan,) for scan in scans])


def _kitti00(folder: Path) -> RealSequence:
    """Read KITTI 00. The set keeps a scan whenever its own odometry has moved on, which tells their frame numbers."""
    odometry = read_kitti_poses(folder / "trajectory" / "laser_odom.txt")[:, :3, 3]
    frames = [0]
    for frame, position in enumerate(odometry):
        if np.abs(position - odometry[frames[-1]]).sum() > _KITTI_KEYFRAME_STEP:
            frames.append(frame)
    poses = read_kitti_poses(folder / "trajectory" / "ground_truth.txt")[frames]
    scans = [folder / "key_frames" / f"key_frame_{index}.pcd" for index in range(len(frames))]
    return RealSequence(folder, _KITTI_PERIOD * np.array(frames), poses, [(scan,) for scan in scans])


def _kitti0005(folder: Path) -> RealSequence:
    """Read the scans of KITTI's raw drive 0005, with no point times, and the INS's poses of the lidar."""
    drive = RawDrive(folder)
    poses = drive.ins_poses("EPSG:32632")[: len(drive.scan_files)] @ drive.body_from_lidar
    poses[:, :3, 3] -= poses[0, :3, 3].copy()
    return RealSequence(folder, drive.scan_times()[: len(poses)], poses, [(scan,) for scan in drive.scan_files])


def _orchard(folder: Path) -> RealSequence:
    """Read the orchard, whose rows hold an id, x, y, z, roll, pitch, yaw and the time. Its z is held at 0."""
    rows = np.loadtxt(folder / "poses.txt")
    poses = pose_matrices(Rotation.from_euler("xyz", rows[:, 4:7]), rows[:, 1:4])
    scans = sorted(folder.glob("clouds/*.pcd"))
    return RealSequence(folder, rows[:, 7], poses, [(scan,) for scan in scans], has_altitude=False)


def _stereo(folder: Path) -> RealSequence:
    """Read a run of KITTI's odometry set, whose poses are those of the left camera's optical frame."""
    files: list[tuple[Path, ...]] = [
        (left, folder / "image_r" / left.name) for left in sorted(folder.glob("image_l/*.png"))
    ]
    optical = read_kitti_poses(folder / "poses.txt")[: len(files)]
    poses = BODY_FROM_OPTICAL @ optical @ BODY_FROM_OPTICAL.T
    projections = tuple(np.loadtxt(folder / "calib.txt").reshape(2, 3, 4))
    return RealSequence(folder, np.arange(len(files)) / 10, poses, files, "stereo", projections)


def _kitchen(folder: Path) -> RealSequence:
    """Read every second frame of the kitchen, which was recorded at 30 Hz."""
    names = sorted(file.name.removesuffix(".pose.txt") for file in folder.glob("*.pose.txt"))[::2]
    optical = _orthonormalised(np.array([np.loadtxt(folder / f"{name}.pose.txt") for name in names]))
    poses = _levelled(optical @ BODY_FROM_OPTICAL.T, up=-np.loadtxt(folder / "gravity-direction.txt"))
    files: list[tuple[Path, ...]] = [(folder / f"{name}.depth.png", folder / f"{name}.color.jpg") for name in names]
    projection = np.loadtxt(folder / "camera-intrinsics.txt") @ np.eye(3, 4)
    return RealSequence(folder, np.arange(len(names)) / 15, poses, files, "depth", (projection, projection))


_READERS: dict[str, Callable[[Path], RealSequence]] = {
    "campus": _campus,
    "hall": _hall,
    "nclt": _nclt,
    "kitti00": _kitti00,
    "kitti0005": _kitti0005,
    "orchard": _orchard,
    "stereo1": _stereo,
    "stereo2": _stereo,
    "kitchen": _kitchen,
}
