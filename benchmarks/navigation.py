"""Drives the simulated robot with the real Nav2 and the shipped files. It needs `ros2 launch`, Nav2 and a workspace."""

import argparse
import functools
import json
import math
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import yaml
from follower import map_the_course
from geometry_msgs.msg import PoseStamped
from ros_rig import Process, Rig, wait_for
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger

from terrain_recon.config.settings import Settings
from terrain_recon.messages.decode import peek_stamp
from terrain_recon.messages.ros_types import POINT_CLOUD
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.ros.environment import config_file

_PAST_THE_HAZARDS = (22.0, 0.0)
_FAR_AHEAD = (45.0, 0.0)
_SERVICES = ("step_out", "stop_lidar", "start_lidar")
_TIME_TO_STOP = 3 * SECOND
_LONGEST_LAG = SECOND // 4
_LONGEST_HOLD = 5.0  # s
_RARELY = 3600  # s between saves, which would otherwise take a large share of a slowed run
_CRUISING = 0.45  # m/s
_ARRIVED = 0.8  # m, in the true world; the map of a drive drifts a little


class Trial:
    """One run of `navigation.launch.py` beside the simulator, which is started apart so that it outlives the mapper."""

    def __init__(self, rig: Rig, start: str, seed: int, rate: float, folder: Path, **arguments: object) -> None:
        """At a `rate` under 1, time and the loops that go by the computer's clock are all slowed alike."""
        self._rate = rate
        if rate != 1:
            arguments |= slowed(rate, folder)
        self._rig = rig
        self._states = rig.record(String, "/simulator/state")
        self._goals = rig.node.create_publisher(PoseStamped, "/goal_pose", 1)
        # These are made ahead, so that no call has to wait for discovery while the robot drives.
        self._services = {name: rig.node.create_client(Trigger, f"/simulator/{name}") for name in _SERVICES}
        self._simulator = rig.start("simulator", {"start": start, "seed": seed, "rate": rate}).wait_for_log("Ready")
        words = (f"{key}:={value}" for key, value in {"rviz": "false", **arguments}.items())
        self.launch: Process = rig.run("ros2", "launch", "terrain_recon", "navigation.launch.py", *words)
        self.launch.wait_for_log("Managed nodes are active")
        self.launch.wait_for_log("The costmap takes that as passable")
        self._waits_for_mapper = rate != 1
        self._stamps = {"/points": 0, "/terrain/obstacles": 0}
        for topic in self._stamps:
            rig.node.create_subscription(PointCloud2, topic, functools.partial(self._keep_pace, topic), 5, raw=True)
        # Fast DDS can block the mapper's publishing until a stopped peer runs again, so no hold may last.
        rig.node.create_timer(_LONGEST_HOLD, lambda: self._simulator.popen.send_signal(signal.SIGCONT))
        wait_for(self._goals.get_subscription_count)
        time.sleep(3)  # as a user would take to click

    @property
    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(self._states[-1].data)
        return state

    @property
    def position(self) -> tuple[float, float]:
        return self.state["x"], self.state["y"]

    def send_goal(self, x: float, y: float, backwards: bool = False) -> None:
        goal = PoseStamped()
        goal.header.frame_id = "map"
        goal.pose.position.x = x
        goal.pose.position.y = y
        goal.pose.orientation.z = 1.0 if backwards else 0.0
        goal.pose.orientation.w = 0.0 if backwards else 1.0
        self._goals.publish(goal)

    def call(self, service: str) -> None:
        wait_for(self._services[service].call_async(Trigger.Request()).done)

    def arrives(self, place: tuple[float, float], seconds: float) -> bool:
        """Wait for Nav2's verdict on the first goal, and check it against the truth."""
        wait_for(
            lambda: "Goal succeeded" in self.launch.log or "Goal failed" in self.launch.log, 2 * seconds / self._rate
        )
        return "Goal succeeded" in self.launch.log and math.dist(self.position, place) < _ARRIVED

    def stopping_distance(self, fail: Callable[[], object]) -> float:
        """Drive off, and have something fail at full speed. Return the metres driven blind, until the robot stands.

        They count from the start of the last scan whose obstacles the mapper published.
        """
        self.send_goal(*_FAR_AHEAD)
        wait_for(lambda: self.state["speed"] > _CRUISING, 60 / self._rate)
        fail()
        wait_for(lambda: self.state["stamp"] > self._stamps["/terrain/obstacles"] + _TIME_TO_STOP, 300)
        states = [json.loads(message.data) for message in self._states]
        last_seen = min(states, key=lambda state: abs(state["stamp"] - self._stamps["/terrain/obstacles"]))
        self._stamps = dict.fromkeys(self._stamps, 0)
        return math.dist((last_seen["x"], last_seen["y"]), self.position) if self.state["speed"] == 0 else math.inf

    def stop_waiting(self) -> None:
        self._waits_for_mapper = False
        self._simulator.popen.send_signal(signal.SIGCONT)

    def _keep_pace(self, topic: str, data: bytes) -> None:
        """Hold simulated time while a busy computer keeps the mapper several scans behind."""
        self._stamps[topic] = peek_stamp(RawMessage(topic, POINT_CLOUD, data, 0)) or 0
        scanned, answered = self._stamps.values()
        is_behind = self._waits_for_mapper and answered and scanned - answered > _LONGEST_LAG
        self._simulator.popen.send_signal(signal.SIGSTOP if is_behind else signal.SIGCONT)

    def kill_mapper(self) -> None:
        """Freeze it, which is worse than its death: the launch would notice that, and stop Nav2."""
        self.stop_waiting()
        children = psutil.Process(self.launch.popen.pid).children()
        self.mapper = next(child for child in children if any("terrain_mapper" in word for word in child.cmdline()))
        self.mapper.send_signal(signal.SIGSTOP)


