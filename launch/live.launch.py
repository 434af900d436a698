"""Maps what a robot, a simulator or `ros2 bag play` publishes, until it is stopped."""

import time
from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchContext, LaunchDescription
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    _, viewer = launching.viewer(context, ends_launch=False)
    return [launching.mapper(context, default_output=time.strftime("%Y-%m-%d-%H%M%S.terrain")), *viewer]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare(
        output=("", "The map file to write; by default one named for the date and time"),
        use_sim_time=("false", "Follow /clock"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
