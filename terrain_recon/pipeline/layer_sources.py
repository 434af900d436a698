"""Turns the sources of the user's layers into measurements for fusion. No frame ever waits for one."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.layers import MAX_CLASS_ID
from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.inputs import Inputs, LayerInput
from terrain_recon.messages.types import SECOND, Calibration, Cloud, Incoming, Picture, RawMessage, Scalar
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.navigation.sample import Unplaced
from terrain_recon.sensors.cameras.lens import lens_of, optical_offset
from terrain_recon.sensors.cameras.rectify import is_rectified
from terrain_recon.sensors.frames import Drop, Frame, PointFrame
from terrain_recon.sensors.layer_readings import LONGEST_DELAY, SAME_MOMENT, ImageReading, ProbeReading, Reading

_MOST_WAITING_IMAGES = 32  # of each layer
_MOST_WAITING_NUMBERS = 4096
_IMAGE_PERIOD = 3 * SECOND // 20  # An image this soon after the last one that was used adds little, and is passed over.
_SAME_CLOCK = SECOND  # A frame that arrives this soon after its stamp was stamped by the clock of arrival.
_PATIENCE = 50  # Frames after which a layer that has had no data is reported.


class LayerSources:
    """Holds the layers' messages until a frame has passed their stamps, and hands them to that frame."""

    def __init__(self, settings: Settings, warn: Callable[[str, str], None]) -> None:
        """`warn` takes a kind of warning and its text."""
        self._layers = {layer.name: layer for layer in settings.layers}
        self._channels = {layer.name: ExtraChannel(layer.name, layer.kind) for layer in settings.layers}
        self._time_offset = round(settings.pose.time_offset * SECOND)
        self._warn = warn
        self._inputs: Inputs | None = None
        self._sources: tuple[LayerInput, ...] = ()
        self._waiting: dict[str, deque[tuple[int, Incoming]]] = {}  # Stamps and messages, by layer.
        self._calibrations: dict[str | None, Calibration] = {}
        self._arrival_offset: int | None = None  # From the clock of arrival to that of the poses.
        self._last_images: dict[str, int] = {}  # The stamp of each layer's last image that was used.
        self._frames = 0
        self._last_stamp = 0  # Of a frame.
        self._used = dict.fromkeys(self._layers, 0)  # How many messages have fed each layer.
        self._faults: dict[str, str] = {}  # Why each layer's last message was not used.
        self._lacking: set[tuple[str, str]] = set()  # Each layer and cloud topic whose field was missing.
        self._error: str | None = None  # The one that `check` has yet to raise.
        self.errors: dict[str, str] = {}  # Why a layer cannot be made, by its name.

    def use_inputs(self, inputs: Inputs, calibrations: dict[str | None, Calibration]) -> None:
        """Go on with these inputs. The caller keeps `calibrations` up to date."""
        self._inputs = inputs
        self._sources = inputs.layers
        self._calibrations = calibrations

    def note_frame(self, stamp: int, received: int) -> None:
        """Learn from a frame how to stamp the messages that have no header."""
        self._arrival_offset = 0 if abs(stamp - received) < _SAME_CLOCK else stamp - received

    def add(self, raw: Incoming) -> None:
        """Queue a message for each layer that it belongs to."""
        for source in self._sources:
            if source.topic != raw.topic:
                continue
            if stamp := peek_stamp(raw):
                stamp += self._time_offset
            elif isinstance(raw, RawMessage) and self._arrival_offset is not None:
                stamp = raw.received + self._arrival_offset
            elif stamp is None:
                continue
            is_number = isinstance(raw, RawMessage) and raw.type in ros_types.SCALAR_FIELDS
            is_number = is_number or isinstance(getattr(raw, "message", None), Scalar)
            room = _MOST_WAITING_NUMBERS if is_number else _MOST_WAITING_IMAGES
            self._waiting.setdefault(source.name, deque(maxlen=room)).append((stamp, raw))

    def attach(self, frame: Frame, navigator: Navigator) -> None:
        """Give a frame the values of its own points, and the images and numbers that were measured up to its stamp."""
        if not self._sources:
            return
        self._frames += 1
        self._last_stamp = frame.stamp
        if isinstance(frame.content, PointFrame) and self._inputs and frame.topic in self._inputs.clouds:
            frame.point_values = dict(self._fields_of(frame.content.cloud, frame.topic, self._inputs.clouds))
        frame.readings = self._take(frame.stamp, navigator)
        frame.size += sum(reading.pixels.nbytes for reading in frame.readings if isinstance(reading, ImageReading))
        if self._frames == _PATIENCE:
            self._warn_of_empty_layers()

    def finish(self, navigator: Navigator) -> tuple[Reading, ...]:
        """Return the readings that came after the last frame, because the input has ended."""
        readings = self._take(self._last_stamp + SAME_MOMENT, navigator) if self._frames else ()
        self._warn_of_empty_layers()
        return readings

    def _take(self, stamp: int, navigator: Navigator) -> tuple[Reading, ...]:
        """Remove and return what was measured up to a stamp. Of a layer's images, only the newest is used."""
        readings: list[Reading] = []
        for source in self._sources:
            waiting = self._waiting.get(source.name, deque())
            due = sorted((item for item in waiting if item[0] <= stamp), key=lambda item: -item[0])
            later = [item for item in waiting if item[0] > stamp]
            waiting.clear()
            waiting.extend(later)
            if later:
                self._faults.setdefault(source.name, f"The stamps of {source.topic} lie ahead of the scans' stamps.")
            for measured, raw in due:
                if (delay := self._last_stamp - measured) > LONGEST_DELAY:
                    late = f"{source.topic} is stamped {delay / SECOND:.1f} s before the scans"
                    self._skip(source, f"{late}, and the limit is {LONGEST_DELAY / SECOND:g} s.")
                    break
                if abs(measured - self._last_images.get(source.name, math.inf)) < _IMAGE_PERIOD:
                    break
                if reading := self._reading(source, measured, raw, navigator):
                    readings.append(reading)
                    self._used[source.name] += 1
                    if isinstance(reading, ImageReading):
                        self._last_images[source.name] = measured
                        break
        return tuple(readings)

    def check(self) -> None:
        """Raise InputError if a layer's source has turned out to be unusable since the last call."""
        error = self._error
        self._error = None
        if error:
            raise InputError(error)

    def _warn_of_empty_layers(self) -> None:
        for name, text in self._empty_layers():
            if name not in self.errors:
                self._warn(f"empty layer {name}", text)

    def explanation(self) -> str:
        """Return why layers have had no data, once enough frames have passed to expect some."""
        return " ".join(text for _, text in self._empty_layers()) if self._frames >= _PATIENCE else ""

    def report(self) -> dict[str, Any]:
        """Return how many scans, images or numbers have fed each layer, as a part of the run's report."""
        return {"layers": {source.name: self._used[source.name] for source in self._sources}} if self._sources else {}

    def _empty_layers(self) -> Iterator[tuple[str, str]]:
        for name in (source.name for source in self._sources if self._frames and not self._used[source.name]):
            why = self._faults.get(name) or f"Nothing has come on {self._layers[name].topic or 'its source'}."
            yield name, f"The layer {name} has had no data. {why}"

    def _fields_of(self, cloud: Cloud, topic: str, topics: tuple[str, ...]) -> Iterator[tuple[ExtraChannel, Any]]:
        """Yield each layer's values at the cloud's points. Of several lidars, one that has the field is enough."""
        for source in self._sources:
            if not source.field or not len(cloud.points):
                continue
            if (values := cloud.fields.get(source.field.lower())) is not None:
                self._used[source.name] += 1
                yield self._channels[source.name], self._checked(source, values)
            elif self._layers[source.name].field:  # A program that passes the values itself may leave some scans out.
                self._lacking.add((source.name, topic))
                if all((source.name, other) in self._lacking for other in topics):
                    names = ", ".join(list(cloud.fields)[:24])
                    cure = f"set layers.{source.name}.field to one of {names}"
                    self._refuse(source, f"The cloud on {topic} has no field {source.field!r}; {cure}.")

    def _reading(self, source: LayerInput, stamp: int, raw: Incoming, navigator: Navigator) -> Reading | None:
        """Decode a message, and find where its sensor sits on the vehicle."""
        channel = self._channels[source.name]
        try:
            message = decode(raw)
        except BadMessageError as error:
            say = self._refuse if error.reason == "bad_encoding" else self._skip
            say(source, f"A message on {source.topic} cannot be read: {error}.")
            return None
        if isinstance(message, Scalar):
            mount = _mount(navigator, message.frame, stamp) if message.frame else None
            offset = mount.translation if isinstance(mount, Transform) else np.zeros(3)
            value = float(self._checked(source, np.array([message.value]))[0])
            return ProbeReading(channel, stamp, offset, self._layers[source.name].radius, value)
        if not isinstance(message, Picture):
            return None
        is_lossy = channel.kind == "class" and isinstance(raw, RawMessage) and _is_jpeg(raw)
        if message.pixels.ndim != 2 or is_lossy:
            wanted = "class ids, such as mono8 or mono16" if channel.kind == "class" else "numbers, such as 32FC1"
            found = "JPEGs, which blend ids" if is_lossy else "colour images"
            self._refuse(source, f"{source.topic} holds {found}; publish one channel of {wanted}, raw or as PNG.")
            return None
        if (calibration := self._calibrations.get(source.info)) is None:
            self._skip(source, f"{source.topic} has no CameraInfo yet; check layers.{source.name}.camera_info.")
            return None
        lens = lens_of(calibration, message, is_rectified(raw.topic))
        if isinstance(lens, Drop):
            self._refuse(source, f"{source.topic} cannot be used. {lens.hint}")
            return None
        mount = _mount(navigator, message.frame or calibration.frame, stamp)
        if isinstance(mount, Unplaced):
            self._skip(source, mount.hint)
            return None
        pixels = message.pixels if message.pixels.dtype.kind == "u" else self._checked(source, message.pixels)
        return ImageReading(channel, stamp, mount @ optical_offset(calibration), lens, pixels)

    def _checked(self, source: LayerInput, values: NDArray[Any]) -> NDArray[np.float32]:
        """Return the values as floats, with NaN where they are not finite or, for classes, are no ids."""
        with np.errstate(all="ignore"):
            numbers = values.astype(np.float32)
        if self._channels[source.name].kind != "class":
            numbers[np.isinf(numbers)] = np.nan
        elif not np.can_cast(values.dtype, np.uint16):
            is_wrong = numbers > MAX_CLASS_ID
            if values.dtype.kind == "f":
                is_wrong |= numbers > np.floor(numbers)
            if is_wrong.any():
                wrong = f"{source.field or source.topic} holds {numbers[is_wrong][0]:g}"
                self._skip(source, f"{wrong}, but a class id is a whole number from 0 to {MAX_CLASS_ID}.")
            numbers[is_wrong | (numbers < 0)] = np.nan
        return numbers

    def _skip(self, source: LayerInput, why: str) -> None:
        self._faults[source.name] = why
        self._warn(f"layer {source.name}", f"The layer {source.name} leaves out some data. {why}")

    def _refuse(self, source: LayerInput, why: str) -> None:
        """Note a fault of the set-up as an error. After usable data it is only a warning, so that no drive is lost."""
        if self._used[source.name]:
            self._skip(source, why)
        else:
            self._faults[source.name] = why
            self._error = f"The layer {source.name} cannot be made. {why}"
            self.errors[source.name] = self._error


def _mount(navigator: Navigator, frame: str, stamp: int) -> Transform | Unplaced:
    """Return the pose of a frame on the vehicle."""
    found = navigator.locate(frame, stamp, force=True)
    return found if isinstance(found, Unplaced) else found.body.inverse() @ found.sensor


def _is_jpeg(raw: RawMessage) -> bool:
    if raw.type != ros_types.COMPRESSED_IMAGE:
        return False
    return bytes(ros_types.typestore().deserialize_cdr(memoryview(raw.data), raw.type).data[:2]) == b"\xff\xd8"
