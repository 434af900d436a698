"""Turns sensor messages into frames: decoded, paired with their partners, or dropped for a reason."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode, peek_stamp
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Calibration, Cloud, Picture, RawMessage
from terrain_recon.pipeline.report import Tally
from terrain_recon.sensors.cameras.depth import depth_frame
from terrain_recon.sensors.cameras.stereo import stereo_frame
from terrain_recon.sensors.frames import Drop, HeightFrame, PointFrame, RangeModel
from terrain_recon.sensors.height_maps.checks import form_fault
from terrain_recon.sensors.pairing import Half, Pairer, Pairing

_STEREO_TOLERANCE = 0.02  # s
_KEEP_UNPAIRED = " Set height_map.keep_unpaired to fuse such heights without colour."


@dataclass(frozen=True)
class Arrival:
    """A frame that has yet to be placed."""

    topic: str
    stamp: int  # as its message has it
    frame_id: str
    # Called last, as a CameraInfo may come after the first image, and matching is wasted on a frame with no pose.
    make: Callable[[], PointFrame | HeightFrame | Drop]
    size: int  # bytes that it holds on to
    seconds: float  # spent on it so far


class FrameAssembler:
    def __init__(self, settings: Settings, tally: Tally) -> None:
        self.calibrations: dict[str | None, Calibration] = {}
        self._settings, self._tally = settings, tally
        self._height_pairs = Pairer(settings.height_map.pair_tolerance)
        self._stereo_pairs = Pairer(_STEREO_TOLERANCE)
        self._counted_already = 0  # frames whose first image was skipped, and whose second may still come

    def add(self, raw: RawMessage, inputs: Inputs) -> list[Arrival]:
        topic = raw.topic
        if topic in inputs.calibration_topics:
            self._add_calibration(raw)
            return []
        if topic == inputs.height_map and not inputs.color_map:
            return self._height_frames([Pairing(_half(raw), None)], inputs)
        if topic in (inputs.height_map, inputs.color_map):
            return self._height_frames(self._pair(self._height_pairs, int(topic == inputs.color_map), raw), inputs)
        if inputs.stereo and topic in (images := [camera.image for camera in inputs.stereo]):
            return self._stereo_frames(self._pair(self._stereo_pairs, images.index(topic), raw), inputs)
        return self._single_frame(raw, inputs) if topic in inputs.frame_topics else []

    def note_skipped(self, frames: int) -> None:
        self._counted_already += frames

    def flush(self, inputs: Inputs) -> list[Arrival]:
        heights = self._height_frames(self._height_pairs.flush(), inputs)
        return heights + self._stereo_frames(self._stereo_pairs.flush(), inputs)

    def _add_calibration(self, raw: RawMessage) -> None:
        try:
            if isinstance(calibration := decode(raw), Calibration):
                self.calibrations[raw.topic] = calibration
        except BadMessageError as error:
            self._tally.warn("calibration", str(error))

    def _single_frame(self, raw: RawMessage, inputs: Inputs) -> list[Arrival]:
        began = time.perf_counter()
        try:
            message = decode(raw)
        except BadMessageError as error:
            return self._dropped(Drop(error.reason, str(error)))
        make: Callable[[], PointFrame | Drop]
        info = next((depth.info for depth in inputs.depths if depth.image == raw.topic), None)
        if isinstance(message, Cloud):
            laser = self._settings.laser
            model = RangeModel(laser.min_range, laser.max_range, laser.range_noise, 0.0)
            frame = PointFrame(message, model, planar=raw.topic in inputs.scans)
            make = lambda: frame  # noqa: E731
        elif isinstance(message, Picture):
            picture = message
            make = lambda: depth_frame(picture, self.calibrations.get(info), self._settings.depth)  # noqa: E731
        else:
            return self._dropped(Drop("bad_message", f"{raw.topic} is a {raw.type}, which holds no terrain."))
        size = max(len(raw.data), message.pixels.nbytes if isinstance(message, Picture) else 0)
        return [Arrival(raw.topic, message.stamp, message.frame, make, size, time.perf_counter() - began)]

    def _pair(self, pairer: Pairer, stream: int, raw: RawMessage) -> list[Pairing]:
        half = _half(raw)
        if half is None:  # its partner will be counted as unpaired
            self._tally.warn("bad_message", f"A message on {raw.topic} is too damaged to read even its stamp.")
            return []
        return pairer.add(stream, half)

    def _height_frames(self, pairings: list[Pairing], inputs: Inputs) -> list[Arrival]:
        return [arrival for pairing in pairings for arrival in self._height_frame(pairing, inputs)]

    def _height_frame(self, pairing: Pairing, inputs: Inputs) -> list[Arrival]:
        height, color = pairing.first, pairing.second
        if height is None:
            hint = f"A colour map came with no height map; check that {inputs.height_map} loses no messages."
            unreadable = Drop("bad_message", f"A message on {inputs.height_map} is too damaged to read.")
            return self._first_missing(Drop("missing_height", hint) if color else unreadable)
        if isinstance(height.content, Drop):
            return self._dropped(height.content)
        if inputs.color_map and (color is None or pairing.mistimed):
            if not self._settings.height_map.keep_unpaired:
                return self._dropped(_unpaired(height, color, inputs.color_map))
            color = None
        colors = color.content if color else None
        if isinstance(colors, Drop):
            return self._dropped(colors)
        frame = HeightFrame(height.content, colors)
        if fault := form_fault(frame):
            return self._dropped(fault)
        size = frame.height.pixels.nbytes + (colors.pixels.nbytes if colors else 0)
        seconds = height.seconds + (color.seconds if color else 0.0)
        return [Arrival(inputs.height_map or "", height.stamp, frame.height.frame, lambda: frame, size, seconds)]

    def _stereo_frames(self, pairings: list[Pairing], inputs: Inputs) -> list[Arrival]:
        return [arrival for pairing in pairings for arrival in self._stereo_frame(pairing, inputs)]

    def _stereo_frame(self, pairing: Pairing, inputs: Inputs) -> list[Arrival]:
        if inputs.stereo is None:
            return []
        left_topics, right_topics = inputs.stereo
        check = f"check that {left_topics.image} and {right_topics.image} share their stamps and lose no messages."
        if pairing.first is None:
            return self._first_missing(Drop("missing_left", f"A right image came alone; {check}"))
        if pairing.second is None or pairing.mistimed:
            reason = "stamp_mismatch" if pairing.mistimed else "missing_right"
            return self._dropped(Drop(reason, f"A left image has no partner; {check}"))
        left, right = pairing.first.content, pairing.second.content
        if isinstance(left, Drop):
            return self._dropped(left)
        if isinstance(right, Drop):
            return self._dropped(right)

        def make() -> PointFrame | Drop:
            calibrations = self.calibrations.get(left_topics.info), self.calibrations.get(right_topics.info)
            return stereo_frame(left, right, calibrations, self._settings.stereo)

        size, seconds = left.pixels.nbytes + right.pixels.nbytes, pairing.first.seconds + pairing.second.seconds
        return [Arrival(left_topics.image, left.stamp, left.frame, make, size, seconds)]

    def _first_missing(self, drop: Drop) -> list[Arrival]:
        if not self._counted_already:
            return self._dropped(drop)
        self._counted_already -= 1
        return []

    def _dropped(self, drop: Drop) -> list[Arrival]:
        self._tally.count(drop)
        return []


def _half(raw: RawMessage) -> Half | None:
    began = time.perf_counter()
    try:
        picture = decode(raw)
    except BadMessageError as error:
        stamp = peek_stamp(raw) if error.stamp is None else error.stamp
        return None if stamp is None else Half(stamp, Drop(error.reason, str(error)))
    if not isinstance(picture, Picture):
        return None
    return Half(picture.stamp, picture, time.perf_counter() - began)


def _unpaired(height: Half, color: Half | None, color_topic: str) -> Drop:
    if color is None:
        hint = f"A height map came with no colour map; check that {color_topic} loses no messages."
        return Drop("missing_color", hint + _KEEP_UNPAIRED)
    apart = f"A height map and its colour map are stamped {abs(height.stamp - color.stamp) / 1e6:.0f} ms apart"
    return Drop("stamp_mismatch", f"{apart}; give both one stamp, or raise height_map.pair_tolerance.{_KEEP_UNPAIRED}")
