"""What the launch files share."""

import os
from collections.abc import Mapping
from typing import Any

from ament_index_python.packages import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, LogInfo, Shutdown
from launch.launch_context import LaunchContext
from launch_ros.actions import Node

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.player import player_settings
from terrain_recon.config.settings import Settings, without_defaults
from terrain_recon.errors import TerrainError
from terrain_recon.files.paths import user_path
from terrain_recon.ros.environment import config_file, parameter_file, stay_on_this_machine

_SAVE_TIME = "60"  # s that the mapper gets to save before launch kills it
_ONE_ENDED = "terrain_recon.one_ended"


def declare(**arguments: tuple[str | None, str]) -> list[DeclareLaunchArgument]:
    """The arguments of every launch file, after the given ones: each a default and a description."""
    arguments |= {
        "overwrite": ("false", "Replace the map if it exists"),
        "resume": ("false", "Add to the map if it exists"),
        "config": ("", "A parameter file; see config/terrain_mapper.yaml"),
        "rviz": ("true", "Show the map in RViz"),
        "namespace": ("", "Of the nodes and their topics"),
    }
    return [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]


def is_true(context: LaunchContext, name: str) -> bool:
    word = context.launch_configurations.get(name, "false").lower()
    if word not in ("true", "false", "1", "0"):
        raise TerrainError(f"{name}:= takes true or false, not {word!r}.")
    return word in ("true", "1")


def mapper(context: LaunchContext, default_output: str = "") -> Node:
    """The parameter file is read here, by the same lenient reader as on the command line."""
    given = context.launch_configurations
    settings = _settings(context)
    values: dict[str, Any] = {f"node.{name}": True for name in ("overwrite", "resume") if is_true(context, name)}
    values["node.output"] = given["output"] or settings.node.output or default_output
    options = {"sigterm_timeout": _SAVE_TIME, "sigkill_timeout": _SAVE_TIME, "on_exit": _end_launch}
    return _node(context, "terrain_mapper", without_defaults(settings.updated(values).flat()), **options)


def player(context: LaunchContext, bag: str, ends_launch: bool) -> Node:
    given = context.launch_configurations
    values: dict[str, Any] = {"bag": bag} | {
        name: given[name] for name in ("rate", "loop", "start", "end") if name in given
    }
    values |= without_defaults(_settings(context).flat())
    player_settings(values)
    if not is_true(context, "network"):
        stay_on_this_machine()

    def on_exit(event: Any, context: LaunchContext) -> list[Any]:
        if ends_launch or event.returncode or context.is_shutdown or not _is_first_to_end(context):
            return _end_launch(event, context)
        return [LogInfo(msg="The recording has ended; close RViz or press Ctrl-C to stop.")]

    return _node(context, "bag_player", values, on_exit=on_exit)


def viewer(context: LaunchContext, ends_launch: bool) -> tuple[bool, list[Any]]:
    """Whether RViz is started, and the actions that start it or say why not."""
    if not is_true(context, "rviz"):
        return False, []
    if "rviz2" not in get_packages_with_prefixes():
        return False, [LogInfo(msg="rviz2 is not installed, so the map is not shown.")]
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False, [LogInfo(msg="There is no display, so RViz is not started.")]

    def on_exit(event: Any, context: LaunchContext) -> list[Any]:
        if context.is_shutdown:
            return []
        if event.returncode and _is_first_to_end(context):
            return [LogInfo(msg="RViz failed, but mapping goes on to the recording's end; Ctrl-C stops it.")]
        return [Shutdown()]

    rviz = Node(
        package="rviz2",
        executable="rviz2",
        prefix="nice",  # with no GPU it takes every core, and frames would be lost
        exec_name="rviz2",  # or the log would call it nice
        namespace=context.launch_configurations["namespace"],
        arguments=["-d", str(config_file("terrain.rviz"))],
        parameters=[{"use_sim_time": is_true(context, "use_sim_time")}],
        on_exit=on_exit if ends_launch else None,
    )
    return True, [rviz]


def _is_first_to_end(context: LaunchContext) -> bool:
    """Of the player and RViz. The second ends the launch."""
    is_first = _ONE_ENDED not in context.get_locals_as_dict()
    context.extend_globals({_ONE_ENDED: True})
    return is_first


def _settings(context: LaunchContext) -> Settings:
    file = context.launch_configurations["config"]
    return load_settings(user_path(file) if file else None)


def _node(context: LaunchContext, name: str, values: Mapping[str, Any], **options: Any) -> Node:
    return Node(
        package="terrain_recon",
        executable=name,
        namespace=context.launch_configurations["namespace"],
        parameters=[str(parameter_file(values)), {"use_sim_time": is_true(context, "use_sim_time")}],
        output="screen",
        **options,
    )


def _end_launch(event: Any, context: LaunchContext) -> list[Any]:
    """Raising is the one way to make `ros2 launch` itself exit with a failure."""
    if event.returncode > 0 or (event.returncode and not context.is_shutdown):
        raise TerrainError(f"{event.process_name} failed, for the reason above.")
    return [] if context.is_shutdown else [Shutdown()]
