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
from terrain_recon.driving.local_costmap import Costs, LocalCostmap, LocalCosts
from terrain_recon.map.cells import LAYERS
from terrain_recon.map.channels import ExtraChannel
from terrain_recon.map.region import read_filled_channel, read_region
from terrain_recon.mesh.shading import base_colors
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Cloud
from terrain_recon.ros.display.cdr import CLEAR, marker_array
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
        self._node = node
        self._keep_out = keep_out
        self._local = LocalCostmap()
        self._has_told_radius = False
        # The costmap is latched, because Nav2's static layer asks for that.
        self._publishers: list[tuple[PacedPublisher, Callable[[DisplayView, LocalCosts], Any]]] = [
            (PacedPublisher(node, OccupancyGrid, "terrain/costmap", latched()), _costmap),
            (PacedPublisher(node, PointCloud2, "terrain/points", 2), _points),
            (PacedPublisher(node, MarkerArray, "terrain/draped_costmap", 2), _draped),
        ]
        if grid_map := message_class(_GRID_MAP):
            self._publishers.append((PacedPublisher(node, grid_map, "terrain/grid_map", latched()), _grid_map))

    def clear(self, frame: str) -> None:
        self._local = LocalCostmap()
        self._has_told_radius = False

    def update(self, view: DisplayView) -> None:
        node = view.settings.node
        snapshot = view.snapshot
        self._local.follow(snapshot, view.map_from_poses)
        version = (view.frame_stamp, snapshot.is_found, node.window, view.settings.vehicle)
        due = [
            (publisher, make)
            for publisher, make in self._publishers
            if publisher.is_due(view.now, version, node.window_period, repeat=1.0)
        ]
        if not due:
            return
        side = min(max(round(node.window / view.tiles.resolution), 1), MOST_WINDOW_CELLS)
        zones = self._keep_out.zones(view)
        local = self._local.read(snapshot, view.vehicle.pose, view.map_from_poses, side, view.settings.vehicle, zones)
        for publisher, make in due:
            if (message := make(view, local)) is not None:
                publisher.publish(message)
        if (radius := self._local.blind_disc.radius) and not self._has_told_radius:
            self._has_told_radius = True
            self._node.info(
                f"The sensor cannot see the ground within a radius of {radius:.1f} m of the start. "
                "The costmap takes that as passable, wherever no map or scan says otherwise."
            )


def occupancy_grid(costs: Costs, cell_size: float, corner: NDArray[np.float64], stamp: int, frame: str) -> Any:
    """Return costs as an OccupancyGrid whose south-western corner is this x, y and z."""
    grid = OccupancyGrid(header=_header(stamp, frame))
    grid.info.map_load_time = grid.header.stamp
    grid.info.resolution = cell_size
    grid.info.height, grid.info.width = costs.shape
    origin = grid.info.origin.position
    origin.x, origin.y, origin.z = corner.tolist()
    grid.data = array.array("b", costs.tobytes())
    return grid


def _draped(view: DisplayView, local: LocalCosts) -> bytes:
    if (window := local.of_map) is None:
        return marker_array(view.frame, [CLEAR])
    return draped_costmap(view, window.graph, window.layers.region, window.map_costs)


def _costmap(view: DisplayView, local: LocalCosts) -> Any:
    """Return the costs in the frame in which the robot steers. Their stamp is that of the newest scan in them."""
    window = local.window
    frame, origin = _frame_of_window(view)
    corner = np.array([window.ix * window.resolution, window.iy * window.resolution, window.altitude]) - origin
    return occupancy_grid(local.costs, window.resolution, corner, view.frame_stamp, frame)


def _frame_of_window(view: DisplayView) -> tuple[str, NDArray[np.float64]]:
    """Return the frame of the window's cells, and its origin in `poses_frame`.

    A stored map that no vehicle has been found in stays out of the robot's frames, though it may share their names.
    """
    if view.snapshot.vehicle is None and not view.may_link_map:
        return view.settings.node.display_frame, view.offset
    return view.poses_frame, np.zeros(3)


def _header(stamp: int, frame: str) -> Header:
    seconds, nanoseconds = divmod(stamp, SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _packed(colors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Pack colours as 0x00RRGGBB into the bits of floats, as grid_map holds them."""
    return (colors.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)).view(np.float32)


def _points(view: DisplayView, local: LocalCosts) -> Any:
    """Return the map's measured cells as a serialised PointCloud2, in the frame that is shown."""
    if local.of_map is None:
        return None
    region = local.of_map.layers.region
    rows, columns = np.nonzero(region.measured)
    x, y = region.centers()
    points = (np.column_stack([x[columns], y[rows], region.height[rows, columns]]) - view.offset).astype(np.float32)
    colors = base_colors(region)[rows, columns]
    return encode("", Cloud(view.vehicle.stamp, view.frame, points, colors=colors)).data


def _grid_map(view: DisplayView, local: LocalCosts) -> Any:
    """Return all layers as a GridMap.

    Its index (0, 0) is the north-eastern cell, its first index runs along -x, and it is stored by column.
    """
    window = local.window
    frame, origin = _frame_of_window(view)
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
    for own in view.settings.layers:
        grids[own.name] = window.take(read_filled_channel(window.graph, ExtraChannel(own.name, own.kind), *cells))
    message = message_class(_GRID_MAP)(header=_header(view.frame_stamp, frame), layers=list(grids))
    message.basic_layers = ["elevation"]
    along_y, along_x = grids["elevation"].shape
    info = message.info
    info.resolution, info.length_x, info.length_y = (cells * region.resolution for cells in (1, along_x, along_y))
    info.pose.position.x = (window.ix + along_x / 2) * region.resolution - origin[0]
    info.pose.position.y = (window.iy + along_y / 2) * region.resolution - origin[1]
    for grid in grids.values():
        layer = Float32MultiArray(data=array.array("f", grid[::-1, ::-1].astype(np.float32).tobytes()))
        layer.layout.dim = [
            MultiArrayDimension(label="column_index", size=along_y, stride=along_x * along_y),
            MultiArrayDimension(label="row_index", size=along_x, stride=along_x),
        ]
        message.data.append(layer)
    return message
