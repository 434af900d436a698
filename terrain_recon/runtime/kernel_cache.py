"""Keeps compiled kernels on disk, where several processes may read and write them at once.

numba's own cache cannot be read-only, fails on a damaged file, and misses changes to a kernel's callees. This class
takes its place through numba's private interface, which is why setup.py bounds numba's version.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zstandard
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_NAME = "terrain_recon"


class KernelCache(NullCache):
    """The cache of one function. Each compiled signature is a file of its own, with a checksum."""

    def __init__(self, function: Callable[..., Any], version: str) -> None:
        """`version` must change whenever anything does that the compiled code depends on."""
        self._function = function
        self._version = version

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the compiled function, or None to have it compiled."""
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in readable_folders():
            try:
                data = zstandard.decompress((folder / name).read_bytes())
            except (OSError, MemoryError, zstandard.ZstdError):  # It is absent or damaged.
                continue
            stored_signature, parts = pickle.loads(data)
            if stored_signature == sig:
                return CompileResult._rebuild(target_context, *parts)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Its code holds addresses of this process.
            return
        data = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(dumps((sig, cres._reduce())))
        with contextlib.suppress(OSError):  # On a full disk, the kernel is compiled again next time.
            path = writable_folder() / self._file_name(sig, cres.codegen)
            path.parent.mkdir(0o755, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                draft.write_bytes(data)
                draft.chmod(0o644)
                draft.replace(path)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        variant = repr((function.__code__.co_firstlineno, signature, codegen.magic_tuple())).encode() + dumps(closure)
        return f"{self._version}/{function.__module__}.{function.__name__}-{hashlib.sha256(variant).hexdigest()[:16]}"


@functools.cache
def writable_folder() -> Path:
    """Return the folder that takes newly compiled kernels."""
    for folder in _candidates():
        with contextlib.suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
            if _is_trusted(folder) and os.access(folder, os.W_OK):
                return folder
    return Path(tempfile.mkdtemp(prefix=f"{_NAME}-"))


def readable_folders() -> list[Path]:
    """Return the folders in which kernels are looked for. They may be read-only, as in a container's image."""
    return list(filter(_is_trusted, _candidates()))


def _candidates() -> list[Path]:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    base = os.environ.get("NUMBA_CACHE_DIR") or user_cache
    folders = [Path(base, _NAME), Path(tempfile.gettempdir(), f"{_NAME}-{os.getuid()}")]
    if base != user_cache and not os.access(base, os.W_OK) and os.path.exists(base):
        folders.insert(1, Path(user_cache, _NAME))
    return folders


def _is_trusted(folder: Path) -> bool:
    """Cached kernels are executed, so a folder that another ordinary user can change will not do."""
    try:
        status = folder.stat()
    except OSError:
        return False
    return status.st_uid in (os.getuid(), 0) and not status.st_mode & stat.S_IWOTH
