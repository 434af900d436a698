"""Writes a growing map to its file on a thread of its own, and takes the tiles that are paged out."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrain_recon.errors import MapError
from terrain_recon.map.cells import Tile, TileKey, copy_cells
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.store import MapReader, MapWriter, TrajectoryRow, check_writable

_WRITE_SOON = 128  # paged-out tiles that wait for the disk
_WRITE_NOW = 512  # the mapper waits here, so memory stays bounded on a slow disk
_SCRATCH_PERIOD = 60.0  # s; a temporary file need not survive a crash


@dataclass(frozen=True)
class Snapshot:
    """What is saved beside the tiles."""

    meta: dict[str, Any]
    trajectory_from: int  # the row at which `trajectory` begins
    trajectory: list[TrajectoryRow]  # what is new since the last snapshot

    def after(self, unsaved: "Snapshot | None") -> "Snapshot":
        """This one, with the rows of an earlier one that never reached the disk."""
        if unsaved is None or self.trajectory_from <= unsaved.trajectory_from:
            return self
        rows = unsaved.trajectory[: self.trajectory_from - unsaved.trajectory_from] + self.trajectory
        return Snapshot(self.meta, unsaved.trajectory_from, rows)


class Saver:
    """The file is made at the first write, so a run that fuses nothing leaves none and replaces none.

    With no `path`, a temporary file takes what is paged out.
    """

    def __init__(
        self,
        graph: TileGraph,
        path: Path | None,
        snapshot: Callable[[], Snapshot],
        period: float,
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        self.path = path
        self.reader: MapReader | None = None
        self._graph, self._snapshot, self._period, self._overwrite = graph, snapshot, period, overwrite
        self._writer: MapWriter | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._changes = graph.watch()
        self._dirty: dict[TileKey, Tile | None] = {}  # a tile only where it was paged out
        self._writing: dict[TileKey, Tile | None] = {}
        self._unsaved: Snapshot | None = None
        self._paged_out = 0
        self._error: MapError | None = None
        self._mapping, self._turnstile, self._one_write = threading.Lock(), threading.Lock(), threading.Lock()
        self._wake = threading.Event()
        self._closing = False
        if path and resume and path.exists():
            self._open_existing(path)
        elif path:
            check_writable(path, overwrite)
        last = self.reader.meta.get("last_updated") if self.reader else None
        graph.attach(self.reader.keys() if self.reader else (), self._load, self._page_out, last and tuple(last))
        self._thread = threading.Thread(target=self._run, name="saver", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def mapping(self) -> Iterator[None]:
        """Held while the map changes, so that each write sees tiles and state of the same moment."""
        if self._paged_out >= _WRITE_NOW or self._error:
            self.write()
        with self._turnstile:  # without it a busy mapper could keep the saver out for ever
            self._mapping.acquire()
        try:
            yield
        finally:
            self._mapping.release()

    def write(self) -> None:
        """Save all that changed. After a failure nothing is lost, and the next call tries again."""
        with self._one_write:
            with self._turnstile, self._mapping, self._graph.lock:
                self._collect()
                if not self._dirty and not self._writing and not self._writer:
                    return
                self._writing = self._writing | {key: self._graph.read(key) for key in self._dirty}
                self._dirty, self._paged_out = {}, 0
                snapshot = self._unsaved = self._snapshot().after(self._unsaved)
            try:
                writer = self._writer or self._create(snapshot.meta)
                writer.commit(self._writing.items(), snapshot.meta, snapshot.trajectory, snapshot.trajectory_from)
            except MapError as error:
                self._error = error
                raise
            self._writing, self._unsaved, self._error = {}, None, None

    def copy_to(self, path: Path, overwrite: bool) -> None:
        self.write()
        with self._one_write:
            if self._writer is None:
                raise MapError("Nothing has been mapped yet, so there is nothing to save.")
            self._writer.copy_to(path, overwrite)

    def close(self, save: bool = True) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()
        try:
            if save and self.path:
                self.write()
        finally:
            for resource in (self.reader, self._writer):
                if resource:
                    resource.close()
            if self._scratch:
                self._scratch.cleanup()

    def _open_existing(self, path: Path) -> None:
        self.reader = MapReader(path)
        try:
            self._writer = MapWriter(path)
        except MapError:
            self.reader.close()
            raise

    def _create(self, meta: dict[str, Any]) -> MapWriter:
        path = self.path
        if path is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="terrain_recon-")
            path = Path(self._scratch.name) / "paged.terrain"
        self._writer = MapWriter.create(path, meta, self._overwrite)
        self.reader = MapReader(path)
        return self._writer

    def _run(self) -> None:
        while True:
            self._wake.wait(self._period if self.path else _SCRATCH_PERIOD)
            self._wake.clear()
            if self._closing:
                return
            with self._graph.lock:
                self._collect()
                wanted = bool(self._dirty or self._writing)
            if wanted:
                with contextlib.suppress(MapError):  # `mapping` raises it on the mapper's thread
                    self.write()

    def _collect(self) -> None:
        self._dirty.update(dict.fromkeys(self._changes.take()))

    def _page_out(self, key: TileKey, tile: Tile) -> None:
        self._collect()
        if key in self._dirty:
            self._dirty[key] = copy_cells(tile)
            self._paged_out += 1
            if self._paged_out >= _WRITE_SOON:
                self._wake.set()

    def _load(self, key: TileKey) -> Tile | None:
        with self._graph.lock:
            for waiting in (self._dirty, self._writing):
                if (tile := waiting.get(key)) is not None:
                    return tile
        return self.reader.tile(key) if self.reader else None
