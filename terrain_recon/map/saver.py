"""Writes a growing map to its file on a thread of its own, and so pages out the submaps that have retired."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from terrain_recon.errors import MapError
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.edits import Edits
from terrain_recon.map.store import MapReader, MapWriter, check_writable, repair, write_map

_WRITE_SOON = 128  # retired submaps that wait for the disk
_WRITE_NOW = 512  # the mapper waits here, so memory stays bounded on a slow disk
_HELD_UNSAVED = 2048  # submaps that memory keeps while the disk is full
_SCRATCH_PERIOD = 60.0  # s; a temporary file need not survive a crash


class Saver:
    """The file is made at the first write, so a run that fuses nothing leaves none and replaces none.

    With no `path`, a temporary file takes what is paged out.
    """

    def __init__(
        self,
        atlas: Atlas,
        path: Path | None,
        describe: Callable[[], dict[str, Any]],
        period: float,
        overwrite: bool = False,
        resume: bool = False,
        settle: Callable[[], None] = lambda: None,
    ) -> None:
        """`settle` waits for changes that were begun within `mapping`, and go on on another thread."""
        self._settle = settle
        self.path = path
        self.reader: MapReader | None = None
        self._atlas, self._describe, self._period, self._overwrite = atlas, describe, period, overwrite
        self._writer: MapWriter | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._earlier: list[MapReader | MapWriter] = []
        self._error: MapError | None = None
        self._mapping, self._turnstile, self._one_write = threading.Lock(), threading.Lock(), threading.Lock()
        self._wake = threading.Event()
        self._closing, self._unsaved = False, 0
        if path and resume and path.exists():
            self._open_existing(path)
        elif path:
            check_writable(path, overwrite)
        self._thread = threading.Thread(target=self._run, name="saver", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def mapping(self) -> Iterator[None]:
        """Held while the map changes, so that each write sees tiles and state of the same moment."""
        if self._atlas.backlog >= _WRITE_NOW and not self._error:
            self.write()
        elif self._atlas.backlog >= _WRITE_SOON and not self._error:
            self._wake.set()
        with self._turnstile:  # without it a busy mapper could keep the saver out for ever
            self._mapping.acquire()
        try:
            yield
        finally:
            self._mapping.release()

    @property
    def is_full(self) -> bool:
        """Saves fail, and memory holds as much in their place as it may."""
        return bool(self._error) and self._unsaved + self._atlas.backlog >= _HELD_UNSAVED

    def check(self) -> None:
        """Raise why the last save failed, if it did. The saving thread goes on trying."""
        if error := self._error:
            raise MapError(*error.args)

    def write(self) -> None:
        """Save all that changed. After a failure nothing is lost, and the next call tries again."""
        with self._one_write:
            if not self._writer and not len(self._atlas):
                return
            edits, meta = self._snapshot()
            try:
                if self._writer is None:
                    self._move_to(self.path or self._scratch_file(), edits, meta, self._overwrite)
                elif self._writer.is_in_place:
                    self._writer.commit(edits, meta)
                elif self._writer.path.exists():
                    raise MapError(f"Another file has taken the place of {self._writer.path}, so the map is not saved.")
                else:
                    self._move_to(self._writer.path, edits, meta, overwrite=False)
            except MapError as error:
                self._error, self._unsaved = error, len(edits.submaps)
                raise
            self._error = None
            self._atlas.mark_saved(self.reader)

    def copy_to(self, path: Path, overwrite: bool) -> None:
        """Where the map's own file cannot be written, the copy becomes that file."""
        with contextlib.suppress(MapError):
            self.write()
        with self._one_write:
            if self._error:
                self._move_to(path, *self._snapshot(), overwrite)
                self.path, self._error = path, None
                self._atlas.mark_saved(self.reader)
            elif self._writer is None:
                raise MapError("Nothing has been mapped yet, so there is nothing to save.")
            else:
                self._writer.copy_to(path, Edits(), {}, overwrite)

    def close(self, save: bool = True) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()
        try:
            if save and self.path:
                self.write()
        finally:
            for resource in (*self._earlier, self.reader, self._writer):
                if resource:
                    resource.close()
            if self._scratch:
                self._scratch.cleanup()

    def _open_existing(self, path: Path) -> None:
        with contextlib.closing(MapReader(path)) as reader:
            if reader.is_cut_short:
                repair(reader)
        self.reader = MapReader(path)
        try:
            self._atlas.load(self.reader, resume=True)
            self._writer = MapWriter(path)
        except MapError:
            self.reader.close()
            raise

    def _snapshot(self) -> tuple[Edits, dict[str, Any]]:
        with self._turnstile, self._mapping:
            self._settle()
            with self._atlas.lock:
                return self._atlas.take_edits(), self._describe()

    def _scratch_file(self) -> Path:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="terrain_recon-")
        return Path(self._scratch.name) / "paged.terrain"

    def _move_to(self, path: Path, edits: Edits, meta: dict[str, Any], overwrite: bool) -> None:
        """Go on in a new file, which holds all that the last one does, and the edits."""
        old = self._writer
        (old.copy_to if old else write_map)(path, edits, meta, overwrite)
        self._writer = MapWriter(path)
        self._earlier += filter(None, (self.reader, old))  # other threads may be reading
        self.reader = MapReader(path)

    def _run(self) -> None:
        while True:
            self._wake.wait(self._period if self.path else _SCRATCH_PERIOD)
            self._wake.clear()
            if self._closing:
                return
            if self._atlas.has_edits or self._error or (self._writer and not self._writer.is_in_place):
                with contextlib.suppress(MapError):  # `check` raises it on the mapper's thread
                    self.write()
