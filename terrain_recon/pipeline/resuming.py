"""How far a map has come in a recording, and where a later run goes on."""

import contextlib
import itertools
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from terrain_recon.config.settings import Settings
from terrain_recon.config.stored_vehicle import stored_vehicle, with_stored_vehicle
from terrain_recon.map.format_1 import last_frame_stamp
from terrain_recon.map.reader import MapReader
from terrain_recon.messages.decode import peek_stamp
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.report import Warn
from terrain_recon.recordings.recording import Recording

_LONGEST_DELAY = 5 * SECOND  # between a frame's stamp and its record time


class Plan(NamedTuple):
    """Where and how a run begins."""

    settings: Settings
    first: int  # the record time of its first message
    progress: dict[str, Any]  # what the map holds of the recording by then
    maps_anew: bool = False  # whether the map to be resumed is replaced instead


def new_progress(recording: Recording, inputs: Inputs, start: int) -> dict[str, Any]:
    """Return the progress of a run that has not begun.

    A recording is known by its times and its first frame, which moving or renaming it leaves as they are.
    """
    frames = itertools.islice(recording.messages(inputs.frame_topics), 1)
    known_by = [recording.start, recording.end, *(zlib.crc32(raw.data) for raw in frames)]
    return {"recording": known_by, "topics": list(inputs.frame_topics), "start": start, "end": start}


def plan_resuming(output: Path, recording: Recording, fresh: Plan, last: int, warn: Warn) -> Plan:
    """Change the plan of a fresh run so that it skips what the map holds already. It ends at the record time `last`."""
    with contextlib.closing(MapReader(output)) as reader:
        done = reader.meta.get("progress") or _progress_by_stamp(recording, fresh, last_frame_stamp(reader.meta))
        is_provisional = reader.provisional
        stored_settings = reader.meta.get("settings") or {}
        settings = with_stored_vehicle(fresh.settings, stored_vehicle(reader.meta, output))
    run = fresh.progress
    is_same_recording = all(done.get(key) == run[key] for key in ("recording", "topics"))
    if is_same_recording and done["end"] >= last and run["start"] >= done["start"]:
        warn(f"{output} already holds this part of the recording; it is fused once more.")
    elif is_same_recording and done["start"] <= run["start"] <= done["end"]:
        if is_provisional and all(stored_settings.get(key, value) == value for key, value in settings.flat().items()):
            warn("The last run stopped before its heading bias was known, so its frames are mapped again.")
            return Plan(settings, done["start"], done | {"end": done["start"]}, maps_anew=True)
        if run["start"] < done["end"]:
            warn(f"Going on from {(done['end'] - run['recording'][0]) / SECOND:.1f} s, where the last run stopped.")
        run = done
    if is_provisional:
        warn(f"{output} was mapped before its heading bias was known, and keeps that error; one run avoids it.")
    return Plan(settings, run["end"], run)


def _progress_by_stamp(recording: Recording, fresh: Plan, stamp: int | None) -> dict[str, Any]:
    """Return the progress of a map whose last frame has this stamp, if the recording has that very frame."""
    if stamp is not None:
        for raw in recording.read(fresh.progress["topics"], stamp - _LONGEST_DELAY, stamp + _LONGEST_DELAY):
            if peek_stamp(raw) == stamp:
                return fresh.progress | {"start": recording.start, "end": raw.received + 1}
    return {}
