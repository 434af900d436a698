"""Simulates a drive with a biased compass and faulty frames, and maps it. Without RViz it exits at the end."""

import atexit
import shutil
import tempfile
from typing import Any

from launch.actions import ExecuteProcess, OpaqueFunction
from launch_ros.substitutions import ExecutableInPackage

from launch import LaunchContext, LaunchDescription
from terrain_recon.errors import TerrainError
from terrain_recon.ros import launching


def start(context: LaunchContext) -> list[Any]:
    folder = tempfile.mkdtemp(prefix="terrain_recon-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    bag = f"{folder}/drive"
    is_shown, viewer = launching.viewer(context, ends_launch=True)
    mapper = launching.mapper(context)
    player = launching.player(context, bag, ends_launch=not is_shown)

    def play(event: Any, context: LaunchContext) -> list[Any]:
        if context.is_shutdown:
            return []
        if event.returncode:
            raise TerrainError("The drive could not be simulated, for the reason above.")
        return [mapper, player]

    command = [ExecutableInPackage("terrain-recon", "terrain_recon"), "simulate", bag]
    return [*launching.keep_local(context), ExecuteProcess(cmd=command, output="screen", on_exit=play), *viewer]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.declare(
        output=("", "The map file to write"),
        network=("false", "Let other machines see the topics, the recording's /tf among them"),
        rate=("1.0", "Times real time; 0 is as fast as the mapper goes"),
    )
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])
