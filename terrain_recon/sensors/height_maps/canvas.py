"""Draws scans into a height map and a colour map that are fixed to the vehicle."""

import numpy as np

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.channels import COLOR
from terrain_recon.messages.types import Picture
from terrain_recon.sensors.height_maps.layout import NO_DATA, layout_of
from terrain_recon.sensors.points.labels import GROUND
from terrain_recon.sensors.points.scan import Scan

_TOP_BAND = 0.05  # m. The returns that lie this near to a pixel's highest one are averaged.


class HeightCanvas:
    """One pair of images while it is being drawn."""

    def __init__(self, settings: HeightMapSettings, stamp: int, frame: str, pose: Transform) -> None:
        self.stamp = stamp
        self._settings = settings
        self._frame = frame
        self._pose = pose
        self._heights = np.full((settings.size, settings.size), NO_DATA, np.int16)
        self._colors = np.zeros((settings.size, settings.size, 3), np.uint8)  # Black means no colour.

    def draw(self, scan: Scan, clearance: float) -> None:
        """Raise each pixel to the top of the returns in it. Those above `clearance` are overhangs, and are left out."""
        size = self._settings.size
        scale = self._settings.scale
        layout = layout_of(self._heights.shape, self._settings)
        used = np.r_[np.flatnonzero(scan.labels == GROUND), scan.obstacle_points(-np.inf, clearance)]
        x, y, z = self._pose.inverse().apply(scan.xyz[:, used].T + scan.viewpoint).T
        rows = np.rint((layout.front - x) / layout.pixel)
        columns = np.rint((layout.left - y) / layout.pixel)
        inside = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size) & (np.abs(z / scale) < -NO_DATA - 1)
        used = used[inside]
        z = z[inside]

        pixels, pixel_of = np.unique((rows * size + columns)[inside].astype(int), return_inverse=True)
        highest = np.full(len(pixels), -np.inf)
        np.maximum.at(highest, pixel_of, z)
        on_top = z > highest[pixel_of] - _TOP_BAND
        means = np.bincount(pixel_of[on_top], z[on_top]) / np.bincount(pixel_of[on_top])
        heights = np.rint(means / scale).astype(np.int16)
        is_higher = heights >= self._heights.flat[pixels]
        self._heights.flat[pixels[is_higher]] = heights[is_higher]
        if (colors := scan.channels.get(COLOR)) is not None:
            shown = on_top & is_higher[pixel_of] & colors[used].any(axis=1)
            self._colors.reshape(-1, 3)[pixels[pixel_of[shown]]] = colors[used[shown]]

    def pictures(self) -> tuple[Picture, Picture]:
        """Return the height map and the colour map."""
        heights = Picture(self.stamp, self._frame, self._heights, "16SC1")
        return heights, Picture(self.stamp, self._frame, self._colors, "rgb8")
