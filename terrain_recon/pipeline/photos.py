"""A recording's photos, placed where the finished map has the vehicle."""

import dataclasses
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import Album, PhotoStore
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.terrain_map import StoredMap
from terrain_recon.mapping.photographing import keep_photo
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.report import Warn
from terrain_recon.pipeline.synchronizer import Synchronizer
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import PointFrame, PosedFrame
from terrain_recon.sensors.points.scan import ScanPreprocessor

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
    """Yield the recording's views in the map frame, from the share `start` of the map's frames on.

    The recording is read with the map's settings. Raises InputError if it has no view of the map.
    """
    for _, _, views in _placed_views(terrain, path, warn, progress, start):
        yield from views[: 1 if one_camera else None]


def recorded_album(terrain: StoredMap, path: Path, warn: Warn) -> Album:
    """Return the photos that a map would hold, for one that was built without. They wait in a scratch file."""
    settings = Settings().updated(terrain.settings)
    preprocessor = ScanPreprocessor(settings.vehicle.footprint, settings.resolution)
    scratch = sqlite3.connect("", check_same_thread=False)  # SQLite deletes a database that has no name.
    scratch.execute("CREATE TABLE records (name TEXT PRIMARY KEY, data BLOB)")
    records = Blobs()
    records.load = lambda name: scratch.execute("SELECT data FROM records WHERE name = ?", (name,)).fetchone()[0]
    weakref.finalize(records, scratch.close)
    photos = PhotoStore(records, Keyframes())
    for placed, correction, views in _placed_views(terrain, path, warn, lambda share: None, 0.0):
        if isinstance(placed.frame.content, PointFrame) and any(photos.is_due(view.pose) for view in views):
            sweep = placed.sweep and {time: correction @ pose for time, pose in placed.sweep.items()}
            posed = PosedFrame(placed.frame, correction @ placed.sensor, correction @ placed.body, sweep)
            scan = preprocessor.begin(placed.frame.content, posed).finish()
            for view in views:
                keep_photo(photos, view, scan)
            scratch.executemany("INSERT OR REPLACE INTO records VALUES (?, ?)", records.unsaved.items())
            records.unsaved = {}
    return photos.album()


def _placed_views(
    terrain: StoredMap, path: Path, warn: Warn, progress: Callable[[float], None], start: float
) -> Iterator[tuple[PosedFrame, Transform, list[View]]]:
    """Yield each of the map's frames with the transform from its poses to the map, and its views in the map frame."""
    rows = terrain.trajectory()
    rows = rows[np.argsort(rows[:, 0])][round(start * (len(rows) - 1)) :]
    found = False
    first = rows[0, 0] if len(rows) else 0.0
    without_layers = {key: value for key, value in terrain.settings.items() if not key.startswith("layers.")}
    settings = Settings().updated(without_layers | {"photos.keep": True})
    for placed, synchronizer in _frames(path, settings, first, warn):
        seconds = placed.frame.stamp / SECOND
        index = int(np.searchsorted(rows[:, 0], seconds - _SAME_STAMP))
        if index < len(rows) and rows[index, 0] < seconds + _SAME_STAMP:
            progress(index / len(rows))
            correction = Transform.from_quaternion(rows[index, 1:4], rows[index, 4:]) @ placed.body.inverse()
            if views := synchronizer.views_for(placed.frame):
                found = True
                yield placed, correction, [dataclasses.replace(view, pose=correction @ view.pose) for view in views]
    if not found:
        cure = ", or lower --at" if start else ""
        raise InputError(f"No photo of {path} belongs to a frame of the map; {_CURE}{cure}.")


def _frames(path: Path, settings: Settings, first: float, warn: Warn) -> Iterator[tuple[PosedFrame, Synchronizer]]:
    with open_recording(path, warn, settings) as recording:
        try:
            inputs = select_inputs(recording.topics, settings)
        except InputError as error:  # its cure would be a setting, and those are the map's
            raise InputError(f"{path} does not have the map's topics; {_CURE}.") from error
        if not (inputs.camera or inputs.stereo):
            raise InputError(f"{path} has no camera with a CameraInfo that colours its scans; leave out --photos.")
        synchronizer = Synchronizer(settings, warn)
        synchronizer.use_inputs(inputs)
        is_on_our_clock = recording.start <= first * SECOND <= recording.end
        begin = max(first - recording.start / SECOND - _RUN_UP, 0.0) if is_on_our_clock else 0.0
        for message in play(recording, inputs, begin):
            yield from ((placed, synchronizer) for placed in synchronizer.feed(message))
        yield from ((placed, synchronizer) for placed in synchronizer.finish())
