"""Draws scans into a height map and a colour map that are fixed to the vehicle."""

import numpy as np

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Picture
from terrain_recon.sensors.height_maps.layout import NO_DATA, layout_of
from terrain_recon.sensors.points.labels import GROUND
from terrain_recon.sensors.points.scan import Scan

_TOP = 0.05  # m; returns this near to a pixel's highest are averaged


class HeightCanvas:
    def __init__(self, settings: HeightMapSettings, stamp: int, frame: str, pose: Transform) -> None:
        self.stamp = stamp
        self._settings, self._frame, self._pose = settings, frame, pose
        self._heights = np.full((settings.size, settings.size), NO_DATA, np.int16)
        self._colors = np.zeros((settings.size, settings.size, 3), np.uint8)  # black means no colour

    def draw(self, scan: Scan, clearance: float) -> None:
        """Each pixel keeps the top of what falls in it, without overhangs."""
        used = np.r_[np.flatnonzero(scan.labels == GROUND), scan.things(-np.inf, clearance)]
        x, y, z = self._pose.inverse().apply(scan.xyz[:, used].T + scan.viewpoint).T
        layout, size, scale = layout_of(self._heights.shape, self._settings), self._settings.size, self._settings.scale
        rows, columns = np.rint((layout.front - x) / layout.pixel), np.rint((layout.left - y) / layout.pixel)
        inside = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size) & (np.abs(z / scale) < -NO_DATA - 1)
        used, z = used[inside], z[inside]
        pixels, pixel = np.unique((rows * size + columns)[inside].astype(int), return_inverse=True)
        highest = np.full(len(pixels), -np.inf)
        np.maximum.at(highest, pixel, z)
        on_top = z > highest[pixel] - _TOP
        heights = np.rint(np.bincount(pixel, z * on_top) / np.bincount(pixel, on_top) / scale).astype(np.int16)
        is_higher = heights >= self._heights.flat[pixels]
        self._heights.flat[pixels[is_higher]] = heights[is_higher]
        if (colors := scan.colors) is not None:
            shown = on_top & is_higher[pixel] & colors[used].any(axis=1)
            self._colors.reshape(-1, 3)[pixels[pixel[shown]]] = colors[used[shown]]

    def pictures(self) -> tuple[Picture, Picture]:
        stamp, frame = self.stamp, self._frame
        return Picture(stamp, frame, self._heights, "16SC1"), Picture(stamp, frame, self._colors, "rgb8")
