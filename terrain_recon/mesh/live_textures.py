"""Lays textures over the live mesh, wherever the map has stopped changing.

Each textured marker repeats some triangles of one of the live mesh's own, just outside it. So the live mesh
never waits for a texture. A textured marker is deleted as soon as what lies beneath it changes.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.album import Album, PhotoStore
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.cells import TILE_SIZE, TileKey, flat_tile
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.keyframes import Keyframes
from terrain_recon.map.photo import Photo, PhotoCamera, depth_codes
from terrain_recon.mesh.quadtree import QuadNode, TilePoint
from terrain_recon.mesh.stereo_structure import StereoStructure
from terrain_recon.mesh.structure.meshing import Detail, joined, structure_blocks
from terrain_recon.mesh.texturing.texturer import ColoredMesh, TextureDetail, texture_meshes, vertex_normals
from terrain_recon.mesh.triangulation import Mesh

_SETTLED_AFTER = 2.0  # s with no change to any tile of a node
_BATCH_LEVEL = 3  # The nodes within one of this level are textured together. Larger ones are too far off for textures.
_DETAIL = TextureDetail(sharpness=0.75, finest_texel=0.02, most_photos=48)
_LIFT = 0.012  # m by which textured triangles lie outside the mesh, and as much more for each level of their node
_JPEG_QUALITY = 80
_PHOTOS_KEPT = 48
_BUSY_SHARE = 0.08  # of a core that texturing may take while the map changes
_MOST_TRIANGLES = 16_000  # in one marker, which keeps it well under 4 MB with its texture
_BYTES_A_TRIANGLE = 112  # A triangle takes three points of three doubles, three pairs of floats, and a colour.
_BYTES_A_MARKER = 800


class ShownNode(NamedTuple):
    """Names a mesh that the viewer has."""

    namespace: str
    node: QuadNode


@dataclass(frozen=True)
class TexturedTriangles:
    """The content of one textured marker."""

    origin: tuple[float, float]
    corners: NDArray[np.float32]  # (3 * triangles, 3), with x and y from `origin`
    uv: NDArray[np.float32]  # (3 * triangles, 2), with (0, 0) at the texture's upper left corner
    jpeg: bytes

    @property
    def size(self) -> int:
        """The most bytes that it takes as a marker."""
        return _BYTES_A_MARKER + _BYTES_A_TRIANGLE * len(self.corners) // 3 + len(self.jpeg)


@dataclass
class _Overlay:
    """The textures over one mesh."""

    mesh: Mesh
    markers: list[TexturedTriangles] | None = None  # It is None while they are being made.
    numbers: list[int] = field(default_factory=list)  # of those that the viewer has


class LiveTextures:
    """Textures settled nodes on a thread of its own, nearest first. Call `follow` and `take` at each step of the mesh.

    No marker's number is used twice, because RViz would keep the old texture as well as the new one.
    """

    def __init__(self, clearance: float) -> None:
        self.is_idle = True
        self._clearance = clearance
        self._overlays: dict[ShownNode, _Overlay] = {}
        self._changed_at: dict[QuadNode, float] = {}  # for the nodes that have not settled yet
        self._deleted: list[int] = []
        self._numbers = itertools.count()
        self._worker = ThreadPoolExecutor(1, "textures")
        self._batch: Future[float] | None = None  # It gives the processor time that it took.
        self._rest_until = 0.0

    def follow(self, shown: Mapping[ShownNode, Mesh], changed: Iterable[TileKey], now: float) -> None:
        """Withdraw the textures of the meshes that have been replaced, and of the tiles that have changed."""
        self._changed_at = {node: at for node, at in self._changed_at.items() if now - at < _SETTLED_AFTER}
        for key in changed:
            self._changed_at.update(dict.fromkeys(QuadNode.holding(key).ancestry(_BATCH_LEVEL), now))
        for name, overlay in list(self._overlays.items()):
            if shown.get(name) is not overlay.mesh or name.node in self._changed_at:
                self._deleted += self._overlays.pop(name).numbers

    def begin_batch(
        self, shown: Mapping[ShownNode, Mesh], tiles: TileGraph, album: Album, center: TilePoint, now: float
    ) -> None:
        """Begin to texture the nearest settled nodes that have no textures, unless others are still in the making."""
        if self._batch and self._batch.done():
            batch = self._batch
            self._batch = None
            self._rest_until = now + batch.result() * (1 / _BUSY_SHARE - 1)
        waiting = [name for name in shown if name not in self._overlays and name.node.level <= _BATCH_LEVEL]
        self.is_idle = not waiting and self._batch is None
        settled = [name for name in waiting if name.node not in self._changed_at]
        if self._batch or not settled or (self._changed_at and now < self._rest_until):
            return
        nearest = min(settled, key=lambda name: name.node.distance(center))
        square = QuadNode.holding(nearest.node.first_tile, _BATCH_LEVEL)
        overlays = {name: _Overlay(shown[name]) for name in settled if square in name.node.ancestry(_BATCH_LEVEL)}
        self._overlays |= overlays
        self._batch = self._worker.submit(_texture, overlays, tiles, album, self._clearance)

    def take(
        self, center: TilePoint, most_bytes: float, most_triangles: int
    ) -> list[tuple[int, TexturedTriangles | None]]:
        """Return the markers to send, each with its number. Deletions come first, and have no content.

        New markers are added, nearest first, until they pass `most_bytes`. The viewer never has more than
        `most_triangles` textured ones: where they would not fit, the farthest go.
        """
        ready = sorted(self._overlays.items(), key=lambda item: item[0].node.distance(center))
        added: list[tuple[int, TexturedTriangles | None]] = []
        for _, overlay in ready:
            markers = overlay.markers or []
            most_triangles -= sum(len(marker.corners) // 3 for marker in markers)
            if most_triangles < 0:
                self._deleted += overlay.numbers
                overlay.numbers = []
                continue
            for marker in markers[len(overlay.numbers) :]:
                self.is_idle = False
                if most_bytes > 0:
                    most_bytes -= marker.size
                    overlay.numbers.append(next(self._numbers))
                    added.append((overlay.numbers[-1], marker))
        deleted = self._deleted
        self._deleted = []
        return [*((number, None) for number in deleted), *added]

    def resend(self) -> None:
        """Have all markers sent again, to a viewer that has been told to delete them all."""
        self._deleted = []
        for overlay in self._overlays.values():
            overlay.numbers = []

    def close(self) -> None:
        """Wait until the thread no longer reads the map."""
        self._worker.shutdown(cancel_futures=True)


def warm_up_textures() -> None:
    """Compile the kernels of texturing and of stereo's structure, or load them from the cache."""
    tiles = TileGraph(0.1)
    tiles.write((0, 0), flat_tile(0.0))
    photos = PhotoStore(Blobs(), Keyframes())
    depths = depth_codes(np.full((16, 16), 4.0))
    photo = Photo(np.zeros((32, 32, 3), np.uint8), depths, depths, stereo_sigma=1e-3)
    for x in (2.0, 3.0, 4.0):
        looking_down = Transform.from_euler((x, 3, 7), roll=np.pi)
        photos.add(PhotoCamera(looking_down, (32, 32, 16, 16), (32, 32)), photo, {})
    corners = np.array([(2, 2, 3), (4, 2, 3), (3, 4, 3)], np.float32)
    mesh = Mesh((0.0, 0.0), corners, np.zeros((3, 3), np.uint8), np.array([(0, 1, 2)], np.int32))
    _texture({ShownNode("", QuadNode(0, 0, 0)): _Overlay(mesh)}, tiles, photos.album(), 2.0)


