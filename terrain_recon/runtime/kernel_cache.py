"""A cache of compiled kernels that several processes may fill at once."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from typing import Any

from numba.core.caching import FunctionCache


class SharedCache(FunctionCache):
    """numba alone may give two signatures one file, when two processes save them at the same time."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with _locked(self.cache_path):
            super().save_overload(sig, data)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # the folder was deleted, or its file system has no locks
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork would hold it past the closing
        yield
