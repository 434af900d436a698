"""A cache for values that go out of date."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class _Entry(Generic[Value]):
    """One version of a value. The first thread that asks for it makes it, and any others wait for that."""

    __slots__ = ("_is_made", "_lock", "_value", "reader", "version")
    _value: Value

    def __init__(self, version: object) -> None:
        self.version = version
        self.reader = 0  # The thread that asked for it last.
        self._is_made = False
        self._lock = threading.Lock()

    def value(self, make: Callable[[], Value]) -> Value:
        with self._lock:
            if not self._is_made:
                self._value = make()
                self._is_made = True
            return self._value


class VersionedCache(Generic[Value]):
    """A least-recently-used cache of at most `size` values, in which a new version replaces the one it outdates.

    A key keeps a second version only if another thread was the last to read that. Two threads that work on different
    snapshots would otherwise keep evicting each other's values.
    """

    def __init__(self, size: int) -> None:
        self._room = size
        self._held: OrderedDict[Hashable, list[_Entry[Value]]] = OrderedDict()  # The last one read comes last.
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object, make: Callable[[], Value]) -> Value:
        """Return this version of the key's value, and call `make` if it is not held. Any thread may call this."""
        with self._lock:
            entry = self._claim(key, version)
        # The outdated value is gone by now, so the new one can reuse memory that is still in the processor's cache.
        return entry.value(make)

    def _claim(self, key: Hashable, version: object) -> _Entry[Value]:
        """Return the entry of this version, which may be a new one, and drop those that it displaces."""
        reader = threading.get_ident()
        before = self._held.pop(key, [])
        wanted = None
        other = None
        for entry in before:
            if entry.version == version:
                wanted = entry
            elif entry.reader != reader:
                other = entry
        wanted = wanted or _Entry(version)
        wanted.reader = reader
        self._held[key] = [other, wanted] if other else [wanted]
        self._room += len(before) - len(self._held[key])
        while self._room < 0:
            self._room += len(self._held.popitem(last=False)[1])
        return wanted
