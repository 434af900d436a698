"""What every mesh reader gives and every mesh writer takes: nodes with surfaces and motion, Z up."""

import dataclasses
import functools
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from transforms3d import quaternions

from terrain_recon.geometry.transform import Transform

Floats = NDArray[np.floating[Any]]
Color = tuple[float, float, float]  # sRGB, 0 to 1

GREY: Color = (0.6, 0.6, 0.6)
WHITE: Color = (1.0, 1.0, 1.0)
Y_UP_FROM_Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Material:
    name: str
    color: Color = GREY
    texture: bytes | None = None  # a PNG file, which takes the place of `color`


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles of one material, counter-clockwise from outside. All other arrays hold a row a vertex."""

    vertices: Floats
    faces: NDArray[np.integer[Any]]
    normals: Floats
    material: Material
    uv: Floats | None = None  # (0, 0) is the texture's lower left corner
    colors: NDArray[np.uint8] | None = None

    def transformed(self, matrix: Floats) -> "Surface":
        linear = matrix[:3, :3]
        if np.array_equal(matrix, np.eye(4)):
            return self
        return dataclasses.replace(
            self,
            vertices=self.vertices @ linear.T + matrix[:3, 3],
            faces=self.faces[:, ::-1] if np.linalg.det(linear) < 0 else self.faces,
            normals=unit_vectors(self.normals @ np.linalg.pinv(linear)),
        )

    def vertex_colors(self) -> NDArray[np.uint8]:
        """The texture at each vertex, or else the vertex's own colour, or else the material's."""
        if self.material.texture is not None and self.uv is not None:
            return sample_texture(decode_png(self.material.texture), self.uv)
        if self.colors is not None:
            return self.colors
        return np.tile(color_bytes(np.array(self.material.color)), (len(self.vertices), 1))


@dataclass(frozen=True, eq=False)
class Track:
    """Keys joined by straight lines, and held before the first and after the last."""

    times: Floats  # s, rising
    values: Floats

    def between(self, time: float) -> tuple[Floats, Floats, float]:
        """The keys on either side of `time`, and the later one's share."""
        place = float(np.interp(time, self.times, np.arange(len(self.times))))
        before = int(place)
        return self.values[before], self.values[min(before + 1, len(self.times) - 1)], place - before

    def linear(self, time: float) -> Floats:
        before, after, share = self.between(time)
        return before + share * (after - before)

    def spherical(self, time: float) -> Floats:
        """For unit quaternions: the short way round, at an even rate."""
        before, after, share = self.between(time)
        cosine = float(before @ after)
        angle = np.arccos(min(abs(cosine), 1.0))
        weights = np.sin(angle * np.array([1 - share, share])) if angle > 1e-6 else (1 - share, share)
        return unit_vectors(weights[0] * before + np.copysign(weights[1], cosine) * after)


@dataclass(frozen=True, eq=False)
class Node:
    """A frame that may carry surfaces. Each track that is present replaces its part of `rest`."""

    name: str
    surfaces: tuple[Surface, ...] = ()
    parent: "Node | None" = field(default=None, repr=False)
    rest: Floats = field(default_factory=lambda: np.eye(4))  # parent_from_node
    position: Track | None = None
    rotation: Track | None = None  # quaternions w, x, y, z
    stretch: Track | None = None  # 3 by 3 matrices, diagonal for a plain scaling

    @property
    def tracks(self) -> list[Track]:
        return [track for track in (self.position, self.rotation, self.stretch) if track is not None]

    @functools.cached_property
    def rest_parts(self) -> tuple[Floats, Floats, Floats]:
        """`rest` as a position, a quaternion and a stretch, which is negative in a mirrored node."""
        left, sizes, right = np.linalg.svd(self.rest[:3, :3])
        sign = np.sign(np.linalg.det(left @ right))
        return self.rest[:3, 3], quaternions.mat2quat(sign * left @ right), sign * (right.T * sizes) @ right

    def local(self, time: float | None = None) -> Floats:
        """parent_from_node at `time`, or at rest."""
        if time is None or not self.tracks:
            return self.rest
        position, rotation, stretch = self.rest_parts
        return compose(
            self.position.linear(time) if self.position else position,
            self.rotation.spherical(time) if self.rotation else rotation,
            self.stretch.linear(time) if self.stretch else stretch,
        )

    def world(self, time: float | None = None) -> Floats:
        """world_from_node at `time`, or at rest."""
        return self.local(time) if self.parent is None else self.parent.world(time) @ self.local(time)

    def world_surfaces(self) -> list[Surface]:
        return [surface.transformed(self.world()) for surface in self.surfaces]


def duration_of(nodes: list[Node]) -> float:
    """When the last key falls, in seconds."""
    return max((float(track.times[-1]) for node in nodes for track in node.tracks), default=0.0)


def compose(position: Floats, quaternion: Floats, stretch: Floats) -> Floats:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = quaternions.quat2mat(quaternion) @ stretch, position
    return matrix


def matrix_of(transform: Transform) -> Floats:
    return np.block([[transform.rotation, transform.translation[:, None]], [np.zeros(3), np.ones(1)]])


def unit_vectors(vectors: Floats) -> Floats:
    """Each row scaled to length one. A row of zeros points along the last axis."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 0, vectors / np.where(lengths > 0, lengths, 1), np.eye(vectors.shape[-1])[-1])


def color_bytes(colors: Floats) -> NDArray[np.uint8]:
    return (np.clip(np.nan_to_num(colors), 0, 1) * 255 + 0.5).astype(np.uint8)


def linear_from_srgb(values: Floats) -> Floats:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def srgb_from_linear(values: Floats) -> Floats:
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * values ** (1 / 2.4) - 0.055)


def encode_png(image: Image.Image) -> bytes:
    image.convert("RGB").save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def decode_png(data: bytes) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(data)))


def sample_texture(texture: NDArray[np.uint8], uv: Floats) -> NDArray[np.uint8]:
    """The nearest texels of a repeating texture. A coordinate of exactly 1 is the far edge."""
    size = np.array(texture.shape[1::-1])
    column, row = np.minimum(np.where(uv == 1, 1, uv % 1) * size, size - 1).astype(np.intp).T
    return texture[::-1][row, column]
