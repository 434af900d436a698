"""Colours for meshes and pictures. RViz does not light coloured triangles, so the light is baked in."""

import math

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.region import Region, Structure
from terrain_recon.runtime.jit import inlined, kernel, plain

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
LIGHT = (-0.5, 0.5, math.sqrt(0.5))  # from the north-west, 45 degrees up
_NEAREST = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))
_AMBIENT = 0.42
_LEAST_FACING = 0.5  # This is the brightness of a structure's underside.
_PHOTO_LIGHT = 0.25  # A photo's colour gets this share of the shading, since it has its own.
_NEUTRAL = (150, 150, 148)
_PLAIN_STRUCTURE = 0.5  # as an intensity: lighter than plain ground, so that it stands out
_INTENSITY_STOPS = ((70, 72, 76), (132, 133, 134), (190, 190, 188), (226, 225, 221), (246, 245, 240))


def _blend(stops: tuple[tuple[int, int, int], ...], steps: int) -> NDArray[np.uint8]:
    """Interpolate a table of `steps` colours between evenly spaced stops."""
    along = np.linspace(0, len(stops) - 1, steps)
    channels = [np.interp(along, np.arange(len(stops)), channel) for channel in zip(*stops, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


_RAMP = _blend((*_RAMP_STOPS, _RAMP_STOPS[0]), _RAMP_STEPS)
_GRAYS = np.r_[_blend(_INTENSITY_STOPS, 256), np.array([_NEUTRAL], np.uint8)]


def base_colors(region: Region, mode: str = "camera") -> NDArray[np.uint8]:
    """Return an RGB colour for each cell. But for a border of one cell, it does not depend on the region's extent.

    The mode `intensity` is gray. The mode `camera` is that gray only where no camera saw, and `height` is a colour
    ramp.
    """
    if mode == "height":
        return np.where(np.isfinite(region.height)[..., None], _ramp(region.height), np.uint8(0))
    has_camera = region.has_color if mode == "camera" else np.zeros_like(region.has_color)
    height = plain(region.height, np.float32)
    intensity = plain(region.intensity, np.float32)
    return _painted(height, intensity, plain(region.color, np.uint8), plain(has_camera, bool))


def point_colors(structure: Structure, mode: str) -> NDArray[np.uint8]:
    """Return an RGB colour for each voxel, like `base_colors`. A mode that applies only to the ground gives gray."""
    if mode == "height":
        return _ramp(structure.points[:, 2])
    return _painted_points(structure.intensity, structure.colors, structure.has_color & (mode == "camera"))


def lit(colors: NDArray[np.uint8], normals: NDArray[np.float32], seen: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Light vertex colours from the same side as `shade` does, with wrap lighting so that shaded walls keep their form.

    `seen` is the share of each colour that comes from a photo, which has its own shading.
    """
    brightness = _LEAST_FACING + (1 - _LEAST_FACING) * (1 + normals @ LIGHT) / (1 + LIGHT[2])
    brightness += (1 - brightness) * (1 - _PHOTO_LIGHT) * seen
    return np.minimum(colors * brightness[:, None] + 0.5, 255).astype(np.uint8)


def _ramp(height: NDArray[np.float32]) -> NDArray[np.uint8]:
    steps = np.floor(np.where(np.isnan(height), 0, height) * (_RAMP_STEPS / _RAMP_PERIOD)).astype(int)
    return _RAMP.take(steps % _RAMP_STEPS, axis=0)


@kernel
def _painted_points(
    intensity: NDArray[np.float32], camera: NDArray[np.uint8], has_camera: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    colors = np.empty_like(camera)
    for point in range(len(colors)):
        gray = int(np.float32(_PLAIN_STRUCTURE if math.isnan(intensity[point]) else intensity[point]) * np.float32(255))
        for channel in range(3):
            colors[point, channel] = camera[point, channel] if has_camera[point] else _GRAYS[gray, channel]
    return colors


def shade(region: Region, colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Light `colors` in place by the region's slopes. Level ground keeps its colour."""
    _light(region.height, region.resolution, colors)
    return colors


@kernel
def _painted(
    height: NDArray[np.float32],
    intensity: NDArray[np.float32],
    camera: NDArray[np.uint8],
    has_camera: NDArray[np.bool_],
) -> NDArray[np.uint8]:
    """Colour each known cell.

    One that the camera just missed takes a neighbour's colour, or it would show as a speck.
    """
    colors = np.zeros_like(camera)
    rows, columns = has_camera.shape
    for row in range(rows):
        for column in range(columns):
            if not math.isfinite(height[row, column]):
                continue
            gray = -1 if math.isnan(intensity[row, column]) else int(intensity[row, column] * np.float32(255))
            red = _GRAYS[gray, 0]
            green = _GRAYS[gray, 1]
            blue = _GRAYS[gray, 2]
            for dy, dx in _NEAREST:
                y = row + dy
                x = column + dx
                if 0 <= y < rows and 0 <= x < columns and has_camera[y, x]:
                    red = camera[y, x, 0]
                    green = camera[y, x, 1]
                    blue = camera[y, x, 2]
                    break
            colors[row, column, 0] = red
            colors[row, column, 1] = green
            colors[row, column, 2] = blue
    return colors


@inlined
def _rise(before: float, here: float, after: float) -> float:
    """Return the change of height from cell to cell, from whichever neighbours are known."""
    if math.isnan(before):
        return 0.0 if math.isnan(after) else after - here
    return here - before if math.isnan(after) else 0.5 * (after - before)


@kernel
def _light(height: NDArray[np.float32], resolution: float, colors: NDArray[np.uint8]) -> None:
    """Apply Lambertian hill shading to `colors` in place."""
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
            dx = _rise(west, here, east) / resolution
            dy = _rise(south, here, north) / resolution
            facing = (LIGHT[2] - dx * LIGHT[0] - dy * LIGHT[1]) / math.sqrt(1 + dx * dx + dy * dy)
            brightness = _AMBIENT + (1 - _AMBIENT) / LIGHT[2] * max(facing, 0.0)
            for channel in range(3):
                colors[row, column, channel] = min(int(colors[row, column, channel] * brightness + 0.5), 255)
