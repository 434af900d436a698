"""Rectifies the pairs of a stereo camera, and checks that their images are what they claim to be."""

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from terrain_recon.config.mapping import StereoSettings
from terrain_recon.messages.types import SECOND, Calibration, Picture
from terrain_recon.sensors.cameras.depth import decimation_step
from terrain_recon.sensors.cameras.feature_image import to_gray
from terrain_recon.sensors.cameras.features import detect_corners, match_descriptors, track_points, with_exposure_of
from terrain_recon.sensors.cameras.lens import downsampled
from terrain_recon.sensors.cameras.rectify import in_unrectified_frame, needs_rectifying, rectified
from terrain_recon.sensors.cameras.stereo import pair_fault, stereo_frame
from terrain_recon.sensors.frames import Drop, PointFrame

Pair = tuple[Picture, Picture]
Calibrations = tuple[Calibration, Calibration]
Say = Callable[[str], None]

_CORNERS = 150
_PYRAMID_LEVELS = 4
_LEAST_MATCHES = 20
_ROW_TOLERANCE = 1.0  # pixels of the images as they are matched
_LEAST_DISPARITY = 1.0  # pixels; farther things look the same whichever image is the left one
_MOST_OFF_ROW = 0.3  # of a sound pair's matches, some of which are simply wrong
_CLEAR_MAJORITY = 4  # times as many matches as the other order of the images has
_CHECK_EVERY = 5  # pairs
_SAME_INSTANT = SECOND // 500  # Every pair whose stamps lie farther apart is checked.
_RECENT_CHECKS = 6
_FAILED_CHECKS = 3  # of the recent ones, before the fault is named
_RECENT_PAIRS = 30
_MISTIMED_PAIRS = 6  # of the recent ones, before the fault is named


class _Alignment(NamedTuple):
    """Counts the corners that were found in both images of a pair."""

    matches: int
    off_row: int  # those that lie on another row in the right image
    in_front: int  # those on their row whose disparity puts them in front of the cameras


class StereoRig:
    """Makes a frame of each pair. Swapped images are put right, and images that do not fit together are reported.

    Both checks rest on the epipolar constraint: in a rectified pair that was taken at one instant, a thing lies on the
    same row in both images, and farther to the left in the right one.
    `warn` is told of a repair, and `report` of a fault that remains.
    """

    def __init__(self, settings: StereoSettings, topics: tuple[str, str], warn: Say, report: Say) -> None:
        self.topics = topics
        self._settings = settings
        self._warn = warn
        self._report = report
        self._is_swapped: bool | None = None  # unknown until a pair shows enough
        self._pairs = 0
        self._misaligned: deque[bool] = deque(maxlen=_RECENT_CHECKS)
        self._mistimed: deque[bool] = deque(maxlen=_RECENT_PAIRS)

    def note_stamps(self, mistimed: bool) -> None:
        """Take note of whether the stamps of a pair were too far apart for it to be used."""
        self._mistimed.append(mistimed)
        if sum(self._mistimed) >= _MISTIMED_PAIRS:
            self._report(
                f"The images of {self._names} are often stamped far apart, so the cameras are not synchronised; "
                "trigger both from one signal, and give both images one stamp."
            )

    def frame(self, pair: Pair, left: Calibration | None, right: Calibration | None) -> PointFrame | Drop:
        """Return the cloud of the images of the left and right topics, in the left camera's optical frame."""
        if left is None or right is None:
            hint = "A stereo pair needs a CameraInfo for each camera; check that both are published."
            return Drop("no_calibration", hint)
        calibrations = (left, right)
        if fault := pair_fault(*pair, calibrations):
            if fault.reason == "no_calibration":
                self._report(fault.hint)
            return fault
        is_due = self._pairs % _CHECK_EVERY == 0 or abs(pair[0].stamp - pair[1].stamp) > _SAME_INSTANT
        self._pairs += 1
        if self._is_swapped is None and is_due:
            self._find_order(pair, calibrations)
        pair = self._rectified(_swapped(pair) if self._is_swapped else pair, calibrations)
        if is_due:
            self._check_rows(pair, calibrations)
        frame = stereo_frame(*pair, calibrations, self._settings)
        if isinstance(frame, PointFrame) and self._is_raw(calibrations):
            return in_unrectified_frame(frame, left)
        return frame

    @property
    def is_sound(self) -> bool:
        """Whether the images are in the order of their topics, and their rows lined up when last checked."""
        return not self._is_swapped and not (self._misaligned and self._misaligned[-1])

    @property
    def _names(self) -> str:
        return " and ".join(self.topics)

    def _is_raw(self, calibrations: Calibrations) -> bool:
        return any(map(needs_rectifying, self.topics, calibrations))

    def _rectified(self, pair: Pair, calibrations: Calibrations) -> Pair:
        if not self._is_raw(calibrations):
            return pair
        return rectified(pair[0], calibrations[0]), rectified(pair[1], calibrations[1])

    def _find_order(self, pair: Pair, calibrations: Calibrations) -> None:
        as_named = _alignment(self._rectified(pair, calibrations), calibrations).in_front
        swapped = _alignment(self._rectified(_swapped(pair), calibrations), calibrations).in_front
        if max(as_named, swapped) < max(_LEAST_MATCHES, _CLEAR_MAJORITY * min(as_named, swapped)):
            return
        self._is_swapped = swapped > as_named
        if self._is_swapped:
            self._warn(f"The images of {self._names} are swapped, so they are used the other way round.")

    def _check_rows(self, pair: Pair, calibrations: Calibrations) -> None:
        alignment = _alignment(pair, calibrations)
        if alignment.matches < _LEAST_MATCHES:
            return
        self._misaligned.append(alignment.off_row > _MOST_OFF_ROW * alignment.matches)
        if sum(self._misaligned) >= _FAILED_CHECKS:
            self._report(
                f"The rows of {self._names} do not line up, so their depths are wrong. Either the cameras are not "
                "synchronised or their calibration is stale; trigger both from one signal, or calibrate them again."
            )


def _swapped(pair: Pair) -> Pair:
    """Exchange the pixels of the two images. Each keeps its topic's stamp and frame id."""
    left, right = pair
    return (
        dataclasses.replace(left, pixels=right.pixels, encoding=right.encoding),
        dataclasses.replace(right, pixels=left.pixels, encoding=left.encoding),
    )


def _alignment(pair: Pair, calibrations: Calibrations) -> _Alignment:
    """Look for the left image's corners anywhere in the right image, and not only along their rows."""
    step = decimation_step(pair[0].pixels.shape)
    left, right = (downsampled(to_gray(picture.pixels), step) for picture in pair)
    right = with_exposure_of(right, left)
    corners = detect_corners(left, _CORNERS)
    tracks = track_points(left, right, corners, corners, _PYRAMID_LEVELS)
    if tracks.found.sum() < _LEAST_MATCHES:
        corners, guesses = match_descriptors(left, right)
        tracks = track_points(left, right, corners, guesses, 0)
    shifts = (corners - tracks.pixels)[tracks.found]
    scale = left.shape[1] / (calibrations[0].width or pair[0].pixels.shape[1])
    at_infinity = scale * (calibrations[0].projection[0, 2] - calibrations[1].projection[0, 2])
    on_row = np.abs(shifts[:, 1]) < _ROW_TOLERANCE
    in_front = on_row & (shifts[:, 0] - at_infinity > _LEAST_DISPARITY)
    return _Alignment(len(shifts), int((~on_row).sum()), int(in_front.sum()))
