"""Turns sensor messages into frames: decoded, paired with their partners, or dropped for a reason."""

import dataclasses
import functools
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode, peek_stamp, size_of
from terrain_recon.messages.inputs import CameraTopics, Inputs
from terrain_recon.messages.types import Calibration, Cloud, Incoming, Picture
from terrain_recon.pipeline.placing import span_of
from terrain_recon.pipeline.report import Tally
from terrain_recon.sensors.cameras.depth import depth_frame, is_in_units
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.cameras.rectify import is_rectified, rectified
from terrain_recon.sensors.cameras.stereo_rig import StereoRig
from terrain_recon.sensors.frames import Drop, Frame, HeightFrame, PointFrame, RangeModel
from terrain_recon.sensors.height_maps.checks import form_fault
from terrain_recon.sensors.intensity import IntensityScale
from terrain_recon.sensors.pairing import STEREO_TOLERANCE, Half, Pairer, Pairing
from terrain_recon.sensors.points.azimuth_times import timed_by_azimuth

_KEEP_UNPAIRED = " Set height_map.keep_unpaired to fuse such heights without colour."


@dataclass
class CameraFrame:
    """A depth image or a stereo pair. Its points are made last: its CameraInfo may be late, or its pose missing."""

    topic: str
    stamp: int
    frame_id: str
    make: Callable[[], PointFrame | Drop]
    size: int  # bytes that it holds on to
    seconds: float  # spent on it so far


Arrival = Frame | CameraFrame


