"""How far a map has come in a recording, and where a later run goes on."""

import contextlib
import itertools
import zlib
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.map.reader import MapReader
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.report import Warn
from terrain_recon.recordings.recording import Recording


def new_progress(recording: Recording, inputs: Inputs, start: int) -> dict[str, Any]:
    """A recording is known by its times and its first frame, which moving or renaming it leaves as they are."""
    frames = itertools.islice(recording.messages(inputs.frame_topics), 1)
    known_by = [recording.start, recording.end, *(zlib.crc32(raw.data) for raw in frames)]
    return {"recording": known_by, "topics": list(inputs.frame_topics), "start": start, "end": start}


def where_to_resume(
    output: Path, settings: Settings, run: dict[str, Any], last: int, warn: Warn
) -> tuple[int, dict[str, Any], bool]:
    """The record time to begin at, the progress to go on from, and whether the map is made anew."""
    with contextlib.closing(MapReader(output)) as reader:
        done, is_provisional = reader.meta.get("progress") or {}, reader.provisional
        is_alike = reader.meta.get("settings") == settings.flat()
    is_same = all(done.get(key) == run[key] for key in ("recording", "topics"))
    if is_same and done["end"] >= last and run["start"] >= done["start"]:
        warn(f"{output} already holds this part of the recording; it is fused once more.")
    elif is_same and done["start"] <= run["start"] <= done["end"]:
        if is_provisional and is_alike:
            warn("The last run stopped before its heading bias was known, so its frames are mapped again.")
            return done["start"], done | {"end": done["start"]}, True
        if run["start"] < done["end"]:
            warn(f"Going on from {(done['end'] - run['recording'][0]) / SECOND:.1f} s, where the last run stopped.")
        run = done
    if is_provisional:
        warn(f"{output} was mapped before its heading bias was known, and keeps that error; one run avoids it.")
    return run["end"], run, False
