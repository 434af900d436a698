"""Examines a recording, and says what stands between it and a map."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from terrain_recon.checkup.dry_run import DryRun
from terrain_recon.checkup.survey import Survey
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages.inputs import Inputs, TopicInfo
from terrain_recon.messages.types import SECOND
from terrain_recon.navigation.poses.clocks import OFFSET_DOUBT, pace_hint
from terrain_recon.recordings.recording import Recording
from terrain_recon.recordings.topics.selection import select_inputs, suggest_gnss, suggest_imu

OTHER_CLOCK = 1.0  # s between a sensor's stamps and the poses'; latency alone makes less
_NOTABLE_LOSS = 0.1  # of the frames; a few at either end have no pose in any recording


@dataclass(frozen=True)
class Checkup:
    """The findings of `terrain-recon info` about a recording."""

    recording: Recording
    survey: Survey
    inputs: Inputs | None  # None where nothing could be chosen
    placed: dict[str, int]  # frames that have a pose and a mount, by topic
    offsets: dict[str, float]  # each sensor's stamps less the poses' at the same moment, s
    problems: list[str]
    causes: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()

    @property
    def roles(self) -> dict[str, str]:
        """What each topic in use serves as, by its name."""
        return _roles(self.inputs) if self.inputs else {}

    def as_dict(self) -> dict[str, Any]:
        """Return what `info --json` prints."""
        links = sorted(self.survey.links.items())
        return {
            "kind": "recording",
            "start": self.recording.start / SECOND,
            "duration_s": round((self.recording.end - self.recording.start) / SECOND, 3),
            "topics": [self._describe(topic) for topic in self.recording.topics],
            "frame_tree": [{"parent": parent, "child": child, "static": static} for child, (parent, static) in links],
            "pose_source": self.inputs.pose.kind if self.inputs else None,
            "placed_frames": self.placed,
            "stamp_offsets_s": self.offsets,
            "problems": self.problems,
            "suggestions": list(self.suggestions),
            "causes": list(self.causes),
        }

    def _describe(self, topic: TopicInfo) -> dict[str, Any]:
        row = {"name": topic.name, "type": topic.type, "count": topic.count, "role": self.roles.get(topic.name)}
        if (seen := self.survey.topics.get(topic.name)) is None:
            return row
        return row | {"count": len(seen.received), "frame": seen.frame, "content": seen.content, **seen.timing()}


def examine(recording: Recording, settings: Settings, progress: Callable[[float], None]) -> Checkup:
    """Read a recording once, and collect its topics' timing and the problems that mapping it would meet."""
    problems: list[str] = []
    inputs = _choose(recording, settings, problems)
    causes = ["topics"] if problems else []
    survey = Survey()
    types = {topic.name: topic.type for topic in recording.topics if topic.count}
    dry_run = DryRun(settings, inputs, problems.append) if inputs else None
    for raw in recording.read(types):
        survey.add(raw, types[raw.topic])
        if dry_run:
            seen = survey.topics[raw.topic]
            dry_run.add(raw, seen.frame, seen.stamps[-1])
        progress((raw.received - recording.start) / max(recording.end - recording.start, 1))
    if not (inputs and dry_run):
        return Checkup(recording, survey, None, {}, {}, problems, ("topics",))
    dry_run.finish()
    clocks: list[str] = []
    offsets = _compare_clocks(survey, inputs, settings.pose.time_offset, clocks)
    problems += clocks
    problems += _navigation_problems(dry_run)
    problems += dry_run.layer_errors
    problems += _topic_problems(survey, inputs)
    placed = {topic: dry_run.placed[topic] for topic in inputs.frame_topics}
    found = dry_run.problems
    lost = dry_run.placing.tally.dropped
    causes += found
    if clocks:
        causes.append("clocks")
    causes += [reason for reason, count in lost.items() if count > _NOTABLE_LOSS * dry_run.received.total()]
    if any(seen.fault for name, seen in survey.topics.items() if name in inputs.topics):
        causes.append("unreadable")
    problems = [*(text for cause, text in found.items() if cause != "clocks"), *problems]
    suggestions = (*suggest_gnss(recording.topics, inputs, settings), *suggest_imu(recording.topics, inputs, settings))
    return Checkup(recording, survey, inputs, placed, offsets, problems, tuple(dict.fromkeys(causes)), suggestions)


def _choose(recording: Recording, settings: Settings, problems: list[str]) -> Inputs | None:
    """Select all the inputs. If that fails, note why and select the navigation alone, so that it is still checked."""
    try:
        return select_inputs(recording.topics, settings)
    except InputError as error:
        problems.append(str(error))
    with contextlib.suppress(InputError):
        return select_inputs(recording.topics, settings, need_sensor=False)
    return None


