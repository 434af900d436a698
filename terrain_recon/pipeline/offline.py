"""Maps one recording, as fast as the machine goes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.pipeline.report import Warn
from terrain_recon.recordings.playback import play, time_span
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs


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
        # Imported late, so that a useless recording is refused without numba's delay.
        from terrain_recon.jit import announcing
        from terrain_recon.pipeline.pipeline import Pipeline

        first, last = time_span(recording, job.start, job.end)
        pipeline = Pipeline(job.settings, inputs, output, overwrite=overwrite, resume=resume, warn=warn)
        with announcing(warn), contextlib.closing(pipeline):
            for raw in play(recording, inputs, job.start, job.end):
                pipeline.feed(raw)
                progress(min(max((raw.received - first) / (last - first), 0.0), 1.0))
    report = pipeline.report()
    if not report["frames"]["fused"]:
        raise NothingFusedError(f"No frame of {job.recording} could be used. {pipeline.explanation()}", report)
    return report
