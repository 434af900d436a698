"""Draws observations into a height map and a colour map that are fixed to the vehicle."""

import numpy as np

from terrain_recon.config.mapping import HeightMapSettings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.observations import Observations
from terrain_recon.messages.types import Picture
from terrain_recon.sensors.height_maps.layout import NO_DATA, layout_of


class HeightCanvas:
    def __init__(self, settings: HeightMapSettings, stamp: int, frame: str, pose: Transform) -> None:
        self.stamp = stamp
        self._settings, self._frame, self._pose = settings, frame, pose
        self._heights = np.full((settings.size, settings.size), NO_DATA, np.int16)
        self._colors = np.zeros((settings.size, settings.size, 3), np.uint8)  # black means no colour

    def draw(self, seen: Observations) -> None:
        """Each pixel keeps the highest top that falls in it."""
        window, layout = seen.window, layout_of(self._heights.shape, self._settings)
        cells = seen.cells[~np.isnan(seen.cells["top"])]
        east = (window.ix + 0.5 + cells["column"].astype(float)) * window.resolution
        north = (window.iy + 0.5 + cells["row"].astype(float)) * window.resolution
        x, y, z = self._pose.inverse().apply(np.column_stack([east, north, cells["top"]])).T
        rows, columns = np.rint((layout.front - x) / layout.pixel), np.rint((layout.left - y) / layout.pixel)
        units, size = np.rint(z / self._settings.scale), self._settings.size
        inside = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size) & (np.abs(units) < -NO_DATA)
        pixels, heights = (rows[inside].astype(int), columns[inside].astype(int)), units[inside].astype(np.int16)
        np.maximum.at(self._heights, pixels, heights)
        cells = cells[inside]
        shown = (self._heights[pixels] == heights) & (cells["color_range"] > 0)
        colors = np.column_stack([cells["red"], cells["green"], cells["blue"]])[shown]
        colors[~colors.any(axis=1)] = 1
        self._colors[pixels[0][shown], pixels[1][shown]] = colors

    def pictures(self) -> tuple[Picture, Picture]:
        stamp, frame = self.stamp, self._frame
        return Picture(stamp, frame, self._heights, "16SC1"), Picture(stamp, frame, self._colors, "rgb8")
