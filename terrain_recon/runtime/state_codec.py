"""Turns the dataclasses that hold a run's state into plain values for the map file, and back.

A class that must survive a resume keeps what it has learnt in one dataclass. `encode` and `decode` go by that
dataclass's fields, so a new field needs no code of its own. The field names are part of the file format: a field that
a stored state lacks takes its default, one that is no longer declared is ignored, and any other change needs a step
in `terrain_recon.map.state_migration`.

A field may be a number, a string, a numpy array, another dataclass (such as a `Transform`), a named tuple, a list,
tuple, set, deque or dict of these, or one of these or None. A field with `init=False` is not stored.
"""

import dataclasses
import functools
import types
import typing
from collections import deque
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_LARGEST_INLINE_ARRAY = 36  # float64 values; an array up to this size is stored as JSON, which is quicker


def encode(value: Any) -> Any:
    """Return a deep copy of the value that is made only of JSON's types and numpy arrays."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        is_inline = value.dtype == np.float64 and 0 < value.size <= _LARGEST_INLINE_ARRAY
        return value.tolist() if is_inline else value.copy()
    kind: Any = type(value)
    if _is_record(kind):
        return {name: encode(getattr(value, name)) for name in _stored_fields(kind)}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: encode(item) for key, item in value.items()}
        return [[encode(key), encode(item)] for key, item in value.items()]
    if isinstance(value, deque):
        return {"items": [encode(item) for item in value], "maxlen": value.maxlen}
    if isinstance(value, set | frozenset):
        return [encode(item) for item in sorted(value)]
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    raise TypeError(f"A {kind.__name__} cannot be stored in a map's state.")


def decode(kind: type[T], stored: Any) -> T:
    """Rebuild a value of this type from what `encode` gave. Raises TypeError, ValueError or KeyError for damage."""
    return typing.cast(T, _decode(kind, stored))


def _decode(kind: Any, stored: Any) -> Any:
    container = typing.get_origin(kind) or kind
    arguments = typing.get_args(kind)
    if kind is Any:
        return encode(stored)
    if container in (typing.Union, types.UnionType):
        (present,) = (option for option in arguments if option is not type(None))
        return None if stored is None else _decode(present, stored)
    if isinstance(container, type) and _is_record(container):
        _expect(stored, dict)
        fields = _stored_fields(container).items()
        return container(**{name: _decode(field, stored[name]) for name, field in fields if name in stored})
    if container is np.ndarray or hasattr(container, "__value__"):  # numpy may declare NDArray as a type alias
        _expect(stored, list | np.ndarray)
        return np.array(stored, None if isinstance(stored, np.ndarray) else np.float64)
    if container is dict:
        pairs = stored.items() if isinstance(stored, dict) else stored
        return {_decode(arguments[0], key): _decode(arguments[1], item) for key, item in pairs}
    if container is deque:
        return deque((_decode(arguments[0], item) for item in stored["items"]), stored["maxlen"])
    if container is tuple and arguments[-1] is not Ellipsis:
        return tuple(_decode(part, item) for part, item in zip(arguments, stored, strict=True))
    if container in (list, tuple, set, frozenset):
        _expect(stored, list)
        return container(_decode(arguments[0], item) for item in stored)
    if container is typing.Literal:
        return arguments[arguments.index(stored)]
    _expect(stored, str if container is str else int | float)
    return container(stored)


def _expect(stored: Any, kind: Any) -> None:
    if not isinstance(stored, kind):
        raise TypeError(f"The state holds a {type(stored).__name__} in place of a {kind}.")


def _is_record(kind: type) -> bool:
    """Tell whether this is a dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@functools.cache
def _stored_fields(kind: Any) -> dict[str, Any]:
    """Return the type of each field that is stored, by name."""
    hints = typing.get_type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}
    return {name: hints[name] for name in kind._fields}
