"""Projects places into a camera's image, with the distortion of its lens."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Calibration, Picture
from terrain_recon.runtime.jit import inlined, kernel, plain
from terrain_recon.sensors.cameras.depth import pinhole_of
from terrain_recon.sensors.cameras.feature_image import FeatureImage
from terrain_recon.sensors.cameras.rectify import FISHEYE_MODELS, is_rectified
from terrain_recon.sensors.frames import Drop
from terrain_recon.sensors.height_maps.layout import to_rgb

_NEAREST = 0.05  # m
_WIDEST_TANGENT = 1.5  # of half the field of view that is kept when a fisheye's picture is undistorted


class Lens(NamedTuple):
    """A pinhole camera with OpenCV's rational distortion model, or with the Kannala-Brandt model of a fisheye."""

    fx: float
    fy: float
    cx: float
    cy: float
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    fisheye: bool = False
    widest: float = np.inf  # the squared tangent of the angle past which the polynomial folds back into the image

    @property
    def has_distortion(self) -> bool:
        return self.fisheye or any((self.k1, self.k2, self.p1, self.p2, self.k3, self.k4, self.k5, self.k6))


@dataclass(frozen=True)
class View:
    """An RGB picture, with the lens and the pose of the camera that took it."""

    pixels: NDArray[np.uint8]
    lens: Lens
    pose: Transform  # of the optical frame, in the map
    stamp: int | None = None  # on the poses' clock, where it is not the scan's
    # If this is the left picture of a stereo pair beside a lidar, this matches the pair. It gives None if it cannot.
    match_stereo: Callable[[], FeatureImage | None] | None = None
    has_colored_scan: bool = False  # The scan was made from this picture, and so has its colours already.

    @property
    def field(self) -> NDArray[np.float32]:
        """The tangents of the angles across and down beyond which nothing is in the picture."""
        return view_field(self.lens, self.pixels.shape)

    def no_finer_than(self, angle: float) -> "View":
        """Return the view with its pixels averaged in squares that span up to so many radians."""
        return self.downsampled(int(angle * self.lens.fx))

    def as_pinhole(self, most_pixels: int) -> "View":
        """Return the view without lens distortion, and with no more than so many pixels."""
        import cv2  # It is slow to import, and most robots have no use for it.

        rows, columns = self.pixels.shape[:2]
        pixels: Any = self.pixels
        lens = self.lens
        if rows * columns > most_pixels:
            scale = math.sqrt(most_pixels / (rows * columns))
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            cx, cy = ((middle + 0.5) * scale - 0.5 for middle in (lens.cx, lens.cy))
            lens = lens._replace(fx=lens.fx * scale, fy=lens.fy * scale, cx=cx, cy=cy)
        if lens.has_distortion:
            pinhole, maps = _undistortion(lens, *pixels.shape[:2])
            pixels = cv2.remap(pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            lens = pinhole
        return replace(self, pixels=pixels, lens=lens)

    def downsampled(self, side: int) -> "View":
        """Return the view with its pixels averaged in squares of so many pixels a side."""
        side = min(side, *self.pixels.shape[:2])
        if side < 2:
            return self
        lens = self.lens
        cx, cy = ((middle + 0.5) / side - 0.5 for middle in (lens.cx, lens.cy))
        lens = lens._replace(fx=lens.fx / side, fy=lens.fy / side, cx=cx, cy=cy)
        return replace(self, pixels=plain(downsampled(self.pixels, side), np.uint8), lens=lens)


def view_field(lens: Lens, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return the tangents of the angles across and down beyond which nothing is in a picture of this shape."""
    if lens.widest < np.inf:
        return np.full(2, np.sqrt(lens.widest), np.float32)
    across = max(lens.cx, shape[1] - lens.cx) + 1
    down = max(lens.cy, shape[0] - lens.cy) + 1
    return np.array([across / lens.fx, down / lens.fy], np.float32)


def downsampled(image: NDArray[Any], side: int) -> NDArray[Any]:
    """Return the mean of each whole square of `side` pixels."""
    import cv2  # It is slow to import, and most robots have no use for it.

    rows = image.shape[0] // side
    columns = image.shape[1] // side
    return cv2.resize(image[: rows * side, : columns * side], (columns, rows), interpolation=cv2.INTER_AREA)


def undistortion_maps(lens: Lens, rows: int, columns: int, zoom: float = 1.0) -> tuple[Any, Any]:
    """Return the maps for cv2.remap from a lens's picture to that of a pinhole with `zoom` times its focal length."""
    import cv2

    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    terms = np.array(lens[4:8] if lens.fisheye else lens[4:12])
    make = cv2.fisheye.initUndistortRectifyMap if lens.fisheye else cv2.initUndistortRectifyMap
    return make(matrix, terms, np.eye(3), matrix * (zoom, zoom, 1), (columns, rows), cv2.CV_32FC1)


@functools.lru_cache(8)
def _undistortion(lens: Lens, rows: int, columns: int) -> tuple[Lens, tuple[Any, Any]]:
    """Return the widest pinhole camera whose picture lies within a lens's, and the maps to it for cv2.remap."""
    half_diagonal = math.hypot(columns / lens.fx, rows / lens.fy) / 2
    zoom = max(columns / lens.fx / 2 / _WIDEST_TANGENT, half_diagonal / math.sqrt(lens.widest), 0.5)
    while True:
        pinhole = Lens(lens.fx * zoom, lens.fy * zoom, lens.cx, lens.cy)
        across, down = undistortion_maps(lens, rows, columns, zoom)
        if zoom > 2 or (min(across.min(), down.min()) > -1 and across.max() < columns and down.max() < rows):
            return pinhole, (across, down)
        zoom *= 1.05


@inlined
def _distort(lens: Lens, a: Any, b: Any) -> tuple[Any, Any]:
    """Return where the lens shows the normalised image coordinates a = x / z and b = y / z."""
    r2 = a * a + b * b
    if lens.fisheye:  # Its four coefficients are kept in k1, k2, p1 and p2.
        angle = np.arctan(np.sqrt(r2))
        t2 = angle * angle
        gain = angle * (1 + t2 * (lens.k1 + t2 * (lens.k2 + t2 * (lens.p1 + t2 * lens.p2)))) / np.sqrt(r2 + 1e-18)
        return a * gain, b * gain
    gain = (1 + r2 * (lens.k1 + r2 * (lens.k2 + r2 * lens.k3))) / (1 + r2 * (lens.k4 + r2 * (lens.k5 + r2 * lens.k6)))
    return (
        a * gain + 2 * lens.p1 * a * b + lens.p2 * (r2 + 2 * a * a),
        b * gain + 2 * lens.p2 * a * b + lens.p1 * (r2 + 2 * b * b),
    )


@kernel
def _widest(lens: Lens) -> float:
    """Return the squared tangent of the angle up to which the distorted radius keeps growing."""
    previous = 0.0
    for step in range(1, 356):
        tangent = np.tan(step * np.pi / 720)
        radius = _distort(lens, tangent, 0.0)[0]
        if not radius > previous:
            break
        previous = radius
    return tangent * tangent


def lens_of(calibration: Calibration, picture: Picture, rectified: bool) -> Lens | Drop:
    """Return the lens that took a picture, which may have been rectified or resized since."""
    pinhole = pinhole_of(calibration, picture.pixels.shape)
    if isinstance(pinhole, Drop):
        return pinhole
    if rectified or not calibration.intrinsics[0, 0] > 0:
        return Lens(*pinhole)
    scale = pinhole[0] / calibration.projection[0, 0]
    (fx, _, cx), (_, fy, cy), _ = (calibration.intrinsics * scale).tolist()
    terms = [*np.nan_to_num(calibration.distortion).tolist(), *[0.0] * 8][:8]
    fisheye = calibration.distortion_model.lower() in FISHEYE_MODELS
    lens = Lens._make([fx, fy, cx + (scale - 1) / 2, cy + (scale - 1) / 2, *terms, fisheye, np.inf])
    return lens._replace(widest=_widest(lens))


def view_of(picture: Picture, calibration: Calibration, topic: str, pose: Transform) -> View | Drop:
    """Return the view of a picture, given the pose of the frame that it names."""
    if picture.encoding not in ("rgb8", "mono8"):
        return Drop("bad_encoding", f"{topic} is {picture.encoding}; colour needs 8 bits a channel.")
    lens = lens_of(calibration, picture, rectified=is_rectified(topic))
    if isinstance(lens, Drop):
        return lens
    return View(plain(to_rgb(picture), np.uint8), lens, pose @ optical_offset(calibration))


def optical_offset(calibration: Calibration) -> Transform:
    """Return a camera's pose in the frame that it names. The right one of a pair names the left one's frame."""
    offset = -calibration.projection[0, 3] / calibration.projection[0, 0]
    return Transform(np.eye(3), np.array([offset, 0.0, 0.0]))


@inlined
def pixel_at(x: Any, y: Any, z: Any, axes: NDArray[np.float32], lens: Lens, pixels: NDArray[np.uint8]) -> Any:
    """Return the row and column that show the offset (x, y, z) from the camera, or -1 outside the picture."""
    depth = axes[0, 2] * x + axes[1, 2] * y + axes[2, 2] * z
    if not depth > _NEAREST:
        return -1, -1
    a = (axes[0, 0] * x + axes[1, 0] * y + axes[2, 0] * z) / depth
    b = (axes[0, 1] * x + axes[1, 1] * y + axes[2, 1] * z) / depth
    u, v = _distort(lens, a, b) if lens.widest < np.inf else (a, b)
    column = u * lens.fx + lens.cx + 0.5
    row = v * lens.fy + lens.cy + 0.5
    if not (a * a + b * b < lens.widest and 0 <= column < pixels.shape[1] and 0 <= row < pixels.shape[0]):
        return -1, -1
    return int(row), int(column)