def _texture(overlays: Mapping[ShownNode, _Overlay], tiles: TileGraph, album: Album, clearance: float) -> float:
    """Give overlays their markers, and return the processor time that it took.

    A node of the ground also gets the structure that only stereo saw over it, which the live mesh lacks.
    """
    began = time.thread_time()
    album = album.levelled(_PHOTOS_KEPT)
    stereo = StereoStructure(tiles, album, clearance)
    owners = list(overlays)
    meshes = [overlay.mesh for overlay in overlays.values()]
    for name in overlays:
        if name.namespace != "structure":
            owners.append(name)
            meshes.append(_stereo_mesh(stereo, name.node))
    markers: dict[ShownNode, list[TexturedTriangles]] = {name: [] for name in overlays}
    colored = [_colored(mesh) for mesh in meshes]
    for name, mesh, plain, result in zip(owners, meshes, colored, texture_meshes(album, colored, _DETAIL), strict=True):
        lifted = (mesh.vertices + _LIFT * (1 + name.node.level) * plain.normals).astype(np.float32)
        for part in result.parts:
            corners = lifted[part.originals[part.faces.ravel()]]
            uv = (part.uv[part.faces.ravel()] * (1, -1) + (0, 1)).astype(np.float32)
            markers[name] += _in_markers(mesh.origin, corners, uv, part.jpeg(_JPEG_QUALITY))
    for name, overlay in overlays.items():
        overlay.markers = markers[name]
    return time.thread_time() - began


def _stereo_mesh(stereo: StereoStructure, node: QuadNode) -> Mesh:
    x, y = node.first_tile
    side = TILE_SIZE << node.level
    detail = Detail.of(2 * node.level + 3, stereo.resolution)
    blocks = structure_blocks(stereo, (x * TILE_SIZE, y * TILE_SIZE, side, side), detail, threads=1)
    return joined(list(blocks), (x * TILE_SIZE * stereo.resolution, y * TILE_SIZE * stereo.resolution))


def _colored(mesh: Mesh) -> ColoredMesh:
    vertices = mesh.vertices + np.array([*mesh.origin, 0.0])
    return ColoredMesh(vertices, mesh.triangles, vertex_normals(mesh.vertices, mesh.triangles), mesh.colors)


def _in_markers(
    origin: tuple[float, float], corners: NDArray[np.float32], uv: NDArray[np.float32], jpeg: bytes
) -> Iterator[TexturedTriangles]:
    for first in range(0, len(corners), 3 * _MOST_TRIANGLES):
        some = np.s_[first : first + 3 * _MOST_TRIANGLES]
        yield TexturedTriangles(origin, corners[some], uv[some], jpeg)
