"""Colours terrain from a camera image, minding the lens and what the camera cannot see."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.fusion.neighborhood import Neighborhood
from terrain_recon.geometry.transform import Transform
from terrain_recon.jit import inlined, kernel, lean_kernel, plain
from terrain_recon.map.cells import SURFACE, TILE_SIZE
from terrain_recon.map.hypotheses import blend_color
from terrain_recon.map.observations import (
    OBSERVATION,
    Observations,
    Plane,
    Records,
    Window,
    color_range_of,
    from_sensor,
    plane_at,
)
from terrain_recon.map.rays import Table, fill_highest, new_table, polar_bin, rings_per_metre
from terrain_recon.messages.types import Calibration, Picture
from terrain_recon.sensors.cameras.depth import pinhole_of
from terrain_recon.sensors.frames import Drop
from terrain_recon.sensors.height_maps.layout import to_rgb

f32 = np.float32

_HIDDEN_BY = 0.03  # m; something nearer must rise this far above the line of sight to hide a cell
_COVERED_BY = 0.2  # m; something that is not in the map stands on the cell
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4", "kannala_brandt4")


class Lens(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    fisheye: bool = False
    widest: float = np.inf  # squared tangent; past it the polynomial folds back into the image


@dataclass(frozen=True)
class View:
    pixels: NDArray[np.uint8]
    lens: Lens
    pose: Transform  # of the optical frame, in the map


@inlined
def _distort(lens: Lens, a: Any, b: Any) -> tuple[Any, Any]:
    r2 = a * a + b * b
    if lens.fisheye:  # its four coefficients stand in k1, k2, p1 and p2
        angle = np.arctan(np.sqrt(r2))
        t2 = angle * angle
        gain = angle * (1 + t2 * (lens.k1 + t2 * (lens.k2 + t2 * (lens.p1 + t2 * lens.p2)))) / np.sqrt(r2 + 1e-18)
        return a * gain, b * gain
    gain = (1 + r2 * (lens.k1 + r2 * (lens.k2 + r2 * lens.k3))) / (1 + r2 * (lens.k4 + r2 * (lens.k5 + r2 * lens.k6)))
    return (
        a * gain + 2 * lens.p1 * a * b + lens.p2 * (r2 + 2 * a * a),
        b * gain + 2 * lens.p2 * a * b + lens.p1 * (r2 + 2 * b * b),
    )


@kernel
def _widest(lens: Lens) -> float:
    previous = 0.0
    for step in range(1, 356):
        tangent = np.tan(step * np.pi / 720)
        radius = _distort(lens, tangent, 0.0)[0]
        if not radius > previous:
            break
        previous = radius
    return tangent * tangent


def lens_of(calibration: Calibration, picture: Picture, rectified: bool) -> Lens | Drop:
    pinhole = pinhole_of(calibration, picture.pixels.shape)
    if isinstance(pinhole, Drop):
        return pinhole
    if rectified or not calibration.intrinsics[0, 0] > 0:
        return Lens(*pinhole)
    scale = pinhole[0] / calibration.projection[0, 0]
    (fx, _, cx), (_, fy, cy), _ = (calibration.intrinsics * scale).tolist()
    terms = [*np.nan_to_num(calibration.distortion).tolist(), *[0.0] * 8][:8]
    fisheye = calibration.distortion_model.lower() in _FISHEYE_MODELS
    lens = Lens._make([fx, fy, cx + (scale - 1) / 2, cy + (scale - 1) / 2, *terms, fisheye, np.inf])
    return lens._replace(widest=_widest(lens))


def view_of(picture: Picture, calibration: Calibration, topic: str, pose: Transform) -> View | Drop:
    if picture.encoding not in ("rgb8", "mono8"):
        return Drop("bad_encoding", f"{topic} is {picture.encoding}; colour needs 8 bits a channel.")
    lens = lens_of(calibration, picture, rectified="rect" in topic)
    if isinstance(lens, Drop):
        return lens
    # The right camera of a pair shares the left one's frame, and states its offset in P.
    offset = -calibration.projection[0, 3] / calibration.projection[0, 0]
    return View(plain(to_rgb(picture), np.uint8), lens, pose @ Transform(np.eye(3), np.array([offset, 0.0, 0.0])))


@inlined
def _look(
    x: Any,
    y: Any,
    z: Any,
    axes: NDArray[np.float32],
    lens: Lens,
    pixels: NDArray[np.uint8],
    skyline: Table,
    per_metre: Any,
    into: Any,
) -> bool:
    """Put the colour at (x, y, z) from the camera `into` a record, if the camera can see that point."""
    depth = axes[0, 2] * x + axes[1, 2] * y + axes[2, 2] * z
    if not depth > 0.05:
        return False
    a = (axes[0, 0] * x + axes[1, 0] * y + axes[2, 0] * z) / depth
    b = (axes[0, 1] * x + axes[1, 1] * y + axes[2, 1] * z) / depth
    u, v = _distort(lens, a, b)
    column, row = u * lens.fx + lens.cx + 0.5, v * lens.fy + lens.cy + 0.5
    if not (a * a + b * b < lens.widest and 0 <= column < pixels.shape[1] and 0 <= row < pixels.shape[0]):
        return False
    distance, ring, sector = polar_bin(x, y, per_metre)
    if ring > 1 and skyline[ring - 2, sector] * distance > z + f32(_HIDDEN_BY):
        return False
    r, c = int(row), int(column)
    into.red, into.green, into.blue = pixels[r, c, 0], pixels[r, c, 1], pixels[r, c, 2]
    into.color_range = color_range_of(distance)
    return True


@kernel
def _color_observations(
    cells: Records, camera: Window, axes: NDArray[np.float32], lens: Lens, pixels: NDArray[np.uint8], skyline: Table
) -> None:
    per_metre = rings_per_metre(camera)
    for index in range(len(cells)):
        seen = cells[index]
        if not seen.color_range:
            x, y = from_sensor(camera, seen.column, seen.row)
            _look(x, y, seen.top - f32(camera.z), axes, lens, pixels, skyline, per_metre, seen)


@lean_kernel
def _color_tile(
    surfaces: Records,
    first_column: int,
    first_row: int,
    cells: Records,
    lookup: NDArray[np.int32],
    camera: Window,
    correction: Plane,
    axes: NDArray[np.float32],
    lens: Lens,
    pixels: NDArray[np.uint8],
    skyline: Table,
    scratch: Records,
) -> int:
    per_metre = rings_per_metre(camera)
    color = scratch[0]
    painted = 0
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            surface = surfaces[row, column]
            if not surface.support:
                continue
            x, y = from_sensor(camera, first_column + column, first_row + row)
            height = surface.height - plane_at(correction, x, y)
            if x * x + y * y > camera.reach**2:
                continue
            if _look(x, y, height - f32(camera.z), axes, lens, pixels, skyline, per_metre, color):
                index = lookup[first_row + row, first_column + column]
                if index < 0 or not cells[index].top > height + f32(_COVERED_BY):
                    blend_color(surface, color)
                    painted += 1
    return painted


class Painter:
    """The scan that was just reduced tells what stands between the camera and each cell."""

    def __init__(self) -> None:
        self.seconds = 0.0  # spent on the map
        self._skyline = new_table()
        self._color = np.zeros(1, OBSERVATION)

    def paint_observations(self, view: View, seen: Observations) -> None:
        camera, axes = self._aim(view, seen)
        _color_observations(seen.cells, camera, axes, view.lens, view.pixels, self._skyline)

    def paint_map(self, view: View, around: Neighborhood, correction: Plane) -> None:
        """Colours all known cells in view, as a scan hits most only after they have left the picture."""
        began, seen = time.perf_counter(), around.observations
        camera, axes = self._aim(view, seen)
        for row, column in np.argwhere((around.slots >= 0) & _may_be_in_view(view, camera)).tolist():
            painted = _color_tile(
                around.graph.pool[around.slots[row, column], SURFACE], column * TILE_SIZE, row * TILE_SIZE,
                seen.cells, seen.lookup, camera, correction, axes, view.lens, view.pixels, self._skyline, self._color,
            )  # fmt: skip
            around.touched[row, column] |= painted > 0
            around.changes[row, column] += painted // 16  # a colour matters less than a height
        self.seconds += time.perf_counter() - began

    def _aim(self, view: View, seen: Observations) -> tuple[Window, NDArray[np.float32]]:
        """The window as the camera sees it, and the camera's axes."""
        window = seen.window
        x, y, z = view.pose.translation.tolist()
        camera = window._replace(x=x - window.ix * window.resolution, y=y - window.iy * window.resolution, z=z)
        fill_highest(self._skyline, seen.cells, camera)
        return camera, np.ascontiguousarray(view.pose.rotation, f32)


def _may_be_in_view(view: View, camera: Window) -> NDArray[np.bool_]:
    """For each tile of the window. A camera that looks nearly level sees nothing behind it."""
    side = TILE_SIZE * camera.resolution
    centers = (np.arange(camera.side // TILE_SIZE) + 0.5) * side
    forward = view.pose.rotation[:, 2]
    ahead = forward[0] * (centers - camera.x) + forward[1] * (centers[:, None] - camera.y)
    return (ahead > -side) | (abs(forward[2]) > 0.5)
