"""Paints out of the stored photos what is cleared from the map, so that it cannot come back as a texture."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.map.album import Album
from terrain_recon.map.photo import DEPTH_OF_CODE, DEPTH_STEP, ERASED, UNMEASURED, Photo, PhotoCamera

_REACH_M = 60.0  # No texture is taken from farther away.
_CUBE_M = 0.3  # What was cleared is thinned to one point in each such cube, and each is erased with this radius.
_HIDDEN_SHARE = 0.8  # A pixel that measured less than this share of a point's depth shows something in front of it.
_NEAREST_M = 0.2


def erased_photos(album: Album, area: Any, cleared: NDArray[np.float64]) -> Iterator[tuple[int, Photo]]:
    """Yield each photo that shows what was cleared, with its number and with those pixels black.

    `cleared` holds the removed points in the map frame. All that a photo measured above the ground within the shapely
    shape `area` is erased too, which takes in what only stereo saw.
    """
    import cv2

    cubes = (np.unique(np.floor(cleared / _CUBE_M), axis=0) + 0.5) * _CUBE_M
    for number in album.facing(area.bounds, _REACH_M):
        if (photo := album.read(number)) is None:
            continue
        camera = album.camera(number).for_depths()
        measured = np.fmin(DEPTH_OF_CODE[photo.obstacles], DEPTH_OF_CODE[photo.stereo])
        gone = _measured_within(camera, measured, area) | _showing(camera, measured, cubes)
        gone &= photo.obstacles != ERASED
        if gone.any():
            gone = cv2.dilate(gone.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
            wide = gone.repeat(DEPTH_STEP, axis=0).repeat(DEPTH_STEP, axis=1)
            wide = np.pad(wide, [(0, side % DEPTH_STEP) for side in photo.pixels.shape[:2]], mode="edge")
            pixels = np.where(wide[..., None], np.uint8(0), photo.pixels)
            obstacles = np.where(gone, np.uint8(ERASED), photo.obstacles)
            stereo = np.where(gone, np.uint8(UNMEASURED), photo.stereo)
            yield number, Photo(pixels, obstacles, stereo, photo.stereo_sigma)


def _measured_within(camera: PhotoCamera, measured: NDArray[np.float32], area: Any) -> NDArray[np.bool_]:
    """Mark the pixels whose measured depth puts them within the area."""
    is_known = np.isfinite(measured)
    places = camera.rays()[is_known] * measured[is_known, None] + camera.pose.translation
    is_known[is_known] = shapely.intersects_xy(area, places[:, 0], places[:, 1])
    return is_known


def _showing(camera: PhotoCamera, measured: NDArray[np.float32], cubes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the pixels that look at any of the cubes, unless something nearer hid it."""
    import cv2

    projection = camera.projection()
    points = cubes @ projection[:, :3].T + projection[:, 3]
    points = points[(points[:, 2] > _NEAREST_M) & (points[:, 2] < _REACH_M)]
    depths = points[:, 2]
    pixels = points[:, :2] / depths[:, None]
    radii = _CUBE_M * camera.pinhole[0] / depths
    in_view = np.flatnonzero(((pixels > -radii[:, None]) & (pixels < camera.size + radii[:, None])).all(axis=1))
    nearest = np.full(measured.shape, np.inf, np.float32)
    for index in in_view[np.argsort(-depths[in_view])]:
        cv2.circle(nearest, pixels[index].round().astype(int).tolist(), int(radii[index]) + 1, (depths[index],), -1)
    return np.isfinite(nearest) & ~(measured < _HIDDEN_SHARE * nearest - _CUBE_M)
