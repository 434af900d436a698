"""The value that odometry hands to mapping and to the back end for each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.sensors.frames import PosedFrame


@dataclass(frozen=True)
class OdometryEstimate:
    """Where one frame was measured, and how far that can be trusted.

    Poses are in the local frame, which is smooth and drifts slowly, like ROS's `odom`. Loop closures never change it.
    """

    frame: PosedFrame
    """The frame, with the poses of its sensor, its body and its sweep in the local frame."""

    given_pose: Transform
    """The body's pose at the frame's stamp according to the given poses, in their own frame."""

    mid_sweep_pose: Transform
    """The body's pose in the middle of the sweep."""

    points: NDArray[np.float64]
    """The deskewed, downsampled points that were registered, seen from `mid_sweep_pose`. Each row begins x, y, z."""

    place_camera: Callable[[Transform, int | None], Transform]
    """Takes a camera's pose by the given poses and its stamp (None for the frame's), and returns its local pose."""

    is_level_2d_scan: bool
    """The points come from a level 2D laser, so they stand for upright walls."""

    lost: bool
    """The frame did not fit the frames before it, and has the predicted pose."""

    restarted: bool
    """Tracking begins anew with this frame. Unless it is also `lost`, a new drive begins."""

    step_covariance: NDArray[np.float64]
    """What this frame's step adds for good to the covariance of the pose: a translation and a rotation, (6, 6)."""

    map_distance: float
    """The median distance of the points from the frames before, in metres, or NaN if they did not overlap."""

    update: Any
    """What `Odometry.commit` needs to move on to this frame. No other stage reads it."""
