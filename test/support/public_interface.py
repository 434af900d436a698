"""Lists what outside programs rely on, one fact a line. The fixtures `*-78e9c57.txt` hold what that manual shows."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import typer

import terrain_recon
from terrain_recon.cli.main import make_app
from terrain_recon.config.player import PlayerSettings
from terrain_recon.config.schema import entries
from terrain_recon.config.settings import Settings

ROOT = Path(terrain_recon.__file__).parents[1]
FIXTURES = Path(__file__).parents[1] / "fixtures"
NODES = ("terrain_mapper", "height_mapper", "pose_corrector")


def promised(name):
    return set((FIXTURES / f"{name}-78e9c57.txt").read_text().splitlines())


def python_api():
    yield from (f"python {name}" for name in terrain_recon.__all__)
    yield from _signature("open_map", terrain_recon.open_map)
    for owner in (terrain_recon.MapBuilder, terrain_recon.TerrainMap):
        for name, member in inspect.getmembers(owner, lambda m: inspect.isfunction(m) or isinstance(m, property)):
            if not name.startswith("_") or name.endswith("__"):
                yield from _signature(f"{owner.__name__}.{name}", getattr(member, "fget", member))


def _signature(name, function):
    arguments = inspect.signature(function).parameters.values()
    yield f"python {name} needs {[each.name for each in arguments if each.default is each.empty]}"
    for place, each in enumerate(arguments):
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"python {name} {'keyword' if each.kind is each.KEYWORD_ONLY else place} {each.name}{default}"


def commands():
    program = typer.main.get_command(make_app())
    for name, command in {"terrain-recon": program, **program.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield f"command {name} takes {len(arguments)} arguments"
        for option in (each for each in command.params if each not in arguments):
            kind = "switch" if option.is_flag else "values" if option.multiple else "value"
            yield from (f"command {name} {flag} {kind}" for flag in (*option.opts, *option.secondary_opts))
            if option.default is not None:
                yield f"command {name} {max(option.opts, key=len)} default {option.default!s}"


def parameters():
    for node, settings in (("mapper", Settings()), ("bag_player", PlayerSettings())):
        for entry in entries(settings):
            spec = dataclasses.asdict(entry.spec)
            yield f"parameter {node} {entry.key} default {json.dumps(entry.value)}"
            yield from (f"parameter {node} {entry.key} choice {choice}" for choice in spec["choices"])
            if spec["live"]:
                yield f"parameter {node} {entry.key} live"


def scripts():
    yield from (f"script {name}" for name in re.findall(r'"([\w-]+) = terrain_recon', (ROOT / "setup.py").read_text()))
    for path in sorted((ROOT / "launch").glob("*.py")):
        yield f"launch {path.name}"
        yield from (f"launch {path.name} {name}" for name in re.findall(r"(?m)\b(\w+)=\((?:None|\")", path.read_text()))


def endpoints(observer):
    """Of the running `NODES`, as another node sees them."""
    look_ups = {
        "publishes": observer.get_publisher_names_and_types_by_node,
        "subscribes": observer.get_subscriber_names_and_types_by_node,
        "serves": observer.get_service_names_and_types_by_node,
    }
    for node in set(NODES) & set(observer.get_node_names()):
        for verb, look_up in look_ups.items():
            for name, (kind, *_) in look_up(node, "/"):
                if not kind.startswith(("rcl_interfaces", "type_description")):
                    yield f"{node} {verb} {name} {kind}"
