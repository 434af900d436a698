"""Publishes the costs of the whole map on /terrain/global_costmap, for a planner."""

import time

import numpy as np
from nav_msgs.msg import OccupancyGrid

from terrain_recon.driving.global_costmap import GlobalCostmap
from terrain_recon.driving.local_costmap import LocalCostmap
from terrain_recon.ros.display.checks import KeepOut
from terrain_recon.ros.display.costmap import occupancy_grid
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.wire import latched

_WINDOW_PERIODS = 4  # It comes once in so many of `node.window_period`, which is every 2 s by default.
_NEAR_M = 20.0  # The side of the window whose costs are fresh in every message.
_FIRST_SHARE = 0.5  # of a core, for reading blocks until the whole map has been read once
_LATER_SHARE = 0.05  # for those that mapping has changed


class GlobalCostmapLayer(DisplayLayer):
    """Reads the map a block at a time, nearest first, and lays the vehicle's surroundings over it."""

    def __init__(self, node: BaseNode, keep_out: KeepOut) -> None:
        self._publisher = PacedPublisher(node, OccupancyGrid, "terrain/global_costmap", latched())
        self._keep_out = keep_out
        self._grid: GlobalCostmap | None = None
        self._local = LocalCostmap()
        self._blocks_read = 0
        self._rest_until = 0.0

    def clear(self, frame: str) -> None:
        self._grid = None
        self._local = LocalCostmap()
        self._publisher.make_due()

    def update(self, view: DisplayView) -> None:
        snapshot = view.snapshot
        self._local.follow(snapshot, view.map_from_poses)
        if not self._publisher.is_watched:
            return
        vehicle = view.settings.vehicle
        zones = self._keep_out.zones(view)
        grid = self._grid or GlobalCostmap(view.tiles.resolution)
        self._grid = grid
        # A lost vehicle's position is no place in the map, and may lie a whole UTM zone away.
        grid.follow(view.tiles, vehicle, zones, view.position if snapshot.is_found else None)
        self._read_blocks(grid)
        version = (self._blocks_read, snapshot.is_found and view.frame_stamp)
        period = _WINDOW_PERIODS * view.settings.node.window_period
        if not grid.costs.size or not self._publisher.is_due(view.now, version, period, repeat=np.inf):
            return
        if snapshot.is_found:
            side = round(_NEAR_M / view.tiles.resolution)
            local = self._local.read(snapshot, view.vehicle.pose, view.map_from_poses, side, vehicle, zones, False)
            grid.paste(local, view.map_from_poses)
        frame, origin = view.global_frame
        corner = np.append(grid.corner * grid.cell_size, view.focus.pose.translation[2]) - origin
        self._publisher.publish(occupancy_grid(grid.costs, grid.cell_size, corner, view.frame_stamp, frame))

    def _read_blocks(self, grid: GlobalCostmap) -> None:
        """Read a block, unless that would take more than this layer's share of a core."""
        if grid.is_complete or time.monotonic() < self._rest_until:
            return
        began = time.thread_time()
        grid.read_a_block()
        self._blocks_read += 1
        share = _FIRST_SHARE if grid.first_reads_left else _LATER_SHARE
        self._rest_until = time.monotonic() + (time.thread_time() - began) * (1 / share - 1)
