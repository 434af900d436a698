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
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, MapFile

_WRITE_SOON = 128  # retired submaps in memory, at which the saving thread is woken
_WRITE_NOW = 512  # the same, at which the mapper waits for the disk, so that memory stays bounded
_HELD_UNSAVED = 2048  # submaps that memory keeps while saves fail
_SCRATCH_PERIOD = 60.0  # s between saves to a temporary file, which need not survive a crash

Meta = dict[str, Any]


class Saver:
    """Saves an atlas every `period` seconds. With no file, a temporary one takes what is paged out.

    `describe` gives the keys of `meta` without which the file is no map. `describe_run` gives the rest: the report
    and the state for resuming. `settle` waits for changes that began within `mapping` and go on in another thread.
    """

    def __init__(
        self,
        atlas: Atlas,
        file: MapFile | None,
        describe: Callable[[], Meta],
        period: float,
        describe_run: Callable[[], Meta] = dict,
        settle: Callable[[], None] = lambda: None,
    ) -> None:
        """The atlas must hold what the file does. The saver takes over the file, and closes it."""
        self._atlas = atlas
        self._describe = describe
        self._describe_run = describe_run
        self._settle = settle
        self._period = period
        self.path = file.path if file else None  # the user's file
        self._scratch = None
        if file is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="terrain_recon-")
            file = MapFile(MapLock(Path(self._scratch.name) / "paged.terrain"))
        self.file = file
        self._error: MapError | None = None  # why the last save was not complete
        self._has_saved_terrain = False  # whether it has written the submaps, at least
        self._unsaved = 0  # the submaps that it left in memory
        self._mapping = threading.Lock()
        self._turnstile = threading.Lock()  # Without it, a busy mapper could keep the saver out for ever.
        self._one_write = threading.Lock()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="saver", daemon=True)

    def start(self) -> None:
        """Begin the periodic saves."""
        self._thread.start()

    @contextlib.contextmanager
    def mapping(self) -> Iterator[None]:
        """Hold this while the map changes, so that each save has submaps and state of the same moment."""
        if self._atlas.backlog >= _WRITE_NOW and not self._error:
            self.write()
        elif self._atlas.backlog >= _WRITE_SOON and not self._error:
            self._wake.set()
        with self._turnstile:
            self._mapping.acquire()
        try:
            yield
        finally:
            self._mapping.release()

    @property
    def is_full(self) -> bool:
        """Whether saves fail, and memory holds as much in their place as it may."""
        return bool(self._error) and self._unsaved + self._atlas.backlog >= _HELD_UNSAVED

    def check(self) -> None:
        """Raise why the last save failed, if it did. The saving thread goes on trying."""
        if error := self._error:
            raise MapError(*error.args) from error.__cause__

    def write(self) -> None:
        """Save all that changed. After a failure nothing is lost, and the next call tries again."""
        with self._one_write:
            if self.file.reader or len(self._atlas):
                self._save_with(self.file.write)

    def copy_to(self, path: Path, overwrite: bool, keep_earlier: bool = False) -> Path | None:
        """Save, and write a copy. Return where a map that was at `path` is kept, if it is.

        If the map's own file cannot be written, the copy becomes that file.
        """
        with contextlib.suppress(MapError):
            self.write()
        with self._one_write:
            if self._error and not self._has_saved_terrain:
                return self._move_to(path, overwrite, keep_earlier)
            if self.file.reader is None:
                raise MapError("Nothing has been mapped yet, so there is nothing to save.")
            return self.file.copy_to(path, overwrite, keep_earlier)

    def stop(self) -> None:
        """End the periodic saves."""
        self._closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self, ending: Ending, warn: Callable[[str], None] = lambda text: None, undo: bool = False) -> None:
        """Release the file, without a last save. The arguments are those of `MapFile.close`."""
        self.stop()
        try:
            self.file.close(ending, warn, undo)
        finally:
            if self._scratch:
                self._scratch.cleanup()

    def _move_to(self, path: Path, overwrite: bool, keep_earlier: bool) -> Path | None:
        kept = None

        def write(edits: Edits, meta: Meta) -> None:
            nonlocal kept
            kept = self.file.move_to(path, edits, meta, overwrite, keep_earlier)
            self.path = path

        self._save_with(write)
        return kept

    def _save_with(self, write: Callable[[Edits, Meta], None]) -> None:
        """Save through `write`, and keep any failure for `check`."""
        self._has_saved_terrain = False
        try:
            try:
                self._save_once(write, self._describe_run)
            except MapError:
                raise
            except Exception:
                # A fault of ours must not cost the terrain. A stale state would be worse than none.
                self._save_once(write, lambda: {"state": {}, "progress": None})
                raise
        except MapError as error:
            self._error = error
            raise
        except Exception as error:
            saved = "the terrain is saved without its report" if self._has_saved_terrain else "nothing new is saved"
            self._error = MapError(
                f"Saving {self.path or 'the map'} met an unexpected error ({type(error).__name__}: {error}), "
                f"so {saved}; please report it."
            )
            raise self._error from error
        self._error = None

    def _save_once(self, write: Callable[[Edits, Meta], None], describe_run: Callable[[], Meta]) -> None:
        with self._turnstile, self._mapping:
            self._settle()
            with self._atlas.lock:
                edits = self._atlas.take_edits()
                meta = self._describe() | describe_run()
        self._unsaved = len(edits.submaps)
        write(edits, meta)
        self._unsaved = 0
        self._has_saved_terrain = True
        self._atlas.mark_saved(self.file.reader)

    def _run(self) -> None:
        while True:
            self._wake.wait(self._period if self.path else _SCRATCH_PERIOD)
            self._wake.clear()
            if self._closing:
                return
            if self._atlas.has_edits or self._error or self.file.is_missing:
                with contextlib.suppress(MapError):  # `check` raises it on the mapper's thread.
                    self.write()
