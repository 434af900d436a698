"""The scene graph that every mesh reader gives and every mesh writer takes. Z is up."""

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
    """A plain colour or a texture."""

    name: str
    color: Color = GREY
    texture: bytes | None = None  # a PNG or JPEG file, which takes the place of `color`

    @property
    def texture_format(self) -> str:
        """The texture's file format, as "png" or "jpeg"."""
        return "jpeg" if self.texture and self.texture.startswith(b"\xff\xd8") else "png"


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles of one material, counter-clockwise from outside. All arrays but `faces` have a row for each vertex."""

    vertices: Floats
    faces: NDArray[np.integer[Any]]
    normals: Floats
    material: Material
    uv: Floats | None = None  # (0, 0) is the texture's lower left corner
    colors: NDArray[np.uint8] | None = None

    def transformed(self, matrix: Floats) -> "Surface":
        """Apply a 4x4 matrix. If it mirrors, the faces are reversed so that they still face outwards."""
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
        """Return the texture's colour at each vertex, or else the vertex's own, or else the material's."""
        if self.material.texture is not None and self.uv is not None:
            return sample_texture(decode_texture(self.material.texture), self.uv)
        if self.colors is not None:
            return self.colors
        return np.tile(color_bytes(np.array(self.material.color)), (len(self.vertices), 1))


@dataclass(frozen=True, eq=False)
class AnimationTrack:
    """The keyframes of one animated quantity, which is held before the first key and after the last."""

    times: Floats  # s, rising
    values: Floats

    def between(self, time: float) -> tuple[Floats, Floats, float]:
        """Return the keys on either side of `time`, and the later one's weight."""
        place = float(np.interp(time, self.times, np.arange(len(self.times))))
        before = int(place)
        return self.values[before], self.values[min(before + 1, len(self.times) - 1)], place - before

    def linear(self, time: float) -> Floats:
        """Interpolate the keys linearly."""
        before, after, share = self.between(time)
        return before + share * (after - before)

    def spherical(self, time: float) -> Floats:
        """Interpolate keys that are quaternions w, x, y, z, by spherical linear interpolation (slerp)."""
        from scipy.spatial.transform import Rotation, Slerp  # It is slow to import.

        before, after, share = self.between(time)
        keys = Rotation.from_quat(np.roll([before, after], -1, axis=1))  # scipy has w last.
        return np.roll(Slerp([0, 1], keys)(share).as_quat(), 1)


@dataclass(frozen=True, eq=False)
class Node:
    """A frame that may carry surfaces. Each track that is present replaces its part of `rest`."""

    name: str
    surfaces: tuple[Surface, ...] = ()
    parent: "Node | None" = field(default=None, repr=False)
    rest: Floats = field(default_factory=lambda: np.eye(4))  # parent_from_node
    position: AnimationTrack | None = None
    rotation: AnimationTrack | None = None  # quaternions w, x, y, z
    stretch: AnimationTrack | None = None  # 3 by 3 matrices, diagonal for a plain scaling

    @property
    def tracks(self) -> list[AnimationTrack]:
        return [track for track in (self.position, self.rotation, self.stretch) if track is not None]

    @functools.cached_property
    def rest_parts(self) -> tuple[Floats, Floats, Floats]:
        """The polar decomposition of `rest` into a position, a quaternion and a stretch.

        The stretch is negative in a mirrored node.
        """
        left, sizes, right = np.linalg.svd(self.rest[:3, :3])
        sign = np.sign(np.linalg.det(left @ right))
        return self.rest[:3, 3], quaternions.mat2quat(sign * left @ right), sign * (right.T * sizes) @ right

    def local(self, time: float | None = None) -> Floats:
        """Return parent_from_node at `time`, or at rest."""
        if time is None or not self.tracks:
            return self.rest
        position, rotation, stretch = self.rest_parts
        return compose(
            self.position.linear(time) if self.position else position,
            self.rotation.spherical(time) if self.rotation else rotation,
            self.stretch.linear(time) if self.stretch else stretch,
        )

    def world(self, time: float | None = None) -> Floats:
        """Return world_from_node at `time`, or at rest."""
        return self.local(time) if self.parent is None else self.parent.world(time) @ self.local(time)

    def world_surfaces(self) -> list[Surface]:
        """Return the node's surfaces at rest, in the world's frame."""
        return [surface.transformed(self.world()) for surface in self.surfaces]


def duration_of(nodes: list[Node]) -> float:
    """Return the time of the last key of any node, in seconds."""
    return max((float(track.times[-1]) for node in nodes for track in node.tracks), default=0.0)


def compose(position: Floats, quaternion: Floats, stretch: Floats) -> Floats:
    """Return the 4x4 matrix that stretches, then rotates by a quaternion w, x, y, z, and then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = quaternions.quat2mat(quaternion) @ stretch
    matrix[:3, 3] = position
    return matrix


def homogeneous_matrix(transform: Transform) -> Floats:
    """Return a rigid transform as a 4x4 matrix."""
    return np.block([[transform.rotation, transform.translation[:, None]], [np.zeros(3), np.ones(1)]])


def unit_vectors(vectors: Floats) -> Floats:
    """Scale each row to length one. A row of zeros comes to point along the last axis."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 0, vectors / np.where(lengths > 0, lengths, 1), np.eye(vectors.shape[-1])[-1])


def color_bytes(colors: Floats) -> NDArray[np.uint8]:
    """Convert colours from the range 0 to 1 into bytes."""
    return (np.clip(np.nan_to_num(colors), 0, 1) * 255 + 0.5).astype(np.uint8)


def linear_from_srgb(values: Floats) -> Floats:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def srgb_from_linear(values: Floats) -> Floats:
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * values ** (1 / 2.4) - 0.055)


def encode_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.convert("RGB").save(file, "PNG", compress_level=3)
    return file.getvalue()


def decode_texture(data: bytes) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(data)))


def sample_texture(texture: NDArray[np.uint8], uv: Floats) -> NDArray[np.uint8]:
    """Return the nearest texels of a repeating texture. A coordinate of exactly 1 is the far edge."""
    size = np.array(texture.shape[1::-1])
    column, row = np.minimum(np.where(uv == 1, 1, uv % 1) * size, size - 1).astype(np.intp).T
    return texture[::-1][row, column]
