"""Features as a camera with depth observes them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.sensors.cameras.feature_image import FeatureImage, Pinhole

Array = NDArray[np.float64]

_DEPTH_RADIUS = 2  # pixels around a feature whose depths are looked at


@dataclass(frozen=True)
class Features:
    """Where n features lie in one image, and how far away they are.

    Distances are kept as inverse depths, whose noise is close to Gaussian also for far features (Civera and others,
    2008). Where no depth is known, the standard deviation is infinite.
    """

    pinhole: Pinhole
    pixels: Array  # (n, 2), as column and row
    inverse_depths: Array  # (n,), in 1/m
    inverse_depth_sigmas: Array  # (n,), in 1/m

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Features":
        return Features(
            self.pinhole, self.pixels[chosen], self.inverse_depths[chosen], self.inverse_depth_sigmas[chosen]
        )

    @property
    def has_depth(self) -> NDArray[np.bool_]:
        return np.isfinite(self.inverse_depth_sigmas)

    @property
    def rays(self) -> Array:
        """The direction of each feature in the optical frame, scaled so that z is one."""
        return np.column_stack([(self.pixels - self.pinhole[2:]) / self.pinhole[:2], np.ones(len(self))])

    @property
    def bias_gains(self) -> Array:
        """How much of the inverse-depth bias each feature gets. A small yaw moves a pixel in proportion to 1 + x²."""
        return 1 + self.rays[:, 0] ** 2

    def without_bias(self, bias: float) -> "Features":
        """Take out an error that the inverse depths share, which is `bias` per metre at the image's centre."""
        return replace(self, inverse_depths=self.inverse_depths - bias * self.bias_gains)

    def seen_from(self, pose: Transform, pinhole: Pinhole) -> Array:
        """Return the features' pixels in a camera at that pose relative to this one, or NaN for those behind it."""
        directions = (self.rays - self.inverse_depths[:, None] * pose.translation) @ pose.rotation
        depths = np.where(directions[:, 2:] > 1e-3, directions[:, 2:], np.nan)
        return directions[:, :2] / depths * pinhole[:2] + pinhole[2:]


def observe(image: FeatureImage, pixels: NDArray[np.floating]) -> Features:
    """Look up the depths at pixels that lie in the image.

    A corner often lies on the edge of a thing, where it is unclear which side's depth belongs to it. So the spread of
    the depths around a feature is added to their noise.
    """
    rows, columns = image.depths.shape
    offsets = np.arange(-_DEPTH_RADIUS, _DEPTH_RADIUS + 1)
    nearest = np.rint(pixels).astype(int)
    around_rows = np.clip(nearest[:, 1, None] + offsets, 0, rows - 1)
    around_columns = np.clip(nearest[:, 0, None] + offsets, 0, columns - 1)
    depths = image.depths[around_rows[:, :, None], around_columns[:, None, :]].reshape(len(pixels), len(offsets) ** 2)
    known = np.all(depths > 0, axis=1)
    around = 1 / np.where(known[:, None], depths, np.inf).astype(float)
    sigmas = np.where(known, np.hypot(image.inverse_depth_sigma, around.std(axis=1)), np.inf)
    return Features(image.pinhole, pixels.astype(float), around.mean(axis=1), sigmas)
