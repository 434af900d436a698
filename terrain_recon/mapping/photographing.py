"""Makes the photo that the map stores of a camera's view, with what the laser and a stereo pair measured in it."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import MOST_COMPARED, PhotoStore
from terrain_recon.map.exposure import exposure_difference
from terrain_recon.map.photo import SKY, THUMBNAIL_STEP, UNMEASURED, Photo, PhotoCamera, depth_codes
from terrain_recon.runtime.jit import kernel
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.cameras.lens import View, downsampled
from terrain_recon.sensors.cameras.sky import find_sky
from terrain_recon.sensors.points.labels import GROUND, NON_GROUND
from terrain_recon.sensors.points.scan import Scan

Bytes = NDArray[np.uint8]

_MOST_PIXELS = 600_000  # A larger picture is scaled down.
_LEAST_SIDE = 16  # pixels. A smaller picture is not stored.
_RETURN_RADIUS_M = 0.04  # Each return hides a square of the picture that reaches so far to each side.
_BEAM_GAP = (math.radians(1.0), math.radians(2.5))  # Gaps between returns are closed up to so wide and so high.
_SHADOW_GAP = math.radians(8.0)  # Dark paint and glass give no returns, though the laser looks at them.
_NEAREST_M = 0.3
_COMPARED_RETURNS = 10_000  # at most, at which exposures are compared
_COMPARED_AMONG = 12  # of the latest photos


def keep_photo(photos: PhotoStore, view: View, scan: Scan) -> None:
    """Store a view's picture, if its camera has moved or turned enough since the last one."""
    if min(view.pixels.shape[:2]) < _LEAST_SIDE or not photos.is_due(view.pose):
        return
    view = view.as_pinhole(_MOST_PIXELS)
    height, width = view.pixels.shape[:2]
    camera = PhotoCamera(view.pose, view.lens[:4], (width, height))
    coarse = camera.for_depths()
    obstacles, is_scanned = _scanned(coarse, scan)
    pair = view.match_stereo() if view.match_stereo else None
    stereo = depth_codes(_resampled(pair, coarse)) if pair else np.zeros_like(obstacles)
    is_above_horizon = coarse.rays()[..., 2] > 0
    small = downsampled(view.pixels, width // coarse.size[0])
    is_sky = find_sky(small, is_above_horizon & (obstacles == UNMEASURED), stereo != UNMEASURED)
    obstacles[is_sky] = SKY
    stereo[is_sky | is_scanned] = UNMEASURED
    photo = Photo(view.pixels, obstacles, stereo, pair.inverse_depth_sigma if pair else 0.0)
    photos.add(camera, photo, _compare_exposure(photos, camera, view.pixels, scan))


def _compare_exposure(photos: PhotoStore, camera: PhotoCamera, pixels: Bytes, scan: Scan) -> dict[int, NDArray[Any]]:
    """Return a picture's `exposure_difference` from the latest photos that show the same returns, by their numbers."""
    step = len(scan.labels) // _COMPARED_RETURNS | 1
    points = scan.xyz[:, ::step].T[scan.labels[::step] <= GROUND]
    is_shown, own = _thumbnail_pixels(camera, points, scan.viewpoint)
    colors = downsampled(pixels, THUMBNAIL_STEP)[own]
    points = points[is_shown]
    differences = {}
    for number, earlier in itertools.islice(photos.latest(), _COMPARED_AMONG):
        is_shared, theirs = _thumbnail_pixels(earlier, points, scan.viewpoint)
        if is_shared.any() and (thumbnail := photos.thumbnail(number)) is not None:
            if (difference := exposure_difference(colors[is_shared], thumbnail[theirs])) is not None:
                differences[number] = difference
            if len(differences) == MOST_COMPARED:
                break
    return differences


def _thumbnail_pixels(camera: PhotoCamera, points: NDArray[Any], origin: NDArray[np.float64]) -> tuple[Any, Any]:
    """Mark the points from `origin` that a photo shows, and return their rows and columns in its thumbnail."""
    projection = camera.projection(origin)
    projected = points @ projection[:, :3].T + projection[:, 3]
    pixels = projected[:, :2] / np.maximum(projected[:, 2:], _NEAREST_M) / THUMBNAIL_STEP
    is_shown = ((pixels >= 0) & (pixels < np.array(camera.size) // THUMBNAIL_STEP)).all(axis=1)
    is_shown &= projected[:, 2] > _NEAREST_M
    columns, rows = pixels[is_shown].astype(int).T
    return is_shown, (rows, columns)


def _scanned(camera: PhotoCamera, scan: Scan) -> tuple[Bytes, NDArray[np.bool_]]:
    """Return the depth codes of what the scan met above the ground, and the pixels within its field of view."""
    import cv2

    width, height = camera.size
    nearest = np.zeros((height, width), np.float32)
    is_hit = np.zeros((height, width), np.uint8)
    fx, fy, _, _ = camera.pinhole
    _draw_returns(scan.xyz, scan.labels, camera.projection(scan.viewpoint), _RETURN_RADIUS_M * fx, nearest, is_hit)
    # A morphological closing of the inverse depths fills the gaps between beams, and leaves outlines where they are.
    gap = np.ones((int(_BEAM_GAP[1] * fy) | 1, int(_BEAM_GAP[0] * fx) | 1), np.uint8)
    inverse_depths: Any = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, gap)
    depths = np.divide(1, inverse_depths, out=np.zeros_like(nearest), where=inverse_depths > 0)
    shadow = np.ones((int(_SHADOW_GAP * fy) | 1, int(_SHADOW_GAP * fx) | 1), np.uint8)
    # Without a margin of empty pixels, the closing would reach out to the picture's top.
    margin = len(shadow)
    is_scanned = cv2.morphologyEx(np.pad(is_hit, ((margin, 0), (0, 0))), cv2.MORPH_CLOSE, shadow)[margin:] > 0
    return depth_codes(depths), is_scanned


@kernel
def _draw_returns(
    xyz: NDArray[np.float32],
    labels: Bytes,
    projection: NDArray[np.float64],
    radius: float,
    nearest: NDArray[np.float32],
    is_hit: Bytes,
) -> None:
    """Mark each return's pixel in `is_hit`, and draw those above the ground into `nearest` as inverse depths.

    `radius` is the size in pixels of a return that is one metre away.
    """
    rows, columns = nearest.shape
    for point in range(len(labels)):
        x = xyz[0, point]
        y = xyz[1, point]
        z = xyz[2, point]
        depth = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3]
        if not depth > _NEAREST_M or labels[point] > GROUND:
            continue
        u = (projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3]) / depth + 0.5
        v = (projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3]) / depth + 0.5
        if not (0 <= u < columns and 0 <= v < rows):
            continue
        is_hit[int(v), int(u)] = 1
        if labels[point] == NON_GROUND:
            reach = radius / depth
            for row in range(max(int(v - reach), 0), min(int(v + reach) + 1, rows)):
                for column in range(max(int(u - reach), 0), min(int(u + reach) + 1, columns)):
                    nearest[row, column] = max(nearest[row, column], np.float32(1 / depth))


def _resampled(pair: FeatureImage, camera: PhotoCamera) -> NDArray[Any]:
    """Return a stereo pair's depths for the pixels of the left camera, which rectifying may have rotated."""
    import cv2

    fx, fy, cx, cy = pair.pinhole
    rays = camera._replace(pose=pair.mount.inverse()).rays()
    ahead = np.maximum(rays[..., 2], 1e-3)
    columns = rays[..., 0] / ahead * fx + cx
    rows = rays[..., 1] / ahead * fy + cy
    return cv2.remap(pair.depths, columns, rows, cv2.INTER_NEAREST) / ahead
