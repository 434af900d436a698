"""Publishes on /terrain/checks whether the vehicle's footprint, and a Path sent to /terrain/check_path, are free."""

import textwrap
from collections.abc import Callable

import numpy as np
import shapely
from nav_msgs.msg import Path
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry
from visualization_msgs.msg import MarkerArray

from terrain_recon.config.vehicle import VehicleSettings
from terrain_recon.driving.collision import Zone
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.driving.live_check import check_live
from terrain_recon.errors import InputError, SettingsError
from terrain_recon.geometry.polygon import footprint_polygon, placed, swept_area
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.graph import TileGraph
from terrain_recon.map.region import heights_at
from terrain_recon.ros.display.cdr import CLEAR, DELETE, LINE_LIST, SPHERE_LIST, TEXT, Marker, marker_array
from terrain_recon.ros.display.publisher import PacedPublisher
from terrain_recon.ros.display.view import DisplayLayer, DisplayView
from terrain_recon.ros.node import BaseNode

_COLORS = {"free": (0.1, 1.0, 0.4, 1.0), "blocked": (1.0, 0.25, 0.2, 1.0), "unknown": (1.0, 0.8, 0.1, 1.0)}
_PERIOD = 0.5  # s between checks. Each one composes the tiles around the vehicle anew, which takes about 25 ms.
_LIFT = 0.15  # m above the ground
_MOST_OUTLINE_POINTS = 1500
_LINE_LENGTH = 40  # characters
_PARTS = 3  # markers of one check: its outline, its verdict in words, and its obstacles


class KeepOut:
    """Holds the vehicle's keep-out zones, and reads them again for each new map's vehicle or coordinate system."""

    def __init__(self, vehicle: VehicleSettings, report_fault: Callable[[str], None]) -> None:
        self._last: tuple[VehicleSettings, str | None, list[Zone]] | None = None
        try:
            self._zones_of(vehicle, None)
        except SettingsError as error:  # The file may yet appear.
            report_fault(str(error))

    def zones(self, view: DisplayView) -> list[Zone]:
        """Return the zones.

        Raises SettingsError while the file is unreadable, so that no costmap goes out without them.
        """
        return self._zones_of(view.settings.vehicle, view.snapshot.crs)

    def read_again(self, vehicle: VehicleSettings) -> None:
        """Read the file anew, as it may have been edited. Raises SettingsError, and keeps the zones, if that fails."""
        crs = self._last[1] if self._last else None
        try:
            self._last = vehicle, crs, keep_out_zones(vehicle, crs)
        except InputError as error:
            raise SettingsError(f"vehicle.keep_out: {error}") from error

    def _zones_of(self, vehicle: VehicleSettings, crs: str | None) -> list[Zone]:
        last = self._last
        if last is None or last[:2] != (vehicle, crs):
            try:
                last = vehicle, crs, keep_out_zones(vehicle, crs)
            except InputError as error:
                raise SettingsError(f"vehicle.keep_out: {error} Meanwhile there is no costmap.") from error
            self._last = last
        return last[2]


