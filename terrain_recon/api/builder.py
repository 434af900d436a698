"""Builds a map from arrays in a program's own hands."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from terrain_recon.api.queries import Queries, warn
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.geometry.transform import Transform, is_rotation
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, ending_for
from terrain_recon.map.reader import MapReader
from terrain_recon.messages.decode import frame_name
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, Decoded, Picture, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.sensors.points.placement import LONGEST_SWEEP

_FRAME, _VEHICLE = "map", "base_link"
_POSE, _POINTS, _HEIGHTS, _COLORS = "poses", "points", "height maps", "colour maps"
_WAIT_FOR_POSES, _MOST_HELD = 10 * SECOND, 200


class MapBuilder(Queries):
    """Feeds poses and frames to the pipeline that the nodes use. Stamps are in seconds, in rising order.

    `settings` takes the keys of a parameter file. Scans need no poses.
    The map is complete after `close`, or the end of `with`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: Mapping[str, Any] | None = None,
        *,
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        self._inputs = Inputs(PoseInput("pose", _POSE))
        resolved = Settings().updated(settings or {})
        self._path, self._overwrite = Path(path), overwrite
        self._pipeline = Pipeline(resolved, self._inputs, self._path, overwrite=overwrite, resume=resume)
        self.settings = self._pipeline.settings.flat()
        self.vehicle = self._pipeline.settings.vehicle
        self._closed = False
        # The first scans wait here, until it shows whether poses come.
        self._held: list[Cloud] | None = [] if resolved.corrects_position else None
        self._may_begin_again = not (resume and len(self._pipeline.graph))
        if resolved.topics.pose.lower() == "none":
            self._may_begin_again = False
            self._release(PoseInput("none"))
        elif not self._may_begin_again and _was_made_with_poses(self._path):
            self._held = None

    @property
    def graph(self) -> TileGraph:  # type: ignore[override]
        if self._closed:
            raise InputError("This MapBuilder is closed; read its file with open_map.")
        if self._held:
            self._release(PoseInput("none"))
        return self._pipeline.graph

    @property
    def crs(self) -> str | None:  # type: ignore[override]
        return self._pipeline.crs

    def add_pose(self, stamp: float, position: ArrayLike, quaternion: ArrayLike = (0, 0, 0, 1)) -> None:
        """The vehicle in the map frame: a position and a quaternion x, y, z, w, or a 4 by 4 matrix alone."""
        if np.ndim(position) == 2:
            pose = _rigid(_shaped("A pose's matrix", position, float, (4, 4)))
            position, quaternion = pose.translation, pose.quaternion
        xyz, xyzw = _shaped("position", position, float, (3,)), _shaped("quaternion", quaternion, float, (4,))
        if self._inputs.pose.kind == "none":
            self._begin_again()
        self._release(self._inputs.pose)
        self._feed(_POSE, PoseReading(round(stamp * SECOND), _FRAME, _VEHICLE, xyz, xyzw))

    def add_points(
        self,
        stamp: float,
        points: ArrayLike,
        colors: ArrayLike | None = None,
        frame: str = _VEHICLE,
        *,
        times: ArrayLike | None = None,
    ) -> None:
        """A scan: (n, 3) metres, or (n, 4) with intensity; RGB for each point, and its seconds after the stamp.

        Any frame but the vehicle's needs a `mounts.<frame>` setting.
        """
        table = _shaped("points", points, np.float32, (None, 4 if np.shape(points)[1:] == (4,) else 3))
        rgb = None if colors is None else _shaped("colors", colors, np.uint8, (len(table), 3))
        offsets = None if times is None else _shaped("times", times, np.float32, (len(table),))
        if offsets is not None and not (np.abs(offsets) <= LONGEST_SWEEP).all():
            raise InputError(f"times must be seconds from the scan's stamp, within {LONGEST_SWEEP:g} s of it.")
        intensity = table[:, 3] if table.shape[1] == 4 else None
        self._use(clouds=(_POINTS,))
        cloud = Cloud(round(stamp * SECOND), frame_name(frame), table[:, :3], offsets, rgb, intensity)
        if self._held is None:
            self._feed(_POINTS, cloud)
            return
        self._held.append(cloud)
        if cloud.stamp - self._held[0].stamp > _WAIT_FOR_POSES or len(self._held) > _MOST_HELD:
            self._release(PoseInput("none"))

    def add_height_map(
        self, stamp: float, heights: ArrayLike, colors: ArrayLike | None = None, frame: str = _VEHICLE
    ) -> None:
        """Heights in metres, NaN for no data; row 0 is farthest ahead and column 0 farthest left."""
        metres = _shaped("heights", heights, np.float32, (None, None))
        rgb = None if colors is None else _shaped("colors", colors, np.uint8, (*metres.shape, 3))
        self._use(height_map=_HEIGHTS, color_map=None if rgb is None else _COLORS)
        self._feed(_HEIGHTS, Picture(round(stamp * SECOND), frame_name(frame), metres, "32FC1"))
        if rgb is not None:
            self._feed(_COLORS, Picture(round(stamp * SECOND), frame_name(frame), rgb, "rgb8"))

    def report(self) -> dict[str, Any]:
        """What `build --report` writes."""
        return self._pipeline.report()

    def close(self) -> None:
        """Fuse what still waits, and save."""
        self._end(Ending.FINISHED)

    def __enter__(self) -> "MapBuilder":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._end(ending_for(error))

    def _end(self, ending: Ending) -> None:
        try:
            if self._held:
                self._release(PoseInput("none"))
        finally:
            self._closed = True
            self._pipeline.close(ending)

    def _begin_again(self) -> None:
        """Poses came after all. The map must be in their frame, which nothing ties the earlier scans to."""
        if not self._may_begin_again:
            raise InputError("This map was begun without poses; add none, or write those scans to a new map.")
        self._pipeline.close(Ending.STOPPED)
        frames = self._pipeline.report()["frames"]
        if frames["fused"]:
            with MapLock(self._path) as lock:
                aside = lock.set_aside()
            warn(f"The first pose came late, so {self._path} begins again; the map of the scans before it is {aside}.")
        self._inputs = dataclasses.replace(self._inputs, pose=PoseInput("pose", _POSE))
        self._pipeline = Pipeline(self._pipeline.settings, self._inputs, self._path, overwrite=self._overwrite)
        self._pipeline.skip(_POINTS, "no_pose", frames["received"])

    def _feed(self, topic: str, message: PoseReading | Cloud | Picture) -> None:
        self._pipeline.feed(Decoded(topic, message, message.stamp))

    def _release(self, pose: PoseInput) -> None:
        held, self._held = self._held, None
        self._use(pose=pose)
        for cloud in held or ():
            self._feed(_POINTS, cloud)

    def _use(self, **topics: Any) -> None:
        inputs = dataclasses.replace(self._inputs, **topics)
        if inputs != self._inputs:
            self._pipeline.use_inputs(inputs)
            self._inputs = inputs


def _was_made_with_poses(path: Path) -> bool:
    with contextlib.closing(MapReader(path)) as reader:
        return bool((reader.meta.get("report") or {}).get("poses", {}).get("source") != "none")


def _rigid(matrix: Any) -> Transform:
    rotation = matrix[:3, :3]
    if not (is_rotation(rotation) and np.allclose(matrix[3], (0, 0, 0, 1))):
        raise InputError("A pose's matrix must hold a rotation and a translation, above a last row of 0, 0, 0, 1.")
    return Transform(rotation, matrix[:3, 3])


def _shaped(name: str, values: ArrayLike, kind: Any, shape: tuple[int | None, ...]) -> Any:
    array = np.array(values, kind, order="C")  # a copy, as the caller may reuse its own while the frame waits
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must have the shape {str(shape).replace('None', 'n')}, not {array.shape}.")
    return array
