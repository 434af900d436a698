"""Builds a map from arrays in a program's own hands."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages.decode import frame_name
from terrain_recon.messages.inputs import Inputs, PoseInput
from terrain_recon.messages.types import SECOND, Cloud, Decoded, Picture, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline

_FRAME, _VEHICLE = "map", "base_link"
_POSE, _POINTS, _HEIGHTS, _COLORS = "poses", "points", "height maps", "colour maps"


class MapBuilder:
    """Feeds poses and frames to the pipeline that the nodes use. Stamps are in seconds, in rising order.

    `settings` takes the keys of a parameter file. The map is complete after `close`, or the end of `with`.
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
        self._pipeline = Pipeline(resolved, self._inputs, Path(path), overwrite=overwrite, resume=resume)

    def add_pose(self, stamp: float, position: ArrayLike, quaternion: ArrayLike = (0, 0, 0, 1)) -> None:
        """The vehicle in the map frame. The quaternion is x, y, z, w."""
        xyz, xyzw = _shaped("position", position, float, (3,)), _shaped("quaternion", quaternion, float, (4,))
        self._feed(_POSE, PoseReading(round(stamp * SECOND), _FRAME, _VEHICLE, xyz, xyzw))

    def add_points(
        self, stamp: float, points: ArrayLike, colors: ArrayLike | None = None, frame: str = _VEHICLE
    ) -> None:
        """A scan: (n, 3) metres, and RGB for each. Any frame but the vehicle's needs a `mounts.<frame>` setting."""
        xyz = _shaped("points", points, np.float32, (None, 3))
        rgb = None if colors is None else _shaped("colors", colors, np.uint8, xyz.shape)
        self._use(clouds=(_POINTS,))
        self._feed(_POINTS, Cloud(round(stamp * SECOND), frame_name(frame), xyz, colors=rgb))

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
        self._pipeline.close()

    def __enter__(self) -> "MapBuilder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _feed(self, topic: str, message: PoseReading | Cloud | Picture) -> None:
        self._pipeline.feed(Decoded(topic, message, message.stamp))

    def _use(self, **topics: Any) -> None:
        inputs = dataclasses.replace(self._inputs, **topics)
        if inputs != self._inputs:
            self._pipeline.use_inputs(inputs)
            self._inputs = inputs


def _shaped(name: str, values: ArrayLike, kind: Any, shape: tuple[int | None, ...]) -> Any:
    array = np.array(values, kind, order="C")  # a copy, as the caller may reuse its own while the frame waits
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must have the shape {str(shape).replace('None', 'n')}, not {array.shape}.")
    return array