class ChecksLayer(DisplayLayer):
    """Checks the footprint, and the last path that was sent, again and again as the map grows.

    An empty path ends the checking of paths.
    """

    def __init__(self, node: BaseNode, keep_out: KeepOut) -> None:
        self._keep_out = keep_out
        self._publisher = PacedPublisher(node, MarkerArray, "terrain/checks")
        self._path: Path | None = None
        self._checked: Path | None = None
        self._path_markers: list[Marker] = []
        self._path_area: BaseGeometry | None = None
        self._path_due = 0.0
        node.create_subscription(Path, "terrain/check_path", self._take_path, 1)

    def clear(self, frame: str) -> None:
        self._publisher.publish(marker_array(frame, [CLEAR]))
        self._checked = None

    def update(self, view: DisplayView) -> None:
        path = self._path
        if not self._publisher.is_due(view.now, (view.vehicle.stamp, id(path)), period=_PERIOD, repeat=2.0):
            return
        if view.is_lost:  # The map says nothing of the ground around a vehicle whose place in it is unknown.
            self.clear(view.frame)
            return
        footprint = footprint_polygon(view.settings.vehicle.footprint)
        if path is not self._checked or view.now >= self._path_due:
            self._check_path(view, path, footprint)
        area = placed(footprint, *view.position, view.vehicle.pose.yaw)
        markers = self._check("footprint", view, area) + self._path_markers
        self._publisher.publish(marker_array(view.frame, markers))

    def _take_path(self, path: Path) -> None:
        self._path = path

    def _check_path(self, view: DisplayView, path: Path | None, footprint: BaseGeometry) -> None:
        """Bring the path's markers up to date. The area that it sweeps is worked out only when it is new."""
        if path is not self._checked:
            self._checked = path
            self._path_area = None
            self._path_markers = [Marker("path", part, action=DELETE) for part in range(_PARTS)]
            try:
                self._path_area = _swept(view, path, footprint) if path and path.poses else None
            except InputError as error:
                spot = view.vehicle.pose.translation - view.offset + (0, 0, 2)
                self._path_markers[1] = _label("path", spot, f"unknown: {error}", "unknown")
        if self._path_area:
            self._path_markers = self._check("path", view, self._path_area)
            self._path_due = view.now + 1 + self._path_area.length / 200  # A long path is costly to check.

    def _check(self, name: str, view: DisplayView, area: BaseGeometry) -> list[Marker]:
        """Check an area, and return markers for its outline, its verdict and its obstacles."""
        altitude = float(view.vehicle.pose.translation[2])
        verdict = check_live(view.snapshot, area, altitude, view.settings.vehicle, self._keep_out.zones(view))
        level = view.tiles.at_level(altitude)
        spacing = max(0.5, area.length / _MOST_OUTLINE_POINTS)
        outline = shapely.segmentize(area.simplify(spacing / 25).boundary, spacing)
        rings = [_draped(view, level, shapely.get_coordinates(ring)) for ring in shapely.get_parts(outline)]
        lines = np.concatenate([np.repeat(ring, 2, axis=0)[1:-1] for ring in rings])
        spots = _draped(
            view, level, np.array([(obstacle.x, obstacle.y) for obstacle in verdict.obstacles]).reshape(-1, 2)
        )
        anchor = spots[0] if len(spots) else lines.mean(axis=0) if name == "footprint" else lines[0]
        options = {"position": anchor.tolist(), "color": _COLORS[verdict.verdict]}
        words = verdict.describe()
        if name == "footprint":  # It is always in view, so its label is short. The spheres show where.
            words = ": ".join([verdict.verdict, *(obstacle.detail for obstacle in verdict.obstacles[:1])])
        return [
            Marker(name, 0, LINE_LIST, scale=0.12, points=lines - anchor, **options),
            _label(name, anchor + np.array([0, 0, 3.0]), words, verdict.verdict),
            Marker(name, 2, SPHERE_LIST, scale=0.3, points=spots - anchor, **options)
            if len(spots)
            else Marker(name, 2, action=DELETE),
        ]


def _label(name: str, position: NDArray[np.float64], words: str, verdict: str) -> Marker:
    text = textwrap.fill(words, _LINE_LENGTH)
    return Marker(name, 1, TEXT, position=position.tolist(), scale=1.1, color=_COLORS[verdict], text=text)


def _swept(view: DisplayView, path: Path, footprint: BaseGeometry) -> BaseGeometry:
    """Return the area of the map that the footprint sweeps along a path. Raises InputError for an unknown frame."""
    frame = (path.header.frame_id or path.poses[0].header.frame_id or view.map_frame).lstrip("/")
    known = {
        view.settings.node.display_frame: Transform(np.eye(3), view.offset),
        f"{view.settings.node.display_frame}_vehicle": view.vehicle.pose,
        view.snapshot.frames.body: view.vehicle.pose,
        view.map_frame: Transform.identity(),
        view.pose_frame: Transform.identity(),
        view.poses_frame: view.map_from_poses,
    }
    if frame not in known:
        raise InputError(f"The path is in the frame {frame}; send it in {' or '.join(known)}.")
    poses = [stamped.pose for stamped in path.poses]
    positions = known[frame].apply([(pose.position.x, pose.position.y, 0.0) for pose in poses])[:, :2]
    x, y, z, w = np.array([(q.x, q.y, q.z, q.w) for q in (pose.orientation for pose in poses)]).T
    headings = np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
    # Many planners leave the orientations unset, but for the goal's.
    is_oriented = len(poses) == 1 or headings[:-1].any()
    return swept_area(footprint, positions, headings + known[frame].yaw if is_oriented else None)


def _draped(view: DisplayView, level: TileGraph, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lay points (x, y) of the map just over the ground, and return them in the frame that is shown."""
    heights = heights_at(level, points, "ground")
    fallback = view.vehicle.pose.translation[2] if np.isnan(heights).all() else np.nanmedian(heights)
    return np.column_stack([points, np.nan_to_num(heights, nan=float(fallback)) + _LIFT]) - view.offset
