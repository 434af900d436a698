"""A small stand-in for Nav2 that drives the simulated robot by the mapper's topics, over DDS.

The robot's time stands still until the mapper has answered each scan, so the outcome does not depend on timing.
"""

import math

import numpy as np
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.serialization import serialize_message
from ros_rig import wait_for
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from sensor_msgs.msg import PointCloud2

from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform, wrap_angle
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.ros.wire import latched
from terrain_recon.simulation.robot import SimulatedRobot

PERIOD = 0.2  # s between scans
SETTINGS = {"node.max_delay": 600, "node.window": 14, "node.window_period": 0.05, "position.publish_tf": True}
SETTINGS |= {"laser.max_range": 15, "mounts.lidar": [0.0, 0.0, 0.8, 0.0, 0.0, 0.0]}
_START = 1_700_000_000 * SECOND
_CLEARANCE = 0.85  # m from the robot's middle to a blocked cell; its corners reach 0.61 m
_PATIENCE = 0.5  # s of the robot's time for which it drives on with no news of obstacles


def stamp_of(message):
    return message.header.stamp.sec * SECOND + message.header.stamp.nanosec


def pose_of(message):
    p, q = message.pose.pose.position, message.pose.pose.orientation
    return Transform.from_quaternion((p.x, p.y, p.z), (q.x, q.y, q.z, q.w))


def cost_at(grid, x, y):
    origin, size = grid.info.origin.position, grid.info.resolution
    return grid.data[math.floor((y - origin.y) / size) * grid.info.width + math.floor((x - origin.x) / size)]


