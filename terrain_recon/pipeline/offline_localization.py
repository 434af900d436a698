"""Finds one recording in a stored map, as fast as the machine goes."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from terrain_recon.files.writing import drafted
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.localization import Localization
from terrain_recon.pipeline.offline import Job, NothingFusedError
from terrain_recon.pipeline.report import Warn
from terrain_recon.recordings.playback import play, progress_meter, time_span
from terrain_recon.recordings.read_ahead import read_ahead
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs, suggest_gnss
from terrain_recon.recordings.tum import tum_line


def localize_recording(
    job: Job, map_file: Path, output: Path, warn: Warn, progress: Callable[[float], None] = lambda fraction: None
) -> dict[str, Any]:
    """Write a TUM row for each frame in which the vehicle is found, and return the report.

    Raises NothingFusedError, and writes nothing, if it never is.
    """
    with contextlib.ExitStack() as stack:
        recording = stack.enter_context(open_recording(job.recording, warn, job.settings))
        inputs = select_inputs(recording.topics, job.settings)
        first, last = time_span(recording, job.start, job.end)
        rows = stack.enter_context(stack.enter_context(drafted(output)).open("w", encoding="utf-8"))
        localization = Localization(job.settings, map_file, warn, on_pose=lambda pose: rows.write(tum_line(pose)))
        stack.callback(localization.close)
        localization.use_inputs(inputs)
        for suggestion in suggest_gnss(recording.topics, inputs, job.settings) if localization.stored.crs else ():
            warn(suggestion)

        share_done = progress_meter(recording, inputs, first, last)
        messages = read_ahead(play(recording, inputs, (first - recording.start) / SECOND, job.end), inputs)
        for raw in stack.enter_context(contextlib.closing(messages)):
            localization.feed(raw)
            progress(share_done(raw))
        localization.finish()

        report = localization.report()
        if not report["frames"]["fused"]:
            raise NothingFusedError(f"No frame of {job.recording} could be used. {localization.explanation()}", report)
        if not report["localization"]["frames"]:
            raise NothingFusedError(
                f"{job.recording} was not found in {map_file}. Check that it is the same site, and that the drive "
                "passes things that the map shows: plain walls and level ground do not fix a place.",
                report,
            )
    return report
