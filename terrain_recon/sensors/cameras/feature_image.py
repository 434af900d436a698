"""The image and depths in which visual odometry tracks features."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform

Pinhole = tuple[float, float, float, float]  # fx, fy, cx and cy, in pixels


@dataclass(frozen=True)
class FeatureImage:
    """A rectified grey image, with a depth for each pixel where one is known.

    Stereo pairs and most depth cameras triangulate, so the noise of their inverse depth is the same at all distances.
    A depth of z metres has a standard deviation of `inverse_depth_sigma * z**2`.
    """

    gray: NDArray[np.uint8]  # (rows, columns)
    depths: NDArray[np.float32]  # (rows, columns), in metres along the optical axis; zero where unknown
    pinhole: Pinhole
    inverse_depth_sigma: float  # 1/m
    # The pose of the image's optical frame in the frame of the cloud that it comes with.
    mount: Transform = field(default_factory=Transform.identity)
    from_other_camera: bool = False  # than the one that measured the depths
    # A stereo pair's left picture in RGB and at its full size, with its pinhole.
    photo: tuple[NDArray[np.uint8], Pinhole] | None = None


def to_gray(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the brightness of an RGB image, or a grey image as it is."""
    import cv2  # It is slow to import, and most robots have no use for it.

    return pixels if pixels.ndim == 2 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
