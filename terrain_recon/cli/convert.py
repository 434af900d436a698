"""The command `terrain-recon convert`."""

from pathlib import Path
from typing import Annotated

import typer

from terrain_recon.cli.console import progress, warn
from terrain_recon.cli.options import End, Overwrite, Start
from terrain_recon.errors import InputError


def convert(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A KITTI raw drive, or any other recording.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BAG", help="A folder, or an .mcap or .db3 file.")],
    start: Start = 0.0,
    end: End = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording's sensor and navigation topics as a standard ROS 2 bag."""
    from terrain_recon.messages.ros_types import READABLE_TYPES
    from terrain_recon.recordings.bag_writer import BagWriter
    from terrain_recon.recordings.playback import time_span
    from terrain_recon.recordings.recording import open_recording

    with open_recording(source, warn) as recording:
        first, last = time_span(recording, start, end)
        topics = [topic.name for topic in recording.topics if topic.type in READABLE_TYPES]
        if others := [topic.name for topic in recording.topics if topic.name not in topics]:
            warn(f"Leaving out topics of types that the mapper does not read: {', '.join(others)}.")
        count = 0
        with BagWriter(output, overwrite) as bag, progress("Converting") as show:
            for raw in recording.messages(topics, first, last):
                if raw.data:
                    bag.write(raw)
                    count += 1
                show((raw.received - first) / (last - first))
            if not count:
                raise InputError(f"{source} has no sensor or navigation messages to convert; see `terrain-recon info`.")
    print(f"Wrote {count} messages to {output}")
