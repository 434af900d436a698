"""A simulated robot that obeys velocity commands, on a level course with a rock, a boom and a ditch."""

import math
from collections import deque

import numpy as np
import shapely
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.geometry.polygon import footprint_polygon, placed
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Cloud, FrameLinks, PoseReading, StampedPose
from terrain_recon.simulation.instruments import LIDAR_FRAME, SWEEP, Lidar
from terrain_recon.simulation.landscapes import make_world
from terrain_recon.simulation.odometry import BODY_FRAME, ODOMETRY_FRAME
from terrain_recon.simulation.scenario import Scenario
from terrain_recon.simulation.world import Box, World, touching

LIDAR_MOUNT = Transform.from_euler((0.0, 0.0, 0.8))

_GREY = (150, 146, 140)
_DEPTH = -1.0  # m, of the ditch
_FAR = 1e4  # m
DITCH = Box("ditch", (17.0, 18.5), (-1.0, 5.0), (_DEPTH, 0.0), _GREY)
_HAZARDS = (
    Box("rock", (5.5, 6.5), (-0.6, 0.4), (0.0, 0.5), _GREY),
    Box("boom", (11.5, 11.6), (-3.0, 1.0), (0.9, 1.0), _GREY, hangs=True),
    Box("right post", (11.45, 11.65), (-3.2, -3.0), (0.0, 1.1), _GREY),
    Box("left post", (11.45, 11.65), (1.0, 1.2), (0.0, 1.1), _GREY),
)
_LIDAR_REACH = 30.0  # m
_LIDAR_RAYS = 16_000
_ACCELERATION = np.array([1.0, 3.0])  # m/s² and rad/s²
_COMMAND_TIMEOUT = SECOND // 2  # As on a real base, the motors stop when commands do.
_WHEEL_SCALE = 1.01
_WHEEL_TURN = math.radians(0.03)  # a metre
_NEAR = 0.7  # m; no corner of the robot reaches so far from its middle
_PERSON_AHEAD = 1.0  # m from the bumper
_PERSON_HALF_WIDTH = 0.2  # m
_PERSON_STAYS = 8 * SECOND


def course_boxes(seed: int) -> tuple[Box, ...]:
    """Return what stands on the course: three hazards on the x axis, and sheds beside it up to x = 120 m."""
    random = np.random.default_rng([seed, 12])
    sheds = []
    for number, x in enumerate(np.arange(-12.0, 120.0, 4.0)):
        west = x + random.uniform(0, 3)
        south = (-1) ** number * random.uniform(8, 13) - 1
        length, width, height = random.uniform((1, 1, 1), (3, 2, 3))
        sheds.append(Box("shed", (west, west + length), (south, south + width), (0.0, height), _GREY))
    return (*_HAZARDS, *sheds)


