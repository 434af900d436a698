"""A site that was dug and gravelled between two simulated visits."""

import numpy as np
import rasterio

from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario

SIDE, PIXEL = 160.0, 0.2  # m
PIT_RADIUS, PIT_DEPTH = 3.0, 0.6  # m, of a bowl
GRAVEL = (10.0, 5.0, 0.08)  # m long, wide and thick


def hills(x, y):
    return 0.02 * x + 0.8 * np.sin(x / 9) * np.cos(y / 11) + 0.15 * np.sin(x / 2.3 + y / 3.1) * np.sin(y / 2.7)


def works(x, y, pit, gravel):
    """The change of height, for a pit and a layer of gravel with these centres."""
    bowl = PIT_DEPTH * np.maximum(1 - ((x - pit[0]) ** 2 + (y - pit[1]) ** 2) / PIT_RADIUS**2, 0)
    return GRAVEL[2] * ((abs(x - gravel[0]) < GRAVEL[0] / 2) & (abs(y - gravel[1]) < GRAVEL[1] / 2)) - bowl


def map_two_visits(folder, seconds, **sensor):
    """The maps before and after, the true cut and fill, and their centres. Each visit's odometry drifts its own way."""
    x, y = np.meshgrid(*(sign * (np.arange(SIDE / PIXEL) + 0.5 - SIDE / PIXEL / 2) * PIXEL for sign in (1, -1)))

    def visit(name, heights, drift):
        place = rasterio.Affine(PIXEL, 0, -SIDE / 2, 0, -PIXEL, SIDE / 2)
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", *x.shape, 1, dtype="float32", transform=place
        ) as model:
            model.write(heights, 1)
        errors = NavigationErrors(
            scale=1 + 0.01 * drift, turn_drift=0.02 * drift, slip=0.01, altitude_drift=0.1 * drift
        )
        drive = Drive(Scenario(folder / f"{name}.tif", legs=(Leg(seconds, 4),), errors=errors, **sensor))
        pipeline = Pipeline(Settings(), drive.inputs, folder / f"{name}.terrain", overwrite=True)
        for message in drive:
            pipeline.feed(message)
        pipeline.close()
        return drive.route.x + 1j * drive.route.y

    def beside(share, left):
        at = int(share * len(route))
        way = route[at + 1] - route[at]
        place = route[at] + 1j * left * way / abs(way)
        return place.real, place.imag

    route = visit("before", hills(x, y), 1)
    centres = beside(0.3, 4), beside(0.7, -3)
    change = works(x, y, *centres)
    visit("after", hills(x, y) + change, -1)
    cut, fill = (float(np.maximum(sign * change, 0).sum()) * PIXEL**2 for sign in (-1, 1))
    return folder / "before.terrain", folder / "after.terrain", cut, fill, centres
