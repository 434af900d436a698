"""The command `terrain-recon localize`."""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Assignments, Config, End, Report, Start, resolve_settings, write_report


def localize(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="The map to localise in. It is never changed.")],
    recording: Annotated[Path, typer.Argument(metavar="INPUT", help="A bag, a KITTI drive or a folder of scans.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.tum", help="The poses to write.")],
    report: Report = None,
    config: Config = None,
    assignments: Assignments = None,
    start: Start = 0.0,
    end: End = None,
) -> None:
    """Localise a recording in a map, and write its poses."""
    from terrain_recon.pipeline.offline import Job, NothingFusedError
    from terrain_recon.pipeline.offline_localization import localize_recording
    from terrain_recon.pipeline.report import summarize_localization

    job = Job(recording, resolve_settings(config, assignments), start, end)
    try:
        with progress("Localising") as show:
            result = localize_recording(job, map_file, output, warn, show)
    except NothingFusedError as error:
        write_report(report, error.report)
        raise
    print(f"{summarize_localization(result)}\nPoses: {output}")
    write_report(report, result)
