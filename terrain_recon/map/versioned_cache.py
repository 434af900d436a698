"""A cache for things that go out of date."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class VersionedCache(Generic[Value]):
    """As `functools.lru_cache`, but a key's new version replaces its old one, which would push out what is of use."""

    def __init__(self, make: Callable[[Any, Any], Value], size: int) -> None:
        self._make, self._size = make, size
        self._held: OrderedDict[Hashable, tuple[object, Value]] = OrderedDict()
        self._lock = threading.Lock()

    def version_of(self, key: Hashable) -> Any:
        """That which is held, or None."""
        return self._held.get(key, (None,))[0]

    def __call__(self, key: Hashable, version: object) -> Value:
        with self._lock:
            if (held := self._held.pop(key, None)) and held[0] == version:
                self._held[key] = held
                return held[1]
        del held  # its memory is still in the processor's cache
        value = self._make(key, version)
        with self._lock:
            self._held[key] = version, value
            if len(self._held) > self._size:
                self._held.popitem(last=False)
        return value
