"""Makes the worlds to drive in: generated hills, a street, a town, a corridor, a plain, or an elevation model."""

import functools
import math
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from terrain_recon.errors import InputError
from terrain_recon.simulation.surface import GroundRaster
from terrain_recon.simulation.town import make_town
from terrain_recon.simulation.world import Box, World

_SIZE = 1024  # cells, after which the hills repeat
_CELL = 0.5  # m
_MAX_RASTER = 2048  # pixels a side; of a larger model the middle is used
_MIN_RASTER = 20.0  # m
_TRACK = (190, 160, 122)
_MEADOW = (86, 132, 58)
_HAY = (168, 164, 92)
_EARTH = (146, 112, 78)
_ROCK = (150, 146, 140)
_SHRUB = (44, 88, 46)


def make_world(terrain: str | Path, seed: int, traffic: bool = True, loop: float = 400.0) -> World:
    """Make the world that `terrain` names, or else read it as a GeoTIFF. `loop` is the length of the town's road."""
    if terrain == "town":
        ground, bare = _hills(seed)
        return make_town(ground._replace(heights=bare.heights), bare, loop, seed, traffic)
    if terrain in ("corridor", "plain"):
        return _featureless(seed, walls=terrain == "corridor")
    if terrain == "hills":
        ground, bare = _hills(seed)
        return World(ground, bare=bare)
    return _street(seed, traffic) if terrain == "street" else _elevation_model(Path(terrain), seed)


def _band_noise(random: np.random.Generator, size: int, *bands: tuple[float, float]) -> NDArray[np.float32]:
    """Make a square of noise that tiles, by spectral synthesis.

    Each band is a wavelength in cells and a standard deviation.
    """
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).astype(np.float32)
    power = np.zeros_like(frequency)
    for wavelength, deviation in bands:
        band = (frequency * wavelength) ** 2 * np.exp(-np.minimum(2 * (frequency * wavelength) ** 2, 60))
        power += band * (deviation**2 / band.mean())
    spectrum = np.fft.rfft2(random.standard_normal((size, size), np.float32)) * np.sqrt(power)
    return np.fft.irfft2(spectrum).astype(np.float32)


