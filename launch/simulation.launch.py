"""Starts a simulated robot with the mapper, Nav2 and RViz. Click a goal, and it drives there."""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchContext, LaunchDescription
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    return [*launching.keep_local(context), launching.simulator(context), *launching.navigation(context)]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare_navigation(
        output=("", "The map file to write"),
        start=("0,0,0", "Where the robot starts: x, y and a heading in degrees"),
        network=("false", "Let other machines see the topics, cmd_vel among them"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
