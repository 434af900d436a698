"""Settings that only the nodes use."""

from dataclasses import dataclass

from terrain_recon.config.schema import setting
from terrain_recon.config.vehicle import DRIVING_LAYERS

MESH_COLORS = ("camera", "intensity", "height", *DRIVING_LAYERS)
MOST_WINDOW_CELLS = 2000  # along a side of `node.window`


@dataclass(frozen=True)
class MeshSettings:
    color: str = setting(
        "camera",
        "What the mesh is coloured by. It may also be one of your own layers",
        choices=MESH_COLORS,
        or_layer=True,
        live=True,
    )
    structure: bool = setting(True, "Show the objects on and above the ground", live=True)
    tolerance: float = setting(0.03, "Largest height error near the vehicle", "m", (0.001, 10), live=True)
    color_tolerance: float = setting(24.0, "Largest colour error near the vehicle", "of 255", (1, 255), live=True)
    max_triangles: int = setting(500_000, "The most triangles to display", "", (40_000, 20_000_000), live=True)
    max_markers: int = setting(500, "The most markers to display", "", (16, 20_000), live=True)
    max_bandwidth: float = setting(
        10.0, "The highest data rate at which markers are published", "MB/s", (0.01, 1000), live=True
    )
    vehicle: str = setting("", "Model of the vehicle: `FILE`, or `FILE@x=0,y=0,z=0,yaw=0,scale=1`", live=True)
    props: tuple[str, ...] = setting((), "Models to place in the map, each in the form of `mesh.vehicle`", live=True)


@dataclass(frozen=True)
class NodeSettings:
    output: str = setting("", "The map file to write. If empty, the map is kept only if you call `~/save`")
    overwrite: bool = setting(False, "Replace map files that exist")
    resume: bool = setting(False, "Add to the output if it exists")
    map: str = setting("", "A map to localise in. It is never changed")
    folder: str = setting("", "The only folder that `~/save` and `~/load` may use. By default, that of the output")
    file: str = setting("", "The file in `node.folder` that the next `~/save` or `~/load` uses", live=True)
    polygon: str = setting("", 'The area that `~/clear` removes, as "x,y x,y ..." in map coordinates', live=True)
    inbox_mb: float = setting(128.0, "Memory for sensor messages that wait to be fused", "MB", (1, 16384))
    max_delay: float = setting(
        0.5, "Under sustained overload, frames that have waited longer than this are dropped", "s", (0.01, 3600)
    )
    display_frame: str = setting(
        "terrain", "The name of the TF frame that is published for RViz to use as its fixed frame"
    )
    window: float = setting(
        40.0,
        "Width of the costmap, the points and the grid map around the vehicle, up to 2,000 cells",
        "m",
        (1, 1000),
        live=True,
    )
    window_period: float = setting(
        0.5, "Time between updates of the costmap, the points and the grid map", "s", (0.05, 3600), live=True
    )
