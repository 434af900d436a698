"""Plays the part of a recording that a run uses."""

import math
from collections.abc import Callable, Collection, Iterator

from terrain_recon.errors import InputError, Setting
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import SECOND, Incoming
from terrain_recon.recordings.recording import Recording

POSE_OVERRUN = 1_200_000_000  # ns; enough for the last frame to have a pose after it, at 1 Hz


def time_span(recording: Recording, start_s: float = 0.0, end_s: float | None = None) -> tuple[int, int]:
    """Turn seconds into the recording into the record times [start, end)."""
    length = (recording.end - recording.start) / SECOND
    start = Setting("start", f"{start_s:g}", f"--start {start_s:g}")
    if not 0 <= start_s <= length:
        raise InputError(start, f" lies outside {recording.path}, which is {length:.1f} s long.")
    if end_s is not None and (math.isnan(end_s) or end_s <= start_s):
        early = Setting("end", f"{end_s:g}", f"--end {end_s:g}")
        raise InputError(early, " must be later than ", start, "; both count from the recording's start.")
    end = recording.end + 1 if end_s is None or end_s > length else recording.start + round(end_s * SECOND)
    return recording.start + round(start_s * SECOND), end


def progress_meter(recording: Recording, inputs: Inputs, first: int, last: int) -> Callable[[Incoming], float]:
    """Return a function that takes each message played, and gives the share of the work that is done.

    The work is in the frames, which may begin late or end early. For a part of a recording their number is unknown,
    so the share goes by time.
    """
    topics = inputs.frame_topics
    frames = sum(topic.count or 0 for topic in recording.topics if topic.name in topics)
    if first > recording.start or last <= recording.end or not frames:
        return lambda raw: min(max((raw.received - first) / max(last - first, 1), 0.0), 1.0)
    played = 0

    def share(raw: Incoming) -> float:
        nonlocal played
        if raw.topic in topics:
            played += 1
        return min(max(played - 1, 0) / max(frames - 1, 1), 1.0)

    return share


def play(recording: Recording, inputs: Inputs, start_s: float = 0.0, end_s: float | None = None) -> Iterator[Incoming]:
    """Yield the inputs' messages within [start, end) seconds. Poses go on for POSE_OVERRUN longer."""
    return play_topics(recording, inputs.topics, inputs.navigation_topics, start_s, end_s)


def play_topics(
    recording: Recording, topics: Collection[str], navigation: Collection[str], start_s: float, end_s: float | None
) -> Iterator[Incoming]:
    start, end = time_span(recording, start_s, end_s)
    messages = recording.read(topics, start if start_s else None, end + POSE_OVERRUN)
    return (raw for raw in messages if raw.received < end or raw.topic in navigation)
