"""Tells whoever listens that kernels are being compiled, which takes minutes and happens once for each install."""

import time
from collections.abc import Callable

_PERIOD = 5.0  # s of compiling between two notices

listeners: list[Callable[[str], None]] = []


class Notices:
    def __init__(self) -> None:
        self._count, self._seconds, self._told = 0, 0.0, 0.0
        self._began: list[float] = []  # a kernel that calls others waits for them to compile

    def begin(self) -> None:
        self._began.append(time.monotonic())

    def end(self, is_kernel: bool) -> None:
        """numba compiles parts of itself too, which take time but are not counted."""
        began, now = self._began.pop(), time.monotonic()
        self._count += is_kernel
        seconds = self._seconds + now - (self._began[0] if self._began else began)
        self._seconds = self._seconds if self._began else seconds
        if seconds - self._told >= _PERIOD:
            self._told = seconds
            for listener in listeners:
                listener(f"Compiling kernels, on the first run only: {self._count} in {seconds:.0f} s")
