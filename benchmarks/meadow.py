"""A simulated meadow with tall grass, a pond and a rock, as a lidar and a segmentation network see it.

The vehicle drives east along y = 0. A belt of grass lies across its way, with a rock in it. Beyond lies a pond.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from terrain_recon.config.settings import Settings
from terrain_recon.driving.window import read_window
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, LayerInput, PoseInput
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Picture, PoseReading, RawMessage
from terrain_recon.pipeline.pipeline import Pipeline

SKY, SOIL, GRASS, WATER, ROCK = range(5)
GRASS_X = (4.0, 10.0)  # m
ROCK_AT = (7.0, 1.6)  # m, the centre of a ball
ROCK_RADIUS = 0.7  # m. The ball is half buried, so this is its height too.
POND_AT = (14.5, 0.0)
POND_RADIUS = 1.5
GOAL = (18.0, 0.0)

_LABELS = "/segmentation/labels"
_INFO = "/camera/camera_info"
_CELL = 0.1  # m
_MAST = 1.6  # m
_CAMERA = (0.1, 0.0, 1.5, -math.pi / 2 - 0.3, 0.0, -math.pi / 2)
_IMAGE = (200, 120)
_PROJECTION = np.array([[100.0, 0, 99.5, 0], [0, 100, 59.5, 0], [0, 0, 1, 0]])
_START = 1_700_000_000 * SECOND
_MARCH = 0.05  # m, of a step along a ray
_REACH = 20.0  # m

SETTINGS = {
    "mounts.lidar": [0, 0, _MAST, 0, 0, 0],
    "mounts.camera": list(_CAMERA),
    "laser.max_range": _REACH,
    "position.correction": "never",
    "heading.correction": "never",
    "layers.cover.kind": "class",
    "layers.cover.names": ["1=soil", "2=grass", "3=water", "4=rock"],
    "layers.cover.passable": ["grass"],
    "layers.cover.blocked": ["water"],
}
FROM_FIELD = SETTINGS | {"layers.cover.field": "label"}
FROM_IMAGE = SETTINGS | {"layers.cover.topic": _LABELS}


@dataclass
class Meadow:
    grass_height: float = 0.55  # m, on average
    free_path: float = 0.4  # m that a beam gets into the grass, on average
    wrong: float = 0.05  # The share of the labels that are wrong at random.
    ditch: float = 0.0  # m, the depth of a ditch with grass in it, south of y = -2.
    slope: float = 0.0  # The ground's rise for each metre north of y = 3.
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def ground(self, x: NDArray[np.float32], y: NDArray[np.float32]) -> NDArray[np.floating]:
        return np.where((y < -2) & (y > -4), -self.ditch, 0) + self.slope * np.maximum(y - 3, 0)

    def cast(
        self, sensor: Transform, rays: NDArray[np.float64], free_path: float
    ) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """March along unit rays of a sensor's frame. Return how far each goes, or NaN, and the class that it meets."""
        directions = (rays @ sensor.rotation.T).astype(np.float32)
        ranges = np.full(len(rays), np.nan)
        classes = np.full(len(rays), SKY, np.uint8)
        grass_left = self.random.exponential(free_path, len(rays))
        descent = np.maximum(self.slope * np.maximum(directions[:, 1], 0) - directions[:, 2], 1e-6)
        distances = (
            sensor.translation[2] - max(ROCK_RADIUS, 1.15 * self.grass_height)
        ) / descent  # All is clear so far.
        going = np.arange(len(rays))
        while len(going := going[distances[going] < _REACH]):
            distances[going] += _MARCH
            x, y, z = (sensor.translation.astype(np.float32) + distances[going, None] * directions[going]).T
            above = z - self.ground(x, y)
            in_belt = (x > GRASS_X[0]) & (x < GRASS_X[1])
            in_grass = in_belt & (above < self.grass_height * (1 + 0.15 * np.sin(2 * x) * np.sin(3 * y)))
            grass_left[going[in_grass]] -= _MARCH
            in_rock = (x - ROCK_AT[0]) ** 2 + (y - ROCK_AT[1]) ** 2 + z**2 < ROCK_RADIUS**2
            in_pond = (x - POND_AT[0]) ** 2 + (y - POND_AT[1]) ** 2 < POND_RADIUS**2
            ends = in_rock | (above < 0) | (grass_left[going] < 0)
            beyond = np.minimum(np.minimum(above, 0) / np.minimum(directions[going, 2], -1e-3), _MARCH)
            ranges[going[ends]] = distances[going[ends]] - beyond[ends]
            classes[going[ends]] = np.select([in_rock, in_belt, in_pond], [ROCK, GRASS, WATER], SOIL)[ends]
            going = going[~ends]
        is_wrong = self.random.random(len(rays)) < self.wrong
        classes[is_wrong] = self.random.integers(SOIL, ROCK + 1, int(is_wrong.sum()))
        return ranges, classes

    def messages(self, start: float = -2.0, end: float = 11.0, delay: int = 3) -> Iterator[RawMessage]:
        """Drive at 3 m/s. Scans have the field `label`. Label images come at 5 Hz, and `delay` scans late."""
        azimuths, elevations = np.meshgrid(np.linspace(-np.pi, np.pi, 600, endpoint=False), np.linspace(-0.6, 0.1, 48))
        beams = _unit(np.cos(azimuths), np.sin(azimuths), np.tan(elevations))
        columns, rows = np.meshgrid(*map(np.arange, _IMAGE))
        (focal, _, cx, _), (_, _, cy, _), _ = _PROJECTION
        pixels = _unit(columns - cx, rows - cy, np.full(rows.shape, focal))
        waiting = {}
        for index, x in enumerate(np.arange(start, end, 0.3)):
            stamp = _START + index * SECOND // 10
            body = Transform.from_euler((x, 0, 0))
            yield encode("/odom", PoseReading(stamp, "odom", "base_link", body.translation, body.quaternion))
            yield encode(_INFO, Calibration.ideal(stamp, "camera", _IMAGE, _PROJECTION))
            ranges, classes = self.cast(body @ Transform.from_euler((0, 0, _MAST)), beams, self.free_path)
            points = beams * (ranges + self.random.normal(0, 0.01, len(ranges)))[:, None]
            yield encode("/points", Cloud(stamp, "lidar", points.astype(np.float32), fields={"label": classes}))
            if index % 2 == 0:
                camera = body @ Transform.from_euler(_CAMERA[:3], *_CAMERA[3:])
                image = self.cast(camera, pixels, 0.0)[1].reshape(rows.shape)  # A network labels the whole outline.
                waiting[index + delay] = encode(_LABELS, Picture(stamp, "camera", image, "mono8"))
            if late := waiting.pop(index, None):
                yield replace(late, received=stamp)


