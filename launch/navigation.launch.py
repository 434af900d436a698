"""Drives a robot with Nav2: in a saved map if one is given, and otherwise while it maps."""

import time
from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchContext, LaunchDescription
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    return launching.navigation(context, default_output=time.strftime("%Y-%m-%d-%H%M%S.terrain"))


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare_navigation(
        output=("", "The map file to write; by default one named for the date and time"),
        use_sim_time=("false", "Follow /clock"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
