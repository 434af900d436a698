"""The entry point. Commands import heavy libraries inside their functions, so that --help is quick."""

import importlib
import importlib.util
import sys
from typing import Annotated

import typer

from terrain_recon.cli.console import fail
from terrain_recon.errors import TerrainError
from terrain_recon.version import __version__

# Each is a module here with a function of the same name.
COMMANDS = ("build", "replay", "info", "export", "check", "poses", "merge", "convert", "simulate", "render", "view")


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
        if importlib.util.find_spec(f"terrain_recon.cli.{name}"):
            app.command()(getattr(importlib.import_module(f"terrain_recon.cli.{name}"), name))
    return app


def main() -> None:
    try:
        make_app()(prog_name="terrain-recon")
    except TerrainError as error:
        fail(str(error))
        sys.exit(1)
    except OSError as error:
        fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(1)
    except MemoryError:
        fail("Out of memory; use a coarser resolution, a shorter range or a lower store.memory_mb.")
        sys.exit(1)
