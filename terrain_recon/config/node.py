"""Settings that only the nodes use."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting
from terrain_recon.config.vehicle import DRIVING_LAYERS

MESH_COLORS = ("camera", "intensity", "height", *DRIVING_LAYERS)
MOST_WINDOW_CELLS = 2000  # along a side of `node.window`


@dataclass(frozen=True)
class MeshSettings:
    color: str = setting(
        "camera", "What colours the mesh; also one of your own layers", choices=MESH_COLORS, or_layer=True, live=True
    )
    structure: bool = setting(True, "Show what stands on or over the ground", live=True)
    tolerance: float = setting(0.03, "Largest height error near the vehicle", "m", (0.001, 10), live=True)
    color_tolerance: float = setting(24.0, "Largest colour error near the vehicle", "of 255", (1, 255), live=True)
    max_triangles: int = setting(500_000, "Triangles on screen", "", (40_000, 20_000_000), live=True)
    max_markers: int = setting(500, "Markers on screen", "", (16, 20_000), live=True)
    max_bandwidth: float = setting(10.0, "Markers published", "MB/s", (0.01, 1000), live=True)
    vehicle: str = setting("", "Model of the vehicle: `FILE`, or `FILE@x=0,y=0,z=0,yaw=0,scale=1`", live=True)
    props: tuple[str, ...] = setting((), "Models that stand in the map, each written as for the vehicle", live=True)


@dataclass(frozen=True)
class NodeSettings:
    output: str = setting("", "The map file that the mapper writes; with none, only the save service keeps the map")
    overwrite: bool = setting(False, "Replace map files that exist")
    resume: bool = setting(False, "Add to the output if it exists")
    map: str = setting("", "A map to localise in, which is only read")
    folder: str = setting("", "The only folder that the save and load services use; by default the output's")
    file: str = setting("", "The map in that folder that the next save or load uses", live=True)
    polygon: str = setting("", 'What the next clearing takes, as "x,y x,y ..." in the map\'s coordinates', live=True)
    inbox_mb: float = setting(128.0, "Memory for sensor messages that wait to be fused", "MB", (1, 16384))
    max_delay: float = setting(
        0.5, "Under lasting overload, a frame that waits longer gives way to newer ones", "s", (0.01, 3600)
    )
    display_frame: str = setting("terrain", "A frame near the terrain, published for RViz to use as its fixed frame")
    window: float = setting(
        40.0,
        "Side of the costmap, points and grid map around the vehicle; at most 2,000 cells",
        "m",
        (1, 1000),
        live=True,
    )
    window_period: float = setting(0.5, "Time between them", "s", (0.05, 3600), live=True)
