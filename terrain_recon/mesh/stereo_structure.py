"""Adds to a map's tiles what only stereo saw: crowns, upper storeys and roofs.

The depths that are stored with the photos are fused in a truncated signed distance field (TSDF; Curless and Levoy,
1996), a tile at a time and only when it is read. The field's zero crossings join the tile's structure. None of this is
in the submaps, so stereo cannot change the ground, the costmap or a check of a path.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.album import Album
from terrain_recon.map.cells import GROUND, STRUCTURE, TILE_SIZE, Tile, TileKey, tile_bounds
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.photo import DEPTH_OF_CODE, DEPTH_STEP, SKY, UNMEASURED, PhotoCamera
from terrain_recon.map.tile_view import TileView
from terrain_recon.mesh.texturing.raster import Floats, project_point
from terrain_recon.runtime.jit import inlined, kernel, lean_kernel

f32 = np.float32

_VOXEL = 0.2  # m, or two cells if that is more
_MARGIN = 2  # voxels around a tile that bear on it
_REACH = 45.0  # m
_MOST_RELATIVE_ERROR = 0.04  # A depth is used up to the distance at which its standard deviation is this share of it.
_LEAST_SIGMA = 0.1  # m, for the errors of the poses
_TRUNCATION_SIGMAS = 3.0
_LEAST_VIEWS = 1.3  # that agree on a surface, on average over the voxels around it
_COLOR_WEIGHT = 16  # of 255, as for a voxel that was seen from afar
_PHOTOS_KEPT = 160
_TILES_KEPT = 1024
# The channels of the field.
_DISTANCE = 0  # The weighted sum of signed distances, as shares of the truncation distance.
_WEIGHT = 1
_VIEWS = 2  # The number of photos that measured a surface within the truncation distance.
_COLOR = 3  # The sums of red, green and blue over those photos.


class _DepthMap(NamedTuple):
    """What one photo's stereo pair measured."""

    camera: PhotoCamera
    codes: NDArray[np.uint8]  # These include the sky, through which rays pass freely.
    colors: NDArray[np.uint8]
    sigma: float  # of the inverse depths, 1/m
    spans: dict[TileKey, tuple[float, float]]  # The lowest and highest altitude that it measured over each tile.