class FrameAssembler:
    """Decodes scans and depth images, and pairs height maps with colour maps and left images with right ones."""

    def __init__(self, settings: Settings, tally: Tally, report: Callable[[str, str], None]) -> None:
        """`report` takes the cause and the description of a fault in the set-up."""
        self.calibrations: dict[str | None, Calibration] = {}
        self._settings = settings
        self._tally = tally
        self._intensity: dict[str, IntensityScale] = defaultdict(IntensityScale)
        self._height_pairs = Pairer(settings.height_map.pair_tolerance)
        self._stereo_pairs = Pairer(STEREO_TOLERANCE)
        self._stereo_rig: StereoRig | None = None
        self._laser_rigs: dict[tuple[str, str], StereoRig] = {}  # of the pairs beside a lidar
        self._report = report
        self.counted_already = 0  # frames whose first image was skipped, and whose second may still come

    def add(self, raw: Incoming, inputs: Inputs) -> list[Arrival | Drop]:
        """Return the frames that this message completes, and the reasons for those that it shows to be lost."""
        topic = raw.topic
        stereo = [camera.image for camera in inputs.stereo or ()]
        if topic in inputs.calibration_topics:
            self._add_calibration(raw)
        elif topic == inputs.height_map and not inputs.color_map:
            return self._paired_frames([Pairing(_half(raw), None)], [], inputs)
        elif topic in (inputs.height_map, inputs.color_map):
            stream = 1 if topic == inputs.color_map else 0
            return self._paired_frames(self._pair(self._height_pairs, stream, raw), [], inputs)
        elif topic in stereo:
            return self._paired_frames([], self._pair(self._stereo_pairs, stereo.index(topic), raw), inputs)
        return [self._single_frame(raw, inputs)] if topic in inputs.frame_topics else []

    def flush(self, inputs: Inputs) -> list[Arrival | Drop]:
        """Stop waiting for partners, because the input has ended."""
        return self._paired_frames(self._height_pairs.flush(), self._stereo_pairs.flush(), inputs)

    def matcher(
        self, left: CameraTopics, right: CameraTopics, raw_right: Incoming
    ) -> Callable[[Picture], FeatureImage | None]:
        """Return a function that matches the left picture of a pair beside a lidar with this right image.

        A faulty pair gives no depths. That leaves the map sound, so it is only warned of.
        """
        topics = (left.image, right.image)
        warn = functools.partial(self._tally.warn, "stereo")
        swapped = f"The images of {left.image} and {right.image} are swapped, so they add no depths; swap them back."
        if topics not in self._laser_rigs:
            self._laser_rigs[topics] = StereoRig(self._settings.stereo, topics, lambda _: warn(swapped), warn)
        rig = self._laser_rigs[topics]
        calibrations = (self.calibrations.get(left.info), self.calibrations.get(right.info))

        def match(picture: Picture) -> FeatureImage | None:
            half = _half(raw_right)
            if half is None or isinstance(half.content, Drop):
                warn(f"An image on {right.image} cannot be read, so its stereo pair is left out.")
                return None
            frame = rig.frame((picture, half.content), *calibrations)
            if isinstance(frame, Drop):
                warn(frame.hint)
                return None
            return frame.image if rig.is_sound else None

        return match

    def _add_calibration(self, raw: Incoming) -> None:
        try:
            if isinstance(calibration := decode(raw), Calibration):
                self.calibrations[raw.topic] = calibration
        except BadMessageError as error:
            self._tally.warn("calibration", str(error))

    def _single_frame(self, raw: Incoming, inputs: Inputs) -> Arrival | Drop:
        began = time.perf_counter()
        try:
            message = decode(raw)
        except BadMessageError as error:
            return Drop(error.reason, str(error))
        if not isinstance(message, Cloud | Picture):
            return Drop("bad_message", f"The messages on {raw.topic} hold no terrain.")
        head = raw.topic, message.stamp, message.frame
        if isinstance(message, Cloud):
            laser = self._settings.laser
            if message.times is None and laser.spin != "none":
                direction = -1 if laser.spin == "clockwise" else 1
                message = timed_by_azimuth(message, direction / self._settings.scans.rate)
            model = RangeModel(laser.min_range, laser.max_range, laser.range_noise, 0.0)
            content = PointFrame(self._intensity[raw.topic].apply(message), model, planar=raw.topic in inputs.scans)
            span = span_of(message) if laser.deskew else None
            return Frame(*head, content, max(size_of(raw), message.points.nbytes), time.perf_counter() - began, span)
        info = next((depth.info for depth in inputs.depths if depth.image == raw.topic), None)

        make = functools.partial(self._depth_points, raw.topic, message, info)
        return CameraFrame(*head, make, max(size_of(raw), message.pixels.nbytes), time.perf_counter() - began)

    def _pair(self, pairer: Pairer, stream: int, raw: Incoming) -> list[Pairing]:
        half = _half(raw)
        if half is None:  # The frame is counted later, when its partner stays unpaired.
            self._tally.warn("bad_message", f"A message on {raw.topic} is too damaged to read even its stamp.")
            return []
        return pairer.add(stream, half)

    def _paired_frames(self, heights: list[Pairing], pairs: list[Pairing], inputs: Inputs) -> list[Arrival | Drop]:
        stereo = [self._stereo_frame(pairing, *inputs.stereo) for pairing in pairs] if inputs.stereo else []
        return [frame for frame in (*(self._height_frame(pairing, inputs) for pairing in heights), *stereo) if frame]

    def _height_frame(self, pairing: Pairing, inputs: Inputs) -> Frame | Drop | None:
        height = pairing.first
        color = pairing.second
        if height is None:
            hint = f"A colour map came with no height map; check that {inputs.height_map} loses no messages."
            unreadable = Drop("bad_message", f"A message on {inputs.height_map} is too damaged to read.")
            return self._first_missing(Drop("missing_height", hint) if color else unreadable)
        if isinstance(height.content, Drop):
            return height.content
        if inputs.color_map and (color is None or pairing.mistimed):
            if not self._settings.height_map.keep_unpaired:
                return _unpaired(height, color, inputs.color_map)
            color = None
        colors = color.content if color else None
        if isinstance(colors, Drop):
            return colors
        frame = HeightFrame(height.content, colors)
        if fault := form_fault(frame):
            return fault
        size = frame.height.pixels.nbytes + (colors.pixels.nbytes if colors else 0)
        seconds = height.seconds + (color.seconds if color else 0.0)
        return Frame(inputs.height_map or "", height.stamp, frame.height.frame, frame, size, seconds)

    def _stereo_frame(
        self, pairing: Pairing, left_topics: CameraTopics, right_topics: CameraTopics
    ) -> Arrival | Drop | None:
        check = f"check that {left_topics.image} and {right_topics.image} share their stamps and lose no messages."
        if pairing.first is None:
            return self._first_missing(Drop("missing_left", f"A right image came alone; {check}"))
        rig = self._rig_of(left_topics.image, right_topics.image)
        rig.note_stamps(pairing.mistimed)
        if pairing.second is None or pairing.mistimed:
            reason = "stamp_mismatch" if pairing.mistimed else "missing_right"
            return Drop(reason, f"A left image has no partner; {check}")
        left = pairing.first.content
        right = pairing.second.content
        if isinstance(left, Drop):
            return left
        if isinstance(right, Drop):
            return right

        make = functools.partial(self._stereo_points, rig, (left, right), (left_topics.info, right_topics.info))
        size = left.pixels.nbytes + right.pixels.nbytes
        seconds = pairing.first.seconds + pairing.second.seconds
        return CameraFrame(left_topics.image, left.stamp, left.frame, make, size, seconds)

    def _depth_points(self, topic: str, picture: Picture, info: str | None) -> PointFrame | Drop:
        settings = self._settings.depth
        calibration = self.calibrations.get(info)
        if is_in_units(picture, settings):
            self._tally.note(f"The depths of {topic} cannot be metres, so they are taken in units of depth.scale.")
        if calibration and not settings.intrinsics and calibration.distortion.any() and not is_rectified(topic):
            # Depths are measured along the real optical axis, so the image is undistorted but not rotated.
            calibration = dataclasses.replace(calibration, rectification=np.eye(3))
            picture = rectified(picture, calibration, is_depth=True)
        return depth_frame(picture, calibration, settings)

    def _rig_of(self, left: str, right: str) -> StereoRig:
        if self._stereo_rig is None or self._stereo_rig.topics != (left, right):
            report = functools.partial(self._report, "stereo")
            self._stereo_rig = StereoRig(self._settings.stereo, (left, right), self._tally.note, report)
        return self._stereo_rig

    def _stereo_points(
        self, rig: StereoRig, pair: tuple[Picture, Picture], infos: tuple[str | None, str | None]
    ) -> PointFrame | Drop:
        return rig.frame(pair, self.calibrations.get(infos[0]), self.calibrations.get(infos[1]))

    def _first_missing(self, drop: Drop) -> Drop | None:
        """Return the drop for a second image that came alone, unless its frame was already counted as skipped."""
        if self.counted_already:
            self.counted_already -= 1
            return None
        return drop


def _half(raw: Incoming) -> Half | None:
    """Decode one image of a pair. A damaged one still takes its place in the pair, if its stamp can be read."""
    began = time.perf_counter()
    try:
        picture = decode(raw)
    except BadMessageError as error:
        stamp = peek_stamp(raw)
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
