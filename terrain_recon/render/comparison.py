"""Renders the recorded camera's own view, beneath its photo."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.film import STILL_SUFFIXES, RenderOptions
from terrain_recon.files.writing import drafted
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.messages.types import SECOND
from terrain_recon.render.camera import RecordedCamera
from terrain_recon.render.movie import check_gif_size, write_frames
from terrain_recon.render.stage import Surroundings, paint
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.cameras.lookup import colors_towards

_FOG = 120.0  # m
_LONGEST_PAUSE = 2.0  # s; a clock that leaps must not make a movie endless


def render_beside_photos(terrain: StoredMap, path: Path, options: RenderOptions, views: Iterator[View]) -> str:
    """Write a still of the first view, or a movie of all, and return a sentence that says what it shows.

    The photo is undistorted, and at most as wide as `options.size`.
    """
    first = next(views)
    surroundings = Surroundings(terrain, options)
    height, width = first.pixels.shape[:2]
    scale = min(options.size[0] / width, 1.0)
    size = math.ceil(width * scale), math.ceil(height * scale)
    is_still = path.suffix.lower() in STILL_SUFFIXES
    rays = (2 * size[0], 2 * size[1]) if is_still else size
    count = 0

    def frames() -> Iterator[NDArray[np.uint8]]:
        nonlocal count
        for view, repeats in _timed(itertools.chain([first], () if is_still else views), options.fps):
            count += repeats
            if path.suffix.lower() == ".gif":
                check_gif_size((size[0], 2 * size[1]), count, options.fps)
            camera = RecordedCamera(view.pose, options.fog or _FOG, lens=view.lens[:4], image_size=(width, height))
            photo = colors_towards(view, camera.directions(rays))[:, :3].reshape(rays[1], rays[0], 3)
            landscape = surroundings.seen_once_by(camera, rays) if is_still else surroundings.seen_by(camera)
            pair = np.concatenate([photo, paint(camera, rays, landscape)])
            pair = cv2.resize(pair, (size[0], 2 * size[1]), interpolation=cv2.INTER_AREA)
            yield from [np.asarray(pair, np.uint8)] * repeats

    with drafted(path) as draft:
        write_frames(draft, frames(), (size[0], 2 * size[1]), options.fps)
    shown = "a photo" if is_still else f"{count / options.fps:.1f} s of photos"
    return f"Wrote {path}: {shown} above the map as that camera sees it."


def _timed(views: Iterator[View], fps: float) -> Iterator[tuple[View, int]]:
    """Yield each view with the number of frames until the next one's stamp. Views that get none are left out."""
    shown = 0
    seconds = 0.0
    pause = 0.0
    for view, following in itertools.pairwise(itertools.chain(views, [None])):
        if view and following:
            pause = min(max((following.stamp or 0) - (view.stamp or 0), 0) / SECOND, _LONGEST_PAUSE)
        seconds += pause
        if view and (due := max(round(seconds * fps), 1)) > shown:
            yield view, due - shown
            shown = due
