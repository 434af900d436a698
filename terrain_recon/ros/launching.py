"""What the launch files share.

`ros2 launch` runs this under ROS's own interpreter, so it must import nothing that pip installs, even indirectly.
"""

import os
from collections.abc import Collection, Mapping
from typing import Any

from ament_index_python.packages import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, LogInfo, Shutdown
from launch.launch_context import LaunchContext
from launch_ros.actions import Node

from terrain_recon.errors import TerrainError
from terrain_recon.ros.environment import config_file, parameter_file, stay_on_this_machine

_SAVE_TIME = "60"  # s that the mapper gets to save before launch kills it
_ONE_ENDED = "terrain_recon.one_ended"
_NAV2_WINDOW = 12  # m; enough for the local costmap of config/nav2.yaml, and a third of the work of the default
_CONTROLLER_FILES = {"pure_pursuit": (), "dwb": ("nav2_dwb.yaml",)}
_NAV2_NODES = {
    "nav2_controller": "controller_server",
    "nav2_planner": "planner_server",
    "nav2_behaviors": "behavior_server",
    "nav2_bt_navigator": "bt_navigator",
    "nav2_lifecycle_manager": "lifecycle_manager",
}


def declare(without: Collection[str] = (), **arguments: tuple[str | None, str]) -> list[DeclareLaunchArgument]:
    """Declare the given arguments, each a default and a description, and the usual ones but those `without`."""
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
        if name not in without
    ]


def declare_navigation(**arguments: tuple[str | None, str]) -> list[DeclareLaunchArgument]:
    """Declare the given arguments, and those that `navigation` reads."""
    return declare(
        without=("namespace",),
        map=("", "A saved map to localise in, in place of mapping"),
        controller=("pure_pursuit", "pure_pursuit or dwb"),
        nav2_config=("", "A Nav2 parameter file, whose values replace those of config/nav2.yaml"),
        **arguments,
    )


def is_true(context: LaunchContext, name: str) -> bool:
    word = context.launch_configurations.get(name, "false").lower()
    if word not in ("true", "false", "1", "0"):
        raise TerrainError(f"{name}:= takes true or false, not {word!r}.")
    return word in ("true", "1")


def mapper(context: LaunchContext, default_output: str = "", is_for_nav2: bool = False) -> Node:
    """Return the mapper's node. It writes `default_output` if neither output:= nor the parameter file names a map."""
    values: dict[str, Any] = {f"node.{name}": True for name in ("overwrite", "resume") if is_true(context, name)}
    values |= {f"node.{name}": path for name in ("output", "map") if (path := context.launch_configurations.get(name))}
    defaults = [f"--default-output={default_output}"]
    if is_for_nav2:
        defaults.append(f"--default-window={_NAV2_WINDOW}")
        values["position.publish_tf"] = True
    options = {"sigterm_timeout": _SAVE_TIME, "sigkill_timeout": _SAVE_TIME, "on_exit": _end_launch}
    return _node(context, "terrain_mapper", values, defaults, **options)


def navigation(context: LaunchContext, default_output: str = "") -> list[Any]:
    """Return the mapper, Nav2's servers and RViz."""
    given = context.launch_configurations
    if missing := sorted(_NAV2_NODES.keys() - get_packages_with_prefixes().keys()):
        raise TerrainError(f"This needs Nav2, but {missing[0]} is not installed; install ros-$ROS_DISTRO-navigation2.")
    if given["controller"] not in _CONTROLLER_FILES:
        raise TerrainError(f"controller:= takes {' or '.join(_CONTROLLER_FILES)}, not {given['controller']!r}.")
    files = [str(config_file(name)) for name in ("nav2.yaml", *_CONTROLLER_FILES[given["controller"]])]
    tree = {"default_nav_to_pose_bt_xml": str(config_file("nav2_tree.xml"))}
    if own := os.path.expanduser(given["nav2_config"]):
        if not os.path.isfile(own):
            raise TerrainError(f"nav2_config:= names {own}, but there is no such file.")
        files.append(own)
    servers = [
        Node(
            package=package,
            executable=executable,
            parameters=[tree, *files, {"use_sim_time": is_true(context, "use_sim_time")}],
            remappings=[(f"/{scope}_costmap/footprint", "/terrain/footprint") for scope in ("local", "global")],
            output="screen",
            on_exit=lambda event, context: [] if context.is_shutdown else _end_launch(event, context),
        )
        for package, executable in _NAV2_NODES.items()
    ]
    _, rviz = viewer(context, ends_launch=False)
    return [mapper(context, default_output, is_for_nav2=True), *servers, *rviz]


def simulator(context: LaunchContext) -> Node:
    """Return the simulated robot's node."""
    parameters = [str(parameter_file({"start": context.launch_configurations["start"]}))]
    return Node(
        package="terrain_recon", executable="simulator", parameters=parameters, output="screen", on_exit=_end_launch
    )


def keep_local(context: LaunchContext) -> list[Any]:
    """Keep the launch's traffic on this machine, unless network:=true. Return a warning if that may not hold."""
    warning = "" if is_true(context, "network") else stay_on_this_machine()
    return [LogInfo(msg=warning)] if warning else []


def player(context: LaunchContext, bag: str, ends_launch: bool) -> Node:
    """Return the player's node."""
    given = context.launch_configurations
    values = {"bag": bag} | {name: given[name] for name in ("rate", "loop", "start", "end") if name in given}

    def on_exit(event: Any, context: LaunchContext) -> list[Any]:
        if ends_launch or event.returncode or context.is_shutdown or not _is_first_to_end(context):
            return _end_launch(event, context)
        return [LogInfo(msg="The recording has ended; close RViz or press Ctrl-C to stop.")]

    return _node(context, "bag_player", values, [], on_exit=on_exit)


def viewer(context: LaunchContext, ends_launch: bool) -> tuple[bool, list[Any]]:
    """Return whether RViz is started, and the actions that start it or say why not."""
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
        namespace=context.launch_configurations.get("namespace", ""),
        arguments=["-d", str(config_file("terrain.rviz"))],
        parameters=[{"use_sim_time": is_true(context, "use_sim_time")}],
        on_exit=on_exit if ends_launch else None,
    )
    return True, [rviz]


def _is_first_to_end(context: LaunchContext) -> bool:
    """Whether the caller is the first of the player and RViz to end. The second ends the launch."""
    is_first = _ONE_ENDED not in context.get_locals_as_dict()
    context.extend_globals({_ONE_ENDED: True})
    return is_first


def _node(context: LaunchContext, name: str, values: Mapping[str, Any], arguments: list[str], **options: Any) -> Node:
    """The node itself reads the user's parameter file, as ROS would refuse many that the commands accept."""
    return Node(
        package="terrain_recon",
        executable=name,
        namespace=context.launch_configurations.get("namespace", ""),
        arguments=[f"--config={context.launch_configurations['config']}", *arguments],
        parameters=[str(parameter_file(values)), {"use_sim_time": is_true(context, "use_sim_time")}],
        output="screen",
        **options,
    )


def _end_launch(event: Any, context: LaunchContext) -> list[Any]:
    """End the launch because a node has ended. Raising is the one way to make `ros2 launch` exit with a failure."""
    if event.returncode > 0 or (event.returncode and not context.is_shutdown):
        raise TerrainError(f"{event.process_name} failed, for the reason above.")
    return [] if context.is_shutdown else [Shutdown()]
