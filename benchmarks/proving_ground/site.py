"""A site: sloping ground with a lane, and the hazards, the scenery and the traffic around that lane."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from benchmarks.proving_ground.hazards import KINDS, Hazard, make_hazard, on_ground, rod, upright
from benchmarks.proving_ground.shapes import RADIUS, cast_at_capsules
from benchmarks.trajectories import Array
from terrain_recon.simulation.landscapes import make_world
from terrain_recon.simulation.route import SimulatedRoute
from terrain_recon.simulation.surface import GROUND, cast_rays
from terrain_recon.simulation.world import Box, World

LANE_LENGTH = 26.0  # m
TRAFFIC = ("no traffic", "a walker ahead", "a car ahead", "a walker crossing")
# What a ray met is the index of a hazard, or one of these.
SCENERY = -1
MOVER = -2

_HALF_SIDE = 100.0  # m of ground on each side of the start
_CELL = 0.5  # m
_STATIONS = (9.0, 15.0, 21.0)  # m along the lane, beside each of which a hazard stands
_GATE = LANE_LENGTH + 5.0  # m along the lane, where a hazard closes it
_CROSSING = 18.0  # m along the lane
_WALKER = np.concatenate([upright(-0.1, 0.9, 0.08), upright(0.1, 0.9, 0.08), rod([(0, 0, 1.0), (0, 0, 1.55)], 0.2)])
_CAR = np.concatenate([rod([(x, 0.6, 0.8), (x, 3.4, 0.8)], 0.6) for x in (-0.3, 0.3)])
_GREY = (128, 128, 128)


class Hits(NamedTuple):
    """What each of some rays met."""

    ranges: Array  # NaN where nothing returned.
    what: NDArray[np.intp]
    thickness: Array  # Of the part that was met, in metres.


@dataclass
class Site:
    """All that the sensors can see."""

    world: World  # The unbroken ground, with nothing on it.
    hazards: list[Hazard]
    buildings: tuple[Box, ...] = ()
    trees: list[Array] = field(default_factory=list)
    mover: Callable[[float], Array] | None = None  # It gives the capsules of what moves, at a time.
    open_ways: list[Hazard] = field(default_factory=list)  # Places beside the lane at which nothing stands.

    def __post_init__(self) -> None:
        self._boxes = World(self.world.ground, self.buildings).boxes_at(0.0, 0.0)

    def cast(self, time: float, origins: Array, directions: Array, reach: float, divergence: float = 0.0) -> Hits:
        """Cast unit rays, each from its own origin."""
        ranges, met = cast_rays(self.world.ground, self._boxes, origins, directions, reach, 0.04)
        for hole in (hazard.hole for hazard in self.hazards if hazard.hole):
            ranges = np.where(met == GROUND, hole.deepen(origins, directions, ranges), ranges)
        hits = Hits(ranges, np.full(len(ranges), SCENERY), np.zeros(len(ranges)))
        things = [(index, hazard.capsules) for index, hazard in enumerate(self.hazards) if not hazard.hole]
        things += [(SCENERY, capsules) for capsules in self.trees]
        if self.mover:
            things.append((MOVER, self.mover(time)))
        for index, capsules in things:
            found, which = cast_at_capsules(capsules, origins, directions, divergence)
            nearer = np.flatnonzero(found < np.fmin(ranges, reach))
            ranges[nearer] = found[nearer]
            hits.what[nearer] = index
            hits.thickness[nearer] = 2 * capsules[which[nearer], RADIUS]
        return hits


class Lane:
    """The middle of the way that the vehicle drives at a steady speed. It runs on beyond the end of the drive."""

    def __init__(self, route: SimulatedRoute) -> None:
        self.route = route
        self.speed = float(route.speed[0])

    def at(self, distance: ArrayLike) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
        """Return the place and the unit direction, both as x + iy, at distances from the start."""
        route = self.route
        x, y, heading = (
            route.sample(row, np.divide(distance, self.speed)) for row in (route.x, route.y, route.heading)
        )
        return x + 1j * y, np.exp(1j * heading)

    def spot(self, distance: float) -> tuple[complex, complex]:
        """Return what `at` does for one distance."""
        place, ahead = self.at(distance)
        return complex(place), complex(ahead)


def sloping_ground(slope: float, random: Generator) -> World:
    """Make gently rolling ground that bends into a slope of so many degrees, along a line near the start."""
    axis = np.arange(-_HALF_SIDE, _HALF_SIDE, _CELL)
    places = axis + 1j * axis[:, None]
    uphill = (places * np.exp(1j * random.uniform(0, math.tau))).real - random.uniform(-10, 10)
    heights = random.choice([-1, 1]) * math.tan(math.radians(slope)) * 2 * np.logaddexp(0, uphill / 2)
    for wavelength in (23.0, 11.0, 4.0):
        across = (places * np.exp(1j * random.uniform(0, math.tau))).real
        heights += random.uniform(0, 0.005) * wavelength * np.sin(math.tau * across / wavelength)
    heights -= heights[len(axis) // 2, len(axis) // 2]
    ground = make_world("plain", seed=0).ground._replace(
        heights=heights.astype(np.float32),
        colors=np.zeros((*heights.shape, 3), np.float32),
        to_grid=(1 / _CELL, 0.0, _HALF_SIDE / _CELL, 0.0, 1 / _CELL, _HALF_SIDE / _CELL),
        repeats=False,
        steepest=float(np.hypot(*np.gradient(heights, _CELL)).max()),
        highest=float(heights.max()),
    )
    return World(ground)


def random_site(lane: Lane, slope: float, landmarks: int, traffic: str, random: Generator) -> Site:
    """Put three hazards beside the lane, with open ground opposite each, and one across its end if nothing leads."""
    world = sloping_ground(slope, random)
    kinds = [str(kind) for kind in random.permutation(KINDS)]
    hazards = []
    open_ways = []
    for station in _STATIONS:
        place, ahead = lane.spot(station)
        outwards = ahead * random.choice([-1j, 1j])
        skew = np.exp(1j * random.uniform(-0.35, 0.35))
        hazards.append(
            make_hazard(kinds.pop(), world, place + outwards * random.uniform(2.4, 3.5), outwards * skew, random)
        )
        open_ways.append(Hazard("open ground", place - 2 * outwards, -outwards, np.zeros((0, RADIUS + 1))))
    if not traffic.endswith("ahead"):
        hazards.append(make_hazard(kinds.pop(), world, *lane.spot(_GATE), random))
    buildings, trees = scenery(world, lane, landmarks, random)
    mover = None if traffic == "no traffic" else partial(_mover_at, traffic, world, lane)
    return Site(world, hazards, buildings, trees, mover, open_ways)


def scenery(world: World, lane: Lane, count: int, random: Generator) -> tuple[tuple[Box, ...], list[Array]]:
    """Return so many sheds and half as many trees, which all keep well away from the lane."""
    middle = lane.at(np.arange(0, _GATE + 8))[0]
    places = middle.mean() + random.uniform(-28, 28, (40 * count, 2)) @ (1, 1j)
    places = places[np.abs(places[:, None] - middle).min(axis=1) > 11]
    sheds = []
    for place in places[:count]:
        half_x, half_y = random.uniform(0.8, 2.5, 2)
        x = (place.real - half_x, place.real + half_x)
        y = (place.imag - half_y, place.imag + half_y)
        z = float(world.height(place.real, place.imag))
        sheds.append(Box("shed", x, y, (z - 2, z + random.uniform(2, 5)), _GREY))
    tree = np.concatenate([upright(0, 3.5, 0.2), rod([(0, 0, 4.5), (0, 0, 5.5)], 1.5)])
    return tuple(sheds), [on_ground(tree, world, place, 1j) for place in places[count : count + count // 2]]


def _mover_at(traffic: str, world: World, lane: Lane, time: float) -> Array:
    """Return the capsules of what moves. It has left each place of the lane by the time that the vehicle comes."""
    driven = lane.speed * time
    if traffic == "a walker ahead":
        return on_ground(_WALKER, world, *lane.spot(driven + 6.0 - 0.1 * time))
    if traffic == "a car ahead":
        return on_ground(_CAR, world, *lane.spot(driven + 7.0 + 0.2 * time))
    place, ahead = lane.spot(_CROSSING)
    in_the_middle = (_CROSSING - 3.0) / lane.speed - 1.0  # s
    return on_ground(_WALKER, world, place + 1j * ahead * 1.3 * (time - in_the_middle), 1j * ahead)
