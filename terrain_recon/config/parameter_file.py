"""Reads settings from a ROS parameter file and from KEY=VALUE words."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from terrain_recon.config.settings import Settings
from terrain_recon.errors import SettingsError
from terrain_recon.files.outputs import note_input
from terrain_recon.files.paths import user_path
from terrain_recon.files.text import read_text

MAX_FILE_BYTES = 500_000
MAX_VALUES = 100_000  # with every alias written out

_PARAMETERS = "ros__parameters"
_OF_ROS_ITSELF = ("use_sim_time", "start_type_description_service", "qos_overrides")


class _StrictLoader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, which would silently replace the first, and an oversized document."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if yaml.__with_libyaml__:  # ten times as fast. Only its events are taken, as deep nesting crashes the rest
            parser = yaml.CSafeLoader(text)
            vars(self).update({name: getattr(parser, name) for name in ("check_event", "peek_event", "get_event")})

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        names: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in names:
                raise SettingsError(f"{key.value} is given twice, again on line {key.start_mark.line + 1}; keep one.")
            names.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: Any) -> Any:
        nodes = [node]
        for each in nodes:
            if isinstance(each.value, list):
                nodes += (item[1] if isinstance(item, tuple) else item for item in each.value)
            if len(nodes) > MAX_VALUES:
                raise SettingsError(f"It has more than the limit of {MAX_VALUES:,} values, or refers to itself.")
        return super().construct_document(node)  # type: ignore[no-untyped-call]


# Numbers stay text until a setting reads them: to YAML, 060 is 48, 1:30 is 90, and the frame 007 is 7.
for _tag in ("int", "float", "timestamp"):
    _StrictLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def load_settings(file: Path | None = None, assignments: Iterable[str] = ()) -> Settings:
    """Return the defaults, changed by what `file` gives to the mapper and then by each KEY=VALUE."""
    settings = Settings()
    if file is not None:
        try:
            settings = settings.updated(_read_parameters(file))
        except SettingsError as error:
            raise SettingsError(f"{file}: {error}") from error
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"Write a setting as KEY=VALUE, such as resolution=0.2, not {assignment!r}.")
        settings = settings.updated({key.strip().removesuffix(":"): value})
    for named in filter(None, (settings.pose.trajectory, settings.vehicle.keep_out)):
        note_input(user_path(named))
    return settings


def is_ros_parameter(key: str) -> bool:
    """Whether rclpy itself owns the parameter."""
    return key.partition(".")[0] in _OF_ROS_ITSELF


def _read_parameters(file: Path) -> dict[str, Any]:
    """Return the dotted keys that a parameter file, or a plain YAML mapping, gives to the mapper."""
    try:
        document = yaml.load(read_text(file, MAX_FILE_BYTES), _StrictLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"Line {mark.line + 1}" if mark else "This"
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise SettingsError(f"{where} is not valid YAML ({problem}); indent with spaces, as `key: value`.") from error
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise SettingsError("A parameter file holds `key: value` lines under `/**:` and `ros__parameters:`.")
    leaves = list(_leaves(document, ()))
    if any(_PARAMETERS in path for path, _ in leaves):
        leaves = _for_node(leaves, "terrain_mapper")
    values = {".".join(path): value for path, value in leaves if path}
    return {key: value for key, value in values.items() if not is_ros_parameter(key)}


Leaf = tuple[tuple[str, ...], Any]


def _leaves(tree: dict[Any, Any], path: tuple[str, ...]) -> Iterator[Leaf]:
    """Yield each value of a nested mapping with the keys that lead to it."""
    if len(path) > 16:
        raise SettingsError(f"{path[0]} is nested too deeply, or refers to itself.")
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, str(name)))
        else:
            yield (*path, str(name)), value


def _for_node(leaves: list[Leaf], node: str) -> list[Leaf]:
    """Return the values under wildcards, and then those under the node's own name, which thus win."""
    sections: dict[str, list[Leaf]] = {}
    for path, value in leaves:
        if _PARAMETERS not in path:
            raise SettingsError(f"{'.'.join(path)} lies outside `{_PARAMETERS}:`; indent it under that line.")
        split = path.index(_PARAMETERS)
        name = path[split - 1].rpartition("/")[2] if split else "**"
        sections.setdefault(name, []).append((path[split + 1 :], value))
    ours = sorted((name for name in sections if fnmatchcase(node, name)), key=lambda name: name == node)
    if not ours:
        raise SettingsError(f"It has parameters for {', '.join(sections)} but none for {node}; put them under `/**:`.")
    return [leaf for name in ours for leaf in sections[name]]
