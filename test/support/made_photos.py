"""Photos of a yard whose ground and crates have a grain, with their true depths."""

import numpy as np
from scenes import box, ranges
from scipy.ndimage import map_coordinates

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Calibration

WIDTH, HEIGHT, FOCAL, BASELINE = 320, 200, 220.0, 0.25
PINHOLE = (FOCAL, FOCAL, (WIDTH - 1) / 2, (HEIGHT - 1) / 2)
K = np.array([[FOCAL, 0, PINHOLE[2]], [0, FOCAL, PINHOLE[3]], [0, 0, 1]])
MOUNT = Transform.from_euler((0, 0, 1.2), -np.pi / 2 - 0.2, 0, -np.pi / 2)
CRATES = [box((x, x + 1.5), (y, y + 1.5), (0, 1.0)) for x, y in ((6, 1.5), (8, -3.5), (12, 0.5), (4, 5), (13, -8))]
_RAYS = np.c_[np.indices((HEIGHT, WIDTH))[::-1].reshape(2, -1).T, np.ones(WIDTH * HEIGHT)] @ np.linalg.inv(K).T
_GRAIN = np.random.default_rng(4).normal(size=(40, 40, 40))


def camera_at(x=0.0, y=0.0, yaw=0.0):
    return Transform.from_euler((x, y, 0), yaw=yaw) @ MOUNT


def photo(camera, random, gain=1.0):
    """A grey image with a sensor's noise and a blank sky, and its depths, which are zero in the sky."""
    directions = _RAYS @ camera.rotation.T
    depths = ranges(camera.translation, directions, CRATES)
    solid = depths < 60
    places = camera.translation + directions[solid] * depths[solid, None]
    gray = 190 - 30 * directions[:, 2]
    gray[solid] = 100
    for size in (0.05, 0.12, 0.3, 0.8):
        visibility = np.clip(size * FOCAL / depths[solid] / 2 - 1, 0, 1)  # Finer grain would alias.
        gray[solid] += 16 * visibility * map_coordinates(_GRAIN, places.T / size, order=1, mode="grid-wrap")
    gray = (gain * gray + random.normal(0, 1, len(gray))).round().clip(0, 255).astype(np.uint8)
    return gray.reshape(HEIGHT, WIDTH), np.where(solid, depths, 0).astype(np.float32).reshape(HEIGHT, WIDTH)


def right_of(camera):
    return camera @ Transform.from_euler((BASELINE, 0, 0))


def calibrations():
    return [Calibration.ideal(0, "camera", (WIDTH, HEIGHT), np.c_[K, (-FOCAL * x, 0, 0)]) for x in (0, BASELINE)]
