"""The command `terrain-recon build`."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import (
    Assignments,
    Config,
    End,
    Overwrite,
    Report,
    Resume,
    Start,
    Trajectory,
    resolve_settings,
    write_report,
)
from terrain_recon.errors import TerrainError
from terrain_recon.files.outputs import version_of


class _SignalError(BaseException):
    """A signal has stopped the run. Like KeyboardInterrupt, this is no failure."""


def build(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Bags, KITTI drives or folders of scans.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MAP", help="The .terrain file to write.")],
    report: Report = None,
    config: Config = None,
    assignments: Assignments = None,
    start: Start = 0.0,
    end: End = None,
    trajectory: Trajectory = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler for several recordings.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="The number of local Dask workers.  [default: one for each core]")
    ] = None,
) -> None:
    """Build a map from one or more recordings, without ROS."""
    from terrain_recon.pipeline.offline import Job, NothingFusedError, build_map
    from terrain_recon.pipeline.report import summarize

    if overwrite and resume:
        raise TerrainError("--overwrite replaces a map and --resume adds to it; pass only one.")
    settings = resolve_settings(config, assignments, trajectory)
    jobs = [Job(path, settings, start, end) for path in inputs]
    before = version_of(output)
    try:
        with progress("Mapping") as show:
            advance = _interruptible(show)
            if len(jobs) == 1 and scheduler is None:
                result = build_map(jobs[0], output, warn, advance, overwrite, resume)
            else:
                from terrain_recon.pipeline.cluster import Cluster, build_many

                result = build_many(jobs, output, Cluster(scheduler, workers), warn, advance, overwrite, resume)
    except _SignalError as stop:
        if any(output.with_name(f"{output.name}-parts").glob("*.json")):
            raise TerrainError(f"{stop}; the finished recordings are kept, and --resume goes on from them.") from None
        if version_of(output) not in ("", before):
            raise TerrainError(f"{stop}; what was mapped is saved, and --resume goes on from there.") from None
        raise TerrainError(f"{stop}, before anything was saved.") from None
    except NothingFusedError as error:
        write_report(report, error.report)
        raise
    print(f"{summarize(result)}\nMap: {output}")
    write_report(report, result)


def _interruptible(show: Callable[[float], None]) -> Callable[[float], None]:
    """Return a progress function that raises after Ctrl-C or SIGTERM, so that a run stops between two messages."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one is for a run that hangs

    def advance(fraction: float) -> None:
        if received:
            raise _SignalError(f"Stopped at {fraction:.0%}")
        show(fraction)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    return advance
