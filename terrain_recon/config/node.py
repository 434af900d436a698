"""Settings that only the nodes use."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting


@dataclass(frozen=True)
class MeshSettings:
    color: str = setting("camera", "What colours the mesh", choices=("camera", "height"), live=True)
    max_triangles: int = setting(500_000, "Triangles on screen", "", (1000, 20_000_000), live=True)


@dataclass(frozen=True)
class NodeSettings:
    output: str = setting("", "The map file to write")
