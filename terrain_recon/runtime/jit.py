"""Compiles numba kernels that release the GIL and are cached outside the install."""

import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import DTypeLike, NDArray

from terrain_recon.runtime.compiling import Notices
from terrain_recon.runtime.kernel_cache import KernelCache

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
    """Compile a kernel that allocates nothing, and so can do without numba's atomic reference counts."""
    return _compile(function, inline="never", _nrt=False)


def summing_kernel(function: Function) -> Function:
    """Compile a lean kernel whose sums may be taken in any order, so that its loops can be vectorised."""
    return _compile(function, inline="never", _nrt=False, fastmath=_FAST_MATH | {"reassoc"})


def inlined(function: Function) -> Function:
    """Compile a small helper into the kernels that call it, which spares the reference counting of its arrays."""
    return _compile(function, inline="always")


def plain(array: NDArray[Any], kind: DTypeLike) -> NDArray[Any]:
    """Return the array as contiguous, aligned and writable, since numba compiles anew for each other layout."""
    array = np.ascontiguousarray(array, kind)
    return array if array.flags.behaved else array.copy()


def _compile(function: Function, **options: Any) -> Function:
    options.setdefault("fastmath", _FAST_MATH)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if compiled is not function:  # With NUMBA_DISABLE_JIT, it stays Python.
        compiled._cache = KernelCache(function, _fingerprint(Path(function.__code__.co_filename)))
    return cast(Function, compiled)


@functools.cache
def _fingerprint(source: Path) -> str:
    """Return a hash of all that a module's compiled kernels depend on.

    That is its text, that of each module of this package from which it imports constants or kernels, and the versions
    of Python, numba and numpy.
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
    versions = f"{sys.implementation.cache_tag} {numba.__version__} {np.__version__}"
    return hashlib.sha256(b"".join([versions.encode(), *sorted(texts.values())])).hexdigest()[:16]


class _Compilation(event.Listener):
    """Passes numba's compilation events on to the notices for the user."""

    _notices = Notices()  # One will do, as numba compiles one function at a time.

    def on_start(self, _: Any) -> None:
        self._notices.begin()

    def on_end(self, happening: Any) -> None:
        self._notices.end(str(happening.data["dispatcher"].py_func.__module__).startswith(_PACKAGE.name))


event.register("numba:compile", _Compilation())
