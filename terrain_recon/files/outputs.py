"""Decides whether a path may be written, so that no command replaces its input, a recording or a map by mistake."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from terrain_recon.errors import InputError, MapError

MAP = "map"
RECORDING = "recording"

_SQLITE = b"SQLite format 3\0"
_OF_RESULTS = (".terrain", ".json", ".tum", ".yaml", ".svg", ".pdf")  # suffixes that no file of a recording has
# The running command's inputs, and its outputs with their kinds.
_command: ContextVar[tuple[list[Path], list[tuple[Path, str]]] | None] = ContextVar("command", default=None)


def kind_of(path: Path) -> str:
    """Return MAP or RECORDING by the file's first bytes, or an empty string for anything else."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with path.open("rb") as file:
        head = file.read(72)
    if head.startswith(_SQLITE) and head[68:] == b"TERR":
        return MAP
    return RECORDING if head.startswith((_SQLITE, b"\x89MCAP", b"#ROSBAG")) else ""


def version_of(path: Path) -> str:
    """Return a text that changes whenever the file is written, or an empty one if there is no file."""
    return str(path.stat().st_mtime_ns) if path.is_file() else ""


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a device or /dev/stdout. Those are written as they are, and never replaced."""
    is_special = not (path.is_file() or path.is_dir()) or str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    return is_special and path.exists() and not path.is_dir()


@contextlib.contextmanager
def guarding(inputs: Iterable[Path], outputs: Iterable[tuple[Path, str]]) -> Iterator[None]:
    """Check one command's outputs, each given with its kind, and keep all that it reads from being replaced."""
    planned: list[tuple[Path, str]] = []
    token = _command.set((list(inputs), planned))
    try:
        for path, kind in outputs:
            check_output(path, kind)
            if not is_stream(path) and any(is_same_file(path, other) for other, _ in planned):
                raise InputError(f"{path} is named for two outputs; give each a name of its own.")
            planned.append((path, kind))
        yield
    finally:
        _command.reset(token)


def note_input(path: Path) -> None:
    """Guard an input that the command line does not name, such as one that a setting does."""
    if command := _command.get():
        inputs, planned = command
        inputs.append(path)
        for output, kind in planned:
            _check_not_input(output, kind, [path])


def check_output(path: Path, kind: str = "") -> None:
    """Refuse to write a MAP, a RECORDING or another file here if that would lose something, or cannot work."""
    if is_stream(path) and not kind:
        return
    refusal = MapError if kind == MAP else InputError
    if command := _command.get():
        inputs, _ = command
        _check_not_input(path, kind, inputs)
    if is_stream(path) or (path.is_dir() and kind != RECORDING):
        example = f", such as {path / 'map.terrain'}" if kind == MAP and path.is_dir() else ""
        raise refusal(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}; name a file{example}.")
    if (found := kind_of(path)) not in ("", kind):
        raise refusal(f"{path} is a {found}, which only another {found} may replace; choose another name.")
    if path.is_file() and not os.access(path, os.W_OK):
        raise refusal(f"Cannot write {path}: it is read-only.")
    folder = next(parent for parent in Path(os.path.realpath(path), "x").parents[1:] or [Path("/")] if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise refusal(
            f"Cannot write {path}: {'its folder is read-only' if folder.is_dir() else f'{folder} is a file'}."
        )


def _check_not_input(path: Path, kind: str, inputs: list[Path]) -> None:
    if not path.exists() or is_stream(path) or kind == kind_of(path) == MAP:  # a map may be merged or edited in place
        return
    real = path.resolve()
    is_result = path.suffix.lower() in _OF_RESULTS and path.name != "metadata.yaml"
    for source in filter(os.path.exists, inputs):
        if path.samefile(source) or real in source.resolve().parents:
            raise InputError(f"Writing {path} would replace the input {source}; choose another name.")
        if source.resolve() in real.parents and path.is_file() and not is_result:
            raise InputError(f"Writing {path} would replace a part of the input {source}; choose another name.")


def is_same_file(a: Path, b: Path | None) -> bool:
    """Tell whether two paths name one file, which need not exist yet."""
    if b is None:
        return False
    return os.path.realpath(a) == os.path.realpath(b) or (a.exists() and b.exists() and a.samefile(b))