def map_the_course(path):
    """Map the course on a drive of 110 m beside its hazards. The map's origin lies 2 m right of theirs."""
    settings = Settings().updated({"mounts.lidar": SETTINGS["mounts.lidar"], "laser.max_range": 15})
    pipeline = Pipeline(settings, Inputs(PoseInput("pose", "/odom"), clouds=("/points",)), path)
    robot = SimulatedRobot(10**18, Transform.from_euler((0, -2, 0)))
    for step in range(1, 600):
        robot.command(4.0, 0.0)
        robot.advance(robot.stamp + SECOND // 20)
        pipeline.feed(encode("/odom", robot.odometry()))
        if step % 4 == 0:
            pipeline.feed(encode("/points", robot.scan()))
    pipeline.close()
    return path


def way_to(grid, start, goal):
    """Return the points of the shortest way that keeps clear of blocked cells, towards a goal on or off the grid."""
    info = grid.info
    step = max(round(0.2 / info.resolution), 1)
    costs = np.reshape(grid.data, (info.height, info.width))
    room = ndimage.distance_transform_edt(costs != 100)[::step, ::step] * info.resolution
    rows, columns = np.indices(room.shape) * step + 0.5
    places = (np.dstack([columns, rows]) * info.resolution + (info.origin.position.x, info.origin.position.y)).reshape(
        -1, 2
    )
    price = (1 + 1000 * np.maximum(_CLEARANCE + 0.2 - room, 0) ** 2 + 1e5 * (room < 0.3)).ravel()
    cells = np.arange(room.size).reshape(room.shape)
    pairs = [
        (cells[:, 1:], cells[:, :-1]),
        (cells[1:], cells[:-1]),
        (cells[1:, 1:], cells[:-1, :-1]),
        (cells[1:, :-1], cells[:-1, 1:]),
    ]
    a, b = (np.concatenate([pair[end].ravel() for pair in pairs]) for end in (0, 1))
    lengths = np.linalg.norm(places[a] - places[b], axis=1) * (price[a] + price[b]) / 2
    first = np.linalg.norm(places - start, axis=1).argmin()
    totals, before = dijkstra(sparse.csr_matrix((lengths, (a, b)), (room.size,) * 2), False, first, True)
    left = np.linalg.norm(places - goal, axis=1)
    is_end = (
        (left <= left.min() + 0.1)
        if left.min() < 0.3
        else np.pad(np.zeros(np.subtract(room.shape, 2), bool), 1, constant_values=True).ravel()
    )
    way = [np.where(is_end, totals + left, np.inf).argmin()]
    while way[-1] != first:
        way.append(before[way[-1]])
    return places[way[::-1]]


class Follower:
    def __init__(self, rig, start=(0, 0, 0), day=0):
        self.robot = SimulatedRobot(_START + day * 86_400 * SECOND, Transform.from_euler((*start[:2], 0), yaw=start[2]))
        self.costmaps = rig.record(OccupancyGrid, "/terrain/costmap", latched())
        self.obstacles = rig.record(PointCloud2, "/terrain/obstacles")
        self.poses = rig.record(Odometry, "/terrain/pose")
        self.scans = []  # their stamps
        self.has_lidar = True
        self.has_mapper = True
        self._rig = rig
        self._heard_at = self.robot.stamp
        rig.advertise([encode("/odom", self.robot.odometry()), encode("/points", self.robot.scan())])
        rig.wait_for_subscribers()
        wait_for(
            lambda: all(rig.node.count_publishers(f"/terrain/{name}") for name in ("costmap", "obstacles", "pose"))
        )
        self._send_odometry(8)
        for _ in range(100):  # The mapper takes a moment to choose its topics, and sheds nothing meanwhile.
            self.step(waits=False)
            if self._has_answered(timeout=1.0):
                return
        raise TimeoutError("the mapper has answered no scan")

    def step(self, waits=True):
        """Let a scan's period pass, and wait for the mapper's answer to that scan."""
        self._send_odometry(round(PERIOD * 20))
        if self.has_lidar:
            cloud = self.robot.scan()
            self.scans.append(cloud.stamp)
            self._rig.play([encode("/points", cloud)])
        if self.has_lidar and self.has_mapper and waits:
            assert self._has_answered(timeout=120), "a scan got no answer"

    def drive_to(self, goal, speed=0.5, steps=600, until=lambda: False):
        """Drive to a goal in the wheels' frame. Return whether it was reached."""
        for number in range(steps):
            odometry = self.robot.odometry()
            pose = Transform.from_quaternion(odometry.position, odometry.quaternion)
            here = pose.translation[:2]
            if math.dist(here, goal) < 0.4 or until():
                return True
            if number % 3 == 0:
                if self.has_lidar and self.has_mapper:
                    wait_for(lambda: self.costmaps and stamp_of(self.costmaps[-1]) >= self.scans[-1], 120)
                way = way_to(self.costmaps[-1], here, goal)
            ahead = way[np.linalg.norm(way - here, axis=1).argmin() :]
            target = next((point for point in ahead if math.dist(point, here) > 0.7), ahead[-1])
            bearing = wrap_angle(math.atan2(*(target - here)[::-1]) - pose.yaw)
            has_news = self.robot.stamp - self._heard_at < _PATIENCE * SECOND
            may_go = has_news and abs(bearing) < 0.6 and not self._is_blocked(speed)
            self.robot.command(speed if may_go else 0.0, np.clip(2 * bearing, -0.8, 0.8) if has_news else 0.0)
            self.step()
        return False

    def last_obstacles(self):
        return decode(RawMessage("", "sensor_msgs/msg/PointCloud2", serialize_message(self.obstacles[-1]), 0)).points

    def _is_blocked(self, speed):
        x, y, _ = self.last_obstacles().T
        return bool(((x > 0) & (x < 0.9 + speed * (0.3 + speed / 2)) & (np.abs(y) < 0.45)).any())

    def _has_answered(self, timeout):
        try:
            wait_for(lambda: self.obstacles and stamp_of(self.obstacles[-1]) == self.scans[-1], timeout)
        except TimeoutError:
            return False
        self._heard_at = self.robot.stamp
        return True

    def _send_odometry(self, count):
        for _ in range(count):
            self.robot.advance(self.robot.stamp + SECOND // 20)
            self._rig.play([encode("/odom", self.robot.odometry())])
