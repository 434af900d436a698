"""Options that several commands share, and how they are read."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from terrain_recon.cli.console import warn
from terrain_recon.config.layers import READING_KEYS
from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import with_stored_vehicle
from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.errors import SettingsError
from terrain_recon.files.writing import write_text

if TYPE_CHECKING:
    from terrain_recon.map.terrain_map import StoredMap

_ONLY_FOR_NODES = ("node.", "mesh.")

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE.yaml", help="A ROS parameter file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set one parameter; repeatable.")
]
Start = Annotated[float, typer.Option(min=0, help="Skip this many seconds of the recording.")]
End = Annotated[float | None, typer.Option(min=0, help="Stop this many seconds after the recording's start.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Resume = Annotated[bool, typer.Option("--resume", help="Add to the map if it exists.")]
Report = Annotated[
    Path | None, typer.Option("--report", metavar="FILE.json", help="Write the run's report to this file.")
]
Trajectory = Annotated[
    Path | None,
    typer.Option("--trajectory", metavar="FILE", help="Use these poses: TUM lines, or a KITTI row for each scan."),
]


def resolve_settings(
    config: Path | None, assignments: list[str] | None, trajectory: Path | None = None, runs_nodes: bool = False
) -> Settings:
    """Return the settings of a command that reads a recording.

    A parameter file may serve several programs, but a --set that this command would ignore is refused.
    """
    settings = load_settings(config, assignments or ())
    for key in sorted(load_settings(None, assignments or ()).given):
        if key.startswith(_ONLY_FOR_NODES) and not runs_nodes:
            raise SettingsError(f"{key} is a setting of the ROS nodes, which this command does not run; leave it out.")
    return settings.updated({"pose.trajectory": str(trajectory.resolve())}) if trajectory else settings


def resolve_vehicle(terrain: "StoredMap", config: Path | None, assignments: list[str] | None) -> VehicleSettings:
    """Return the map's vehicle, changed by the parameter file and then by each --set.

    All other settings took effect when the map was built, so a --set that differs from those is refused.
    """
    settings = load_settings(config, assignments or ())
    built_with = Settings().flat() | terrain.settings | {"resolution": terrain.resolution, "crs": terrain.crs or ""}
    typed = load_settings(None, assignments or ()).given
    for key, value in settings.chosen().items():
        is_of_reading = key.startswith("layers.") and key.rpartition(".")[2] in READING_KEYS and key in built_with
        if key.startswith("vehicle.") or is_of_reading or value == built_with.get(key):
            continue
        fault = f"{key} cannot change a map that is already built, as only vehicle.* and the classes of its layers can"
        if key in typed:
            raise SettingsError(f"{fault}; leave it out, or build the map again with it.")
        if key in ("crs", "resolution") and value:
            warn(f"{config}: {fault}, so the map keeps its own.")
    return with_stored_vehicle(settings, terrain.vehicle).vehicle


@contextlib.contextmanager
def reading_map(path: Path) -> Iterator["StoredMap"]:
    """Open a map, and warn at the end of any damage that reading came across."""
    from terrain_recon.map.terrain_map import open_map

    with open_map(path) as terrain:
        yield terrain
        if damage := terrain.damage_warning():
            warn(damage)


def write_report(path: Path | None, report: dict[str, Any] | None) -> None:
    if path and report:
        write_text(path, json.dumps(report, indent=2) + "\n")
