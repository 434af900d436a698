"""Makes the `MapSnapshot` of a pipeline, whether it maps or localises."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.backend import ReferenceFrame
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import Album
from terrain_recon.map.snapshot import LastFrame, MapSnapshot, RobotFrames, TileSnapshot
from terrain_recon.map.trajectory import RecentPoses
from terrain_recon.messages.types import StampedPose
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.pipeline.synchronizer import Synchronizer

SNAPSHOT_LAG_S = 0.05  # See `ComposedGraph.snapshot`.

_OWN_ODOMETRY_FRAME = "odom"  # The local frame's name, where the robot has no odometry of its own (REP 105).
_NO_CLOSURES = np.zeros((0, 2, 3))


def make_snapshot(
    settings: Settings,
    synchronizer: Synchronizer,
    odometry: Odometry,
    *,
    tiles: TileSnapshot,
    live_tiles: TileSnapshot | None,
    frame: ReferenceFrame,
    trajectory: RecentPoses,
    photos: Album,
    is_found: bool,
    map_from_local: Transform,
    pose_covariance: NDArray[np.float64],
    current_obstacles: Callable[[], NDArray[np.float64]],
    loop_closures: NDArray[np.float64] = _NO_CLOSURES,
) -> MapSnapshot:
    """Add the vehicle's newest state to what is given of the map. `MapSnapshot` describes the keywords."""
    navigator = synchronizer.navigator
    root = None if navigator.has_poses else navigator.root_link()
    poses_frame = navigator.frame_id
    vehicle = None
    uncorrected_pose = None
    last_frame = None
    if posed := odometry.last_frame:
        last_frame = LastFrame(posed.frame.stamp, posed.body, posed.sensor.translation, *odometry.twist)
        vehicle = StampedPose(last_frame.stamp, map_from_local @ last_frame.body)
    if root and last_frame and root[0] not in (_OWN_ODOMETRY_FRAME, "map"):
        poses_frame = _OWN_ODOMETRY_FRAME
        uncorrected_pose = last_frame.body
    # Poses from a file are all known in advance, so the last frame tells where the vehicle is. In a stored map,
    # no pose counts before the first frame, as it may be the last of an earlier run.
    elif not settings.pose.trajectory and (last_frame or is_found) and (latest := navigator.latest_with_sensed):
        stamped, uncorrected_pose = latest
        vehicle = StampedPose(stamped.stamp, map_from_local @ odometry.local_from_given @ stamped.pose)
    return MapSnapshot(
        tiles=tiles,
        live_tiles=live_tiles,
        frame_id=frame.name,
        crs=frame.crs,
        trajectory=trajectory,
        loop_closures=loop_closures,
        photos=photos,
        is_found=is_found,
        map_from_local=map_from_local,
        vehicle=vehicle,
        pose_covariance=pose_covariance,
        uncorrected_pose=uncorrected_pose,
        last_frame=last_frame,
        frames_used=synchronizer.tally.fused,
        frames=RobotFrames(
            poses=poses_frame,
            body=navigator.body_frame,
            poses_have_parent=navigator.has_parent(poses_frame),
            root=root,
            body_from_gyro=navigator.imu.rotation if navigator.imu and odometry.trusts_gyro else None,
        ),
        current_obstacles=current_obstacles,
    )
