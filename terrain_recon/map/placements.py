"""The immutable values of which a snapshot's tiles consist: versions of submaps, and where they lie in the map."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.cells import TILE_SIZE, TileKey
from terrain_recon.map.edits import SubmapRow
from terrain_recon.map.submap import Submap

next_version = itertools.count(1).__next__  # No two versions of anything have the same number.


class SubmapVersion:
    """What a submap held at one moment. It always reads the same, from memory or, once it is saved, from the file."""

    __slots__ = ("_load", "_submap", "version")

    def __init__(self, submap: Submap | None, load: Callable[[SubmapRow], Submap | None]) -> None:
        """Nobody may change `submap` from now on. If it is None, this is the version that the file holds."""
        self.version = next_version()
        self._submap = submap
        self._load = load

    def read(self, row: SubmapRow) -> Submap | None:
        """Return the submap, or None if it is damaged in the file. Any thread may call this."""
        if submap := self._submap:
            return submap
        loaded = self._load(row)
        return self._submap or loaded  # If it was pinned meanwhile, the file may already hold a later version.

    def page_out(self, saved: Submap) -> None:
        """Free the memory, if this is the submap that was just saved."""
        if self._submap is saved:
            self._submap = None

    def pin(self, row: SubmapRow) -> None:
        """Keep this version in memory for the snapshots that hold it, because the file is about to lose it."""
        self._submap = self.read(row)


class PlacedSubmap(NamedTuple):
    """A version of a submap, and where its keyframe puts it."""

    row: SubmapRow
    content: SubmapVersion
    correction: Transform  # map_from_local
    is_uncorrected: bool  # The correction is exactly the identity.
    tiles: tuple[TileKey, ...]  # The tiles that it may reach; none if it is hidden.


class TileEntry(NamedTuple):
    """All that one tile is composed from."""

    placements: tuple[PlacedSubmap, ...]  # oldest first
    created: int  # the version at which the tile came to be
    version: int  # It changes whenever the placements hold other data, or lie elsewhere.
    cell_updates: int  # A running count of the changes to its cells that would show.


def submap_to_tile(
    row: SubmapRow, correction: Transform, corner: tuple[float, float], resolution: float
) -> NDArray[np.float64]:
    """Return the (3, 4) matrix that takes points from a submap's south-western corner to points from `corner`."""
    side = TILE_SIZE * resolution
    translation = correction.apply((row.key[0] * side, row.key[1] * side, 0)) - (*corner, 0)
    return np.column_stack([correction.rotation, translation])
