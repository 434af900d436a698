"""A node that is a robot to try navigation on: it takes `cmd_vel`, and publishes odometry, TF and lidar scans."""

import json
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger

from terrain_recon.config.simulator import simulator_settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, FrameLinks
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.parameters import given_parameters
from terrain_recon.ros.wire import latched, message_class
from terrain_recon.simulation.instruments import SWEEP
from terrain_recon.simulation.robot import SimulatedRobot

_STEP = SECOND // 50


class Simulator(BaseNode):
    """At a `rate` other than 1, it publishes /clock.

    `~/state` tells the truth as JSON, so that no mapper takes it for a pose.
    """

    def __init__(self) -> None:
        super().__init__("simulator")
        settings = simulator_settings(given_parameters(self))
        x, y, degrees = settings.start
        start = Transform.from_euler((x, y, 0), yaw=math.radians(degrees))
        SimulatedRobot(0, start, settings.seed).scan()  # This loads the kernels, before the clock starts.
        self._robot = SimulatedRobot(time.time_ns(), start, settings.seed)
        self._rate = settings.rate
        self._clock_output = self.create_publisher(Clock, "/clock", 10) if settings.rate != 1 else None
        self._scanned_at = self._robot.stamp + _STEP
        self._is_lidar_on = True
        self._reported: set[str] = set()
        self._odometry = self.create_publisher(Odometry, "odom", 100)
        self._points = self.create_publisher(PointCloud2, "points", 5)
        self._state = self.create_publisher(String, "~/state", 10)
        self._tf: Any = None
        if tf_class := message_class(ros_types.TF_MESSAGE):
            self._tf = self.create_publisher(tf_class, "/tf", 100)
            self._mounts = self.create_publisher(tf_class, "/tf_static", latched())
            self._mounts.publish(encode("", self._robot.mounts()).data)
        self.create_subscription(Twist, "cmd_vel", self._obey, 1)
        self._offer("step_out", self._robot.step_out)
        self._offer("stop_lidar", lambda: self._switch_lidar(False))
        self._offer("start_lidar", lambda: self._switch_lidar(True))

    def run(self, stop: threading.Event) -> None:
        self.every(_STEP / SECOND / self._rate, self._step)
        self.info("Ready.")
        try:
            while not stop.is_set():
                self.spin_once()
        finally:
            self.destroy_node()

    def _offer(self, name: str, action: Callable[[], None]) -> None:
        def answer(_request: Any, response: Any) -> Any:
            action()
            response.success = True
            return response

        self.create_service(Trigger, f"~/{name}", answer)

    def _obey(self, command: Twist) -> None:
        self._robot.command(command.linear.x, command.angular.z)

    def _switch_lidar(self, is_on: bool) -> None:
        self._is_lidar_on = is_on

    def _step(self) -> None:
        robot = self._robot
        if self._clock_output:
            robot.advance(robot.stamp + _STEP)
            seconds, nanoseconds = divmod(robot.stamp, SECOND)
            self._clock_output.publish(Clock(clock=Time(sec=seconds, nanosec=nanoseconds)))
        else:
            robot.advance(max(time.time_ns(), robot.stamp + 1))
        reading = robot.odometry()
        self._odometry.publish(encode("", reading).data)
        if self._tf:
            self._tf.publish(encode("", FrameLinks((reading,), static=False)).data)
        if robot.stamp - self._scanned_at > SWEEP * SECOND - _STEP / 2:
            self._scanned_at = robot.stamp
            if self._is_lidar_on:
                self._points.publish(encode("", robot.scan()).data)
            self._report()

    def _report(self) -> None:
        robot = self._robot
        x, y, _ = robot.pose.translation.tolist()
        state = {
            "stamp": robot.stamp,
            "x": x,
            "y": y,
            "yaw": robot.pose.yaw,
            "speed": robot.speeds[0],
            "touched": sorted(robot.touched),
        }
        self._state.publish(String(data=json.dumps(state)))
        for name in sorted(robot.touched - self._reported):
            self.warn(f"The robot has touched the {name}.")
            self._reported.add(name)