class SimulatedRobot:
    """A differential drive with the default `vehicle.footprint`, wheels that drift, and a spinning lidar.

    Nothing stops it. It only notes in `touched` the name of each thing that its footprint has met.
    """

    def __init__(self, stamp: int, start: Transform, seed: int = 0) -> None:
        self.stamp = stamp
        self.pose = start  # the truth, on the course
        self.speeds = np.zeros(2)  # m/s ahead, and rad/s to the left
        self.touched: set[str] = set()
        self._by_wheels = Transform.identity()
        self._history = deque([StampedPose(stamp, start)], maxlen=200)
        self._command = np.zeros(2)
        self._commanded_at = stamp
        self._things = course_boxes(seed)
        self._person: tuple[Box, int] | None = None  # with the stamp until which it stays
        self._footprint = footprint_polygon(VehicleSettings().footprint)
        self._lidar = Lidar(Scenario("plain", "lidar", points=_LIDAR_RAYS, reach=_LIDAR_REACH), LIDAR_MOUNT)
        self._random = np.random.default_rng([seed, 13])
        plain = make_world("plain", seed).ground
        self._floor = plain._replace(heights=plain.heights + np.float32(_DEPTH), highest=_DEPTH)

    def command(self, speed: float, turn_rate: float) -> None:
        if math.isfinite(speed + turn_rate):
            self._command = np.array([speed, turn_rate])
            self._commanded_at = self.stamp

    def step_out(self) -> None:
        """Have a person stand in the robot's way for a while, a metre ahead of its bumper."""
        x, y, _ = self.pose.apply((self._footprint.bounds[2] + _PERSON_AHEAD + _PERSON_HALF_WIDTH, 0, 0))
        spans = [(middle - _PERSON_HALF_WIDTH, middle + _PERSON_HALF_WIDTH) for middle in (x, y)]
        self._person = Box("person", spans[0], spans[1], (0.0, 1.8), _GREY), self.stamp + _PERSON_STAYS

    def advance(self, stamp: int) -> None:
        """Drive on until this stamp."""
        seconds = (stamp - self.stamp) / SECOND
        wanted = self._command if stamp - self._commanded_at <= _COMMAND_TIMEOUT else np.zeros(2)
        self.speeds = self.speeds + np.clip(wanted - self.speeds, -_ACCELERATION * seconds, _ACCELERATION * seconds)
        distance, turn = self.speeds * seconds
        self.pose = self.pose @ _arc(distance, turn)
        self._by_wheels = self._by_wheels @ _arc(_WHEEL_SCALE * distance, turn + _WHEEL_TURN * abs(distance))
        self.stamp = stamp
        self._history.append(StampedPose(stamp, self.pose))

        x, y, _ = self.pose.translation.tolist()
        for box in (*self._standing(), DITCH):
            if box.x[0] - _NEAR < x < box.x[1] + _NEAR and box.y[0] - _NEAR < y < box.y[1] + _NEAR:
                outline = placed(self._footprint, x, y, self.pose.yaw)
                if outline.intersects(shapely.box(box.x[0], box.y[0], box.x[1], box.y[1])):
                    self.touched.add(box.name)

    def mounts(self) -> FrameLinks:
        link = PoseReading(self.stamp, BODY_FRAME, LIDAR_FRAME, LIDAR_MOUNT.translation, LIDAR_MOUNT.quaternion)
        return FrameLinks((link,), static=True)

    def odometry(self) -> PoseReading:
        """Return what the wheels say now. Their frame begins where the robot did."""
        pose = self._by_wheels
        linear = np.array([_WHEEL_SCALE * self.speeds[0], 0, 0])
        angular = np.array([0, 0, self.speeds[1]])
        return PoseReading(self.stamp, ODOMETRY_FRAME, BODY_FRAME, pose.translation, pose.quaternion, linear, angular)

    def scan(self) -> Cloud:
        """Return the sweep that has just ended, stamped at its start."""
        history = self._history
        end = history[-1].stamp
        start = end - round(SWEEP * SECOND)
        stamps = np.array([past.stamp - end for past in history])
        rows = np.array([(*past.pose.translation[:2], past.pose.yaw) for past in history])
        rows[:, 2] = np.unwrap(rows[:, 2])
        moments = np.linspace(start - end, 0, 3)
        bodies = [
            Transform.from_euler((x, y, 0), yaw=yaw)
            for x, y, yaw in zip(*(np.interp(moments, stamps, column) for column in rows.T), strict=True)
        ]
        points, times, _ = self._lidar.sweep(self._floor, self._boxes_near(bodies[-1]), bodies, self._random)
        return Cloud(start, LIDAR_FRAME, points, times)

    def _standing(self) -> tuple[Box, ...]:
        person = self._person
        return (*self._things, person[0]) if person and self.stamp < person[1] else self._things

    def _boxes_near(self, pose: Transform) -> NDArray[np.float64]:
        """Return the table of the boxes in reach. Four of them are the ground, which leaves the ditch open."""
        west, east = DITCH.x
        south, north = DITCH.y
        whole = (-_FAR, _FAR)
        sides = (((-_FAR, west), whole), ((east, _FAR), whole), (DITCH.x, (-_FAR, south)), (DITCH.x, (north, _FAR)))
        ground = (Box("ground", x, y, DITCH.z, _GREY) for x, y in sides)
        table = World(self._floor, (*ground, *self._standing())).boxes_at(0.0, 0.0)
        return table[touching(table, pose.translation[:2] - _LIDAR_REACH, pose.translation[:2] + _LIDAR_REACH)]


def _arc(distance: float, turn: float) -> Transform:
    """Return the step along a short arc."""
    return Transform.from_euler((distance * math.cos(turn / 2), distance * math.sin(turn / 2), 0), yaw=turn)
