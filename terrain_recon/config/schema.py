"""Declares settings, and checks a given value against its declaration."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin

import yaml

from terrain_recon.errors import SettingsError
from terrain_recon.files.paths import user_path

T = TypeVar("T")
# An item of a typed list. What follows an @ goes on while it reads name=value, as in rock.ase@x=12,y=-3.5.
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|[^\s,;@]*@[^\s,;]*(?:[\s,;]+\w+=[^\s,;]*|,\d+(?![\w.]))*|[^\s,;]+""")


@dataclass(frozen=True)
class Spec:
    """What is declared of a setting, beside its type and its default."""

    meaning: str
    unit: str = ""
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()  # of a list; empty allows any
    live: bool = False  # may change while a node runs
    or_layer: bool = False  # beside its choices, it takes the name of one of the user's layers
    is_path: bool = False  # a file, whose name is made absolute so that it holds in any folder

    @property
    def description(self) -> str:
        return f"{self.meaning} ({self.unit})" if self.unit else self.meaning


def setting(default: T, meaning: str, unit: str = "", limits: tuple[float, float] | None = None, **more: Any) -> T:
    """Declare a field of a settings dataclass. `more` holds the other fields of `Spec`."""
    metadata = {"spec": Spec(meaning, unit, limits, **more)}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


@dataclass(frozen=True)
class SettingEntry:
    """One setting under its dotted key, with the value that it has in some settings object."""

    key: str
    type: Any
    spec: Spec
    value: Any

    @property
    def is_table(self) -> bool:
        """Whether it takes any name after its key, as `mounts.velodyne` does."""
        return get_origin(self.type) is dict


def entries(group: Any, prefix: str = "") -> Iterator[SettingEntry]:
    """Yield every setting of a settings dataclass and of the groups within it."""
    for field in dataclasses.fields(group):
        value = getattr(group, field.name)
        if "spec" in field.metadata:
            yield SettingEntry(prefix + field.name, field.type, field.metadata["spec"], value)
        elif dataclasses.is_dataclass(value):
            yield from entries(value, f"{prefix}{field.name}.")


def with_values(group: T, values: Mapping[str, Any]) -> T:
    """Return a copy of a flat settings dataclass with the given values, checked. Keys that it lacks are ignored."""
    given = (entry for entry in entries(group) if entry.key in values)
    checked = {entry.key: convert(entry.key, entry.type, entry.spec, values[entry.key]) for entry in given}
    return dataclasses.replace(group, **checked)  # type: ignore[type-var]


def convert(key: str, kind: Any, spec: Spec, value: Any) -> Any:
    """Return `value` as the declared type, whether it came as text, from YAML or from a ROS parameter."""
    if get_origin(kind) is tuple:
        items = _as_list(value)
        if spec.lengths and len(items) not in spec.lengths:
            wanted = " or ".join(str(length) for length in spec.lengths if length)
            raise SettingsError(f"{key} takes a list of {wanted} values, but {value!r} has {len(items)}.")
        return tuple(convert(key, get_args(kind)[0], spec, item) for item in items)
    if kind is str:
        return _as_text(key, spec, value)
    if kind is bool:
        flag = _parse_yaml(value) if isinstance(value, str) else value
        if not isinstance(flag, int) or flag not in (0, 1):
            raise SettingsError(f"{key} must be true or false, not {value!r}.")
        return bool(flag)
    return _as_number(key, kind, spec, value)


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [word for item in _ITEM.findall(value.strip().strip("[]()")) if (word := item.strip("'\""))]
    if value is None:
        return []
    if isinstance(value, list) and all(isinstance(item, str) for item in value):  # YAML parts [a@x=1,y=2] too
        return [item for item in re.sub(r"\0(?=\w+=[-+\d.]+(\0|$))", ",", "\0".join(value)).split("\0") if item]
    return [item for item in value if item != ""] if hasattr(value, "__iter__") else [value]


def _as_text(key: str, spec: Spec, value: Any) -> str:
    if isinstance(value, bool) and spec.choices:
        raise SettingsError(f"{key} must be one of {', '.join(spec.choices)} (YAML reads on and off as booleans).")
    if isinstance(value, list | tuple | dict):
        raise SettingsError(f"{key} takes one piece of text, not {value!r}.")
    text = "" if value is None else str(value).strip()
    if not spec.choices:
        return os.path.abspath(user_path(text)) if text and spec.is_path else text
    if text.lower() not in spec.choices:
        if spec.or_layer:
            return text  # Only the map knows all its layers, so the name is checked where it is used.
        raise SettingsError(f"{key} must be one of {', '.join(spec.choices)}, not {text!r}.")
    return text.lower()


def _as_number(key: str, kind: Any, spec: Spec, value: Any) -> Any:
    unit = f" {spec.unit}" if spec.unit else ""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        cure = " Write decimals with a point." if "," in str(value) else ""
        raise SettingsError(f"{key} must be a plain number{f' in{unit}' if unit else ''}, not {value!r}.{cure}")
    if kind is int and not number.is_integer():
        raise SettingsError(f"{key} must be a whole number, not {value!r}.")
    if spec.limits and not spec.limits[0] <= number <= spec.limits[1]:
        raise SettingsError(f"{key} must lie between {spec.limits[0]:g} and {spec.limits[1]:g}{unit}, not {number:g}.")
    return kind(number)
