"""Meshes the structure of a rectangle, at any level of detail."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.cells import TILE_SIZE, Bounds
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.faces import lengths, renumbered
from terrain_recon.mesh.structure.decimation import decimate
from terrain_recon.mesh.structure.planes import fit_planes, press_flat
from terrain_recon.mesh.structure.ridges import drawn_to_ridges
from terrain_recon.mesh.structure.sample_rows import COUNT, POSITION, Samples
from terrain_recon.mesh.structure.samples import Cells, read_samples, shifted_within
from terrain_recon.mesh.structure.surface import REACH, extract_surfaces
from terrain_recon.mesh.triangulation import Mesh
from terrain_recon.runtime.jit import kernel

COARSEST = 12
_BLOCK = 4 * TILE_SIZE  # cells a side that are meshed at once. Larger blocks would not stay in the cache.
_THREADS = 2
_TOLERANCE = 0.18  # of a cell
_COLOR_TOLERANCE = 8.0  # of 255
_SPARSE_LEVEL = 2  # doublings of the cell, which bridge the gaps between sparse returns

Keep = Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[np.bool_]]


@dataclass(frozen=True)
class StructureMesh(Mesh):
    """A mesh with unlit colours, and with what is needed to light them."""

    normals: NDArray[np.float32]
    seen: NDArray[np.float32]  # the share of each colour that is a photo's, and so has its light already


@dataclass(frozen=True)
class Detail:
    """How finely the structure is meshed."""

    level: int  # the finest cells are 2**level of the map's
    sizes: int  # of cells, each twice the last
    tolerance: float  # m, RMS
    color_tolerance: float  # of 255, RMS
    reach: int = REACH  # cells beyond a piece that are wrapped with it

    @classmethod
    def of(cls, coarseness: int, resolution: float) -> "Detail":
        """Return the detail for a coarseness from 0 to COARSEST. Each step gives about half the triangles."""
        level = coarseness // 2
        tolerance = _TOLERANCE * resolution * 2**level * (1 + 1.5 * (coarseness % 2))
        sizes = max(_SPARSE_LEVEL + 1 - level, 2 if level <= _SPARSE_LEVEL else 1)
        return cls(level, sizes, tolerance, _COLOR_TOLERANCE * (1 + level / 2 + coarseness % 2))

    @property
    def is_refined(self) -> bool:
        """Whether samples are drawn to their ridges and walls are pressed flat. The live mesh has no time for that."""
        return self.reach >= REACH

    @property
    def plane_cells(self) -> tuple[int, ...]:
        """The sides of the grids on which planes are fitted, in the finest cells. They must lie within the reach."""
        if not self.is_refined:
            return ()
        return tuple(side for side in (4, 8) if 3 * side <= self.reach << self.sizes - 1)

    @property
    def largest(self) -> int:
        """The side of the largest cells, measured in the map's cells."""
        return 1 << (self.level + self.sizes - 1)


def mesh_samples(
    samples: Samples,
    origin: tuple[float, float],
    bounds: Bounds,
    resolution: float,
    detail: Detail,
    keep: Keep | None = None,
) -> StructureMesh:
    """Mesh samples, and return the triangles whose centre is within `bounds`.

    The samples, the bounds and the result count from `origin`. `keep` is given x and y in the map frame, and says which
    triangles to keep.
    """
    parts = []
    size = resolution * 2**detail.level
    if detail.is_refined:
        samples = drawn_to_ridges(samples, size)
    points = samples[:, POSITION] / samples[:, COUNT, None]
    planes = [fit_planes(points, size * cells) for cells in detail.plane_cells]
    for surface in extract_surfaces(samples, size, detail.sizes, bounds, detail.reach, planes[-1] if planes else None):
        normals = surface.normals + np.array([0, 0, 1e-20])
        normals /= lengths(normals)
        looser = math.sqrt(surface.size / size)  # A sparse surface is known less exactly.
        for each in planes:
            press_flat(surface.vertices, normals, each, size * looser)
        x, y = _centers(surface.vertices, surface.triangles)
        inside = (x >= bounds[0]) & (y >= bounds[1]) & (x < bounds[2]) & (y < bounds[3])
        if keep:
            inside &= keep(x + origin[0], y + origin[1])
        colors = surface.paint[:, :3]
        wanted = surface.triangles.compress(inside, axis=0)
        left = decimate(surface.vertices, colors, wanted, detail.tolerance * looser, detail.color_tolerance)
        left = left[~surface.is_buried[left].all(axis=1)]
        used, triangles = renumbered(left, len(colors))
        normals = normals[used]
        parts.append(
            StructureMesh(
                origin,
                surface.vertices[used].astype(np.float32),
                (colors[used] + 0.5).astype(np.uint8),
                triangles,
                (normals / lengths(normals)).astype(np.float32),
                surface.paint[used, 3].astype(np.float32),
            )
        )
    return joined(parts, origin)


