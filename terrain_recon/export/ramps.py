"""The colour ramps that pictures, their legends and the web page share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import LIMIT_COLORS, LIMIT_SHARES, VehicleSettings

_ELEVATION = ((44, 84, 140), (48, 150, 160), (116, 190, 120), (232, 218, 120), (222, 140, 76), (168, 72, 64))
_CHANGE = ((170, 30, 40), (240, 150, 110), (232, 232, 228), (120, 175, 215), (25, 85, 160))
_VALUE = ((40, 20, 90), (130, 40, 130), (215, 80, 90), (250, 160, 60), (250, 240, 150))
_LEAST_RANGE = 0.5  # m, so that the noise of level ground is not painted as hills


@dataclass(frozen=True)
class ColorRamp:
    """A colour ramp, which gives an RGB colour for each of some values and blends linearly between them."""

    title: str
    values: list[float]  # rising
    colors: list[list[int]]

    def paint(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the RGB colour of each value."""
        channels = [np.interp(np.nan_to_num(values), self.values, channel) for channel in np.array(self.colors).T]
        return np.stack(channels, axis=-1).astype(np.uint8)


def height_ramp(low: float, high: float) -> ColorRamp:
    """Return a ramp from blue to red that spans these heights."""
    spare = max(_LEAST_RANGE - (high - low), 0) / 2
    return _even("Height, m", low - spare, high + spare, _ELEVATION)


def change_ramp(reach: float) -> ColorRamp:
    """Return a ramp from red to blue that spans `reach` metres of cut and of fill."""
    return _even("Change, m: cut is red, fill is blue", -reach, reach, _CHANGE)


def value_ramp(title: str, low: float, high: float) -> ColorRamp:
    """Return a ramp from dark purple to light yellow for a user's own values. If they are all equal, it is widened."""
    spare = 0 if high > low else max(abs(low) / 100, 0.5)
    return _even(title, low - spare, high + spare, _VALUE)


def intensity_ramp() -> ColorRamp:
    """Return a grey ramp that is steep at first, since most ground returns little light."""
    return ColorRamp("Laser intensity", [0, 0.25, 0.5, 1], [[grey] * 3 for grey in (30, 135, 205, 255)])


def driving_ramp(layer: str, vehicle: VehicleSettings) -> ColorRamp:
    """Return a ramp for one of the driving layers that turns red at the vehicle's limit."""
    colors = [list(color) for color in LIMIT_COLORS]
    if layer == "traversability":
        return ColorRamp("Traversability: 0 is blocked", [1 - share for share in LIMIT_SHARES[::-1]], colors[::-1])
    limit = getattr(vehicle, f"max_{layer}")
    unit = "degrees" if layer == "slope" else "m"
    return ColorRamp(f"{layer.capitalize()}, {unit}", [share * limit for share in LIMIT_SHARES], colors)


def _even(title: str, low: float, high: float, colors: tuple[tuple[int, int, int], ...]) -> ColorRamp:
    """Return a ramp whose colours are evenly spaced from `low` to `high`."""
    return ColorRamp(title, np.linspace(low, high, len(colors)).tolist(), [list(color) for color in colors])
