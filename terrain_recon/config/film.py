"""Defaults and ranges of the options of mesh exports and renders. No node takes them."""

from dataclasses import dataclass

from terrain_recon.errors import SettingsError

MESH_SUFFIXES = (".ply", ".obj", ".glb", ".ase", ".sdf")


def _check(name: str, value: float | None, low: float, high: float, unit: str = "") -> None:
    if value is not None and not low <= value <= high:
        raise SettingsError(f"--{name} must lie between {low:g} and {high:g}{unit}, not {value:g}.")


@dataclass(frozen=True)
class MeshOptions:
    tolerance: float = 0.05  # m, the largest height error at any cell
    smooth: bool = False  # Bézier patches, to which the tolerance does not apply
    level: int = 2  # quads along each side of a patch
    split: float | None = None  # m, the side of the square that each file holds

    def __post_init__(self) -> None:
        _check("tolerance", self.tolerance, 0, 100, " m")
        _check("level", self.level, 1, 16)
        _check("split", self.split, 1, 1e6, " m")
