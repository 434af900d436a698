"""Puts a picture on a white sheet, above its legend, a scale bar and a north arrow."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from terrain_recon.export.layer_colors import ClassPalette, LayerColors
from terrain_recon.export.ramps import ColorRamp

_LEAST_WIDTH = 900  # pixels; the sizes below are for that width, and grow with it
_MARGIN = 24
_STRIP = 116
_TEXT = 15
_BAR = 14
_RAMP_WIDTH = 400
_LONGEST_SCALE_BAR = 260
_MOST_TICKS = 6
_CLASS_COLUMNS = 5
_CLASS_ROW = 24
_MOST_CLASSES = 60
_LONGEST_NAME = 20  # characters
_INK = (30, 34, 40)
_FAINT_INK = (105, 110, 118)


@dataclass(frozen=True)
class Legend:
    """What is printed beneath a picture."""

    key: LayerColors | str  # what the colours mean
    note: str
    has_north: bool  # with no CRS, up is only the frame's y


def with_legend(picture: Image.Image, pixel_size: float, legend: Legend) -> Image.Image:
    """Return the whole sheet for a picture whose pixels are `pixel_size` metres wide."""
    zoom = max(_LEAST_WIDTH // max(picture.size), 1)
    picture = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
    unit = max(picture.width / _LEAST_WIDTH, 1)
    margin = round(_MARGIN * unit)
    width = round(_LEAST_WIDTH * unit)
    classes = legend.key.shown[:_MOST_CLASSES] if isinstance(legend.key, ClassPalette) else ()
    strip = _STRIP + math.ceil(len(classes) / _CLASS_COLUMNS) * _CLASS_ROW
    sheet = Image.new("RGB", (width + 2 * margin, picture.height + 2 * margin + round(strip * unit)), "white")
    sheet.paste(picture, ((sheet.width - picture.width) // 2, margin), picture)
    pen = _Pen(sheet, (margin, picture.height + 2 * margin), unit)
    pen.box(0, 0, _LEAST_WIDTH, 0.5, (210, 213, 218))
    if isinstance(legend.key, ColorRamp):
        _draw_ramp(pen, legend.key)
    elif isinstance(legend.key, ClassPalette):
        _draw_classes(pen, legend.key, classes)
    else:
        pen.text(0, 12, legend.key)
    _draw_scale_bar(pen, pixel_size / zoom * unit)
    pen.shape([(880, 32), (891, 72), (880, 63), (869, 72)], _INK)
    pen.text(880, 12, "N" if legend.has_north else "+y", "ma")
    pen.text(0, 84, legend.note, color=_FAINT_INK)
    return sheet


class _Pen:
    """Draws on the strip beneath the picture, in units that grow with the picture's width."""

    def __init__(self, sheet: Image.Image, corner: tuple[int, int], unit: float) -> None:
        self._draw = ImageDraw.Draw(sheet)
        self._corner = corner
        self._unit = unit
        self._font = ImageFont.load_default(_TEXT * unit)

    def text(self, x: float, y: float, text: str, anchor: str = "la", color: tuple[int, ...] = _INK) -> None:
        self._draw.text(self._at(x, y), text, color, self._font, anchor)

    def shape(self, corners: list[tuple[float, float]], color: tuple[int, ...]) -> None:
        self._draw.polygon([self._at(*corner) for corner in corners], color)

    def box(self, x: float, y: float, width: float, height: float, color: tuple[int, ...]) -> None:
        self._draw.rectangle([self._at(x, y), self._at(x + width, y + height)], color)

    def _at(self, x: float, y: float) -> tuple[float, float]:
        return self._corner[0] + x * self._unit, self._corner[1] + y * self._unit


def _draw_ramp(pen: _Pen, ramp: ColorRamp) -> None:
    low = ramp.values[0]
    high = ramp.values[-1]
    pen.text(0, 12, ramp.title)
    for x, color in enumerate(ramp.paint(np.linspace(low, high, _RAMP_WIDTH)).tolist()):
        pen.box(x, 36, 1, _BAR, tuple(color))
    step = next(step for step in _round_lengths((high - low) / _MOST_TICKS) if (high - low) / step <= _MOST_TICKS)
    for tick in range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1):
        at = (tick * step - low) / (high - low) * _RAMP_WIDTH
        pen.box(at, 36 + _BAR, 0.5, 4, _INK)
        pen.text(at, 56, f"{tick * step:g}", "ma")


def _draw_classes(pen: _Pen, palette: ClassPalette, classes: tuple[int, ...]) -> None:
    """Draw a swatch and a name for each class, in rows at the foot of the sheet."""
    pen.text(0, 12, palette.title)
    for index, class_id in enumerate(classes):
        row, column = divmod(index, _CLASS_COLUMNS)
        x = column * _LEAST_WIDTH / _CLASS_COLUMNS
        y = _STRIP + row * _CLASS_ROW
        pen.box(x, y, _BAR, _BAR, palette.color_of(class_id))
        pen.text(x + _BAR + 6, y + _BAR / 2, palette.name_of(class_id)[:_LONGEST_NAME], "lm")


def _draw_scale_bar(pen: _Pen, metres_a_unit: float) -> None:
    longest = _LONGEST_SCALE_BAR * metres_a_unit
    length = max(length for length in _round_lengths(longest) if length <= longest)
    width = length / metres_a_unit
    left = 520
    pen.box(left, 42, width, 8, _INK)
    pen.box(left + width / 2, 43, width / 2 - 1, 6, (255, 255, 255))
    pen.text(left, 56, "0", "ma")
    pen.text(left + width, 56, f"{length:g} m" if length < 1000 else f"{length / 1000:g} km", "ma")


def _round_lengths(near: float) -> list[float]:
    """Return 1, 2, 5 and 10 times the greatest power of ten that is not above `near`."""
    return [digit * 10.0 ** math.floor(math.log10(near)) for digit in (1, 2, 5, 10)]
