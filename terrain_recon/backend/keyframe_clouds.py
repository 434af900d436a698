"""The database that place recognition searches. Descriptors stay in memory, and points are read from the map file."""

import numpy as np

from terrain_recon.backend import clouds
from terrain_recon.backend.arrays import Doubles, Mask
from terrain_recon.backend.birds_eye import RINGS, SECTORS, describe
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.table import RecordTable
from terrain_recon.geometry.transform import Transform

KEYFRAME_CLOUD = np.dtype(
    [
        ("keyframe", "<i4"),
        ("centre", "<f8", 3),  # The cloud's origin in the keyframe's local frame, whose axes it has.
        ("kept", "?"),  # The points are dropped once an older cloud covers the same place.
        ("descriptor", "<f2", (RINGS, SECTORS)),
    ]
)

_SHORTEST_LOOP_M = 45.0  # Odometry itself registers to what lies nearer along the way.
_NEIGHBOUR_DISTANCE_M = 15.0


class KeyframeClouds(RecordTable):
    """A cloud is known by its row's number. A keyframe has one, unless it saw too little or has several from tiles."""

    def __init__(self, pose_graph: PoseGraph) -> None:
        super().__init__(pose_graph.records, "places", KEYFRAME_CLOUD)
        self._pose_graph = pose_graph

    def put(self, cloud: int, keyframe: int, centre: Doubles, points: Doubles) -> None:
        """Replace a cloud, or add one by giving the next number."""
        if cloud == len(self):
            self.append()
        self.update(cloud, keyframe=keyframe, centre=centre, kept=True, descriptor=describe(points))
        self.store_points(cloud, points)

    def store_points(self, cloud: int, points: Doubles) -> None:
        self._records.put(f"loops/clouds/{cloud}", clouds.pack(points))

    def drop(self, cloud: int) -> None:
        self.update(cloud, kept=False, descriptor=0)
        self._records.put(f"loops/clouds/{cloud}", None)

    def points(self, cloud: int) -> Doubles:
        return clouds.unpack(self._records.get(f"loops/clouds/{cloud}") or b"")

    def points_with_neighbours(self, cloud: int) -> Doubles:
        """Return a cloud's points together with those of the session's clouds just before and after it."""
        sessions = self.sessions()
        cloud_from_map = self.pose(cloud).inverse()
        parts = []
        for other in range(max(cloud - 1, 0), min(cloud + 2, len(self))):
            cloud_from_other = cloud_from_map @ self.pose(other)
            is_near = np.linalg.norm(cloud_from_other.translation) < _NEIGHBOUR_DISTANCE_M
            if is_near and sessions[other] == sessions[cloud]:
                parts.append(cloud_from_other.apply(self.points(other)))
        return np.concatenate(parts)

    def pose(self, cloud: int) -> Transform:
        """Return map_from_cloud."""
        return self._pose_graph.correction(self["keyframe"][cloud]) @ Transform(np.eye(3), self["centre"][cloud])

    def positions(self) -> Doubles:
        """Return the centre of each cloud in the map."""
        return self._pose_graph.corrections.to_map(self["keyframe"], self["centre"])

    def sessions(self) -> np.ndarray:
        return self._pose_graph.nodes["session"][self["keyframe"]]

    def shown(self) -> Mask:
        """Select the clouds that have points and are part of the map."""
        return self["kept"] & self._pose_graph.are_shown(self["keyframe"])

    def of_other_sessions(self, cloud: int) -> Mask:
        """Select the shown clouds of all sessions but this cloud's."""
        sessions = self.sessions()
        return self.shown() & (sessions != sessions[cloud])

    def loop_candidates(self, cloud: int) -> Mask:
        """Select the clouds that this one may close a loop with: other sessions', and those far back in its own."""
        sessions = self.sessions()
        travelled = self._pose_graph.nodes["travelled"][self["keyframe"]]
        is_far_back = (sessions == sessions[cloud]) & (travelled[cloud] - travelled > _SHORTEST_LOOP_M)
        return self.of_other_sessions(cloud) | (self["kept"] & is_far_back)
