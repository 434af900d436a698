"""Defaults and ranges of the options of mesh exports and renders. No node takes them."""

from dataclasses import dataclass
from typing import ClassVar

from terrain_recon.errors import SettingsError

MESH_SUFFIXES = (".ply", ".obj", ".glb", ".ase", ".sdf")
ENGINES = ("godot", "unreal")
STILL_SUFFIXES = (".png", ".jpg", ".jpeg")
MOVIE_SUFFIXES = (".gif", ".mp4")


def _check(name: str, value: float | None, low: float, high: float, unit: str = "") -> None:
    if value is not None and not low <= value <= high:
        raise SettingsError(f"--{name} must lie between {low:g} and {high:g}{unit}, not {value:g}.")


@dataclass(frozen=True)
class MeshOptions:
    tolerance: float = 0.05  # m, the largest height error at any cell
    smooth: bool = False  # Bézier patches, to which the tolerance does not apply
    level: int = 2  # quads along each side of a patch
    split: float | None = None  # m, the side of the square that each file holds
    ground_only: bool = False
    triangles: int | None = None  # at most, in all files together
    texels: int = 4  # along every four pixels of a surface's best photo
    engine: str | None = None  # for a game's level, one of ENGINES

    def __post_init__(self) -> None:
        _check("tolerance", self.tolerance, 0, 100, " m")
        _check("level", self.level, 1, 16)
        _check("split", self.split, 1, 1e6, " m")
        _check("texels", self.texels, 2, 8)
        _check("triangles", self.triangles, 100, 1e10)
        if self.engine not in (None, *ENGINES):
            raise SettingsError(f"--engine must be {' or '.join(ENGINES)}, not {self.engine!r}.")
        if self.smooth and self.engine:
            raise SettingsError("--smooth has no levels of detail; leave it out with --engine.")
        if self.smooth and self.triangles:
            raise SettingsError("--smooth has a fixed grid of triangles; leave out --triangles, or lower --level.")


@dataclass(frozen=True)
class RenderOptions:
    size: tuple[int, int] = (1280, 720)  # pixels
    fps: float = 25.0
    duration: float | None = None  # s; None flies at SPEED, within DURATIONS
    at: float | None = None  # for a still: the share of the path flown; None shows the whole map
    height: float = 4.0  # m, of the camera above the ground
    fog: float | None = None  # m, where it hides everything; None chooses by the height
    color: str = "camera"
    ground_only: bool = False

    SPEED: ClassVar = 8.0  # m/s
    DURATIONS: ClassVar = (3.0, 30.0)  # s
    GIF_SIZE: ClassVar = (640, 360)
    GIF_FPS: ClassVar = 12.5
    FOG: ClassVar = 70.0  # m, at the least
    FOG_PER_HEIGHT: ClassVar = 15.0

    def fog_from(self, height: float) -> float:
        """Return how far a camera sees from that far above the ground."""
        return self.fog or max(self.FOG, self.FOG_PER_HEIGHT * height)

    def __post_init__(self) -> None:
        for side in self.size:
            _check("size", side, 16, 8192, " pixels a side")
        _check("fps", self.fps, 1, 120)
        _check("duration", self.duration, 0.1, 36_000, " s")
        _check("at", self.at, 0, 1)
        _check("height", self.height, 0.5, 5000, " m")
        _check("fog", self.fog, 1, 50_000, " m")