class StereoStructure(TileView):
    """A read-only graph of tiles whose structure is only what stereo saw more than `clearance` above the ground."""

    def __init__(self, tiles: TileGraph, album: Album, clearance: float) -> None:
        super().__init__(tiles)
        self._album = album
        self._clearance = clearance
        self._depth_map = functools.lru_cache(_PHOTOS_KEPT)(self._read_depth_map)
        self._added = functools.lru_cache(_TILES_KEPT)(self._fuse)

    def at_level(self, altitude: float) -> TileGraph:
        return type(self)(self.source.at_level(altitude), self._album, self._clearance)

    def read(self, key: TileKey) -> Tile | None:
        tile = self.source.read(key)
        return None if tile is None else Tile(tile.cells, self._added(key))

    def _read_depth_map(self, number: int) -> _DepthMap | None:
        photo = self._album.read(number)
        if photo is None or not photo.stereo_sigma:
            return None
        camera = self._album.camera(number).for_depths()
        depths = DEPTH_OF_CODE[photo.stereo[::2, ::2]].ravel()
        used = np.flatnonzero(depths < _farthest(photo.stereo_sigma))
        points = camera.rays(2).reshape(-1, 3).take(used, 0) * depths[used, None] + camera.pose.translation
        spans = _spans(points, TILE_SIZE * self.resolution)
        codes = np.where(photo.obstacles == SKY, np.uint8(SKY), photo.stereo)
        # Stereo is kept only where the laser does not see, so the lower rows are often empty.
        codes = codes[: np.flatnonzero((codes != UNMEASURED).any(axis=1)).max(initial=0) + 2]
        colors = photo.pixels[: DEPTH_STEP * len(codes) : DEPTH_STEP, ::DEPTH_STEP].copy()
        return _DepthMap(camera, codes, colors, photo.stereo_sigma, spans)

    def _fuse(self, key: TileKey) -> NDArray[Any]:
        """Return the STRUCTURE records that stereo adds to a tile."""
        tile = self.source.read(key)
        bounds = tile_bounds(key, self.resolution)
        maps = list(filter(None, map(self._depth_map, self._album.facing(bounds, _REACH)[: _PHOTOS_KEPT // 2])))
        spans = [each.spans[key] for each in maps if key in each.spans]
        if tile is None or len(spans) < 2:
            return np.zeros(0, STRUCTURE)
        side = TILE_SIZE * self.resolution
        count = math.ceil(side / max(_VOXEL, 2 * self.resolution) - 1e-6)
        voxel = side / count
        lowest = math.floor(min(low for low, _ in spans) / voxel) - _MARGIN
        levels = math.ceil(max(high for _, high in spans) / voxel) + _MARGIN - lowest
        corner = (np.array([-_MARGIN, -_MARGIN, lowest]) + 0.5) * voxel  # the first voxel's centre, in the tile
        field = np.zeros((count + 2 * _MARGIN, count + 2 * _MARGIN, levels, _COLOR + 3), f32)
        for each in maps:
            projection = each.camera.projection(np.add(corner, (*bounds[:2], 0))) * (voxel, voxel, voxel, 1)
            _integrate(field, projection.astype(f32), each.codes, each.colors, each.sigma, _farthest(each.sigma))
        for axis in range(3):
            _blur(field.reshape(math.prod(field.shape[:axis]), -1), math.prod(field.shape[axis + 1 :]))
        crossings = _zero_crossings(field, _laser_voxels(tile, corner, voxel, field.shape[:3]))
        points = crossings[:, :3] * voxel + corner
        is_kept = ((points[:, :2] >= 0) & (points[:, :2] < side)).all(axis=1)
        is_kept &= points[:, 2] > self._ground_under(tile, points) + self._clearance
        return _records(points[is_kept], crossings[is_kept, 3:])

    def _ground_under(self, tile: Tile, points: NDArray[np.float64]) -> NDArray[Any]:
        """Return the ground's height under points of a tile. Where it is unknown, the tile's lowest point stands in."""
        ground = tile.cells[GROUND]["height"]
        column, row = np.clip(points[:, :2] / self.resolution, 0, TILE_SIZE - 1).astype(int).T
        known = np.r_[ground[np.isfinite(ground)], tile.structure["z"]]
        return np.nan_to_num(ground[row, column], nan=known.min(initial=np.inf))


class TilesWithStereo(StereoStructure):
    """A read-only graph of tiles whose structure is both the map's own and what stereo adds to it."""

    def read(self, key: TileKey) -> Tile | None:
        tile = self.source.read(key)
        if tile is None or not len(added := self._added(key)):
            return tile
        return Tile(tile.cells, np.concatenate([tile.structure, added], dtype=STRUCTURE))


def with_stereo(tiles: TileGraph, album: Album, clearance: float) -> TileGraph:
    """Return the tiles to mesh: with what stereo saw, if the map has photos."""
    return TilesWithStereo(tiles, album, clearance) if len(album) else tiles


def _farthest(sigma: float) -> float:
    """Return how far a pair whose inverse depths have this standard deviation measures well enough, in metres."""
    return min(_MOST_RELATIVE_ERROR / sigma, _REACH)


def _spans(points: NDArray[np.float64], side: float) -> dict[TileKey, tuple[float, float]]:
    """Return the lowest and the highest altitude of the points over each tile, whose sides are this long."""
    tiles = np.floor(points[:, :2] / side).astype(int)
    order = np.lexsort(tiles.T)
    x, y = tiles.take(order, 0).T
    starts = np.flatnonzero(np.diff(x, prepend=x[:1] - 1) | np.diff(y, prepend=y[:1]))
    lowest, highest = (end.reduceat(points[order, 2], starts).tolist() for end in (np.minimum, np.maximum))
    keys = zip(x[starts].tolist(), y[starts].tolist(), strict=True)
    return dict(zip(keys, zip(lowest, highest, strict=True), strict=True))


def _laser_voxels(tile: Tile, corner: NDArray[np.float64], voxel: float, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Mark the field's voxels at and beside the tile's own structure, where the laser wins."""
    points = np.column_stack([tile.structure[axis] for axis in "xyz"])
    indices = np.rint((points - corner) / voxel).astype(int)
    indices = indices[(indices[:, 2] >= 0) & (indices[:, 2] < shape[2])]
    marked = np.zeros(shape, bool)
    for dx in (-1, 0, 1):
        for dy in (-1, 0, 1):
            marked[indices[:, 0] + dx, indices[:, 1] + dy, indices[:, 2]] = True
    return marked


def _records(points: NDArray[np.float64], colors: Floats) -> NDArray[Any]:
    records = np.zeros(len(points), STRUCTURE)
    for axis, name in enumerate("xyz"):
        records[name] = points[:, axis]
    for channel, name in enumerate(("red", "green", "blue")):
        records[name] = colors[:, channel]
    records["color_weight"] = _COLOR_WEIGHT
    return records


@lean_kernel
def _integrate(
    field: Floats,
    projection: Floats,
    codes: NDArray[np.uint8],
    colors: NDArray[np.uint8],
    inverse_sigma: float,
    farthest: float,
) -> None:
    """Add one depth map to the field. `projection` takes a voxel's indices to its pixel and its depth in metres."""
    rows, columns = codes.shape
    for i in range(field.shape[0]):
        for j in range(field.shape[1]):
            first, last = _levels_in_view(projection, i, j, field.shape[2], codes.shape, farthest)
            for k in range(np.uint32(first), np.uint32(last)):
                u, v, depth = project_point(projection, f32(i), f32(j), f32(k))
                if not (0 < depth < farthest and 0 <= u < columns - 1 and 0 <= v < rows - 1):
                    continue
                row = np.uint32(v + f32(0.5))
                column = np.uint32(u + f32(0.5))
                if codes[row, column] == UNMEASURED:
                    continue
                sigma = f32(_LEAST_SIGMA) + f32(inverse_sigma) * depth * depth * f32(0.5)
                distance = (DEPTH_OF_CODE[codes[row, column]] - depth) / (f32(_TRUNCATION_SIGMAS) * sigma)
                if distance > -1:
                    field[i, j, k, _DISTANCE] += min(distance, f32(1)) / sigma
                    field[i, j, k, _WEIGHT] += f32(1) / sigma
                    if distance < 1:
                        field[i, j, k, _VIEWS] += f32(1)
                        for channel in range(3):
                            field[i, j, k, _COLOR + channel] += f32(colors[row, column, channel])


@inlined
def _levels_in_view(
    projection: Floats, i: int, j: int, levels: int, shape: tuple[int, ...], farthest: float
) -> tuple[int, int]:
    """Return a range of levels that holds all the voxels of one column that lie within a camera's frustum."""
    u = projection[0, 0] * i + projection[0, 1] * j + projection[0, 3]
    v = projection[1, 0] * i + projection[1, 1] * j + projection[1, 3]
    depth = projection[2, 0] * i + projection[2, 1] * j + projection[2, 3]
    du, dv, deeper = np.float64(projection[0, 2]), np.float64(projection[1, 2]), np.float64(projection[2, 2])
    low = 0.0
    high = float(levels)
    # Within each face of the frustum, a linear function of the level is positive.
    for start, slope in (
        (u, du),
        (v, dv),
        (shape[1] * depth - u, shape[1] * deeper - du),
        (shape[0] * depth - v, shape[0] * deeper - dv),
        (farthest - depth, -deeper),
    ):
        if slope > 0:
            low = max(low, -start / slope)
        elif slope < 0:
            high = min(high, 1 - start / slope)
    return int(min(low, levels)), int(max(high, 0.0))


@kernel
def _blur(rows: Floats, step: int) -> None:
    """Smooth in place along each row, between the values that lie `step` apart.

    On the field's sums, this lowers the noise and closes small holes.
    """
    padded = np.zeros(rows.shape[1] + 2 * step, f32)
    middle = padded[step:]
    after = padded[2 * step :]
    for row in rows:
        for at in range(len(row)):
            middle[at] = row[at]
        for at in range(len(row)):
            row[at] = f32(0.5) * middle[at] + f32(0.25) * (padded[at] + after[at])


@kernel
def _zero_crossings(field: Floats, is_laser: NDArray[np.bool_]) -> Floats:
    """Return a row for each place between two voxels where the distance changes sign: its indices, and its colour."""
    found = []
    for i in range(field.shape[0] - 1):
        for j in range(field.shape[1] - 1):
            for k in range(field.shape[2] - 1):
                if not field[i, j, k, _VIEWS] or is_laser[i, j, k]:
                    continue
                here = field[i, j, k, _DISTANCE] / field[i, j, k, _WEIGHT]
                for di, dj, dk in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
                    views = (field[i, j, k, _VIEWS] + field[i + di, j + dj, k + dk, _VIEWS]) / 2
                    there = field[i + di, j + dj, k + dk, _DISTANCE] / field[i + di, j + dj, k + dk, _WEIGHT]
                    if views >= _LEAST_VIEWS and here * there < 0:
                        share = here / (here - there)
                        for value in (i + di * share, j + dj * share, k + dk * share):
                            found.append(f32(value))
                        for channel in range(3):
                            found.append(field[i, j, k, _COLOR + channel] / field[i, j, k, _VIEWS])
    return np.array(found, f32).reshape(-1, 6)