def _smoothstep(values: NDArray[np.float32], low: float, high: float) -> NDArray[np.float32]:
    """Return the smoothstep of the values, which rises from 0 at `low` to 1 at `high`."""
    share = np.clip((values - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def _tint(colors: NDArray[np.float32], color: tuple[int, int, int], share: NDArray[np.float32]) -> None:
    """Blend `color` into `colors`, in place, by each cell's share."""
    colors += (np.array(color, np.float32) - colors) * share[..., None]


def _slopes(heights: NDArray[np.float32], cell: float) -> NDArray[np.float32]:
    return np.nan_to_num(np.hypot(*np.gradient(heights, cell)))


def _ground_colors(random: np.random.Generator, heights: NDArray[np.float32], cell: float) -> NDArray[np.float32]:
    """Colour the ground with patches of meadow and hay, and with bare earth and rock on the slopes."""
    rows, columns = (np.arange(length) % (_SIZE // 2) for length in heights.shape)
    bands = ((40 / cell, 0.8), (9 / cell, 0.5), (max(2.5 / cell, 3), 0.3))
    dryness, wear = (_band_noise(random, _SIZE // 2, *bands)[np.ix_(rows, columns)] for _ in range(2))
    colors = np.full((*heights.shape, 3), _MEADOW, np.float32)
    slopes = _slopes(heights, cell)
    _tint(colors, _HAY, _smoothstep(dryness, -0.6, 1.4))
    _tint(colors, _EARTH, _smoothstep(wear + 3 * slopes, 1.2, 2.0))
    _tint(colors, _ROCK, _smoothstep(slopes + 0.06 * dryness, 0.4, 0.65))
    return colors


def _ground(
    random: np.random.Generator,
    heights: NDArray[np.float32],
    colors: NDArray[np.float32],
    to_grid: tuple[float, ...],
    repeats: bool,
) -> GroundRaster:
    """Complete a raster of heights and colours with its fine texture and the bounds that ray casting needs."""
    a, b, c, d, e, f = map(float, to_grid)
    grain = 1 + _band_noise(random, 256, (14, 0.045), (5, 0.04))
    steepest = float(np.percentile(_slopes(heights, 1 / math.hypot(a, b))[::3, ::3], 99.5))
    return GroundRaster(heights, colors, grain, (a, b, c, d, e, f), repeats, steepest, float(np.nanmax(heights)))


@functools.lru_cache(maxsize=2)
def _hills(seed: int) -> tuple[GroundRaster, GroundRaster]:
    """Generate the hills, and return them with and without their rocks and shrubs."""
    random = np.random.default_rng([seed, 3])
    heights = _band_noise(random, _SIZE, (260, 2.2), (90, 0.75), (28, 0.1), (9, 0.012))
    colors = _ground_colors(random, heights, _CELL)
    bare_heights = heights.copy()
    bare_colors = colors.copy()
    _tint(bare_colors, _TRACK, np.full_like(heights, 0.5))
    lumps = _band_noise(random, _SIZE, (11, 0.9), (60, 0.45))
    heights += 0.3 * _smoothstep(lumps, 1.9, 3.2) + 0.22 * _smoothstep(-lumps, 1.6, 2.8)
    _tint(colors, _ROCK, _smoothstep(lumps, 1.9, 2.4))
    _tint(colors, _SHRUB, _smoothstep(-lumps, 1.5, 2.2))
    ground = _ground(random, heights, colors, (1 / _CELL, 0, 0, 0, 1 / _CELL, 0), repeats=True)
    return ground, ground._replace(heights=bare_heights, colors=bare_colors)


def _street(seed: int, traffic: bool) -> World:
    """Make a level road along x. The vehicle keeps to y = 0, and things stand between x = 10 and 70."""
    size = 512
    cell = 0.25
    y = (np.arange(size) + size // 2) % size * cell - size * cell / 2
    colors = np.full((size, size, 3), _MEADOW, np.float32)
    colors[(y >= -4) & (y <= 5.5)] = (84, 84, 88)
    colors[np.ix_(y == 1.75, np.arange(size) % 32 < 12)] = (225, 225, 215)
    concrete = (176, 172, 164)
    bark = (92, 70, 50)
    leaves = (52, 104, 48)
    boxes = [
        Box("kerb", (-100, 1e6), (-6.5, -4.0), (-1, 0.15), concrete),
        Box("rock", (20.0, 21.0), (-3.2, -2.2), (-1, 0.4), (140, 122, 104)),
        Box("wall", (10.0, 40.0), (8.0, 8.4), (-1, 1.5), (160, 84, 62)),
        Box("trunk", (33.8, 34.2), (-5.6, -5.2), (-1, 3.0), bark),
        Box("canopy", (30.0, 38.0), (-8.0, 1.5), (3.0, 5.0), leaves, hangs=True),
        Box("deck", (52.0, 60.0), (-12.0, 12.0), (4.0, 4.6), concrete, hangs=True),
        Box("left pier", (55.0, 57.0), (10.0, 11.0), (-1, 4.0), concrete),
        Box("right pier", (55.0, 57.0), (-11.0, -10.0), (-1, 4.0), concrete),
        Box("parked car", (64.0, 68.2), (5.8, 7.6), (0.2, 1.45), (210, 180, 60)),
    ]
    if traffic:
        boxes += [
            Box("leading car", (9.0, 13.2), (-0.9, 0.9), (0.2, 1.45), (190, 40, 40), escorts=True),
            Box("following car", (-12.2, -8.0), (-0.9, 0.9), (0.2, 1.45), (40, 70, 170), escorts=True),
            Box("passing car", (-24.2, -20.0), (2.6, 4.4), (0.2, 1.45), (230, 230, 230), speed=11.0),
        ]
    flat = np.zeros((size, size), np.float32)
    to_grid = (1 / cell, 0, 0, 0, 1 / cell, 0)
    ground = _ground(np.random.default_rng([seed, 3]), flat, colors, to_grid, repeats=True)
    return World(ground, tuple(boxes), heading=0.0, max_winding=0.0)


def _featureless(seed: int, walls: bool) -> World:
    """Make level ground on which scans cannot tell how far the vehicle went. Any walls run along x, 6 m apart."""
    flat = np.zeros((64, 64), np.float32)
    colors = np.full((64, 64, 3), _EARTH, np.float32)
    ground = _ground(np.random.default_rng([seed, 3]), flat, colors, (1, 0, 0, 0, 1, 0), repeats=True)
    if not walls:
        return World(ground)
    sides = (("left wall", (3.0, 3.4)), ("right wall", (-3.4, -3.0)))
    boxes = tuple(Box(name, (-1e6, 1e6), y, (-1, 3.0), _ROCK) for name, y in sides)
    return World(ground, boxes, heading=0.0, max_winding=0.0)


def _elevation_model(path: Path, seed: int) -> World:
    """Make a world in a GeoTIFF's own coordinates, in which the route circles the middle."""
    heights, to_world = _read_raster(path)
    a, b, c, d, e, f = to_world
    rows, columns = heights.shape
    cell = math.hypot(a, d)
    side = min(columns * cell, rows * math.hypot(b, e))
    if side < _MIN_RASTER or min(rows, columns) < 4 or np.isnan(heights).all():
        raise InputError(f"{path} is too small to drive on; it needs heights over {_MIN_RASTER:.0f} m each way.")
    # The nodes are the pixels' centres.
    to_grid = np.linalg.inv(np.array([[a, b, c], [d, e, f], [0, 0, 1]]))[:2] - [[0, 0, 0.5], [0, 0, 0.5]]
    random = np.random.default_rng([seed, 3])
    ground = _ground(random, heights, _ground_colors(random, heights, cell), tuple(to_grid.ravel()), repeats=False)
    radius = min(side / 4, 150.0)
    angle = random.uniform(0, math.tau)
    x = (a * columns + b * rows) / 2 + c
    y = (d * columns + e * rows) / 2 + f
    start = (x + radius * math.sin(angle), y - radius * math.cos(angle))
    return World(ground, start=start, heading=angle, radius=radius, max_winding=1.0 if radius > 60 else 0.0)


def _read_raster(path: Path) -> tuple[NDArray[np.float32], tuple[float, ...]]:
    """Return the heights of a GeoTIFF's middle part, and the six terms of that part's affine transform."""
    import rasterio
    from rasterio.windows import Window

    if not path.is_file():
        raise InputError(
            f"The terrain must be hills, street, town, corridor, plain or a GeoTIFF, and there is no file {path}."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with rasterio.open(path) as raster:
                if raster.crs and (raster.crs.is_geographic or "f" in raster.crs.linear_units.lower()):
                    raise InputError(
                        f"{path} is not in metres; reproject it, as with `gdalwarp -t_srs` and a UTM zone."
                    )
                width = min(raster.width, _MAX_RASTER)
                height = min(raster.height, _MAX_RASTER)
                left = (raster.width - width) // 2
                top = (raster.height - height) // 2
                band = raster.read(1, window=Window(left, top, width, height), masked=True)
                heights = band.astype(np.float32).filled(np.nan) * raster.scales[0] + raster.offsets[0]
                a, b, c, d, e, f = tuple(raster.transform)[:6]
    except rasterio.errors.RasterioError as error:
        raise InputError(f"{path} cannot be read as a GeoTIFF: {error}") from error
    heights[~(np.abs(heights) < 9000)] = np.nan  # no-data values that the file does not declare
    return np.ascontiguousarray(heights, np.float32), (a, b, c + a * left + b * top, d, e, f + d * left + e * top)
