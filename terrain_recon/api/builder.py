"""Builds a map from arrays in a program's own hands."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from terrain_recon.api.queries import Queries, warn
from terrain_recon.config.layers import layer_named
from terrain_recon.config.settings import Settings
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.errors import InputError
from terrain_recon.files.arguments import as_array, as_number, as_path
from terrain_recon.geometry.transform import Transform, is_rotation
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.lock import MapLock
from terrain_recon.map.map_file import Ending, ending_for
from terrain_recon.map.reader import MapReader
from terrain_recon.messages.decode import frame_name
from terrain_recon.messages.inputs import Inputs, LayerInput, PoseInput
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Decoded, Picture, PoseReading, Scalar
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.sensors.points.placement import LONGEST_SWEEP

_FRAME = "map"
_VEHICLE = "base_link"
# These stand in for the names of topics.
_POSE = "poses"
_POINTS = "points"
_HEIGHTS = "height maps"
_COLORS = "colour maps"
_WAIT_FOR_POSES = 10 * SECOND  # of stamps, before the scans are tracked alone
_MOST_HELD = 200  # scans that wait so
_LATEST_STAMP = 2**63 // SECOND  # s; the map stores nanoseconds in 64 bits


class _LayerNames(NamedTuple):
    """What stands in for the field and the topics that would feed a layer."""

    field: str
    topic: str
    info: str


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
        self._path = as_path("path", path)
        self._overwrite = overwrite
        if "vehicle.keep_out" in resolved.given:
            keep_out_zones(resolved.vehicle, None)  # An unreadable file is refused now.
        self._pipeline = Pipeline(resolved, self._inputs, self._path, overwrite=overwrite, resume=resume)
        self.settings = self._pipeline.settings.flat()
        self.vehicle = self._pipeline.settings.vehicle
        self._closed = False
        # The first scans, and what layers are given with them, wait here, until it shows whether poses come.
        self._held: list[Decoded] | None = [] if resolved.corrects_position else None
        self._may_begin_again = not (resume and len(self._pipeline.graph))
        if resolved.topics.pose.lower() == "none":
            self._may_begin_again = False
            self._release(PoseInput("none"))
        elif not self._may_begin_again and _was_made_with_poses(self._path):
            self._held = None

    @property
    def graph(self) -> TileGraph:  # type: ignore[override]
        self._check_open()
        if self._held:
            self._release(PoseInput("none"))
        return self._pipeline.graph

    @property
    def crs(self) -> str | None:  # type: ignore[override]
        return self._pipeline.crs

    def add_pose(self, stamp: float, position: ArrayLike, quaternion: ArrayLike = (0, 0, 0, 1)) -> None:
        """Add the vehicle's pose in the map: a position and a quaternion x, y, z, w, or a 4 by 4 matrix alone."""
        self._check_open()
        nanoseconds = _nanoseconds(stamp)
        if as_array("position", position, float).ndim == 2:
            pose = _rigid(as_array("A pose's matrix", position, float, (4, 4)))
            position = pose.translation
            quaternion = pose.quaternion
        xyz = as_array("position", position, float, (3,))
        xyzw = as_array("quaternion", quaternion, float, (4,))
        if self._inputs.pose.kind == "none":
            self._begin_again()
        self._release(self._inputs.pose)
        self._feed(_POSE, PoseReading(nanoseconds, _FRAME, _VEHICLE, xyz, xyzw))

    def add_points(
        self,
        stamp: float,
        points: ArrayLike,
        colors: ArrayLike | None = None,
        frame: str = _VEHICLE,
        *,
        times: ArrayLike | None = None,
        layers: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Add a scan of (n, 3) metres, or (n, 4) with intensity.

        `colors` holds RGB for each point, and `times` its seconds after the stamp. Any frame but the vehicle's needs
        a `mounts.<frame>` setting. `layers` gives a value or a class id for each point, by the name of the layer.
        """
        self._check_open()
        table = as_array("points", points, np.float32)
        if table.shape[1:] not in ((3,), (4,)):
            raise InputError(f"points must have the shape (n, 3) or (n, 4), not {table.shape}.")
        rgb = None if colors is None else _color_bytes(colors, (len(table), 3))
        offsets = None if times is None else as_array("times", times, np.float32, (len(table),))
        if offsets is not None and not (np.abs(offsets) <= LONGEST_SWEEP).all():
            raise InputError(f"times must be seconds from the scan's stamp, within {LONGEST_SWEEP:g} s of it.")
        intensity = table[:, 3] if table.shape[1] == 4 else None
        fields = {}
        for name, values in (layers or {}).items():
            fields[self._use_layer(name).field] = as_array(f"layers[{name!r}]", values, np.float32, (len(table),))
        cloud = Cloud(_nanoseconds(stamp), _frame_name(frame), table[:, :3], offsets, rgb, intensity, fields)
        self._use(clouds=(_POINTS,))
        self._feed_or_hold(_POINTS, cloud)

    def add_layer_image(
        self,
        stamp: float,
        layer: str,
        image: ArrayLike,
        intrinsics: ArrayLike,
        frame: str,
        distortion: ArrayLike = (),
    ) -> None:
        """Add a camera's image of values or class ids, with NaN for none. It may come a few seconds after its scans.

        `intrinsics` are fx, fy, cx and cy, and `distortion` has OpenCV's coefficients. `frame` is the camera's optical
        frame, which needs a `mounts.<frame>` setting.
        """
        self._check_open()
        nanoseconds = _nanoseconds(stamp)
        pixels = as_array("image", image, np.float32, (None, None))
        fx, fy, cx, cy = as_array("intrinsics", intrinsics, float, (4,))
        projection = np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0]])
        if not (np.isfinite(projection).all() and fx > 0 and fy > 0):
            raise InputError("intrinsics must be fx, fy, cx and cy in pixels, with positive focal lengths.")
        camera = Calibration.ideal(nanoseconds, _frame_name(frame), (pixels.shape[1], pixels.shape[0]), projection)
        camera = dataclasses.replace(camera, distortion=as_array("distortion", distortion, float, (None,)))
        source = self._use_layer(layer)
        self._feed_or_hold(source.info, camera)
        self._feed_or_hold(source.topic, Picture(nanoseconds, camera.frame, pixels, "32FC1"))

    def add_layer_value(self, stamp: float, layer: str, value: float, frame: str = _VEHICLE) -> None:
        """Add a single value or class id that was measured at the vehicle, or at a frame on it."""
        self._check_open()
        scalar = Scalar(_nanoseconds(stamp), _frame_name(frame), float(as_array("value", value, float, ())))
        self._feed_or_hold(self._use_layer(layer).topic, scalar)

    def add_height_map(
        self, stamp: float, heights: ArrayLike, colors: ArrayLike | None = None, frame: str = _VEHICLE
    ) -> None:
        """Add heights in metres, with NaN for no data. Row 0 is farthest ahead and column 0 farthest left."""
        self._check_open()
        nanoseconds = _nanoseconds(stamp)
        frame = _frame_name(frame)
        metres = as_array("heights", heights, np.float32, (None, None))
        rgb = None if colors is None else _color_bytes(colors, (*metres.shape, 3))
        self._use(height_map=_HEIGHTS, color_map=None if rgb is None else _COLORS)
        self._feed(_HEIGHTS, Picture(nanoseconds, frame, metres, "32FC1"))
        if rgb is not None:
            self._feed(_COLORS, Picture(nanoseconds, frame, rgb, "rgb8"))

    def report(self) -> dict[str, Any]:
        """Return what `build --report` writes."""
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

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This MapBuilder is closed; read its file with open_map, or add to it with resume=True.")

    def _begin_again(self) -> None:
        """Start a new map because poses came after all. Nothing ties the earlier scans to the poses' frame."""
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

    def _use_layer(self, name: str) -> _LayerNames:
        """Make one of the settings' layers an input, and return the names under which it is fed."""
        if (layer := layer_named(self.vehicle.layers, name)) is None:
            raise InputError(f"There is no layer {name!r}; add the setting layers.{name}.kind, as value or class.")
        names = _LayerNames((layer.field or name).lower(), f"the layer {name}", f"{name}'s camera")
        source = LayerInput(name, *names)
        if source not in self._inputs.layers:
            self._use(layers=(*self._inputs.layers, source))
        return names

    def _feed_or_hold(self, topic: str, message: Cloud | Picture | Calibration | Scalar) -> None:
        """Feed a message, or hold it back while it is not known whether poses will come."""
        if self._held is None:
            self._feed(topic, message)
            return
        self._held.append(Decoded(topic, message, message.stamp))
        scans = [held for held in self._held if held.topic == _POINTS]
        if scans and (message.stamp - scans[0].received > _WAIT_FOR_POSES or len(scans) > _MOST_HELD):
            self._release(PoseInput("none"))

    def _feed(self, topic: str, message: PoseReading | Cloud | Picture | Calibration | Scalar) -> None:
        self._pipeline.feed(Decoded(topic, message, message.stamp))

    def _release(self, pose: PoseInput) -> None:
        """Feed the scans that waited, now that the source of poses is known."""
        held = self._held
        self._held = None
        self._use(pose=pose)
        for message in held or ():
            self._pipeline.feed(message)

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


def _nanoseconds(stamp: float) -> int:
    seconds = as_number("A stamp", stamp)
    if abs(seconds) >= _LATEST_STAMP:
        raise InputError(f"The stamp {seconds:.6g} is no time in seconds; convert it from milli- or nanoseconds.")
    return round(seconds * SECOND)


def _frame_name(frame: object) -> str:
    if not isinstance(frame, str):
        raise InputError(f"frame must be a frame's name, not {frame!r}.")
    return frame_name(frame)


def _color_bytes(colors: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return colours as bytes. Floats of which none is over 1 are shares of full brightness, as Open3D has them."""
    if isinstance(colors, np.ndarray) and colors.dtype == np.uint8:
        return as_array("colors", colors, np.uint8, shape)
    values = np.nan_to_num(as_array("colors", colors, np.float32, shape), nan=0.0)
    if np.asarray(colors).dtype.kind == "f" and values.max(initial=0) <= 1:
        values *= 255
    if values.min(initial=0) < 0 or values.max(initial=0) >= 256:
        raise InputError("colors must be RGB from 0 to 255, or floats from 0 to 1.")
    return np.minimum(values.round(), 255).astype(np.uint8)
