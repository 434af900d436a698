"""One of the live mesh's two parts, the ground or the structure: which nodes show it, and their meshes."""

from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from terrain_recon.config.node import MeshSettings
from terrain_recon.map.cells import TileKey
from terrain_recon.map.graph import Moves
from terrain_recon.mesh.ground_mesher import LevelSteps
from terrain_recon.mesh.level_of_detail import NodeSelection
from terrain_recon.mesh.marker_set import MarkerSet, MarkerUpdate
from terrain_recon.mesh.quadtree import QuadNode, TilePoint, TileQuadtree
from terrain_recon.mesh.relocation import relocated_meshes
from terrain_recon.mesh.scheduler import JobKind, JobQueue, MeshJob
from terrain_recon.mesh.triangulation import Mesh

_MESHING_KINDS = (JobKind.MESH, JobKind.REBUILD, JobKind.REFRESH)


class NodeMesher(Protocol):
    """Turns the tiles of a quadtree node into triangles."""

    namespace: ClassVar[str]  # of its markers
    least_coarseness: ClassVar[int]  # See NodeSelection.
    has_seams: ClassVar[bool]  # Whether a node's mesh depends on its neighbours' levels.

    def mesh(self, node: QuadNode, steps: LevelSteps, settings: MeshSettings, deadline: float) -> Mesh:
        """Mesh a node. Raises OutOfTimeError once `time.thread_time` passes `deadline`, and keeps what it has read."""

    def invalidate(self, keys: set[TileKey]) -> None:
        """Forget whatever was derived from these tiles."""

    def summarize(self, key: TileKey) -> NDArray[Any]:
        """Return as much of a tile as `differs` needs."""

    def differs(self, before: NDArray[Any], after: NDArray[Any], settings: MeshSettings) -> bool:
        """Return whether something has appeared or gone between two summaries of a tile."""


class MeshStream:
    """Queues a job for each node whose mesh is missing or dirty, and carries out those jobs when it is asked to."""

    def __init__(self, mesher: NodeMesher, quadtree: TileQuadtree, queue: JobQueue) -> None:
        self.mesher = mesher
        self.markers = MarkerSet(mesher.namespace)
        self.selection = NodeSelection(quadtree, self.markers, mesher.least_coarseness, mesher.has_seams)
        self._queue = queue
        self._meshed_from: dict[QuadNode, NDArray[Any]] = {}  # The summary behind each mesh of a single tile.

    def job(self, kind: JobKind, node: QuadNode) -> MeshJob:
        """Name a job on one of this stream's nodes."""
        return MeshJob(kind, self.mesher.namespace, node)

    def queue_nodes(self, kind: JobKind, nodes: Iterable[QuadNode]) -> None:
        """Queue a job for each of these nodes."""
        for node in nodes:
            self._queue.add(self.job(kind, node))

    def mark_dirty(self, kind: JobKind, keys: set[TileKey]) -> None:
        """Queue a job for each selected node that contains any of these tiles."""
        self.queue_nodes(kind, self.selection.nodes_of(keys))

    def resend(self, nodes: Iterable[QuadNode]) -> None:
        """Queue these nodes' meshes to be sent again, nearest first."""
        self.queue_nodes(JobKind.RESEND, sorted(nodes, key=lambda node: node.distance(self.selection.center)))

    def select_nodes(self, center: TilePoint, may_refine: bool = False) -> None:
        """Choose the level of detail anew. Nodes that come in are queued, and those that go out lose their jobs."""
        before = self.selection.nodes
        for node in self.selection.select(center, may_refine):
            self._queue.add(self.job(JobKind.REFRESH if node in self.markers.meshes else JobKind.MESH, node))
        for node in before.keys() - self.selection.nodes.keys():
            self._discard_meshing_jobs(node)
            self._meshed_from.pop(node, None)

    def relocate(self, moves: Moves, resolution: float, settings: MeshSettings) -> bool:
        """Move the finished meshes with the map, and queue them to be sent again. Returns whether any moved."""
        moved = relocated_meshes(self.markers.meshes, moves, resolution, settings.tolerance)
        for node, mesh in moved.items():
            self.markers.move(node, mesh)
        self.resend(moved)
        return bool(moved)

    def is_shown_in_full(self, key: TileKey) -> bool:
        """Return whether a tile has a mesh of its own, at the finest level."""
        return QuadNode.holding(key) in self._meshed_from

    def has_significant_change(self, key: TileKey, settings: MeshSettings) -> bool:
        """Return whether something has appeared or gone in a tile since it was meshed at the finest level."""
        before = self._meshed_from.get(QuadNode.holding(key))
        return before is not None and self.mesher.differs(before, self.mesher.summarize(key), settings)

    def mesh(self, node: QuadNode, settings: MeshSettings, now: float, deadline: float) -> bool:
        """Mesh a node and put it in the outbox. Returns False if it does not fit the budgets.

        Raises OutOfTimeError if a node of several tiles could not be read by `deadline`.
        """
        mesh = self.mesher.mesh(node, self.selection.nodes[node], settings, deadline)
        if not self.selection.make_room(node, len(mesh.triangles), now):
            return False
        if self.markers.show(node, mesh, now):
            self._queue.discard(self.job(JobKind.RESEND, node))
        self._discard_meshing_jobs(node)
        if node.level == 0:
            self._meshed_from[node] = self.mesher.summarize(node.first_tile)
        return True

    def withdraw(self, now: float) -> list[MarkerUpdate]:
        """Drop all of this stream's jobs, and return the updates that delete its markers."""
        for job in self._queue:
            if job.namespace == self.mesher.namespace:
                self._queue.discard(job)
        for node in list(self.markers.meshes):
            self.markers.remove(node, now)
        return self.markers.take_updates()

    def _discard_meshing_jobs(self, node: QuadNode) -> None:
        for kind in _MESHING_KINDS:
            self._queue.discard(self.job(kind, node))
