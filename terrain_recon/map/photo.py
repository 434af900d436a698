"""One stored photo: its pixels, what the sensors measured along their rays, and its form in the map file."""

import functools
import struct
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Bytes = NDArray[np.uint8]

# A depth image has one pixel for each square of so many pixels a side of the photo.
DEPTH_STEP = 2
# Its pixels are depth codes. Those between ERASED and SKY stand for depths that grow by a constant factor.
UNMEASURED = 0
ERASED = 1  # The pixel showed something that has been cleared from the map.
SKY = 255
_NEAREST_M = 0.5
_FARTHEST_M = 60.0
_DEPTHS = np.geomspace(_NEAREST_M, _FARTHEST_M, SKY - ERASED - 1)
# The depth along the optical axis, in metres, for each code.
DEPTH_OF_CODE = np.r_[np.nan, 0.0, _DEPTHS, np.inf].astype(np.float32)

THUMBNAIL_STEP = 4

_JPEG_QUALITIES = (70, 50)  # The first that fits is used.
_MOST_JPEG_BYTES = 130_000
_THUMBNAILS_KEPT = 8  # Each new photo is compared with the same few before it.
_HEADER = struct.Struct("<3If")  # It holds the length of each of the three images, and `stereo_sigma`.
_CHECKSUM = struct.Struct("<I")


class PhotoCamera(NamedTuple):
    """The pinhole camera that took a photo. Photos are stored without lens distortion."""

    pose: Transform  # of the optical frame: x is right, y down and z ahead
    pinhole: tuple[float, float, float, float]  # fx, fy, cx and cy, in pixels
    size: tuple[int, int]  # width and height, in pixels

    def for_depths(self) -> "PhotoCamera":
        """Return the same camera with the larger pixels of the photo's depth images."""
        fx, fy, cx, cy = self.pinhole
        pinhole = (fx / DEPTH_STEP, fy / DEPTH_STEP, (cx + 0.5) / DEPTH_STEP - 0.5, (cy + 0.5) / DEPTH_STEP - 0.5)
        return PhotoCamera(self.pose, pinhole, (self.size[0] // DEPTH_STEP, self.size[1] // DEPTH_STEP))

    def projection(self, origin: Any = (0.0, 0.0, 0.0)) -> NDArray[np.float64]:
        """Return the 3x4 matrix that takes a point, counted from `origin`, to its column, row and 1, times depth."""
        fx, fy, cx, cy = self.pinhole
        linear = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) @ self.pose.rotation.T
        return np.column_stack([linear, linear @ (origin - self.pose.translation)])

    def rays(self, step: int = 1) -> NDArray[np.float32]:
        """Return the offset from the camera to a depth of one metre, for every `step`-th row and column."""
        fx, fy, cx, cy = self.pinhole
        right, down, ahead = self.pose.rotation.T.astype(np.float32)
        across = ((np.arange(0, self.size[0], step) - cx) / fx).astype(np.float32)
        along = ((np.arange(0, self.size[1], step) - cy) / fy).astype(np.float32)
        return (along[:, None] * down + ahead)[:, None] + across[:, None] * right


@dataclass(frozen=True)
class Photo:
    """A picture with two images of depth codes. They tell what it shows that is not in the map, such as traffic."""

    pixels: Bytes  # RGB
    obstacles: Bytes  # What the range sensor met above the ground. It also marks the SKY and what was ERASED.
    stereo: Bytes  # What a stereo pair matched where the laser does not see.
    stereo_sigma: float = 0.0  # The standard deviation of that pair's inverse depths in 1/m, or 0 with no pair.

    def encode(self) -> bytes:
        """Return the photo as a JPEG file and two PNG files, behind their lengths."""
        import cv2  # It is slow to import, and most robots have no use for it.

        blue_first = cv2.cvtColor(self.pixels, cv2.COLOR_RGB2BGR)
        for quality in _JPEG_QUALITIES:
            jpeg = cv2.imencode(".jpg", blue_first, (cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1))[
                1
            ]
            if len(jpeg) <= _MOST_JPEG_BYTES:
                break
        # Naming a level makes OpenCV choose the best filter for each row, which saves a third.
        options = (cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE)
        files = [jpeg, *(cv2.imencode(".png", depths, options)[1] for depths in (self.obstacles, self.stereo))]
        header = _HEADER.pack(*map(len, files), self.stereo_sigma)
        return with_checksum(header + b"".join(file.tobytes() for file in files))

    @staticmethod
    def decode(data: bytes) -> "Photo | None":
        """Return the photo that `encode` stored, or None if the bytes are damaged."""
        import cv2

        if (body := without_checksum(data)) is None:
            return None
        *lengths, stereo_sigma = _HEADER.unpack_from(body)
        files = np.split(np.frombuffer(body, np.uint8, offset=_HEADER.size), np.cumsum(lengths[:2]))
        images: list[Any] = [cv2.imdecode(file, cv2.IMREAD_UNCHANGED) for file in files]
        return Photo(
            np.asarray(cv2.cvtColor(images[0], cv2.COLOR_BGR2RGB), np.uint8), images[1], images[2], stereo_sigma
        )

    @staticmethod
    @functools.lru_cache(_THUMBNAILS_KEPT)
    def decode_thumbnail(data: bytes) -> Bytes | None:
        """Return only a stored photo's picture, THUMBNAIL_STEP times smaller, or None if the bytes are damaged."""
        import cv2

        if (body := without_checksum(data)) is None:
            return None
        jpeg = np.frombuffer(body, np.uint8, _HEADER.unpack_from(body)[0], _HEADER.size)
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_REDUCED_COLOR_4), np.uint8)[..., ::-1]


def depth_codes(depths: NDArray[np.floating[Any]]) -> Bytes:
    """Return the code of each depth in metres. Zero, NaN and what is too far for a code become UNMEASURED."""
    is_known = (depths > 0) & (depths < _FARTHEST_M)
    logarithms = np.log(np.where(is_known, np.maximum(depths, _NEAREST_M), _NEAREST_M) / _NEAREST_M)
    steps = logarithms * ((len(_DEPTHS) - 1) / float(np.log(_FARTHEST_M / _NEAREST_M)))
    return np.where(is_known, steps + (ERASED + 1.5), UNMEASURED).astype(np.uint8)


def with_checksum(body: bytes) -> bytes:
    """Put the CRC-32 of some bytes before them."""
    return _CHECKSUM.pack(zlib.crc32(body)) + body


def without_checksum(data: bytes) -> bytes | None:
    """Return what was given to `with_checksum`, or None if it has changed since."""
    body = data[_CHECKSUM.size :]
    return body if data[: _CHECKSUM.size] == _CHECKSUM.pack(zlib.crc32(body)) else None
