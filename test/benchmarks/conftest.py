"""Data folders for the benchmarks: a simulated drive in each real set's layout, and what real data there is."""

import numpy as np
import pyproj
import pytest
from PIL import Image
from pypcd4 import PointCloud
from scipy.spatial.transform import Rotation

from benchmarks.sequences import BODY_FROM_OPTICAL
from benchmarks.trajectories import pose_matrices
from benchmarks.workspace import Workspace
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.instruments import LIDAR_MOUNT
from terrain_recon.simulation.scenario import Leg, Scenario

FRAMES = 12


@pytest.fixture(scope="session")
def short_drive():
    """The times, the lidar's true poses and the scans of a drive through the town, at 2.1 m a frame."""
    drive = Drive(Scenario("town", "lidar", (Leg(FRAMES, 2.1),), rate=1, points=32_000, traffic=False, reach=30))
    lidar = [drive.pose(stamp) @ LIDAR_MOUNT for stamp in drive.stamps]
    poses = pose_matrices(Rotation.from_matrix([pose.rotation for pose in lidar]), [pose.translation for pose in lidar])
    return drive.frame_times, poses, [drive.cloud(index).points for index in range(FRAMES)]


@pytest.fixture(scope="session")
def made_data(short_drive, tmp_path_factory):
    times, poses, scans = short_drive
    data = tmp_path_factory.mktemp("data")
    rows = poses[:, :3].reshape(-1, 12)

    def path(name):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        return data / name

    for index, scan in enumerate(scans):
        cloud = PointCloud.from_xyz_points(scan)
        for name in ("nclt/scans/{}", "campus/Scans/{:06}", "hall/full{}", "orchard/clouds/cloud_{:06}"):
            cloud.save(path(f"{name.format(index)}.pcd"))
        cloud.save(path(f"kitti00/key_frames/key_frame_{index}.pcd"))
    for name in ("nclt/poses_lio", "nclt/poses_optimized", "campus/odom_poses", "kitti00/trajectory/ground_truth"):
        np.savetxt(path(f"{name}.txt"), rows)
    np.savetxt(path("kitti00/trajectory/laser_odom.txt"), rows)
    for name in ("nclt", "campus"):
        np.savetxt(path(f"{name}/times.txt"), 1000 + times)
    east, north, altitude = (poses[:, :3, 3] + (276726.56, 4685961.48, 272.809)).T
    longitude, latitude = pyproj.Proj("EPSG:32617")(east, north, inverse=True)
    np.savetxt(path("nclt/gnss.txt"), np.column_stack([times, latitude, longitude, altitude]))
    with_times = poses.copy()
    with_times[:, 3, 3] = 1000 + times
    np.savetxt(path("hall/alidarPose.csv"), with_times.reshape(-1, 4), delimiter=",", newline=",\n")
    angles = Rotation.from_matrix(poses[:, :3, :3]).as_euler("xyz")
    np.savetxt(path("orchard/poses.txt"), np.column_stack([np.arange(FRAMES), poses[:, :3, 3], angles, times]))

    # The cameras face a speckled wall, 4 m away.
    speckles = np.random.default_rng(0).integers(0, 256, (120, 330), np.uint8)
    intrinsics = np.array([[80.0, 0, 160], [0, 80, 60], [0, 0, 1]])
    right = intrinsics @ np.column_stack([np.eye(3), (-0.5, 0, 0)])
    np.savetxt(path("stereo1/calib.txt"), [(intrinsics @ np.eye(3, 4)).ravel(), right.ravel()])
    np.savetxt(path("stereo1/poses.txt"), (BODY_FROM_OPTICAL.T @ poses @ BODY_FROM_OPTICAL)[:, :3].reshape(-1, 12))
    np.savetxt(path("kitchen/camera-intrinsics.txt"), intrinsics)
    np.savetxt(path("kitchen/gravity-direction.txt"), (0, 0, -1))
    for index, pose in enumerate(poses):
        Image.fromarray(speckles[:, :-10]).save(path(f"stereo1/image_l/{index:06}.png"))
        Image.fromarray(speckles[:, 10:]).save(path(f"stereo1/image_r/{index:06}.png"))
        for name in (f"kitchen/frame-{2 * index:06}", f"kitchen/frame-{2 * index + 1:06}"):
            np.savetxt(path(f"{name}.pose.txt"), pose @ BODY_FROM_OPTICAL)
            Image.fromarray(np.full((120, 320), 4000, np.uint16)).save(path(f"{name}.depth.png"))
            Image.fromarray(speckles[:, :-10]).convert("RGB").save(path(f"{name}.color.jpg"))
    return data


@pytest.fixture(scope="session")
def real_data(shared_data, kitti_drive, tmp_path_factory):
    data = tmp_path_factory.mktemp("real")
    (data / "kitti").symlink_to(kitti_drive.parents[1])
    for name in ("dem", "nav", "scans"):
        (data / name).symlink_to(shared_data / name)
    return data


@pytest.fixture
def workspace(made_data, tmp_path):
    return Workspace(tmp_path, made_data, tmp_path / "cache", quick=True)
