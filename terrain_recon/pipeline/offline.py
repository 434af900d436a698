"""Maps one recording, as fast as the machine goes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import ending_for
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Incoming
from terrain_recon.pipeline.report import Warn
from terrain_recon.pipeline.resuming import Plan, new_progress, plan_resuming
from terrain_recon.recordings.playback import POSE_OVERRUN, play, progress_meter, time_span
from terrain_recon.recordings.read_ahead import has_second_core, read_ahead
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs, suggest_gnss, suggest_imu

if TYPE_CHECKING:
    from terrain_recon.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class Job:
    """A recording, the span of it to use, and the settings to use it with."""

    recording: Path
    settings: Settings
    start: float = 0.0  # s from the recording's start
    end: float | None = None


class NothingFusedError(InputError):
    """A recording gave no result. The run's `report` says why."""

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
    """Return the report. `progress` is called between messages, and may raise to stop with the map saved."""
    with open_recording(job.recording, warn, job.settings) as recording, MapLock(output) as lock:
        inputs = select_inputs(recording.topics, job.settings)
        for suggest in (suggest_gnss, suggest_imu):
            for suggestion in suggest(recording.topics, inputs, job.settings):
                warn(suggestion)
        # These are imported late, so that a useless recording is refused without numba's delay.
        from terrain_recon.driving.keep_out import keep_out_zones
        from terrain_recon.pipeline.pipeline import Pipeline

        first, last = time_span(recording, job.start, job.end)
        plan = Plan(job.settings, first, new_progress(recording, inputs, first))
        if resume and output.exists():
            plan = plan_resuming(output, recording, plan, last, warn)
        if "vehicle.keep_out" in job.settings.chosen():
            keep_out_zones(plan.settings.vehicle, None)  # An unreadable file is refused now.
        pipeline = Pipeline(
            plan.settings,
            inputs,
            lock,
            overwrite=overwrite or plan.maps_anew,
            resume=resume and not plan.maps_anew,
            warn=warn,
            threaded=has_second_core(),
        )
        pipeline.progress = plan.progress
        pipeline.needs_layers = True
        pipeline.has_unknown_datum = recording.has_unknown_datum
        try:
            share_done = progress_meter(recording, inputs, plan.first, last)
            messages = read_ahead(play(recording, inputs, (plan.first - recording.start) / SECOND, job.end), inputs)
            with contextlib.closing(messages):
                _feed(pipeline, messages, inputs, lambda raw: progress(share_done(raw)))
            pipeline.progress = pipeline.progress and pipeline.progress | {"end": last}
            pipeline.finish(whole=last > recording.end)
            _check_result(pipeline, job, plan)
        except BaseException as error:
            pipeline.close(ending_for(error))
            raise
        pipeline.close()
    return pipeline.report()


def _feed(
    pipeline: "Pipeline", messages: Iterator[Incoming], inputs: Inputs, after_each: Callable[[Incoming], None]
) -> None:
    for raw in messages:
        pipeline.feed(raw)
        try:
            after_each(raw)
        except BaseException:
            for more in _after_a_stop(messages, inputs, raw.received):
                pipeline.feed(more)
            raise


def _check_result(pipeline: "Pipeline", job: Job, plan: Plan) -> None:
    """Raise NothingFusedError if the recording has added nothing to the map."""
    report = pipeline.report()
    was_at_the_end = plan.first > plan.progress["start"] and not report["frames"]["received"]
    if not report["frames"]["fused"] and not was_at_the_end:
        raise NothingFusedError(f"No frame of {job.recording} could be used. {pipeline.explanation()}", report)
    if report.get("lost_in_map"):
        raise NothingFusedError(
            f"{job.recording} cannot be placed in {pipeline.output}; write a new map of it instead.", report
        )


def _after_a_stop(messages: Iterator[Incoming], inputs: Inputs, stop: int) -> Iterator[Incoming]:
    """Yield the other messages of that moment, and the poses that the last frames wait for, as --end does."""
    for raw in itertools.takewhile(lambda raw: raw.received < stop + POSE_OVERRUN, messages):
        if raw.received <= stop or raw.topic in inputs.navigation_topics:
            yield raw
