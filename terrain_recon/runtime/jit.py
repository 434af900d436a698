"""Compiles numba kernels that release the GIL and are cached outside the install."""

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import DTypeLike, NDArray

from terrain_recon.runtime.compiling import Notices
from terrain_recon.runtime.kernel_cache import SharedCache

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from terrain_recon\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_CONSTANT = re.compile(rb"\b[A-Z][A-Z_\d]*\b")
_COMPILED = re.compile(rb"^from numba[ .]|^from terrain_recon\.runtime\.jit ", re.MULTILINE)
# No "nnan" or "ninf": NaN means no data throughout.
_FAST_MATH = {"nsz", "arcp", "contract"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use."""
    return _compile(function, inline="never")


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so can do without numba's atomic reference counts."""
    return _compile(function, inline="never", _nrt=False)


def summing_kernel(function: Function) -> Function:
    """A lean kernel whose sums may be taken in any order, so that its loops can be vectorised."""
    return _compile(function, inline="never", _nrt=False, fastmath=_FAST_MATH | {"reassoc"})


def inlined(function: Function) -> Function:
    """A small helper of kernels. Inlining spares the reference counting of its array arguments."""
    return _compile(function, inline="always")


def plain(array: NDArray[Any], kind: DTypeLike) -> NDArray[Any]:
    """Contiguous, aligned and writable, copied if need be: numba compiles anew for each other layout."""
    array = np.ascontiguousarray(array, kind)
    return array if array.flags.behaved else array.copy()


def _compile(function: Function, **options: Any) -> Function:
    config: Any = numba.config
    shared = config.CACHE_DIR
    config.CACHE_DIR = str(_cache_root() / _fingerprint(Path(function.__code__.co_filename)))
    try:
        options |= {"nogil": True, "error_model": "numpy"}
        options.setdefault("fastmath", _FAST_MATH)
        compiled = numba.njit(**options)(function)
        if not config.DISABLE_JIT:
            compiled._cache = SharedCache(function)  # what cache=True does, with another class
        return cast(Function, compiled)
    finally:
        config.CACHE_DIR = shared


@functools.cache
def _cache_root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for base in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), user_cache)):
        if _is_ours(root := Path(base) / "terrain_recon"):
            return root
    root = Path(tempfile.gettempdir()) / f"terrain_recon-{os.getuid()}"
    return root if _is_ours(root) else Path(tempfile.mkdtemp(prefix="terrain_recon-"))


def _is_ours(folder: Path) -> bool:
    """Cached kernels are executed, so another user's folder will not do."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder.stat().st_uid == os.getuid() and os.access(folder, os.W_OK)
    except OSError:
        return False


@functools.cache
def _fingerprint(source: Path) -> str:
    """Hash a module with those of this package from which it imports constants or kernels.

    numba alone would serve stale code after a callee or constant in another file changed, and code that another
    environment's numpy pickled and this one cannot read.
    """
    texts: dict[Path, bytes] = {}
    pending = [source]
    while pending:
        path = pending.pop()
        if path not in texts and path.is_file():
            texts[path] = path.read_bytes()
            for module, names in _IMPORT.findall(texts[path]):
                other = _PACKAGE / f"{module.decode().replace('.', '/')}.py"
                if other.is_file() and (_CONSTANT.search(names) or _COMPILED.search(other.read_bytes())):
                    pending.append(other)
    return hashlib.sha256(b"".join([np.__version__.encode(), *sorted(texts.values())])).hexdigest()[:16]


class _Compilation(event.Listener):
    _notices = Notices()  # numba compiles one function at a time

    def on_start(self, _: Any) -> None:
        self._notices.begin()

    def on_end(self, happening: Any) -> None:
        self._notices.end(str(happening.data["dispatcher"].py_func.__module__).startswith(_PACKAGE.name))


event.register("numba:compile", _Compilation())
