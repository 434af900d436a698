"""A recording's photos, placed where the finished map has the vehicle."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.report import Warn
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import PosedFrame

_RUN_UP = 3.0  # s that are read before the first photo, for its poses
_SAME_STAMP = 0.002  # s
_CURE = "name the recording that it was built from"


def recorded_views(
    terrain: StoredMap,
    path: Path,
    warn: Warn,
    progress: Callable[[float], None],
    start: float = 0.0,
    one_camera: bool = False,
) -> Iterator[View]:
    """From the share `start` of the map's frames on, read with the map's settings. Raises InputError if none."""
    rows = terrain.trajectory()
    rows = rows[np.argsort(rows[:, 0])][round(start * (len(rows) - 1)) :]
    found = False
    first = rows[0, 0] if len(rows) else 0.0
    for placed, synchronizer in _frames(path, Settings().updated(terrain.settings), first, warn):
        seconds = placed.frame.stamp / SECOND
        index = int(np.searchsorted(rows[:, 0], seconds - _SAME_STAMP))
        if index < len(rows) and rows[index, 0] < seconds + _SAME_STAMP:
            progress(index / len(rows))
            correction = Transform.from_quaternion(rows[index, 1:4], rows[index, 4:]) @ placed.body.inverse()
            for view in synchronizer.views_for(placed.frame)[: 1 if one_camera else None]:
                found = True
                yield dataclasses.replace(view, pose=correction @ view.pose)
    if not found:
        cure = ", or lower --at" if start else ""
        raise InputError(f"No photo of {path} belongs to a frame of the map; {_CURE}{cure}.")


def _frames(path: Path, settings: Settings, first: float, warn: Warn) -> Iterator[tuple[PosedFrame, Synchronizer]]:
    with open_recording(path, warn, settings) as recording:
        try:
            inputs = select_inputs(recording.topics, settings)
        except InputError as error:  # its cure would be a setting, and those are the map's
            raise InputError(f"{path} does not have the map's topics; {_CURE}.") from error
        if inputs.stereo and not inputs.camera:
            inputs = dataclasses.replace(inputs, camera=inputs.stereo[0])
        if not inputs.camera:
            raise InputError(f"{path} has no camera with a CameraInfo that colours its scans; leave out --photos.")
        synchronizer = Synchronizer(settings, warn)
        synchronizer.use_inputs(inputs)
        is_on_our_clock = recording.start <= first * SECOND <= recording.end
        begin = max(first - recording.start / SECOND - _RUN_UP, 0.0) if is_on_our_clock else 0.0
        for message in play(recording, inputs, begin):
            yield from ((placed, synchronizer) for placed in synchronizer.feed(message))
        yield from ((placed, synchronizer) for placed in synchronizer.finish())