def _roles(inputs: Inputs) -> dict[str, str]:
    stereo = zip(inputs.stereo or (), ("stereo left", "stereo right"), strict=False)
    roles: dict[str | None, str] = {
        **dict.fromkeys(inputs.transforms, "transforms"),
        **dict.fromkeys(inputs.calibration_topics, "calibration"),
        **dict.fromkeys(inputs.clouds, "points"),
        **dict.fromkeys(inputs.scans, "scan"),
        **{depth.image: "depth" for depth in inputs.depths},
        **{camera.image: role for camera, role in stereo},
        **{camera.image: "colour" for camera in inputs.color_cameras},
        **{right.image: "stereo right" for _, right in inputs.laser_pairs},
        **{layer.topic: f"layer {layer.name}" for layer in inputs.layers},
        inputs.height_map: "height map",
        inputs.color_map: "colour map",
        inputs.gnss: "georeference",
        inputs.pose.topic: "position" if inputs.pose.kind == "gnss" else "pose",
        inputs.pose.imu: "attitude" if inputs.pose.kind == "gnss" else "gyro",
    }
    return {topic: role for topic, role in roles.items() if topic}


def _compare_clocks(survey: Survey, inputs: Inputs, time_offset: float, problems: list[str]) -> dict[str, float]:
    """Return the offset in seconds of each sensor's stamps from the poses', and add any trouble to `problems`.

    Messages that were recorded at the same moment should carry about the same stamp.
    """
    sources = inputs.transforms if inputs.pose.kind == "tf" else (inputs.pose.topic,)
    candidates = (seen for name, seen in survey.topics.items() if name in sources and seen.has_stamps)
    if (poses := max(candidates, key=lambda seen: len(seen.stamps), default=None)) is None:
        return {}
    offsets = {}
    for name in sorted(set(inputs.topics) - {*inputs.navigation_topics, *inputs.calibration_topics}):
        if (seen := survey.topics.get(name)) is None or not seen.has_stamps:
            continue
        if max(seen.received[0] - poses.received[-1], poses.received[0] - seen.received[-1]) > OTHER_CLOCK * SECOND:
            problems.append(
                f"{name} and the poses were never recorded at the same time; set topics.pose or pose.fixed."
            )
            continue
        if pace := pace_hint(round(seen.clock_rate / poses.clock_rate * seen.duration), seen.duration):
            problems.append(f"{name}: {pace}")
            continue
        offset = round(poses.latency - seen.latency, 3) + 0.0  # Adding zero turns -0.0 into 0.0.
        offsets[name] = offset
        if name in inputs.frame_topics and abs(offset + time_offset) > OTHER_CLOCK:
            problems.append(
                f"The stamps of {name} are {offset:+.3f} s off the poses'; "
                f"unless it is really that late, set pose.time_offset={-offset:.3f}. {OFFSET_DOUBT}"
            )
    return offsets


def _navigation_problems(dry_run: DryRun) -> Iterator[str]:
    """Yield a sentence for each topic whose frames lack poses, and one for bad poses."""
    for topic, hint in dry_run.placing.unplaced.items():
        total = dry_run.received[topic]
        yield f"{total - dry_run.placed[topic]} of {total} frames of {topic} cannot be placed. {hint}"
    if skipped := dry_run.placing.navigator.report()["poses"]["skipped"]:
        yield f"Bad poses would be skipped: {', '.join(f'{count} {reason}' for reason, count in skipped.items())}."


def _topic_problems(survey: Survey, inputs: Inputs) -> Iterator[str]:
    """Yield a sentence for each fault in the messages or the timing of a topic in use."""
    for name in inputs.topics:
        if (seen := survey.topics.get(name)) is None:
            yield f"{name} has no readable messages."
            continue
        if seen.fault:
            yield f"{name} has messages that cannot be used: {seen.fault}."
        if name in inputs.transforms or name in inputs.calibration_topics:
            continue
        if any(layer.topic == name for layer in inputs.layers):
            continue  # It needs no stamps, and may be slow.
        if not seen.has_stamps:
            yield f"{name} has stamps of zero; have its driver fill in header.stamp."
        if seen.steps_back:
            yield f"The stamps of {name} go back {seen.steps_back} times, as in a recording of a loop."
        if (timing := seen.timing()).get("longest_gap_s", 0) > 1:
            yield f"{name} falls silent for up to {timing['longest_gap_s']:.1f} s; check its driver and the recorder."
