"""Draws hazards of random sizes. Each is drawn in a frame of its own, in which a vehicle would meet it by driving up y.

Its near side lies at y = 0, and z is the height over the ground. All lengths are in metres.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from benchmarks.proving_ground.shapes import RADIUS, Hole
from benchmarks.trajectories import Array
from terrain_recon.simulation.world import World

_FOOTING = -0.3  # Posts reach this far into the ground.


@dataclass(frozen=True)
class Hazard:
    """A thing or a hole that no vehicle can pass, at its place in the world."""

    kind: str
    origin: complex  # x + iy
    ahead: complex  # The unit direction of its own y axis.
    capsules: Array
    hole: Hole | None = None

    def to_own_frame(self, points: Array) -> Array:
        """Return the x and y of points of the world in the hazard's own frame."""
        places = (points[:, 0] + 1j * points[:, 1] - self.origin) / (-1j * self.ahead)
        return np.column_stack([places.real, places.imag])


def rod(points: ArrayLike, radius: float) -> Array:
    """Return the capsules of a bent rod through these points."""
    return np.array([(*start, *end, radius) for start, end in itertools.pairwise(np.asarray(points, float))])


def upright(x: float, height: float, radius: float) -> Array:
    """Return a round post whose top is at this height."""
    return rod([(x, 0, _FOOTING), (x, 0, height - radius)], radius)


def _hanging(half_span: float, height: float, sag: float, radius: float) -> Array:
    """Return a line that hangs between two points. A shallow catenary is close to a parabola."""
    shares = np.linspace(-1, 1, 7)
    return rod(np.column_stack([half_span * shares, 0 * shares, height - sag * (1 - shares**2)]), radius)


def _post(random: Generator) -> list[Array]:
    return [upright(0, random.uniform(0.7, 1.5), random.uniform(0.02, 0.08))]


def _boom(random: Generator) -> list[Array]:
    height = random.uniform(0.7, 1.2)
    bar = rod([(-1.8, 0, height), (1.8, 0, height)], random.uniform(0.025, 0.06))
    return [bar, upright(-1.8, height + 0.2, 0.12), upright(1.8, height, 0.04)]


def _chain(random: Generator) -> list[Array]:
    height = random.uniform(0.8, 1.1)
    chain = _hanging(1.5, height, random.uniform(0.1, 0.35), random.uniform(0.01, 0.02))
    return [chain, upright(-1.5, height + 0.1, 0.04), upright(1.5, height + 0.1, 0.04)]


def _fence(random: Generator) -> list[Array]:
    """Draw one panel of a fence of plain wires."""
    height = random.uniform(1.0, 1.4)
    radius = random.uniform(0.0015, 0.003)
    wires = [_hanging(1.5, level, 0.02, radius) for level in np.linspace(0.25, height, random.integers(3, 7))]
    post_radius = random.uniform(0.02, 0.05)
    return [*wires, upright(-1.5, height + 0.1, post_radius), upright(1.5, height + 0.1, post_radius)]


def _branch(random: Generator) -> list[Array]:
    """Draw a tree beside the way, with a crooked branch that tapers across it."""
    height = random.uniform(0.8, 1.6)
    joints = np.column_stack([np.linspace(-1.6, 1.0, 6), np.zeros(6), np.full(6, height)])
    joints[1:] += random.normal(0, 0.06, (5, 3))
    radii = np.linspace(random.uniform(0.04, 0.07), 0.015, 5)
    limbs = [rod(joints[index : index + 2], radius) for index, radius in enumerate(radii)]
    twigs = [rod([joint, joint + random.normal(0, 0.2, 3)], 0.008) for joint in joints[2:]]
    return [upright(-1.6, 4.0, random.uniform(0.1, 0.2)), *limbs, *twigs]


def _rock(random: Generator) -> list[Array]:
    """Draw a boulder of three lumps. The first gives it its height."""
    height = random.uniform(0.4, 0.8)
    lumps = []
    for radius in height * np.array([0.6, 0.5, 0.4]):
        centre = np.array([random.uniform(-0.15, 0.15), radius + random.uniform(0, 0.1), radius * 2 / 3])
        half_axis = np.append(random.uniform(-0.2, 0.2, 2), 0)
        lumps.append(rod([centre - half_axis, centre + half_axis], radius))
    return lumps


_THINGS: dict[str, Callable[[Generator], list[Array]]] = {
    "post": _post,
    "boom": _boom,
    "chain": _chain,
    "fence": _fence,
    "branch": _branch,
    "rock": _rock,
}
# The least and the greatest length, width and depth of each kind of hole.
_HOLES = {
    "ditch": ((3.5, 0.5, 0.5), (4.0, 1.0, 1.0)),
    "pit": ((1.5, 1.5, 1.0), (3.0, 2.5, 3.0)),
    "water": ((3.0, 2.0, 0.05), (4.0, 5.0, 0.3)),
}
KINDS = (*_THINGS, *_HOLES)


def make_hazard(kind: str, world: World, origin: complex, ahead: complex, random: Generator) -> Hazard:
    """Draw a hazard of one of the `KINDS`, and put it on the ground at `origin`."""
    if kind in _THINGS:
        return Hazard(kind, origin, ahead, on_ground(np.concatenate(_THINGS[kind](random)), world, origin, ahead))
    length, width, depth = random.uniform(*_HOLES[kind])
    along = -1j * ahead
    corners = origin + along * (np.array([-0.5, 0.5, -0.5, 0.5]) * length + np.array([0, 0, 1j, 1j]) * width)
    bottom = float(world.height(corners.real, corners.imag).min()) - depth
    hole = Hole(corners[0], along, length, width, bottom, is_water=kind == "water")
    return Hazard(kind, origin, ahead, np.zeros((0, RADIUS + 1)), hole)


def on_ground(capsules: Array, world: World, origin: complex, ahead: complex) -> Array:
    """Move capsules from their own frame into the world, where each end keeps its height over the ground."""
    ends = capsules[:, :RADIUS].reshape(-1, 3)
    places = origin - 1j * ahead * (ends[:, 0] + 1j * ends[:, 1])
    moved = np.column_stack([places.real, places.imag, ends[:, 2] + world.height(places.real, places.imag)])
    return np.column_stack([moved.reshape(-1, RADIUS), capsules[:, RADIUS]])