def _unit(x: NDArray[np.floating], y: NDArray[np.floating], z: NDArray[np.floating]) -> NDArray[np.float64]:
    vectors = np.stack([x, y, z], axis=-1).reshape(-1, 3).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def live_costmap(
    messages: Iterable[RawMessage], values: Mapping[str, Any]
) -> tuple[NDArray[np.int8], tuple[float, float]]:
    """Map the messages, and return the costs around the meadow as the node makes them, with their grid's corner."""
    settings = Settings().updated(values)
    source = LayerInput("cover", "label") if settings.layers[0].field else LayerInput("cover", None, _LABELS, _INFO)
    pipeline = Pipeline(settings, Inputs(PoseInput("pose", "/odom"), clouds=("/points",), layers=(source,)))
    try:
        for message in messages:
            pipeline.feed(message)
        pipeline.finish()
        standing = pipeline.snapshot().current_obstacles()
        middle = Transform.from_euler((8, 0, 0))
        window = read_window(pipeline.graph, middle, Transform.identity(), 240, settings.vehicle, (), standing)
        return window.costs(), (window.ix * _CELL, window.iy * _CELL)
    finally:
        pipeline.close()


class Judgement(NamedTuple):
    """What a costmap makes of the meadow."""

    has_way: bool
    from_rock: float  # m from the way to the rock's foot
    from_pond: float
    open_grass: float  # The share that is known and passable, of the grass within 4 m of the drive.
    blocked_pond: float
    blocked_rock: float  # Of the part that stands above the grass.


def judge(costs: NDArray[np.int8], corner: tuple[float, float]) -> Judgement:
    """Plan a way from before the grass, in line with the rock, to beyond the pond. Compare all with the truth."""
    cells = (np.moveaxis(np.indices(costs.shape)[::-1], 0, -1) + 0.5) * _CELL + corner
    to_rock, to_pond = (np.linalg.norm(cells - centre, axis=-1) for centre in (ROCK_AT, POND_AT))
    x, y = np.moveaxis(cells, -1, 0)
    grass = costs[(x > GRASS_X[0]) & (x < GRASS_X[1]) & (np.abs(y) < 4) & (to_rock > ROCK_RADIUS)]
    way = shortest_way(costs, corner, _CELL, (2.0, ROCK_AT[1]))
    on_way = np.full((1, 2), np.nan) if way is None else way
    return Judgement(
        way is not None,
        float(np.linalg.norm(on_way - ROCK_AT, axis=1).min()) - ROCK_RADIUS,
        float(np.linalg.norm(on_way - POND_AT, axis=1).min()) - POND_RADIUS,
        float(np.mean((grass >= 0) & (grass < 100))),
        float(np.mean(costs[to_pond < POND_RADIUS] == 100)),
        float(np.mean(costs[to_rock < ROCK_RADIUS / 2] == 100)),
    )


def shortest_way(
    costs: NDArray[np.int8], corner: tuple[float, float], size: float, start: tuple[float, float], radius: float = 0.7
) -> NDArray[np.float64] | None:
    """Return the (n, 2) way to the goal over a costmap, for a round vehicle that keeps to passable cells."""
    is_open = (ndimage.distance_transform_edt(costs != 100) * size > radius) & (costs >= 0)
    numbers = np.arange(costs.size).reshape(costs.shape)
    edges = []
    for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
        here = np.s_[1:-1, 1:-1]
        there = np.s_[1 + dy : costs.shape[0] - 1 + dy, 1 + dx : costs.shape[1] - 1 + dx]
        both = is_open[here] & is_open[there]
        edges.append([np.full(both.sum(), math.hypot(dy, dx)), numbers[here][both], numbers[there][both]])
    lengths, sources, targets = (np.concatenate(parts) for parts in zip(*edges, strict=True))
    first, last = (numbers[int((y - corner[1]) / size), int((x - corner[0]) / size)] for x, y in (start, GOAL))
    graph = coo_array((lengths, (sources, targets)), (costs.size, costs.size))
    previous = dijkstra(graph.tocsr(), directed=False, indices=first, return_predecessors=True)[1]
    way = [last]
    while way[-1] >= 0 and way[-1] != first:
        way.append(previous[way[-1]])
    if way[-1] < 0:
        return None
    return (np.column_stack(np.unravel_index(way[::-1], costs.shape)[::-1]) + 0.5) * size + corner
