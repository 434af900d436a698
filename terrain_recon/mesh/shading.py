"""Colours for meshes and pictures. RViz does not light coloured triangles, so the light is baked in."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.jit import inlined, kernel
from terrain_recon.map.region import Region

# The ramp repeats, so that a cell's colour never depends on how much of the map is known.
_RAMP_PERIOD = 16.0  # m
_RAMP_STOPS = (
    (112, 146, 96),
    (158, 168, 104),
    (198, 182, 128),
    (186, 148, 112),
    (160, 132, 124),
    (142, 146, 154),
    (108, 146, 146),
    (92, 138, 112),
)
_RAMP_STEPS = 512
_LIGHT = (-0.5, 0.5, math.sqrt(0.5))  # from the north-west, 45 degrees up
_SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))
_AMBIENT = 0.42


def _blend(stops: tuple[tuple[int, int, int], ...], steps: int) -> NDArray[np.uint8]:
    along = np.linspace(0, len(stops) - 1, steps)
    channels = [np.interp(along, np.arange(len(stops)), channel) for channel in zip(*stops, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


_RAMP = _blend((*_RAMP_STOPS, _RAMP_STOPS[0]), _RAMP_STEPS)


def base_colors(region: Region, mode: str = "camera") -> NDArray[np.uint8]:
    """RGB for each cell: the camera's colour, or a height ramp in mode `height` and where no camera saw.

    Cells inside a margin of one look the same in any rectangle.
    """
    colors = np.zeros((*region.height.shape, 3), np.uint8)
    _paint(region.height, region.color, region.has_color, mode == "camera", _RAMP, colors)
    return colors


def shaded_colors(region: Region, mode: str = "camera") -> NDArray[np.uint8]:
    """`base_colors` with hill shading."""
    return shade(region, base_colors(region, mode))


def shade(region: Region, colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Light `colors` in place by the region's slopes. Level ground keeps its colour."""
    _light(region.height, region.resolution, colors)
    return colors


@kernel
def _paint(
    height: NDArray[np.float32],
    camera: NDArray[np.uint8],
    has_camera: NDArray[np.bool_],
    use_camera: bool,
    ramp: NDArray[np.uint8],
    colors: NDArray[np.uint8],
) -> None:
    for row in range(height.shape[0]):
        for column in range(height.shape[1]):
            if use_camera and has_camera[row, column]:
                for channel in range(3):
                    colors[row, column, channel] = camera[row, column, channel]
            elif math.isfinite(height[row, column]):
                step = math.floor(height[row, column] * (_RAMP_STEPS / _RAMP_PERIOD)) & (_RAMP_STEPS - 1)
                for channel in range(3):
                    colors[row, column, channel] = ramp[step, channel]
                # A cell that the camera just missed takes a neighbour's colour, or it would show as a speck.
                for dy, dx in _SIDES:
                    y, x = row + dy, column + dx
                    if use_camera and 0 <= y < height.shape[0] and 0 <= x < height.shape[1] and has_camera[y, x]:
                        for channel in range(3):
                            colors[row, column, channel] = camera[y, x, channel]


@inlined
def _rise(before: float, here: float, after: float) -> float:
    """Per cell, from whichever neighbours are known."""
    if math.isnan(before):
        return 0.0 if math.isnan(after) else after - here
    return here - before if math.isnan(after) else 0.5 * (after - before)


@kernel
def _light(height: NDArray[np.float32], resolution: float, colors: NDArray[np.uint8]) -> None:
    rows, columns = height.shape
    for row in range(rows):
        for column in range(columns):
            here = height[row, column]
            if math.isnan(here):
                continue
            west = height[row, column - 1] if column else math.nan
            east = height[row, column + 1] if column + 1 < columns else math.nan
            south = height[row - 1, column] if row else math.nan
            north = height[row + 1, column] if row + 1 < rows else math.nan
            dx, dy = _rise(west, here, east) / resolution, _rise(south, here, north) / resolution
            facing = (_LIGHT[2] - dx * _LIGHT[0] - dy * _LIGHT[1]) / math.sqrt(1 + dx * dx + dy * dy)
            brightness = _AMBIENT + (1 - _AMBIENT) / _LIGHT[2] * max(facing, 0.0)
            for channel in range(3):
                colors[row, column, channel] = min(int(colors[row, column, channel] * brightness + 0.5), 255)
