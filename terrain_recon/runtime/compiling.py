"""Tells whoever listens that kernels are being compiled, which takes minutes and happens once for each install."""

import time
from collections.abc import Callable

_PERIOD = 5.0  # s of compiling between two notices

listeners: list[Callable[[str], None]] = []


class Notices:
    """Counts the kernels and the seconds spent compiling, and tells the listeners every few of those seconds."""

    def __init__(self) -> None:
        self._count = 0
        self._seconds = 0.0  # of compilations that have ended
        self._seconds_at_last_notice = 0.0
        self._began: list[float] = []  # A kernel that calls others waits for them to compile, so compilations nest.

    def begin(self) -> None:
        self._began.append(time.monotonic())

    def end(self, is_kernel: bool) -> None:
        """End the innermost compilation. numba compiles parts of itself too, which take time but are no kernels."""
        seconds = self._seconds + time.monotonic() - self._began[0]
        self._began.pop()
        if is_kernel:
            self._count += 1
        if not self._began:
            self._seconds = seconds
        if seconds - self._seconds_at_last_notice >= _PERIOD:
            self._seconds_at_last_notice = seconds
            for listener in listeners:
                listener(f"Compiling kernels, on the first run only: {self._count} in {seconds:.0f} s")
