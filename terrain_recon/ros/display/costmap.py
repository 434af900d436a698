"""Publishes a square of cells around the vehicle on /terrain/costmap, points, grid_map and draped_costmap."""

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

from terrain_recon.config.node import MOST_WINDOW_CELLS
from terrain_recon.config.vehicle import DRIVING_LAYERS
from terrain_recon.driving.window import Window, read_window
from terrain_recon.map.cells import LAYERS
from terrain_recon.map.region import read_region
from terrain_recon.mesh.shading import base_colors
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud
from terrain_recon.ros.display.checks import KeepOut
from terrain_recon.ros.display.draped_costmap import draped_costmap
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched, message_class

_GRID_MAP = "grid_map_msgs/msg/GridMap"


class CostmapLayer(DisplayLayer):
    """Reads the square once, and makes a message of it for each topic that is due."""

    def __init__(self, node: BaseNode, keep_out: KeepOut) -> None:
        self._keep_out = keep_out
        # The costmap is latched, because Nav2's static layer asks for that.
        self._publishers: list[tuple[PacedPublisher, Callable[[DisplayView, Window], Any]]] = [
            (PacedPublisher(node, OccupancyGrid, "terrain/costmap", latched()), _costmap),
            (PacedPublisher(node, PointCloud2, "terrain/points", 2), _points),
            (PacedPublisher(node, MarkerArray, "terrain/draped_costmap", 2), _draped),
        ]
        if grid_map := message_class(_GRID_MAP):
            self._publishers.append((PacedPublisher(node, grid_map, "terrain/grid_map", latched()), _grid_map))

    def update(self, view: DisplayView) -> None:
        node = view.settings.node
        size = view.tiles.resolution
        version = (view.vehicle.stamp, node.window)
        due = [
            (publisher, make)
            for publisher, make in self._publishers
            if publisher.is_due(view.now, version, node.window_period, repeat=1.0)
        ]
        if due:
            side = min(max(round(node.window / size), 1), MOST_WINDOW_CELLS)
            vehicle = view.settings.vehicle
            zones = self._keep_out.zones(view)
            obstacles = view.snapshot.current_obstacles()
            window = read_window(view.tiles, view.vehicle.pose, view.correction, side, vehicle, zones, obstacles)
            for publisher, make in due:
                publisher.publish(make(view, window))


def _draped(view: DisplayView, window: Window) -> bytes:
    return draped_costmap(view, window.graph, window.layers.region, window.map_costs)


def _costmap(view: DisplayView, window: Window) -> OccupancyGrid:
    """Return the costs as an OccupancyGrid, in the frame in which the robot steers."""
    costs = window.costs()
    grid = OccupancyGrid(header=_header(view, view.poses_frame))
    grid.info.map_load_time = grid.header.stamp
    grid.info.resolution = window.resolution
    grid.info.height, grid.info.width = costs.shape
    origin = grid.info.origin.position
    origin.x = window.ix * window.resolution
    origin.y = window.iy * window.resolution
    origin.z = window.altitude
    grid.data = array.array("b", costs.tobytes())
    return grid


def _header(view: DisplayView, frame: str) -> Header:
    seconds, nanoseconds = divmod(view.vehicle.stamp, SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _packed(colors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Pack colours as 0x00RRGGBB into the bits of floats, as grid_map holds them."""
    return (colors.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)).view(np.float32)


def _points(view: DisplayView, window: Window) -> Any:
    """Return the measured cells as a serialised PointCloud2, in the frame that is shown."""
    region = window.layers.region
    rows, columns = np.nonzero(region.measured)
    x, y = region.centers()
    points = (np.column_stack([x[columns], y[rows], region.height[rows, columns]]) - view.offset).astype(np.float32)
    colors = base_colors(region)[rows, columns]
    return encode("", Cloud(view.vehicle.stamp, view.frame, points, colors=colors)).data


def _grid_map(view: DisplayView, window: Window) -> Any:
    """Return all layers as a GridMap.

    Its index (0, 0) is the north-eastern cell, its first index runs along -x, and it is stored by column.
    """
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
    message = message_class(_GRID_MAP)(header=_header(view, view.poses_frame), layers=list(grids))
    message.basic_layers = ["elevation"]
    along_y, along_x = grids["elevation"].shape
    info = message.info
    info.resolution, info.length_x, info.length_y = (cells * region.resolution for cells in (1, along_x, along_y))
    info.pose.position.x = (window.ix + along_x / 2) * region.resolution
    info.pose.position.y = (window.iy + along_y / 2) * region.resolution
    for grid in grids.values():
        layer = Float32MultiArray(data=array.array("f", grid[::-1, ::-1].astype(np.float32).tobytes()))
        layer.layout.dim = [
            MultiArrayDimension(label="column_index", size=along_y, stride=along_x * along_y),
            MultiArrayDimension(label="row_index", size=along_x, stride=along_x),
        ]
        message.data.append(layer)
    return message