@kernel
def _centers(vertices: NDArray[np.float64], triangles: NDArray[np.int32]) -> NDArray[np.float64]:
    """Return the triangles' centres, as one row of x and one of y."""
    centers = np.empty((2, len(triangles)))
    for face in range(len(triangles)):
        a = triangles[face, 0]
        b = triangles[face, 1]
        c = triangles[face, 2]
        for axis in range(2):
            centers[axis, face] = (vertices[a, axis] + vertices[b, axis] + vertices[c, axis]) / 3
    return centers


def joined(parts: Sequence[StructureMesh], origin: tuple[float, float]) -> StructureMesh:
    """Concatenate meshes into one that counts from `origin`."""
    none = np.empty((0, 3), np.float32)
    parts = [StructureMesh(origin, none, none.astype(np.uint8), none.astype(np.int32), none, none[:, 0]), *parts]
    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)], dtype=np.int32)
    return StructureMesh(
        origin,
        np.concatenate([p.vertices + np.array([*np.subtract(p.origin, origin), 0], np.float32) for p in parts]),
        np.concatenate([part.colors for part in parts]),
        np.concatenate([part.triangles + first for part, first in zip(parts, firsts, strict=False)]),
        np.concatenate([part.normals for part in parts]),
        np.concatenate([part.seen for part in parts]),
    )


def structure_blocks(
    graph: TileGraph,
    cells: Cells,
    detail: Detail,
    coloring: str = "camera",
    keep: Keep | None = None,
    threads: int = _THREADS,
) -> Iterator[StructureMesh]:
    """Yield a rectangle's mesh a block at a time. Meshes of one detail join exactly, however they are cut."""
    threads = 1 if keep else threads  # threads cannot share a shapely shape
    with ThreadPoolExecutor(threads, "structure") as pool:
        begun: deque[Future[StructureMesh]] = deque()
        for samples, origin, bounds in _blocks(graph, cells, detail, coloring):
            begun.append(pool.submit(mesh_samples, samples, origin, bounds, graph.resolution, detail, keep))
            if len(begun) > 2 * (threads - 1):
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


def _blocks(
    graph: TileGraph, cells: Cells, detail: Detail, coloring: str
) -> Iterator[tuple[Samples, tuple[float, float], Bounds]]:
    """Yield each block's samples, the origin that they count from, and the block's bounds."""
    resolution = graph.resolution
    margin = REACH * detail.largest
    west = cells[0]
    south = cells[1]
    east = cells[0] + cells[2]
    north = cells[1] + cells[3]
    keys = np.array(graph.keys()).reshape(-1, 1, 2) * TILE_SIZE
    corners = (keys + list(itertools.product((-margin, TILE_SIZE + margin), repeat=2))).reshape(-1, 2) // _BLOCK
    for ix, iy in (np.unique(corners, axis=0) * _BLOCK).tolist():
        box = np.array([max(ix, west), max(iy, south), min(ix + _BLOCK, east), min(iy + _BLOCK, north)])
        if (box[:2] >= box[2:]).any():
            continue
        first = box[:2] // detail.largest * detail.largest - margin
        last = box[2:] + detail.largest + margin
        samples = read_samples(
            graph, (*first.tolist(), *(last - first).tolist()), resolution * 2**detail.level, coloring
        )
        if len(samples):
            x, y = ((first - (ix, iy)) * resolution).tolist()
            samples = shifted_within(samples, x, y, -math.inf, math.inf)
            bounds = tuple(((box - (ix, iy, ix, iy)) * resolution).tolist())
            yield samples, (ix * resolution, iy * resolution), bounds


def structure_within(
    graph: TileGraph, cells: Cells, most_triangles: int, coloring: str = "camera", finest: int = 0
) -> StructureMesh:
    """Mesh a rectangle at the finest detail that fits a budget of triangles. The mesh is empty if none does."""
    origin = (cells[0] * graph.resolution, cells[1] * graph.resolution)
    for coarseness in range(finest, COARSEST + 1):
        parts = []
        triangles = 0
        for part in structure_blocks(graph, cells, Detail.of(coarseness, graph.resolution), coloring):
            parts.append(part)
            if (triangles := triangles + len(part.triangles)) > most_triangles:
                break
        else:
            return joined(parts, origin)
    return joined([], origin)
