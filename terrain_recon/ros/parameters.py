"""The settings as ROS parameters."""

from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from terrain_recon.config.parameter_file import is_ros_parameter
from terrain_recon.config.schema import entries
from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError, TerrainError


def given_parameters(node: Node) -> dict[str, Any]:
    """What the command line and the parameter files set."""
    given: dict[str, Any] = node.get_parameters_by_prefix("")
    return {key: parameter.value for key, parameter in given.items() if not is_ros_parameter(key)}


def declare_settings(node: Node, apply: Callable[[Settings], None]) -> Settings:
    """Declare every setting and return them as given. `apply` takes later changes, and may raise to refuse one."""
    given = given_parameters(node)
    settings = Settings().updated(given)
    specs = {entry.key: entry.spec for entry in entries(settings)}
    for key in given:
        node.undeclare_parameter(key)
    for key, value in settings.flat().items():
        spec = specs.get(key) or specs[key.partition(".")[0]]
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
            apply(changed)
        except TerrainError as error:
            return SetParametersResult(successful=False, reason=str(error))
        settings = changed
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(change)
    return settings
