"""Prints progress, warnings and errors, all on stderr."""

import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterator

from terrain_recon.files.text import printable

_PLAIN_PROGRESS_PERIOD = 5.0  # s


class _InertText(io.TextIOWrapper):
    """A text stream that spells out control characters, so that a terminal obeys none."""

    def write(self, text: str) -> int:
        return super().write(printable(text))


def keep_text_inert() -> None:
    """Make all of stdout printable, since names from a recording or a model end up in every kind of result."""
    if isinstance(stream := sys.stdout, io.TextIOWrapper):
        options = stream.encoding, "backslashreplace", None, stream.line_buffering, stream.write_through
        sys.stdout = _InertText(stream.buffer, *options)


def warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr, flush=True)


def fail(text: str) -> None:
    print(f"error: {printable(text)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the fraction done. It shows a bar on a terminal, and a rare line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(title, total=1.0)
            yield lambda fraction: bar.update(task, completed=fraction)
        return
    shown = time.monotonic()

    def show(fraction: float) -> None:
        nonlocal shown
        if time.monotonic() - shown > _PLAIN_PROGRESS_PERIOD:
            shown = time.monotonic()
            print(f"{title}: {fraction:.0%}", file=sys.stderr, flush=True)

    yield show
