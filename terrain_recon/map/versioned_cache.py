"""A cache for values that go out of date."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class VersionedCache(Generic[Value]):
    """A least-recently-used cache that holds one version for each key, so that outdated values take no room."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: OrderedDict[Hashable, tuple[object, Value]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, make: Callable[[], Value]) -> Value:
        """Return this version of the key's value, and call `make` if it is not held. Any thread may call this."""
        with self._lock:
            if (held := self._held.pop(key, None)) and held[0] == version:
                self._held[key] = held
                return held[1]
        del held  # The new value can thus reuse memory that is still in the processor's cache.
        value = make()
        with self._lock:
            self._held[key] = (version, value)
            if len(self._held) > self._size:
                self._held.popitem(last=False)
        return value
