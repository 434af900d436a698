"""/terrain/costmap, /terrain/points and /terrain/grid_map: a square of cells around the vehicle."""

import array
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from nav_msgs.msg import OccupancyGrid
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Float32MultiArray, Header, MultiArrayDimension
from visualization_msgs.msg import MarkerArray

from terrain_recon.config.vehicle import DRIVING_LAYERS
from terrain_recon.driving.collision import zone_cells
from terrain_recon.driving.traversability import Layers, read_layers
from terrain_recon.map.cells import cell_index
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
_LETHAL = 100


class WindowLayer(Layer):
    def __init__(self, node: BaseNode, keep_out: KeepOut) -> None:
        self._keep_out = keep_out
        # Latched, as Nav2's static layer asks for that.
        self._outlets: list[tuple[Outlet, Callable[[Stage, Layers], Any]]] = [
            (Outlet(node, OccupancyGrid, "terrain/costmap", latched()), self._costmap),
            (Outlet(node, PointCloud2, "terrain/points", 2), _points),
            (Outlet(node, MarkerArray, "terrain/draped_costmap", 2), self._draped),
        ]
        if grid_map := message_class(_GRID_MAP):
            self._outlets.append((Outlet(node, grid_map, "terrain/grid_map", latched()), _grid_map))

    def update(self, stage: Stage) -> None:
        node, size = stage.settings.node, stage.graph.resolution
        version = (stage.vehicle.stamp, node.window)
        due = [pair for pair in self._outlets if pair[0].is_due(stage.now, version, node.window_period, repeat=1.0)]
        if due:
            side = min(max(round(node.window / size), 1), _MOST_CELLS)
            ix, iy = (cell_index(coordinate, size) - side // 2 for coordinate in stage.position)
            layers = read_layers(stage.graph, ix, iy, side, side, stage.settings.vehicle)
            for outlet, make in due:
                outlet.publish(make(stage, layers))

    def _costs(self, stage: Stage, layers: Layers) -> NDArray[np.int8]:
        costs = layers.costs()
        costs[zone_cells(layers.region, self._keep_out.zones(stage))] = _LETHAL
        return costs

    def _draped(self, stage: Stage, layers: Layers) -> bytes:
        return draped_costmap(stage, layers.region, self._costs(stage, layers))

    def _costmap(self, stage: Stage, layers: Layers) -> OccupancyGrid:
        costs = self._costs(stage, layers)
        grid = OccupancyGrid(header=_header(stage, stage.map_frame))
        grid.info.map_load_time, grid.info.resolution = grid.header.stamp, layers.region.resolution
        grid.info.height, grid.info.width = costs.shape
        origin = grid.info.origin.position
        origin.x, origin.y = layers.region.bounds[:2]
        origin.z = float(stage.vehicle.pose.translation[2])
        grid.data = array.array("b", costs.tobytes())
        return grid


def _header(stage: Stage, frame: str) -> Header:
    seconds, nanoseconds = divmod(stage.vehicle.stamp, SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _packed(colors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """0x00RRGGBB in a float's bits, as PCL and grid_map hold a colour."""
    return (colors.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)).view(np.float32)


def _points(stage: Stage, layers: Layers) -> Any:
    region = layers.region
    rows, columns = np.nonzero(region.measured)
    x, y = region.centers()
    points = (np.column_stack([x[columns], y[rows], region.height[rows, columns]]) - stage.offset).astype(np.float32)
    colors = base_colors(region)[rows, columns]
    if importlib.util.find_spec("sensor_msgs_py") is None:
        return encode("", Cloud(stage.vehicle.stamp, stage.frame, points, colors=colors)).data
    from sensor_msgs_py.point_cloud2 import create_cloud

    names = ("x", "y", "z", "rgb")
    fields = [PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, name in enumerate(names)]
    table = np.column_stack([points, _packed(colors)]).view([(name, "<f4") for name in names])[:, 0]
    return create_cloud(_header(stage, stage.frame), fields, table)


def _grid_map(stage: Stage, layers: Layers) -> Any:
    """grid_map's index (0, 0) is the north-eastern cell, its first index runs along -x, and it stores by column."""
    region = layers.region
    colors = np.where(np.isnan(region.height), np.float32(np.nan), _packed(base_colors(region)))
    grids = {"elevation": region.height, "variance": region.variance, "color": colors}
    grids |= {name: getattr(layers, name) for name in DRIVING_LAYERS}
    message = message_class(_GRID_MAP)(header=_header(stage, stage.map_frame), layers=list(grids))
    message.basic_layers = ["elevation"]
    west, south, east, north = region.bounds
    along_y, along_x = region.height.shape
    info = message.info
    info.resolution, info.length_x, info.length_y = (cells * region.resolution for cells in (1, along_x, along_y))
    info.pose.position.x, info.pose.position.y = (west + east) / 2, (south + north) / 2
    for grid in grids.values():
        layer = Float32MultiArray(data=array.array("f", grid[::-1, ::-1].astype(np.float32).tobytes()))
        layer.layout.dim = [
            MultiArrayDimension(label="column_index", size=along_y, stride=along_x * along_y),
            MultiArrayDimension(label="row_index", size=along_x, stride=along_x),
        ]
        message.data.append(layer)
    return message
