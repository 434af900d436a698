"""The live mesh, which keeps a viewer's markers up to date with a growing map.

It stays within budgets of triangles, markers, bandwidth and processor time. `LiveMesh.step` is the whole algorithm,
and `LiveMesh._follow_moves` is how a loop closure reaches the viewer.
"""

import math
import time
from collections.abc import Mapping

import numpy as np

from terrain_recon.config.node import MeshSettings
from terrain_recon.config.settings import Settings
from terrain_recon.map.cells import COLORED, STRUCTURE, TILE_SIZE, Tile, TileKey, flat_tile
from terrain_recon.map.graph import Moves, TileGraph
from terrain_recon.map.snapshot import TileChanges
from terrain_recon.mesh.ground_mesher import GroundMesher
from terrain_recon.mesh.live_textures import ShownNode, warm_up_textures
from terrain_recon.mesh.marker_set import MarkerUpdate
from terrain_recon.mesh.pyramid import OutOfTimeError
from terrain_recon.mesh.quadtree import QuadNode, TilePoint, TileQuadtree, with_neighbors
from terrain_recon.mesh.scheduler import NEAR, JobKind, JobQueue, MeshJob, TokenBucket
from terrain_recon.mesh.stream import MeshStream
from terrain_recon.mesh.structure.meshing import Detail, mesh_samples
from terrain_recon.mesh.structure.node_mesher import StructureMesher
from terrain_recon.mesh.structure.sample_rows import COLUMNS
from terrain_recon.mesh.tile_cache import TileCache
from terrain_recon.mesh.triangulation import Mesh

_RESELECT_AFTER = 0.4  # The level of detail is chosen anew when the vehicle has gone this many tile sides.
_AT_REST_AFTER = 1.0  # s with no change to the map, after which no job is held back.
_GROUND_ALONE = 0.5  # s after the first step, in which the ground fills in fastest and the structure waits.
_USUAL_SHARE = 0.19  # While the map changes, background jobs get what the others leave of this share of a step's time.
_LEAST_BACKGROUND_SHARE = 0.05  # They get this share however little is left.
_FIRST_JOB_TIME = 0.003  # s that an urgent job is expected to take, until some have been timed.
_LEAST_WORK = 0.005  # s that a large node gets in any step, so that it is finished in the end.
_REPEAT_AFTER = 10.0  # s after which a marker may be sent again, since viewers drop markers without saying so.
_REPEAT_SHARE = 0.1  # of the bandwidth
_REPEAT_PERIOD = 1.0  # s between batches of repeats. It is long so that a slow viewer can catch up.


