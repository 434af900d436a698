"""Combines the map, what is seen now and the blind disc at the start into the costs around the vehicle.

All grids here are in the frame that the robot steers in, such as `odom`, and are indexed [y, x].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Zone, zone_cells
from terrain_recon.driving.window import LETHAL, Window, read_window
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.snapshot import MapSnapshot

Costs = NDArray[np.int8]
UNKNOWN = -1

_CLEAR_AROUND_M = 0.3  # A stored obstacle goes only where all the ground within this distance is now seen passable.
_BLIND_SECTORS = 36
_LARGEST_BLIND_RADIUS_M = 8.0
_AT_THE_START_M = 0.2


@dataclass(frozen=True)
class LocalCosts:
    """The costs of a square of cells, from the cell (`window.ix`, `window.iy`)."""

    costs: Costs
    window: Window  # Of what is seen now.
    of_map: Window | None  # Of the map. It is `window` itself while mapping, and None while the vehicle is lost.


class BlindDisc:
    """The ground around the sensor's first position that lies under its lowest beam.

    A robot that may not cross unknown cells could never start, so this disc counts as passable wherever nothing is
    known of it. Its radius is the median, over all directions, of the distance to the nearest known cell.
    """

    def __init__(self) -> None:
        self.radius: float | None = None  # m, once some ground has been seen
        self._centre: NDArray[np.float64] | None = None

    def note_sensor(self, position: NDArray[np.float64]) -> bool:
        """Take in the sensor's position, and return whether that is still its first one."""
        if self._centre is None:
            self._centre = position[:2]
        return math.dist(position[:2], self._centre) < _AT_THE_START_M

    def measure(self, window: Window, costs: Costs) -> None:
        """Find the radius from the costs of what has been seen."""
        offsets = self._offsets(window, costs)[costs != UNKNOWN]
        nearest = np.full(_BLIND_SECTORS, np.inf)
        sectors = np.floor(np.angle(offsets) / math.tau * _BLIND_SECTORS).astype(int) % _BLIND_SECTORS
        np.minimum.at(nearest, sectors, np.abs(offsets))
        if len(near := nearest[nearest < _LARGEST_BLIND_RADIUS_M]):
            self.radius = float(np.median(near)) + 2 * window.resolution

    def clear(self, window: Window, costs: Costs) -> None:
        """Make the disc's unknown cells free, in place."""
        if self.radius is not None:
            costs[(costs == UNKNOWN) & (np.abs(self._offsets(window, costs)) < self.radius)] = 0

    def _offsets(self, window: Window, costs: Costs) -> NDArray[np.complex128]:
        """Return each cell's place as seen from the centre, as x + iy."""
        assert self._centre is not None
        x = (window.ix + 0.5 + np.arange(costs.shape[1])) * window.resolution - self._centre[0]
        y = (window.iy + 0.5 + np.arange(costs.shape[0])) * window.resolution - self._centre[1]
        return x + 1j * y[:, None]


class LocalCostmap:
    """Reads the costs from one run's snapshots. It remembers only where that run began."""

    def __init__(self) -> None:
        self.blind_disc = BlindDisc()
        self._is_at_start = False

    def follow(self, snapshot: MapSnapshot, map_from_poses: Transform) -> None:
        """Take in each new snapshot, whether or not its costs are read."""
        if frame := snapshot.last_frame:
            poses_from_local = map_from_poses.inverse() @ snapshot.map_from_local
            self._is_at_start = self.blind_disc.note_sensor(poses_from_local.apply(frame.sensor_position))

    def read(
        self,
        snapshot: MapSnapshot,
        vehicle: Transform,
        map_from_poses: Transform,
        side: int,
        settings: VehicleSettings,
        zones: Sequence[Zone],
        with_last_scans: bool = True,
    ) -> LocalCosts:
        """Return `side` by `side` cells around the `vehicle`, whose pose is in the map frame.

        `with_last_scans` also blocks what the latest scans found in the way, which may not stay. A lost vehicle may be
        anywhere, so if there are keep-out `zones`, any cell may lie in one and all are blocked.
        """
        standing = snapshot.current_obstacles() if with_last_scans else np.zeros((0, 3))
        # With no vehicle at all, the map is only looked at, in its own frame.
        shows_map = snapshot.is_found or snapshot.vehicle is None
        if shows_map and (snapshot.live_tiles is None or snapshot.last_frame is None):
            window = read_window(snapshot.tiles, vehicle, map_from_poses, side, settings, zones, standing)
            seen = window.costs()
            result = LocalCosts(seen, window, window)
        else:
            local_from_map = snapshot.map_from_local.inverse()
            tiles = TileGraph(snapshot.tiles.resolution) if snapshot.live_tiles is None else snapshot.live_tiles
            poses = (local_from_map @ vehicle, local_from_map @ map_from_poses)
            window = read_window(tiles, *poses, side, settings, (), local_from_map.apply(standing))
            seen = window.costs()
            result = LocalCosts(seen, window, None)
            if shows_map:
                stored = read_window(snapshot.tiles, vehicle, map_from_poses, side, settings)
                result = LocalCosts(_overlaid(stored, window, seen, zones), window, stored)
        if snapshot.last_frame and (self._is_at_start or self.blind_disc.radius is None):
            self.blind_disc.measure(window, seen)
        self.blind_disc.clear(window, result.costs)
        if zones and not shows_map:
            result.costs[:] = LETHAL
        return result


def _overlaid(stored: Window, live: Window, live_costs: Costs, zones: Sequence[Zone]) -> Costs:
    """Return the stored costs, but those of what is seen now wherever that is known. Keep-out zones block in both."""
    # Rounding can put the two windows' first cells one apart.
    stored_costs = _aligned(stored.costs(), stored, live)
    side = 2 * math.ceil(_CLEAR_AROUND_M / live.resolution) + 1
    is_passable = (live_costs != UNKNOWN) & (live_costs != LETHAL)
    is_clear = cv2.erode(is_passable.astype(np.uint8), np.ones((side, side), np.uint8)) > 0
    is_measured = cv2.dilate(live.take(live.layers.region.measured).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    stays = (live_costs == UNKNOWN) | ((stored_costs == LETHAL) & ~(is_clear & is_measured))
    costs = np.where(stays, stored_costs, live_costs)
    if zones:
        only_zones = np.where(zone_cells(stored.layers.region, zones), LETHAL, 0).astype(np.int8)
        costs[_aligned(replace(stored, map_costs=only_zones).costs(), stored, live) == LETHAL] = LETHAL
    return costs


def _aligned(costs: Costs, own: Window, other: Window) -> Costs:
    """Shift a window's costs onto the cells of another window of the same size, which begins within a cell of it."""
    padded = np.pad(costs, 1, constant_values=UNKNOWN)
    rows, columns = costs.shape
    return padded[1 + other.iy - own.iy :, 1 + other.ix - own.ix :][:rows, :columns]
