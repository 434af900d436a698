"""/terrain/costmap, /terrain/points and /terrain/grid_map: a square of cells around the vehicle."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from nav_msgs.msg import OccupancyGrid
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Float32MultiArray, Header, MultiArrayDimension
from visualization_msgs.msg import MarkerArray

from terrain_recon.config.vehicle import DRIVING_LAYERS
from terrain_recon.driving.window import Window, read_window
from terrain_recon.map.cells import LAYERS
from terrain_recon.map.region import read_region
from terrain_recon.mesh.shading import base_colors
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud
from terrain_recon.ros.display.checks import KeepOut
from terrain_recon.ros.display.costmap import draped_costmap
from terrain_recon.ros.display.stage import Layer, Outlet, Stage
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched, message_class

_MOST_CELLS = 2000  # a side
_GRID_MAP = "grid_map_msgs/msg/GridMap"


class WindowLayer(Layer):
    def __init__(self, node: BaseNode, keep_out: KeepOut) -> None:
        self._keep_out = keep_out
        # Latched, as Nav2's static layer asks for that.
        self._outlets: list[tuple[Outlet, Callable[[Stage, Window], Any]]] = [
            (Outlet(node, OccupancyGrid, "terrain/costmap", latched()), _costmap),
            (Outlet(node, PointCloud2, "terrain/points", 2), _points),
            (Outlet(node, MarkerArray, "terrain/draped_costmap", 2), _draped),
        ]
        if grid_map := message_class(_GRID_MAP):
            self._outlets.append((Outlet(node, grid_map, "terrain/grid_map", latched()), _grid_map))

    def update(self, stage: Stage) -> None:
        node, size = stage.settings.node, stage.graph.resolution
        version = (stage.vehicle.stamp, node.window)
        due = [pair for pair in self._outlets if pair[0].is_due(stage.now, version, node.window_period, repeat=1.0)]
        if due:
            side = min(max(round(node.window / size), 1), _MOST_CELLS)
            vehicle, zones = stage.settings.vehicle, self._keep_out.zones(stage)
            standing = stage.pipeline.standing_now()
            window = read_window(stage.graph, stage.vehicle.pose, stage.correction, side, vehicle, zones, standing)
            for outlet, make in due:
                outlet.publish(make(stage, window))


def _draped(stage: Stage, window: Window) -> bytes:
    return draped_costmap(stage, window.graph, window.layers.region, window.map_costs)


def _costmap(stage: Stage, window: Window) -> OccupancyGrid:
    costs, grid = window.costs(), OccupancyGrid(header=_header(stage, stage.poses_frame))
    grid.info.map_load_time, grid.info.resolution = grid.header.stamp, window.resolution
    grid.info.height, grid.info.width = costs.shape
    origin = grid.info.origin.position
    origin.x, origin.y, origin.z = window.ix * window.resolution, window.iy * window.resolution, window.altitude
    grid.data = array.array("b", costs.tobytes())
    return grid


def _header(stage: Stage, frame: str) -> Header:
    seconds, nanoseconds = divmod(stage.vehicle.stamp, SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _packed(colors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """0x00RRGGBB in a float's bits, as PCL and grid_map hold a colour."""
    return (colors.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)).view(np.float32)


def _points(stage: Stage, window: Window) -> Any:
    region = window.layers.region
    rows, columns = np.nonzero(region.measured)
    x, y = region.centers()
    points = (np.column_stack([x[columns], y[rows], region.height[rows, columns]]) - stage.offset).astype(np.float32)
    colors = base_colors(region)[rows, columns]
    return encode("", Cloud(stage.vehicle.stamp, stage.frame, points, colors=colors)).data


def _grid_map(stage: Stage, window: Window) -> Any:
    """grid_map's index (0, 0) is the north-eastern cell, its first index runs along -x, and it stores by column."""
    region = window.layers.region
    rows, columns = region.height.shape
    cells = region.ix, region.iy, columns, rows
    surfaces = {name: read_region(window.graph, *cells, fill=True, layer=name).height for name in LAYERS}
    colors = np.where(np.isnan(region.height), np.float32(np.nan), _packed(base_colors(region)))
    others = {"variance": region.variance, "color": colors} | {n: getattr(window.layers, n) for n in DRIVING_LAYERS}
    grids: dict[str, Any] = {"elevation": window.heights(region.height)}
    grids |= {name: window.take(grid) for name, grid in others.items()}
    grids |= {name: window.heights(grid) for name, grid in surfaces.items()}
    grids["intensity"] = window.take(region.intensity)
    message = message_class(_GRID_MAP)(header=_header(stage, stage.poses_frame), layers=list(grids))
    message.basic_layers = ["elevation"]
    along_y, along_x = grids["elevation"].shape
    info = message.info
    info.resolution, info.length_x, info.length_y = (cells * region.resolution for cells in (1, along_x, along_y))
    info.pose.position.x, info.pose.position.y = (
        (window.ix + along_x / 2) * region.resolution,
        (window.iy + along_y / 2) * region.resolution,
    )
    for grid in grids.values():
        layer = Float32MultiArray(data=array.array("f", grid[::-1, ::-1].astype(np.float32).tobytes()))
        layer.layout.dim = [
            MultiArrayDimension(label="column_index", size=along_y, stride=along_x * along_y),
            MultiArrayDimension(label="row_index", size=along_x, stride=along_x),
        ]
        message.data.append(layer)
    return message
