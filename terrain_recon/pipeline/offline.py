"""Maps one recording, as fast as the machine goes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Incoming
from terrain_recon.pipeline.report import Warn
from terrain_recon.pipeline.resuming import new_progress, where_to_resume
from terrain_recon.recordings.playback import POSE_OVERRUN, play, progress_meter, time_span
from terrain_recon.recordings.read_ahead import has_second_core, read_ahead
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs, suggest_gnss


@dataclass(frozen=True)
class Job:
    recording: Path
    settings: Settings
    start: float = 0.0  # s from the recording's start
    end: float | None = None


class NothingFusedError(InputError):
    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


def build_map(
    job: Job,
    output: Path,
    warn: Warn,
    progress: Callable[[float], None] = lambda fraction: None,
    overwrite: bool = False,
    resume: bool = False,
) -> dict[str, Any]:
    """Returns the report. `progress` is called between messages, and may raise to stop with the map saved."""
    with open_recording(job.recording, warn, job.settings) as recording:
        inputs = select_inputs(recording.topics, job.settings)
        for suggestion in suggest_gnss(recording.topics, inputs, job.settings):
            warn(suggestion)
        # Imported late, so that a useless recording is refused without numba's delay.
        from terrain_recon.pipeline.pipeline import Pipeline

        first, last = time_span(recording, job.start, job.end)
        begun = new_progress(recording, inputs, first)
        if resume and output.exists():
            first, begun, overwrite = where_to_resume(output, job.settings, begun, last, warn)
        pipeline = Pipeline(
            job.settings,
            inputs,
            output,
            overwrite=overwrite,
            resume=resume and not overwrite,
            warn=warn,
            threaded=has_second_core(),
        )
        pipeline.progress = begun
        share_done = progress_meter(recording, inputs, first, last)
        messages = read_ahead(play(recording, inputs, (first - recording.start) / SECOND, job.end), inputs)
        with contextlib.closing(pipeline), contextlib.closing(messages):
            for raw in messages:
                pipeline.feed(raw)
                try:
                    progress(share_done(raw))
                except BaseException:
                    for more in _after_a_stop(messages, inputs, raw.received):
                        pipeline.feed(more)
                    raise
            pipeline.progress = pipeline.progress and pipeline.progress | {"end": last}
            pipeline.finish(whole=last > recording.end)
    report = pipeline.report()
    was_at_the_end = first > begun["start"] and not report["frames"]["received"]
    if not report["frames"]["fused"] and not was_at_the_end:
        raise NothingFusedError(f"No frame of {job.recording} could be used. {pipeline.explanation()}", report)
    if report.get("lost_in_map"):
        raise NothingFusedError(f"{job.recording} cannot be placed in {output}; write a new map of it instead.", report)
    return report


def _after_a_stop(messages: Iterator[Incoming], inputs: Inputs, stop: int) -> Iterator[Incoming]:
    """The rest of that moment, and the poses that the last frames wait for, as with --end."""
    for raw in itertools.takewhile(lambda raw: raw.received < stop + POSE_OVERRUN, messages):
        if raw.received <= stop or raw.topic in inputs.navigation_topics:
            yield raw
