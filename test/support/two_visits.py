"""A site that was dug and gravelled between two simulated visits."""

from dataclasses import dataclass

import numpy as np
import rasterio

from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario

SIDE = 160.0  # m
PIXEL = 0.2  # m
SPEED = 4.0  # m/s


@dataclass(frozen=True)
class Works:
    """A bowl-shaped pit and a layer of gravel beside the route, and how each visit goes. Lengths are in metres."""

    pit_radius: float = 3.0
    pit_depth: float = 0.6
    pit_left: float = 4.0  # of the route
    gravel: tuple[float, float, float] = (10.0, 5.0, 0.08)  # long, wide and thick
    gravel_left: float = -3.0
    drifts: tuple[float, float] = (1.0, -1.0)  # each in units of 1% in scale, 0.02° a metre and 0.1 m in altitude
    speeds: tuple[float, float] = (SPEED, SPEED)  # m/s; at different ones, the visits' noise falls on different places
    seed: int = 0  # of the route and the noise

    @staticmethod
    def at_random(seed):
        uniform = np.random.default_rng(seed).uniform
        return Works(
            pit_radius=uniform(2, 3.5),
            pit_depth=uniform(0.2, 0.7),
            pit_left=uniform(3, 7),
            gravel=(uniform(4, 12), uniform(3, 7), uniform(0.06, 0.25)),
            gravel_left=uniform(-7, 0),
            drifts=(uniform(-1, 1), uniform(-1, 1)),
            speeds=(SPEED, uniform(1.1, 1.3) * SPEED),
            seed=seed,
        )

    def change(self, x, y, pit, gravel):
        """The change of height, for a pit and a layer of gravel with these centres."""
        bowl = self.pit_depth * np.maximum(1 - ((x - pit[0]) ** 2 + (y - pit[1]) ** 2) / self.pit_radius**2, 0)
        length, width, thickness = self.gravel
        return np.where((abs(x - gravel[0]) < length / 2) & (abs(y - gravel[1]) < width / 2), thickness, 0) - bowl


def hills(x, y):
    return 0.02 * x + 0.8 * np.sin(x / 9) * np.cos(y / 11) + 0.15 * np.sin(x / 2.3 + y / 3.1) * np.sin(y / 2.7)


def map_two_visits(folder, seconds, works=Works(), **sensor):
    """The maps before and after, the true cut and fill, and their centres. Each visit's odometry drifts its own way."""
    x, y = np.meshgrid(*(sign * (np.arange(SIDE / PIXEL) + 0.5 - SIDE / PIXEL / 2) * PIXEL for sign in (1, -1)))

    def visit(name, heights, drift, speed):
        place = rasterio.Affine(PIXEL, 0, -SIDE / 2, 0, -PIXEL, SIDE / 2)
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", *x.shape, 1, dtype="float32", transform=place
        ) as model:
            model.write(heights, 1)
        errors = NavigationErrors(
            scale=1 + 0.01 * drift, turn_drift=0.02 * drift, slip=0.01, altitude_drift=0.1 * drift
        )
        legs = (Leg(seconds * SPEED / speed, speed),)
        drive = Drive(Scenario(folder / f"{name}.tif", legs=legs, errors=errors, seed=works.seed, **sensor))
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

    route = visit("before", hills(x, y), works.drifts[0], works.speeds[0])
    centres = beside(0.3, works.pit_left), beside(0.7, works.gravel_left)
    change = works.change(x, y, *centres)
    visit("after", hills(x, y) + change, works.drifts[1], works.speeds[1])
    cut, fill = (float(np.maximum(sign * change, 0).sum()) * PIXEL**2 for sign in (-1, 1))
    return folder / "before.terrain", folder / "after.terrain", cut, fill, centres
