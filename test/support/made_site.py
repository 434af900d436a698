"""A small georeferenced site with known answers: a slope, a heap, a hole, a post, a car and a roof on a wall."""

import numpy as np
from made_maps import make_map

EAST, NORTH, CRS = 457_000, 5_428_000, "EPSG:32632"
HEAP, HEAP_VOLUME = (8, 8), np.pi * 3**2 * 1.5 / 3
HOLE, ROOF, ROOF_HEIGHT = (22, 16), (22, 6), 4.0
POST, POST_HEIGHT, CAR = (16.05, 2.55), 3.0, (27, 16.5)
START = 1_700_000_000  # s; the vehicle is x metres from the western edge x seconds later
PAINT = (200, 120, 30)


def ground(x, y):
    """Of metres from the site's corner."""
    return 100 + 0.05 * x + 1.5 * np.maximum(1 - np.hypot(x - HEAP[0], y - HEAP[1]) / 3, 0)


def make_site(path, report=None):
    def seen(x, y):
        x, y = x - EAST, y - NORTH
        return np.where(np.hypot(x - HOLE[0], y - HOLE[1]) < 1.5, np.nan, ground(x, y))

    top = ground(*ROOF) + ROOF_HEIGHT
    roof = np.mgrid[20.05:24:0.1, 4.05:8:0.1, top : top + 0.01].reshape(3, -1).T
    wall = np.mgrid[20.05:24:0.1, 4.05:4.1, 101.3:top:0.1].reshape(3, -1).T
    post = np.mgrid[15.95:16.2:0.1, 2.45:2.7:0.1, 100.95 : 100.8 + POST_HEIGHT : 0.1].reshape(3, -1).T
    car = np.mgrid[26.05:28:0.1, 15.55:17.5:0.1, 102.55:102.56].reshape(3, -1).T
    drive = [
        (START * 10**9 + 50_000_000 + step * 10**9, EAST + step, NORTH + 13, 101 + 0.05 * step, 0, 0, 0, 1)
        for step in range(2, 29)
    ]
    return make_map(
        path,
        seen,
        (EAST, NORTH, EAST + 30, NORTH + 20),
        color=lambda x, y: PAINT,
        crs=CRS,
        trajectory=drive,
        structure=np.concatenate([roof, wall, post, car]) + np.array([EAST, NORTH, 0]),
        structure_color=(20, 40, 220),
        meta={"report": report, "ellipsoidal": True},
    )
