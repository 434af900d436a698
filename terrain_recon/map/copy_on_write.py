"""A mapping from tile keys whose immutable copies cost the same however many tiles it holds."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from terrain_recon.map.cells import TileKey

Value = TypeVar("Value")

# The tiles lie in blocks of 16 by 16, and the blocks in regions of 32 by 32: over 3 km a side, with 0.1 m cells.
_BLOCK_BITS = 4
_REGION_BITS = 9
_EMPTY: dict[TileKey, Any] = {}


class FrozenTileIndex(Generic[Value]):
    """A tree of dicts: regions, blocks and tiles. Copies share all the blocks in which they do not differ."""

    def __init__(self, regions: dict[TileKey, dict[TileKey, dict[TileKey, Value]]], length: int) -> None:
        self._regions = regions
        self._length = length

    def __len__(self) -> int:
        return self._length

    def get(self, key: TileKey) -> Value | None:
        x, y = key
        region = self._regions.get((x >> _REGION_BITS, y >> _REGION_BITS), _EMPTY)
        value: Value | None = region.get((x >> _BLOCK_BITS, y >> _BLOCK_BITS), _EMPTY).get(key)
        return value

    def items(self) -> Iterator[tuple[TileKey, Value]]:
        for region in self._regions.values():
            for block in region.values():
                yield from block.items()

    def differences(self, other: "FrozenTileIndex[Value]") -> Iterator[tuple[TileKey, Value | None, Value | None]]:
        """Yield each key whose value is another object in the other index, with this value and that one."""
        for _, our_region, their_region in _differences(self._regions, other._regions):
            for _, our_block, their_block in _differences(our_region, their_region):
                yield from _differences(our_block, their_block)


class TileIndex(FrozenTileIndex[Value]):
    """It copies a region or a block only when it first changes it after a `freeze`, which is called path copying."""

    def __init__(self) -> None:
        super().__init__({}, 0)
        self._own_regions: set[TileKey] = set()  # These are shared with no frozen copy.
        self._own_blocks: set[TileKey] = set()

    def put(self, key: TileKey, value: Value | None) -> None:
        """Set a tile's value, or remove it by giving None."""
        x, y = key
        region = _owned(self._regions, (x >> _REGION_BITS, y >> _REGION_BITS), self._own_regions)
        block = _owned(region, (x >> _BLOCK_BITS, y >> _BLOCK_BITS), self._own_blocks)
        size_before = len(block)
        if value is None:
            block.pop(key, None)
        else:
            block[key] = value
        self._length += len(block) - size_before

    def freeze(self) -> FrozenTileIndex[Value]:
        self._own_regions.clear()
        self._own_blocks.clear()
        return FrozenTileIndex(dict(self._regions), self._length)


def _owned(parent: dict[TileKey, Any], key: TileKey, owned: set[TileKey]) -> Any:
    """Return the parent's child dict, after replacing it by a copy if it may be shared."""
    if key not in owned:
        parent[key] = dict(parent.get(key, _EMPTY))
        owned.add(key)
    return parent[key]


def _differences(ours: Any, theirs: Any) -> Iterator[tuple[TileKey, Any, Any]]:
    ours = ours or _EMPTY
    theirs = theirs or _EMPTY
    for key in ours | theirs:
        if ours.get(key) is not theirs.get(key):
            yield key, ours.get(key), theirs.get(key)