def slowed(rate: float, folder: Path) -> dict[str, object]:
    """Return the launch arguments that keep the shipped frequencies, in simulated time."""
    nav2 = yaml.safe_load(config_file("nav2.yaml").read_text())
    nav2["controller_server"] = {
        "ros__parameters": {
            "controller_frequency": rate * nav2["controller_server"]["ros__parameters"]["controller_frequency"]
        }
    }
    for name in ("local_costmap", "global_costmap"):
        nav2[name][name]["ros__parameters"]["update_frequency"] *= rate
    nav2["lifecycle_manager"]["ros__parameters"]["bond_timeout"] = 0.0
    tree = folder / "tree.xml"
    tree.write_text(config_file("nav2_tree.xml").read_text().replace('hz="1.0"', f'hz="{rate}"'))
    nav2["bt_navigator"]["ros__parameters"] |= {
        "default_server_timeout": 20_000,
        "default_nav_to_pose_bt_xml": str(tree),
    }
    (folder / "nav2.yaml").write_text(yaml.safe_dump(nav2))
    node = {"window_period": Settings().node.window_period / rate, "max_delay": 600}
    (folder / "mapper.yaml").write_text(yaml.safe_dump({"node": node, "store": {"save_period": _RARELY}}))
    return {"use_sim_time": True, "nav2_config": folder / "nav2.yaml", "config": folder / "mapper.yaml"}


def past_hazards(controller: str, seed: int, rate: float, folder: Path) -> dict[str, Any]:
    """Map while driving past the rock, a person, the boom and the ditch. Then stop the lidar, and then the mapper."""
    result: dict[str, Any] = {"arrived": False}
    with Rig() as rig:
        trial = Trial(
            rig,
            "0,0,0",
            seed,
            rate,
            folder,
            overwrite=True,
            controller=controller,
            output=folder / f"{controller}{seed}.terrain",
        )
        try:
            trial.send_goal(*_PAST_THE_HAZARDS)
            wait_for(lambda: trial.state["x"] > 1 and trial.state["speed"] > _CRUISING, 60 / rate)
            trial.call("step_out")
            result["arrived"] = trial.arrives(_PAST_THE_HAZARDS, 240)
            result["lidar_m"] = trial.stopping_distance(lambda: trial.call("stop_lidar"))
            trial.call("start_lidar")
            time.sleep(1 / rate)
            result["mapper_m"] = trial.stopping_distance(trial.kill_mapper)
            trial.mapper.kill()
        except TimeoutError:
            result["stuck_at"] = trial.position
        trial.stop_waiting()
        (folder / f"{controller}{seed}.log").write_text(trial.launch.log)
        return result | {"touched": trial.state["touched"]}


def across_saved_map(controller: str, rate: float, folder: Path) -> dict[str, Any]:
    """Start at the far end of a saved map, with no hint, and drive to a goal 103 m away behind the hazards."""
    path = folder / "course.terrain"
    if not path.exists():
        map_the_course(path)
    with Rig() as rig:
        trial = Trial(rig, "106,0,180", 0, rate, folder, controller=controller, map=path)
        trial.send_goal(3.0, 2.0, backwards=True)  # The map's origin lies 2 m right of the course's.
        try:
            arrived = trial.arrives((3.0, 0.0), 600)
        except TimeoutError:
            arrived = False
        trial.stop_waiting()
        (folder / f"{controller}-saved.log").write_text(trial.launch.log)
        return {"arrived": arrived, "at": trial.position, "touched": trial.state["touched"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controllers", nargs="*", default=["pure_pursuit", "dwb"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rate", type=float, default=1.0, help="times real time, for a busy computer")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-saved-map", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the maps and the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = options.keep or Path(name)
        folder.mkdir(exist_ok=True)
        for controller in options.controllers:
            for seed in range(options.first_seed, options.first_seed + options.runs):
                print(controller, seed, past_hazards(controller, seed, options.rate, folder), flush=True)
            if not options.no_saved_map:
                print(controller, "saved map", across_saved_map(controller, options.rate, folder), flush=True)


if __name__ == "__main__":
    main()
