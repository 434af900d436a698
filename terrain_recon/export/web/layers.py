"""Describes the layers by which the page can colour the map. The page's own code knows none of them by name.

A layer gives each sample of the ground a code of one byte, and may give one to each vertex of the structure. A palette
gives each code its colour, and a list gives the text that is read out for it. The code 0 stands for no value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import LIMIT_COLORS, VehicleSettings
from terrain_recon.export.ramps import ColorRamp, driving_ramp, height_ramp
from terrain_recon.export.web.ground import PageGround
from terrain_recon.export.web.voxels import PageVoxels

Codes = NDArray[np.uint8]
Color = Sequence[int]
Swatch = tuple[str, Color]
CodesOfPoints = Callable[[NDArray[np.float64]], Codes]  # It is given x, y and z in the map's frame.

_STEPS = 253  # between the lowest and the highest value of a scale
_OVERHEAD_CODE = 255
_PERCENTILES = (1, 99)  # of the values, between which a scale's colours run
_DARK_PERCENTILE = 25  # of the photographed ground, which is lightened
_LEGIBLE = 0.3  # to this share of white,
_LEAST_GAMMA = 0.62  # but by no stronger a curve than this
_NO_VALUE = (150, 152, 156)
STANDING = (238, 234, 226)  # the colour of structure that a layer says nothing about
_OVERHEAD = (176, 196, 226)
_MEASURED = (84, 152, 196)
_FILLED_IN = (240, 200, 120)
_GROUND_GREYS = [[146, 146, 146], [205, 202, 193]]  # by intensity, where no camera saw
_STRUCTURE_GREYS = [[222, 219, 211], [246, 243, 235]]
UNSEEN_BY_CAMERAS = (180, 178, 173)


@dataclass(frozen=True)
class PageLayer:
    """One way to colour the map, with its legend."""

    name: str  # on its button
    title: str  # of its legend, with the unit
    ground: Codes  # for each sample that has a height
    palette: NDArray[np.uint8]  # 256 colours
    structure: CodesOfPoints | None = None
    structure_palette: NDArray[np.uint8] = field(default_factory=lambda: _palette(STANDING))
    readings: Sequence[str] = ()  # by code
    ramp: ColorRamp | None = None
    ticks: Sequence[str] = ()  # They are evenly spaced under the ramp.
    swatches: Sequence[Swatch] = ()
    shows_photos: bool = False  # The cameras' colours then cover the palette's.
    gamma: float = 1.0  # The photos' colours are raised to this power, to lighten deep shadows.
    relief: float = 0.3  # How much the light shades it, from 0 to 1. Deep shade would read as another value.

    def described(self) -> dict[str, Any]:
        """Return all but the codes, as assets/colors.js and assets/legend.js read it."""
        return {
            "name": self.name,
            "title": self.title,
            "palette": self.palette.ravel().tolist(),
            "structurePalette": self.structure_palette.ravel().tolist(),
            "readings": list(self.readings),
            "ramp": self.ramp and {"values": self.ramp.values, "colors": self.ramp.colors},
            "ticks": list(self.ticks),
            "swatches": [(name, list(color)) for name, color in self.swatches],
            "showsPhotos": self.shows_photos,
            "gamma": self.gamma,
            "relief": self.relief,
        }


@dataclass(frozen=True)
class _Scale:
    """Evenly spaced values, of which the first has the code 1."""

    low: float
    step: float

    @staticmethod
    def of(ramp: ColorRamp) -> "_Scale":
        return _Scale(ramp.values[0], (ramp.values[-1] - ramp.values[0]) / _STEPS)

    @property
    def values(self) -> NDArray[np.float64]:
        """The value of each code."""
        return self.low + self.step * np.arange(-1, 255)

    def codes(self, values: NDArray[Any]) -> Codes:
        return np.nan_to_num(1 + np.rint((values - self.low) / self.step).clip(0, _STEPS)).astype(np.uint8)

    def palette(self, ramp: ColorRamp, no_value: Color = _NO_VALUE) -> NDArray[np.uint8]:
        palette = ramp.paint(self.values)
        palette[0] = no_value
        return palette


def page_layers(ground: PageGround, voxels: PageVoxels, vehicle: VehicleSettings) -> list[PageLayer]:
    """Return the layers for which the map holds data. The page opens with the first."""
    intensity = _intensity(ground, voxels)
    layers = [
        _photo(ground, intensity),
        _height(ground),
        intensity,
        _slope(ground, vehicle),
        _traversability(ground, voxels.cutout.terrain.resolution, vehicle),
        _coverage(ground),
    ]
    return [layer for layer in layers if layer]


def value_layer(name: str, ramp: ColorRamp, values: NDArray[Any], digits: int) -> PageLayer:
    """Return a layer that shows a number by a ramp. An end of the legend that some values lie beyond is marked."""
    scale = _Scale.of(ramp)
    swatches = [("No value", _NO_VALUE)] if np.isnan(values).any() else []
    ticks = _ticks(ramp, values, digits)
    return PageLayer(
        name, ramp.title, scale.codes(values), scale.palette(ramp), ramp=ramp, ticks=ticks, swatches=swatches
    )


def class_layer(name: str, title: str, classes: Sequence[Swatch], codes: Codes) -> PageLayer:
    """Return a layer of named classes, of which the first has the code 1."""
    palette = _palette(_NO_VALUE)
    palette[1 : len(classes) + 1] = [color for _, color in classes]
    swatches = [*classes, ("No value", _NO_VALUE)] if not codes.all() else classes
    return PageLayer(name, title, codes, palette, readings=["", *(name for name, _ in classes)], swatches=swatches)


def _photo(ground: PageGround, intensity: PageLayer | None) -> PageLayer | None:
    """Show the cameras' colours, and where no camera saw, the laser's intensity in grey."""
    if np.isnan(ground.values("red")).all():
        return None
    dark = np.nanpercentile(ground.values("green"), _DARK_PERCENTILE).clip(1, 254) / 255
    shades = _Scale(0, 1 / _STEPS)
    return PageLayer(
        "Photo",
        "Colours from the cameras",
        intensity.ground if intensity else np.zeros(len(ground.values("height")), np.uint8),
        shades.palette(ColorRamp("", [0, 1], _GROUND_GREYS), UNSEEN_BY_CAMERAS),
        intensity.structure if intensity else None,
        shades.palette(ColorRamp("", [0, 1], _STRUCTURE_GREYS), STANDING),
        swatches=[("Measured, but seen by no camera", UNSEEN_BY_CAMERAS)],
        shows_photos=True,
        gamma=float(np.clip(np.log(_LEGIBLE) / np.log(dark), _LEAST_GAMMA, 1)),
        relief=0.8,
    )


def _height(ground: PageGround) -> PageLayer:
    heights = ground.values("height")
    ramp = height_ramp(*np.percentile(heights, _PERCENTILES))
    span = ramp.values[-1] - ramp.values[0]
    layer = value_layer("Height", ramp, heights, 1 if span > 2 else 2)
    return replace(layer, title="Height of the ground, m", relief=0.8)


def _intensity(ground: PageGround, voxels: PageVoxels) -> PageLayer | None:
    values = ground.values("intensity")
    if np.isnan(values).all():
        return None
    low, high = np.nanpercentile(values, _PERCENTILES)
    title = "How much laser light came back, from 0 to 1"
    ramp = ColorRamp(title, [float(low), float(max(high, low + 0.05))], [[45, 47, 52], [245, 245, 240]])
    no_value = (196, 176, 140)  # Grey would read as a value.
    scale = _Scale.of(ramp)
    palette = scale.palette(ramp, no_value)
    return replace(
        value_layer("Intensity", ramp, values, 2),
        palette=palette,
        structure=lambda points: scale.codes(voxels.intensities(points)),
        structure_palette=palette,
        swatches=[("No value", no_value)],
    )


def _slope(ground: PageGround, vehicle: VehicleSettings) -> PageLayer:
    ramp = driving_ramp("slope", vehicle)
    slopes = ground.values("slope")
    scale = _Scale(0, 1)
    return PageLayer(
        "Slope",
        "Slope of the ground, degrees",
        scale.codes(slopes),
        scale.palette(ramp),
        readings=["", *(f"{degrees}°" for degrees in range(91))],
        ramp=ramp,
        ticks=_ticks(ramp, slopes, 0),
        swatches=[("Not seen well enough", _NO_VALUE)],
    )


def _traversability(ground: PageGround, resolution: float, vehicle: VehicleSettings) -> PageLayer:
    """Show where the vehicle can drive. What stands in its way is blocked, and what it passes under is set apart."""
    ramp = ColorRamp("", [0.01, 0.5, 1], [list(color) for color in LIMIT_COLORS[2::-1]])
    scale = _Scale(0, 0.01)
    blocked = LIMIT_COLORS[-1]
    palette = scale.palette(ramp)
    palette[1] = blocked
    palette[_OVERHEAD_CODE] = _OVERHEAD

    def codes(shares: NDArray[np.float32]) -> Codes:
        """Round up, so that only what blocks has the code of 0."""
        return scale.codes(np.ceil(shares * 100) / 100)

    def of_structure(points: NDArray[np.float64]) -> Codes:
        cells = points[:, :2] / resolution
        # The mesh stands a little off the cells that it was made from.
        around = ground.stride * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
        worst = np.fmin.reduce([ground.values_at("traversability", cells + step) for step in around])
        is_high = points[:, 2] - ground.heights_near(cells) >= vehicle.height
        return np.where(is_high & (worst != 0), _OVERHEAD_CODE, codes(np.nan_to_num(worst))).astype(np.uint8)

    return PageLayer(
        "Traversability",
        "Ease of driving, % (100 is smooth and level)",
        codes(ground.values("traversability")),
        palette,
        of_structure,
        palette,
        readings=["", "Blocked", *(f"{percent}%" for percent in range(1, 101))],
        ramp=ramp,
        ticks=["1", "50", "100"],
        swatches=[("Blocked", blocked), ("Overhead", _OVERHEAD), ("Not seen well enough", _NO_VALUE)],
    )


def _coverage(ground: PageGround) -> PageLayer:
    codes = np.where(ground.values("measured") >= 0.5, 1, 2).astype(np.uint8)
    classes: list[Swatch] = [("Measured", _MEASURED), ("Filled in", _FILLED_IN)]
    if (is_drop := ground.values("drop") >= 0.5).any():
        classes.append(("Possible ditch or water", LIMIT_COLORS[-1]))
        codes[is_drop] = len(classes)
    return class_layer("Coverage", "Where the ground's height comes from", classes, codes)


def _ticks(ramp: ColorRamp, values: NDArray[Any], digits: int) -> list[str]:
    """Label the ends and the middle of a ramp. An end that some values lie beyond gets the sign ≤ or ≥."""
    low = ramp.values[0]
    high = ramp.values[-1]
    first, middle, last = (f"{round(value, digits) + 0.0:.{digits}f}" for value in (low, (low + high) / 2, high))
    return [f"≤ {first}" if (values < low).any() else first, middle, f"≥ {last}" if (values > high).any() else last]


def _palette(color: Color) -> NDArray[np.uint8]:
    """Return a palette in which every code has this colour."""
    return np.tile(np.array(color, np.uint8), (256, 1))
