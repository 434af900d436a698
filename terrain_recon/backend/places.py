"""The places that can be recognised. Their descriptors are in memory, and their clouds in the map's records."""

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend import clouds
from terrain_recon.backend.birds_eye import RINGS, SECTORS, describe
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.table import Table
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.turns import Doubles, norm

PLACE = np.dtype(
    [
        ("keyframe", "<i4"),
        ("centre", "<f8", 3),  # in the keyframe's local frame, whose axes the cloud has
        ("kept", "?"),  # its cloud is dropped once an older place stands for it
        ("descriptor", "<f2", (RINGS, SECTORS)),
    ]
)

Mask = NDArray[np.bool_]

SHORTEST_LOOP = 45.0  # m; the tracker sees to what is nearer along the way

_NEIGHBOURING = 15.0  # m


class Places(Table):
    def __init__(self, graph: PoseGraph) -> None:
        super().__init__(graph.atlas.records, "places", PLACE)
        self._graph = graph

    def put(self, place: int, keyframe: int, centre: Doubles, cloud: Doubles) -> None:
        """`place` is one that exists, or the next."""
        if place == len(self):
            self.append()
        self.update(place, keyframe=keyframe, centre=centre, kept=True, descriptor=describe(cloud))
        self.store(place, cloud)

    def store(self, place: int, cloud: Doubles) -> None:
        self._records.put(f"loops/clouds/{place}", clouds.pack(cloud))

    def drop(self, place: int) -> None:
        self.update(place, kept=False, descriptor=0)
        self._records.put(f"loops/clouds/{place}", None)

    def cloud(self, place: int) -> Doubles:
        return clouds.unpack(self._records.get(f"loops/clouds/{place}") or b"")

    def positions(self) -> Doubles:
        """In the map."""
        return self._graph.corrections.place(self["keyframe"], self["centre"])

    def earlier(self, place: int) -> tuple[Mask, Mask]:
        """The places that one may close a loop with: those of other visits, and those far back in its own."""
        nodes = self._graph.nodes.rows[self["keyframe"]]
        ours, hidden = nodes["visit"] == nodes["visit"][place], list(self._graph.atlas.keyframes.hidden)
        behind = nodes["travelled"][place] - nodes["travelled"] > SHORTEST_LOOP
        return self["kept"] & ~ours & ~np.isin(self["keyframe"], hidden), self["kept"] & ours & behind

    def frame(self, place: int) -> Transform:
        """map_from_cloud"""
        return self._graph.correction(self["keyframe"][place]) @ Transform(np.eye(3), self["centre"][place])

    def surroundings(self, place: int) -> Doubles:
        """A place's cloud with those of the one before and the one after it."""
        visits, into = self._graph.nodes["visit"][self["keyframe"]], self.frame(place).inverse()
        near = range(max(place - 1, 0), min(place + 2, len(self)))
        poses = {other: into @ self.frame(other) for other in near if visits[other] == visits[place]}
        return np.concatenate(
            [at.apply(self.cloud(n)) for n, at in poses.items() if norm(at.translation) < _NEIGHBOURING]
        )
