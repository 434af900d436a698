"""Offers the settings as ROS parameters."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.utilities import remove_ros_args

from terrain_recon.config.parameter_file import is_ros_parameter, load_settings
from terrain_recon.config.schema import entries
from terrain_recon.config.settings import Settings, spec_of
from terrain_recon.errors import SettingsError, TerrainError
from terrain_recon.files.paths import user_path


def given_parameters(node: Node) -> dict[str, Any]:
    """Return the values of the file that the launch files pass as --config, overridden by the ROS parameters."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    parser.add_argument("--default-output")
    parser.add_argument("--default-window")
    arguments, _ = parser.parse_known_args(remove_ros_args(sys.argv)[1:])
    values = load_settings(user_path(arguments.config)).chosen() if arguments.config else {}
    values |= {key: parameter.value for key, parameter in _overrides(node).items()}
    if arguments.default_output and not values.get("node.output") and not values.get("node.map"):
        values["node.output"] = arguments.default_output
    if arguments.default_window:
        values.setdefault("node.window", arguments.default_window)
    return values


def _overrides(node: Node) -> dict[str, Parameter]:
    parameters: dict[str, Any] = node.get_parameters_by_prefix("")
    return {key: parameter for key, parameter in parameters.items() if not is_ros_parameter(key)}


def declare_settings(node: Node, apply: Callable[[Settings, set[str]], None]) -> Settings:
    """Declare every setting and return them as given.

    `apply` takes the settings after a later change, with the keys that were set. It may raise to refuse the change.
    """
    settings = Settings().updated(given_parameters(node))
    specs = {entry.key: entry.spec for entry in entries(settings)}
    for key in _overrides(node):
        node.undeclare_parameter(key)
    for key, value in settings.flat().items():
        spec = specs.get(key) or spec_of(key)
        # Any type is let through, as `Settings.updated` takes 1 for 1.0 and gives the better message.
        descriptor = ParameterDescriptor(description=spec.description, dynamic_typing=True)
        node.declare_parameter(key, "" if value == [] else value, descriptor, ignore_override=True)
    live = {key for key, spec in specs.items() if spec.live}

    def change(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal settings
        try:
            changed = settings.updated({p.name: p.value for p in parameters if not is_ros_parameter(p.name)})
            before = settings.flat()
            for key, value in changed.flat().items():
                if value != before.get(key) and key not in live:
                    raise SettingsError(f"{key} cannot change while the node runs; restart it with the new value.")
            apply(changed, {parameter.name for parameter in parameters})
        except TerrainError as error:
            return SetParametersResult(successful=False, reason=str(error))
        settings = changed
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(change)
    return settings
