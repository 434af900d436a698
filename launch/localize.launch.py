"""Finds the robot in a saved map, which is only read, and keeps it placed there."""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchContext, LaunchDescription
from terrain_recon.errors import TerrainError
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    if not context.launch_configurations["map"]:
        raise TerrainError("Name the map to localise in, as in map:=site.terrain.")
    _, viewer = launching.viewer(context, ends_launch=False)
    return [launching.mapper(context), *viewer]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare(
        without=("overwrite", "resume"),
        map=(None, "The map to localise in"),
        use_sim_time=("false", "Follow /clock"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
