"""The command `terrain-recon info`."""

import json
import textwrap
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import Assignments, Config, Overwrite, reading_map, resolve_settings
from terrain_recon.config.settings import Settings, without_defaults
from terrain_recon.errors import InputError
from terrain_recon.files.writing import write_text

_POSE_SOURCES = {
    "pose": "a pose topic",
    "tf": "TF",
    "gnss": "GNSS",
    "fixed": "pose.fixed",
    "trajectory": "a trajectory file",
    "none": "the scans alone",
}
_WIDTH = 110
_DEEPEST = 30  # indents of the frame tree
_LISTED_DAMAGE = 20


def info(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A recording, a map or an ASE file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Write a parameter file for this recording.")
    ] = None,
    overwrite: Overwrite = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Describe a map or an ASE file, or check a recording: what would be used, and what is missing."""
    settings = resolve_settings(config, assignments)
    if write_config and write_config.exists() and not overwrite:
        raise InputError(f"{write_config} already exists; pass --overwrite to replace it.")
    if (facts := _describe_file(path)) is None:
        facts = _check_recording(path, settings, write_config)
    elif write_config:
        raise InputError(f"--write-config takes a recording, which {path} is not.")
    lines = {"recording": _recording_lines, "map": _map_lines}.get(facts["kind"], _plain_lines)
    print(json.dumps(facts, indent=2) if as_json else "\n".join([str(path), *lines(facts)]))


def _describe_file(path: Path) -> dict[str, Any] | None:
    """Return the facts of a map or an ASE file, or None for what can only be a recording."""
    from terrain_recon.map.store import is_map_file

    if path.suffix == ".terrain" or is_map_file(path):
        return _describe_map(path)
    if not path.is_file() or path.suffix in (".mcap", ".db3", ".bag"):
        return None
    from terrain_recon.export.ase.reader import describe_ase, is_ase_file

    return describe_ase(path, warn) if is_ase_file(path) else None


def _describe_map(path: Path) -> dict[str, Any]:
    from terrain_recon.map.summary import summarize_map
    from terrain_recon.mapping.verdict import verdict_of

    with reading_map(path) as terrain, progress("Reading") as show:
        report = terrain.reader.meta.get("report")
        return summarize_map(terrain, show) | verdict_of(report) | {"report": report}


def _check_recording(path: Path, settings: Settings, parameter_file: Path | None) -> dict[str, Any]:
    from terrain_recon.checkup.examine import examine
    from terrain_recon.checkup.starter_file import starter_file
    from terrain_recon.recordings.recording import open_recording

    damage: list[str] = []
    with open_recording(path, damage.append, settings) as recording, progress("Checking") as show:
        checkup = examine(recording, settings, show)
        if parameter_file:
            write_text(parameter_file, starter_file(checkup, settings))
        return checkup.as_dict() | {"problems": [*list(dict.fromkeys(damage))[:_LISTED_DAMAGE], *checkup.problems]}


def _map_lines(facts: dict[str, Any]) -> Iterator[str]:
    """Yield a map's facts as a table, and below it the verdict in the words of the run that made it."""
    from terrain_recon.mapping.verdict import describe_verdict, verdict_of

    verdict = verdict_of(facts)
    yield from _plain_lines({key: value for key, value in facts.items() if key not in (*verdict, "report")})
    yield describe_verdict(verdict)


def _plain_lines(facts: dict[str, Any]) -> Iterator[str]:
    """Yield the facts as a table. Of a map's settings, it shows only those that differ from the defaults."""
    changed = [f"{key}={value}" for key, value in without_defaults(facts.get("settings", {})).items()]
    shown = facts | ({"settings": changed or "the defaults"} if "settings" in facts else {})
    return _table([[f"{key}:", _as_text(value)] for key, value in shown.items() if value not in (None, [], {})])


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_as_text(item)}" for key, item in value.items() if item != {})
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _recording_lines(facts: dict[str, Any]) -> Iterator[str]:
    began = datetime.fromtimestamp(facts["start"], timezone.utc)
    yield f"  {facts['duration_s']:.1f} s from {began:%Y-%m-%d %H:%M:%S} UTC\n\nTopics"
    header = ["name", "type", "count", "Hz", "gaps", "frame", "content", "used as"]
    yield from _table([header, *map(_topic_row, facts["topics"])])
    yield "\nFrame tree"
    yield from _tree_lines(facts["frame_tree"]) if facts["frame_tree"] else ["  none: no transforms were recorded"]
    if facts["stamp_offsets_s"]:
        yield "\nStamp offsets from the poses"
        yield from _table([[topic, f"{offset:+.3f} s"] for topic, offset in facts["stamp_offsets_s"].items()])
    if facts["placed_frames"]:
        yield f"\nFrames that would be placed, with poses from {_POSE_SOURCES[facts['pose_source']]}"
        yield from _table([[topic, str(count)] for topic, count in facts["placed_frames"].items()])
    yield from (f"\n{suggestion}" for suggestion in facts["suggestions"])
    yield "\nProblems" if facts["problems"] else "\nNo problems found."
    for problem in facts["problems"]:
        yield textwrap.fill(
            problem,
            _WIDTH,
            initial_indent="  - ",
            subsequent_indent="    ",
            break_on_hyphens=False,
            break_long_words=False,
        )


def _topic_row(topic: dict[str, Any]) -> list[str]:
    gaps = f"{topic['gaps']} (up to {topic['longest_gap_s']:.1f} s)" if topic.get("gaps") else ""
    rate = f"{topic['rate_hz']:.1f}" if "rate_hz" in topic else ""
    frame = "(empty)" if topic.get("frame") == "" else topic.get("frame") or ""
    kind = topic["type"].rpartition("/")[2]
    return [topic["name"], kind, str(topic["count"]), rate, gaps, frame, topic.get("content", ""), topic["role"] or ""]


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield ("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()


def _tree_lines(links: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the TF tree, depth first, with each frame indented under its parent."""
    unlisted = {link["child"]: link for link in links}
    children: dict[str, list[str]] = {}
    for link in reversed(links):
        children.setdefault(link["parent"], []).append(link["child"])
    # Frames that form a loop have no root; any of them will do.
    for root in sorted(children, key=lambda frame: (frame in unlisted, frame)):
        pending = [(root, 1, "")] if root in children else []
        while pending:
            frame, depth, note = pending.pop()
            yield f"{'  ' * min(depth, _DEEPEST)}{frame}{note}"
            for child in children.pop(frame, ()):
                pending.append((child, depth + 1, " (static)" if unlisted[child]["static"] else " (moving)"))
