"""Named blobs that are saved with a map, and read from its file only when asked for."""

from collections.abc import Callable, Iterator, MutableMapping


class Blobs(MutableMapping[str, bytes]):
    """A mapping from names to bytes that remembers what has not been saved."""

    def __init__(self) -> None:
        self.unsaved: dict[str, bytes | None] = {}  # None for one that was removed
        self.before: dict[str, bytes | None] | None = None  # while changes may be undone, what they replaced
        self.load: Callable[[str], bytes | None] = lambda name: None
        self.names: dict[str, None] = {}

    def __getitem__(self, name: str) -> bytes:
        data = self.unsaved.get(name) if name in self.names else None
        if data is None and (name not in self.names or (data := self.load(name)) is None):
            raise KeyError(name)
        return data

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __setitem__(self, name: str, data: bytes) -> None:
        self.put(name, data)

    def __delitem__(self, name: str) -> None:
        if name not in self.names:
            raise KeyError(name)
        self.put(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.names))

    def __len__(self) -> int:
        return len(self.names)

    def put(self, name: str, data: bytes | None) -> None:
        """Set a blob, or remove it by giving None."""
        if self.before is not None and name not in self.before:
            self.before[name] = self.get(name)
        self.unsaved[name] = data
        if data is None:
            self.names.pop(name, None)
        else:
            self.names[name] = None
