"""Output files that take their names only once they are complete. This is the one way to write a user's file."""

import contextlib
import errno
import fcntl
import filecmp
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.outputs import RECORDING, check_output, is_stream, kind_of

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextlib.contextmanager
def drafted(path: Path, kind: str | None = None) -> Iterator[Path]:
    """Give a path to write in place of `path`. It, and all files written beside it, move over once the block ends well.

    The draft and its folder have the names of the real ones. `kind` is as for `check_output`, and by default is the
    kind of what is there now.
    """
    check_output(path, kind_of(path) if kind is None else kind)
    if is_stream(path):
        yield path
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _scratch(path) as scratch:
            folder = scratch / path.parent.resolve().name
            folder.mkdir(exist_ok=True)
            yield folder / path.name
            moves = list(_moves(folder, path.parent, kind == RECORDING))
            for draft, target in moves:
                if not draft.is_dir():
                    check_output(target, RECORDING if kind == RECORDING else kind_of(draft))
                for file in (draft, *draft.rglob("*")):
                    _flush(file)
            if (folder / path.name).exists() and not path.exists():
                _check_companions(path, moves)
            for draft, target in moves:
                _replace(draft, target.resolve(), scratch)
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_text(path: Path, text: str) -> None:
    with drafted(path, "") as draft:
        draft.write_text(text, "utf-8")


@contextlib.contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    """Give a scratch folder beside `path`. It is locked while in use, so those that killed runs left can be removed."""
    prefix = f".{path.name[:48]}-draft-"
    parent = path.resolve().parent
    for old in parent.glob(f"{glob.escape(prefix)}*"):
        with contextlib.suppress(OSError), _opened(old) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(old)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, _opened(Path(name)) as descriptor:
        with contextlib.suppress(OSError):  # NFS locks no folders
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(name)


def _check_companions(path: Path, moves: list[tuple[Path, Path]]) -> None:
    """Refuse to replace a file that the user did not name. With no earlier `path`, it is nobody's companion."""
    for draft, target in moves:
        if target.is_file() and not (draft.is_file() and filecmp.cmp(draft, target, shallow=False)):
            raise InputError(f"Writing {path} would also replace {target}; move that away, or choose another name.")


def _moves(folder: Path, destination: Path, replaces_folders: bool) -> Iterator[tuple[Path, Path]]:
    for entry in folder.iterdir():
        if entry.is_dir() and (destination / entry.name).is_dir() and not replaces_folders:
            yield from _moves(entry, destination / entry.name, replaces_folders)
        else:
            yield entry, destination / entry.name


def _replace(draft: Path, target: Path, scratch: Path) -> None:
    if target.exists() and (target.is_dir() or draft.is_dir()):
        target.rename(Path(tempfile.mkdtemp(dir=scratch), target.name))
    elif target.exists():
        with contextlib.suppress(OSError):  # FAT has no modes
            shutil.copymode(target, draft)
    shutil.move(draft, target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    """Write a file through to the disk. Otherwise a power cut just after the rename can leave it empty."""
    with _opened(path) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
