"""The base of read-only graphs that show another graph's tiles in an altered form."""

from terrain_recon.map.cells import Bounds, Tile, TileKey
from terrain_recon.map.graph import TileGraph


class TileView(TileGraph):
    """Has the same tiles as `source`. A subclass overrides `read` to alter them."""

    def __init__(self, source: TileGraph) -> None:
        super().__init__(source.resolution)
        self.source = source
        self.channels = source.channels
        self.last_key = source.last_key

    def __len__(self) -> int:
        return len(self.source)

    def __contains__(self, key: TileKey) -> bool:
        return key in self.source

    def keys(self) -> list[TileKey]:
        return self.source.keys()

    @property
    def first_key(self) -> TileKey | None:
        return self.source.first_key

    def bounds(self) -> Bounds | None:
        return self.source.bounds()

    def read(self, key: TileKey) -> Tile | None:
        return self.source.read(key)
