"""The entry point. Commands import heavy libraries inside their functions, so that --help is quick."""

import errno
import functools
import importlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from terrain_recon.cli.console import fail, keep_text_inert
from terrain_recon.errors import TerrainError
from terrain_recon.files.outputs import MAP, RECORDING, guarding
from terrain_recon.runtime import compiling
from terrain_recon.runtime.process import tune_process
from terrain_recon.version import __version__

# Each is a module here with a function of the same name.
COMMANDS = (
    *("build", "localize", "replay", "info", "export", "diff", "check", "edit", "poses"),
    *("merge", "convert", "simulate", "render", "view", "compile"),
)
# A command's parameters of these names are files that it writes. All other files that it is given are inputs.
_OUTPUTS = ("output", "report", "plot", "write_config")
_MAKES = dict.fromkeys(("build", "replay", "merge", "edit"), MAP) | dict.fromkeys(("convert", "simulate"), RECORDING)


class _Stopped(BaseException):
    """SIGTERM or SIGHUP came. Like KeyboardInterrupt, this passes every handler and runs every clean-up."""


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Terrain maps from a vehicle's stereo or laser data and its poses."""


def make_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_options)
    for name in COMMANDS:
        app.command()(_guarded(getattr(importlib.import_module(f"terrain_recon.cli.{name}"), name)))
    return app


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it cannot replace any file that it was given as an input."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        kinds = {"output": _MAKES.get(command.__name__, "")}
        outputs = [(given[name], kinds.get(name, "")) for name in _OUTPUTS if given.get(name)]
        others = [value for name, value in given.items() if name not in (*_OUTPUTS, "truth")]
        words = [word for value in others for word in (value if isinstance(value, list) else [value])]
        with guarding([Path(word) for word in words if isinstance(word, Path | str) and os.path.exists(word)], outputs):
            command(**given)

    return run


def _stop(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one is for a run that hangs
    raise _Stopped(number)


def main() -> None:
    tune_process()
    keep_text_inert()
    compiling.listeners.append(lambda text: print(text, file=sys.stderr, flush=True))
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, _stop)
    try:
        make_app()(prog_name="terrain-recon")
    except _Stopped as stop:
        fail(f"Stopped by {signal.Signals(stop.args[0]).name}; unfinished files were removed.")
        sys.exit(128 + stop.args[0])
    except TerrainError as error:
        fail(str(error))
        sys.exit(1)
    except OSError as error:
        cure = "; check the free disk space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}{cure}.")
        sys.exit(1)
    except MemoryError:
        fail("Out of memory; use a coarser resolution, a shorter range or a lower store.memory_mb.")
        sys.exit(1)
