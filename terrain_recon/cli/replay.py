"""The command `terrain-recon replay`."""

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
from terrain_recon.config.player import PlayerSettings, player_settings
from terrain_recon.errors import TerrainError
from terrain_recon.files.outputs import version_of
from terrain_recon.files.paths import user_path


def replay(
    recording: Annotated[Path, typer.Argument(metavar="INPUT", help="A bag, a KITTI drive or a folder of scans.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="MAP", help="The .terrain file to write.")
    ] = None,
    rate: Annotated[
        float, typer.Option(min=0, help="Multiple of real time; 0 is as fast as the mapper allows.")
    ] = PlayerSettings().rate,
    report: Report = None,
    config: Config = None,
    assignments: Assignments = None,
    start: Start = 0.0,
    end: End = None,
    trajectory: Trajectory = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    network: Annotated[
        bool, typer.Option("--network", help="Let other machines see the topics, including the recorded /tf.")
    ] = False,
) -> None:
    """Map a recording through the ROS 2 nodes, for RViz to watch."""
    from terrain_recon.map.lock import MapLock
    from terrain_recon.pipeline.report import summarize
    from terrain_recon.ros.environment import stay_on_this_machine
    from terrain_recon.ros.playback.replay import replay_recording

    settings = resolve_settings(config, assignments, trajectory, runs_nodes=True)
    given = {"node.output": str(output or ""), "node.overwrite": overwrite, "node.resume": resume}
    settings = settings.updated({key: value for key, value in given.items() if value})
    node = settings.node
    if node.overwrite and node.resume:
        raise TerrainError("--overwrite replaces a map and --resume adds to it; pass only one.")
    if end is not None and end <= start:
        raise TerrainError(f"--end {end:g} must be later than --start {start:g}.")
    before = version_of(path := user_path(node.output))
    if node.output:
        with MapLock(path) as lock:
            lock.check_replaceable(node.overwrite or node.resume, can_resume=True)
    player = player_settings({"bag": str(recording), "rate": rate, "start": start, "end": end or 0})
    if not network and (doubt := stay_on_this_machine()):
        warn(doubt)
    with progress("Replaying") as show:
        result = replay_recording(settings, player, warn, show)
    if result is None:
        is_saved = version_of(path) not in ("", before)
        raise TerrainError("Stopped before the end" + ("; what was mapped is saved." if is_saved else "."))
    print(summarize(result) + (f"\nMap: {node.output}" if node.output else ""))
    write_report(report, result)