class LiveMesh:
    """The ground and the structure of one map as markers. Call `step` regularly, from one thread."""

    def __init__(self, graph: TileGraph, settings: Settings) -> None:
        self.queue = JobQueue()
        self.is_behind = False  # Whether the last step left urgent jobs undone for want of time, not of bandwidth.
        self._settings = settings.mesh
        self._tiles = TileCache(graph)
        self._quadtree = TileQuadtree()
        for key in graph.keys():  # noqa: SIM118
            self._quadtree.add(key)
        self.bandwidth = TokenBucket()
        self.ground = MeshStream(
            GroundMesher(self._tiles, self._quadtree, settings.vehicle), self._quadtree, self.queue
        )
        self.structure: MeshStream | None = None  # It is made once the map has any, which height maps never do.
        self._dirty: set[TileKey] = set()  # These tiles have changed in the map since the cache read them.
        self._checked_at: dict[TileKey, float] = {}  # When each tile that is shown in full was last read again.
        self._unfinished: set[MeshJob] = set()  # These ran out of time, and go on from the tiles that they began with.
        self._center: TilePoint = (math.inf, math.inf)  # Where the vehicle was when the nodes were last selected.
        self._job_time = _FIRST_JOB_TIME  # The processor time that an urgent job or a rebuild took lately.
        self._may_refine = True
        self._now = -math.inf
        self._began_at = math.inf  # The time of the first step.
        self._changed_at = -math.inf
        self._next_repeat = -math.inf

    @property
    def idle(self) -> bool:
        """Whether the viewer had been sent everything at the last step."""
        return not len(self.queue) and self._wants_structure == (self.structure is not None)

    @property
    def triangles(self) -> int:
        """How many the viewer holds."""
        return sum(stream.markers.triangles for stream in self._streams)

    @property
    def altitudes(self) -> Mapping[TileKey, float]:
        """The mean ground height of each tile that was meshed."""
        return self._tiles.altitudes

    @property
    def shown(self) -> dict[ShownNode, Mesh]:
        """The meshes that the viewer holds."""
        return {
            ShownNode(stream.mesher.namespace, node): mesh
            for stream in self._streams
            for node, mesh in stream.markers.meshes.items()
            if len(mesh.triangles)
        }

    def configure(self, settings: MeshSettings) -> None:
        """Use new settings. If they differ, everything is meshed again."""
        if settings != self._settings:
            self._settings = settings
            self._center = (math.inf, math.inf)
            for stream in self._streams:
                stream.queue_nodes(JobKind.REBUILD, stream.selection.nodes)

    def resend(self) -> None:
        """Send everything again, nearest first."""
        for stream in self._streams:
            stream.resend(stream.markers.meshes)

    def step(
        self,
        graph: TileGraph,
        changes: TileChanges,
        position: tuple[float, float],
        now: float,
        work_time: float = math.inf,
    ) -> list[MarkerUpdate]:
        """Work for about `work_time` seconds of processor time, and return what to send to the viewer.

        `graph` is the newest snapshot of the map's tiles, and `changes` says how it differs from the last one.
        `position` is the vehicle's in the map frame, and `now` is in seconds on any steady clock. Deletions come first
        in the result, so that the viewer never exceeds a budget.
        """
        start = time.thread_time()
        side = TILE_SIZE * self._tiles.resolution
        center = (position[0] / side, position[1] / side)
        self._tiles.source = graph
        self._now = now
        self._began_at = min(self._began_at, now)
        # The whole map is new at the first step, whose message must not wait for distant work.
        if changes.flips_by_tile or math.isinf(self._changed_at):
            self._changed_at = now
        self.bandwidth.refill(self._settings.max_bandwidth * 1e6, now)
        self.queue.advance(now, center, ignore_holds=self._is_at_rest)

        updates = self._start_or_stop_structure()
        self._recenter(center, least_move=NEAR)  # After a jump, the old level of detail is of no use.
        self._update_quadtree(set(changes.flips_by_tile))
        self._mark_dirty(changes.flips_by_tile)
        if changes.moves:
            self._follow_moves(changes.moves, set(changes.flips_by_tile))
        self._run_jobs(start, work_time)
        self.is_behind = self._has_bandwidth and any(map(self.queue.is_urgent, self.queue))
        # This comes after the jobs, so that a change that the vehicle has just passed is still shown in full detail.
        self._recenter(center, least_move=_RESELECT_AFTER)
        self._review_selection()
        self._repeat_old_markers()

        updates += [update for stream in self._streams for update in stream.markers.take_updates()]
        self.bandwidth.tokens -= sum(update.size for update in updates)
        return sorted(updates, key=lambda update: update.mesh is not None)

    def _follow_moves(self, moves: Moves, changed: set[TileKey]) -> None:
        """Follow a loop closure, or any other correction that moved submaps.

        The meshes that the viewer holds are moved rigidly and sent again, which is quick and nearly right. If any moved
        far enough for that, every node over a changed tile is then rebuilt from the corrected map, nearest first.
        Otherwise they wait for their next refresh.
        """
        self._evict(changed)  # The cached tiles are in the wrong place now, and of no use even as neighbours.
        for stream in reversed(self._streams):  # The structure goes first, as a misplaced wall is the plainest fault.
            if stream.relocate(moves, self._tiles.resolution, self._settings):
                stream.mark_dirty(JobKind.REBUILD, changed)

    def _mark_dirty(self, changed: Mapping[TileKey, int]) -> None:
        """Queue the jobs that changed tiles call for. Each tile comes with its number of changed cells."""
        # Gaps are filled across a tile's edges, so its neighbours may have changed too.
        affected = with_neighbors(changed) - self._dirty
        newly_dirty = {key for key in affected if key in changed or key in self._quadtree.tiles}
        self._dirty |= newly_dirty
        for stream in self._streams:
            stream.mark_dirty(JobKind.REFRESH, newly_dirty)
        for key, cells in changed.items():
            if cells and self._is_shown_in_full(key):
                self.queue.add(_check_of(key), held_since=self._checked_at.get(key, -math.inf))
        self._evict(changed.keys() - self._quadtree.tiles)

    def _run_jobs(self, start: float, work_time: float) -> None:
        """Run jobs in order of priority until `work_time` has passed since `start`, or the bandwidth is used up.

        Urgent jobs and rebuilds may take all of the time. The others are background jobs, which never run out while
        the vehicle drives, so they get only a part. The first job of either sort runs in any case, so none starves.
        """
        deadline = start + work_time
        foreground_jobs = sum(map(self._is_foreground, self.queue))
        spare_time = _USUAL_SHARE * work_time - foreground_jobs * self._job_time
        background_time = max(spare_time, _LEAST_BACKGROUND_SHARE * work_time)
        if self._is_at_rest:
            background_time = work_time
        foreground_time = 0.0
        has_run: set[bool] = set()  # It holds `is_background` for the jobs so far.
        for job in self.queue.ready():
            if not self._has_bandwidth:
                break
            if job.kind is JobKind.RESEND:  # It takes no time to speak of.
                self._stream_of(job).markers.resend(job.node, self._now)
                self.queue.discard(job)
                continue
            began = time.thread_time()
            is_background = not self._is_foreground(job)
            job_deadline = min(deadline, began + background_time) if is_background else deadline
            if began >= job_deadline and is_background in has_run:
                continue
            if job.kind is JobKind.CHECK:
                self._check(job.node.first_tile)
            else:
                self._mesh(job, job_deadline)
            has_run.add(is_background)
            if is_background:
                background_time -= time.thread_time() - began
            else:
                foreground_time += time.thread_time() - began
        if foreground_jobs:
            self._job_time = foreground_time / foreground_jobs

    def _is_foreground(self, job: MeshJob) -> bool:
        return self.queue.is_urgent(job) or job.kind is JobKind.REBUILD

    def _check(self, key: TileKey) -> None:
        """Read a tile again. Where something has appeared or gone in it, meshing it becomes urgent."""
        self._evict(self._dirty & {key})
        for stream in self._streams:
            if stream.has_significant_change(key, self._settings):
                self.queue.add_follow_up(stream.job(JobKind.MESH, QuadNode.holding(key)), _check_of(key))
        if self._now > self._began_at:  # A map's first scans add the most, so the second step checks all again.
            self._checked_at[key] = self._now
        self.queue.discard(_check_of(key))

    def _mesh(self, job: MeshJob, deadline: float) -> None:
        """Mesh a node from the map as it is now. A large node may take several steps."""
        stream = self._stream_of(job)
        node = job.node
        if node.level == 0:
            if job.kind is not JobKind.MESH or self._checked_at.get(node.first_tile) != self._now:
                self._check(node.first_tile)
            deadline = math.inf
        elif job not in self._unfinished:
            self._evict(self._dirty_within(node))
        try:
            fits = stream.mesh(node, self._settings, self._now, max(deadline, time.thread_time() + _LEAST_WORK))
        except OutOfTimeError:
            self._unfinished.add(job)
            return
        self._unfinished.discard(job)
        if not fits:
            stream.selection.coarsen()
            stream.select_nodes(self._center)
        elif self._dirty_within(node):
            stream.queue_nodes(JobKind.REFRESH, [node])

    def _evict(self, keys: set[TileKey]) -> None:
        """Drop tiles from the caches. The meshes of these tiles, and those that join them, are then dirty."""
        if not keys:
            return
        self._dirty -= keys
        self._tiles.evict(keys)
        affected = with_neighbors(keys)
        for stream in self._streams:
            stream.mesher.invalidate(keys)
            stream.mark_dirty(JobKind.REFRESH, affected)

    def _dirty_within(self, node: QuadNode) -> set[TileKey]:
        level, x, y = node
        if level == 0:
            return self._dirty & {(x, y)}
        return {key for key in self._dirty if key[0] >> level == x and key[1] >> level == y}

    def _update_quadtree(self, changed: set[TileKey]) -> None:
        """Take in the tiles that have come or gone, and select nodes anew if that calls for it."""
        present = {key for key in changed if key in self._tiles}
        added = present - self._quadtree.tiles
        for key in added:
            self._quadtree.add(key)
        for key in changed - present:
            self._quadtree.remove(key)
        for stream in self._streams:
            if present != changed or not all(map(stream.selection.node_of, added)):
                stream.select_nodes(self._center)

    def _recenter(self, center: TilePoint, least_move: float) -> None:
        """Choose the level of detail anew if the vehicle has gone more than `least_move` tile sides."""
        if math.dist(center, self._center) > least_move:
            self._center = center
            self._may_refine = True
            self._checked_at = {key: at for key, at in self._checked_at.items() if self._is_shown_in_full(key)}
            self._unfinished &= set(self.queue)
            for stream in self._streams:
                stream.select_nodes(center, may_refine=True)

    def _review_selection(self) -> None:
        """Remove replaced nodes, and adjust the level of detail now that the meshes' true sizes are known."""
        # Refining only once for each position of the vehicle keeps detail from coming and going for ever.
        refines = self._may_refine and not len(self.queue)
        for stream in self._streams:
            stream.selection.remove_replaced(self._now)
            if refines or (stream.markers.outbox_size and stream.selection.is_too_fine):
                stream.select_nodes(self._center, may_refine=refines)
        if refines:
            self._may_refine = False

    def _start_or_stop_structure(self) -> list[MarkerUpdate]:
        """Share the budgets between the ground and any structure. Returns the deletions if that is switched off."""
        deletions = []
        if self.structure and not self._wants_structure:
            deletions = self.structure.withdraw(self._now)
            self.structure = None
        self._set_budgets(self.ground)
        if self._wants_structure and not self.structure:
            self._center = (math.inf, math.inf)
            if self.ground.selection.is_within_budget and self._now - self._began_at >= _GROUND_ALONE:
                self.structure = MeshStream(StructureMesher(self._tiles), self._quadtree, self.queue)
        if self.structure:
            self._set_budgets(self.structure)
        return deletions

    def _set_budgets(self, stream: MeshStream) -> None:
        parts = 2 if self._wants_structure else 1
        stream.selection.max_triangles = self._settings.max_triangles // parts
        stream.selection.max_markers = self._settings.max_markers // parts

    def _repeat_old_markers(self) -> None:
        """Spend a little of any spare bandwidth on the markers that were sent longest ago."""
        if self._now < self._next_repeat:
            return
        rate = _REPEAT_SHARE * self._settings.max_bandwidth * 1e6
        size = 0
        while size < rate * _REPEAT_PERIOD and self._has_bandwidth:
            markers = min((stream.markers for stream in self._streams), key=lambda markers: markers.oldest_sent_at)
            if markers.oldest_sent_at > self._now - _REPEAT_AFTER:
                break
            size += markers.repeat_oldest(self._now)
        self._next_repeat = self._now + max(size / rate, _REPEAT_PERIOD)

    def _stream_of(self, job: MeshJob) -> MeshStream:
        return next(stream for stream in self._streams if stream.mesher.namespace == job.namespace)

    def _is_shown_in_full(self, key: TileKey) -> bool:
        return any(stream.is_shown_in_full(key) for stream in self._streams)

    @property
    def _streams(self) -> list[MeshStream]:
        return [self.ground, self.structure] if self.structure else [self.ground]

    @property
    def _is_at_rest(self) -> bool:
        return self._now - self._changed_at >= _AT_REST_AFTER

    @property
    def _wants_structure(self) -> bool:
        return self._settings.structure and self._tiles.has_structure

    @property
    def _has_bandwidth(self) -> bool:
        return self.bandwidth.tokens > sum(stream.markers.outbox_size for stream in self._streams)


def _check_of(key: TileKey) -> MeshJob:
    return MeshJob(JobKind.CHECK, "", QuadNode.holding(key))


def warm_up_mesh() -> None:
    """Compile the live mesh's kernels, or load them from the cache."""
    graph = TileGraph(1.0)
    tile = flat_tile(0.0)
    tile.cells["intensity"] = 1
    tile.cells["flags"][:, 0] |= COLORED
    graph.write((9, 0), tile)
    mesh = LiveMesh(graph, Settings())
    for now in (0.0, 1.0, 2.0):
        graph.write((0, 0), Tile(tile.cells, np.zeros(1, STRUCTURE)))
        mesh.step(graph, TileChanges({(0, 0): TILE_SIZE**2}, {}), (0.0, 0.0), now)
    sparse_post = np.ones((6, COLUMNS))
    sparse_post[:, 2] = range(0, 24, 4)
    mesh_samples(sparse_post, (0.0, 0.0), (0.0, 0.0, 4.0, 4.0), 1.0, Detail.of(0, 1.0))
    warm_up_textures()
