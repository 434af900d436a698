"""Writes a ROS parameter file to start from, with what the check-up found."""

import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from terrain_recon.checkup.examine import OTHER_CLOCK, Checkup
from terrain_recon.config.settings import Settings, spec_of, without_defaults
from terrain_recon.files.text import printable
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import Inputs
from terrain_recon.recordings.topics.image_roles import ImageRoles

_ALWAYS_SHOWN = ("resolution", "origin", "vehicle.footprint", "vehicle.max_step", "vehicle.max_slope")
_ZERO_POSE = [0.0] * 6


def starter_file(checkup: Checkup, settings: Settings) -> str:
    """Return the file's text. What was chosen is set, and what the user must decide is commented out."""
    shown = {*_ALWAYS_SHOWN, *without_defaults(settings.flat())}
    values = {key: value for key, value in settings.flat().items() if key in shown}
    values |= _chosen_topics(checkup.inputs) if checkup.inputs else {}
    offsets = [checkup.offsets[topic] for topic in checkup.placed if topic in checkup.offsets]
    if offsets and min(map(abs, offsets)) > OTHER_CLOCK:
        values["pose.time_offset"] = -statistics.median(offsets)
    lines = ["# Parameters for terrain_recon, for --config and the launch files.", "/**:", "  ros__parameters:"]
    for key, value in values.items():
        lines += [f"    # {spec_of(key).description}", f"    {_key(key)}: {_yaml(value)}"]
    noted = set()
    for key, value in _open_choices(checkup, values):
        if (note := spec_of(key).description) not in noted:
            noted.add(note)
            lines += ["", f"    # {note}"]
        lines.append(f"    # {_key(key)}: {_yaml(value)}")
    return "\n".join(lines) + "\n"


def _yaml(value: Any) -> str:
    """Format a value as JSON, which is also valid YAML."""
    return printable(json.dumps(value, ensure_ascii=False))


def _key(key: str) -> str:
    """Quote a key where YAML needs that."""
    return key if re.fullmatch(r"[\w./-]+", key) else _yaml(key)


def _chosen_topics(inputs: Inputs) -> dict[str, Any]:
    """Return the `topics.*` settings that would select these inputs."""
    chosen = {
        "points": list(inputs.clouds),
        "scan": list(inputs.scans),
        "depth": [depth.image for depth in inputs.depths],
        "left": inputs.stereo and inputs.stereo[0].image,
        "right": inputs.stereo and inputs.stereo[1].image,
        "height_map": inputs.height_map,
        "color_map": inputs.color_map,
        "camera": ",".join(camera.image for camera in inputs.color_cameras),
        "pose": inputs.pose.topic,
        "imu": inputs.pose.imu,
    }
    if inputs.pose.kind == "tf":
        chosen["pose"] = next((topic for topic in inputs.transforms if not ros_types.is_static_tf(topic)), None)
    return {f"topics.{key}": value for key, value in chosen.items() if value}


def _open_choices(checkup: Checkup, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the settings that the user may want to give, each with an example value."""
    topics = [topic for topic in checkup.recording.topics if topic.count and topic.name not in checkup.roles]
    images = ImageRoles(topics)
    yield from (("topics.points", [t.name]) for t in topics if t.type in ros_types.CLOUD_TYPES)
    yield from (("topics.scan", [t.name]) for t in topics if t.type == ros_types.LASER_SCAN)
    yield from (("topics.depth", [image.name]) for image in images.depths)
    yield from (("topics.height_map", image.name) for image in images.height_maps)
    yield from (("topics.pose", t.name) for t in topics if t.type in (*ros_types.POSE_TYPES, ros_types.NAV_SAT_FIX))
    for image in [image for image in images.depths if image.size and not images.info(image)][:1]:
        width, height = map(float, image.size or ())
        yield "depth.intrinsics", [width / 2, width / 2, width / 2, height / 2]
    if checkup.inputs is None:
        yield "pose.fixed", _ZERO_POSE
        return
    seen = checkup.survey.topics
    known = {*checkup.survey.links, *(parent for parent, _ in checkup.survey.links.values())}
    known |= {topic.child_frame for topic in seen.values()}
    frames = {seen[topic].frame for topic in checkup.placed if topic in seen} - known
    yield from (
        (f"mounts.{frame}", _ZERO_POSE) for frame in sorted(filter(None, frames)) if f"mounts.{frame}" not in values
    )
