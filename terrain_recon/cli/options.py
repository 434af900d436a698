"""Options that several commands share, and how they are read."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from terrain_recon.cli.console import warn
from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.settings import Settings
from terrain_recon.files.writing import write_text

if TYPE_CHECKING:
    from terrain_recon.map.terrain_map import TerrainMap

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE.yaml", help="A ROS parameter file.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; repeatable.")]
Start = Annotated[float, typer.Option(min=0, help="Skip this many seconds of the recording.")]
End = Annotated[float | None, typer.Option(min=0, help="Stop this many seconds after the recording's start.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Resume = Annotated[bool, typer.Option("--resume", help="Add to the map if it exists.")]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE.json", help="Write the run's figures here.")]
Trajectory = Annotated[
    Path | None,
    typer.Option("--trajectory", metavar="FILE", help="Use these poses: TUM lines, or a KITTI row for each scan."),
]


def resolve_settings(config: Path | None, assignments: list[str] | None, trajectory: Path | None = None) -> Settings:
    settings = load_settings(config, assignments or ())
    return settings.updated({"pose.trajectory": str(trajectory.resolve())}) if trajectory else settings


@contextlib.contextmanager
def reading_map(path: Path) -> Iterator["TerrainMap"]:
    """Warns at the end of the damage that reading came across."""
    from terrain_recon.map.terrain_map import open_map

    with open_map(path) as terrain:
        yield terrain
        if damage := terrain.damage_warning():
            warn(damage)


def write_report(path: Path | None, report: dict[str, Any] | None) -> None:
    if path and report:
        write_text(path, json.dumps(report, indent=2) + "\n")
