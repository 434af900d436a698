"""Models a pinhole camera, and finds where to put it to see a whole map."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.bezier import Floats
from terrain_recon.geometry.bezier_path import frames_facing
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.photo import PhotoCamera

_FLIGHT_VIEW = math.radians(70)  # across the picture's longer side
_OVERVIEW_VIEW = math.radians(42)
_OVERVIEW_ELEVATION = math.radians(36)
_FRAME_FILLED = 0.94
_CAMERA_FROM_OPTICAL = Transform(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.zeros(3))


@dataclass(frozen=True)
class Camera:
    """A pinhole camera. `view` is its field of view across the picture's longer side, in radians."""

    pose: Transform  # map_from_camera: x is ahead, y left and z up
    fog_end: float  # m, where fog hides everything
    view: float = _FLIGHT_VIEW

    def pinhole(self, size: tuple[int, int]) -> PhotoCamera:
        """Return the camera's optical frame and its intrinsics, for a picture of this size."""
        focus = max(size) / 2 / math.tan(self.view / 2)
        return PhotoCamera(self.pose @ _CAMERA_FROM_OPTICAL, (focus, focus, (size[0] - 1) / 2, (size[1] - 1) / 2), size)

    def directions(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """Return a unit vector through each pixel, row by row, in the map frame."""
        rays = self.pinhole(size).rays().reshape(-1, 3)
        return rays / np.sqrt(np.einsum("nd,nd->n", rays, rays))[:, None]


@dataclass(frozen=True)
class RecordedCamera(Camera):
    """A real camera with its own intrinsics. Its pose is that of an optical frame: x right, y down and z ahead."""

    lens: tuple[float, ...] = ()  # fx, fy, cx and cy
    image_size: tuple[int, int] = (0, 0)

    def pinhole(self, size: tuple[int, int]) -> PhotoCamera:
        fx, fy, cx, cy = self.lens
        wider = size[0] / self.image_size[0]
        taller = size[1] / self.image_size[1]
        return PhotoCamera(
            self.pose, (fx * wider, fy * taller, (cx + 0.5) * wider - 0.5, (cy + 0.5) * taller - 0.5), size
        )


def overview(points: Floats, size: tuple[int, int], azimuth: float = 0.0) -> Camera:
    """Return a camera that sees all (n, 3) points from their broad side, or from `azimuth` radians further round."""
    heading = broadside(points) + azimuth
    level = math.cos(_OVERVIEW_ELEVATION)
    axes = frames_facing(
        np.array([math.cos(heading) * level, math.sin(heading) * level, -math.sin(_OVERVIEW_ELEVATION)])
    )
    ahead, left, up = (points @ axes).T
    # Each pair of the picture's opposite edges, pushed in until they touch the points, fixes two coordinates.
    slopes = _FRAME_FILLED * math.tan(_OVERVIEW_VIEW / 2) * np.array(size) / max(size)
    depths = []
    centers = []
    for across, slope in zip((left, up), slopes, strict=True):
        high = (across - slope * ahead).max()
        low = (across + slope * ahead).min()
        depths.append((low - high) / (2 * slope))
        centers.append((low + high) / 2)
    depth = min(depths)
    fog_end = 2.5 * (ahead.max() - depth)
    return Camera(Transform(axes, axes @ (depth, *centers)), fog_end, _OVERVIEW_VIEW)


def broadside(points: Floats) -> float:
    """Return the heading across the points' principal axis, northward rather than southward."""
    x, y = np.linalg.eigh(np.cov(points[:, :2].T))[1][:, 0]
    return math.atan2(y, x) % math.pi
