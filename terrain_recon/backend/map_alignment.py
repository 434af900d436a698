"""Aligns whole maps with each other, inside the atlas that they were copied into. Each map becomes one session."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.backend.arrays import Doubles, Indices
from terrain_recon.backend.clouds_from_tiles import add_clouds_from_tiles
from terrain_recon.backend.gnss import GNSS_DRIFT_LENGTH_M
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.loop_closing import LoopClosing
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_region

Projection = Callable[[Doubles], Doubles]  # It takes (n, 3) points of a map into the merged map's coordinates.

_NEGLIGIBLE_MOVE_M = (0.1, 0.1, 0.03)  # A map that would move less in x and y, and bend less in z, keeps its poses.
_MOST_COMPARED_TILES = 64
_FEWEST_SHARED_CELLS = 50


def same_coordinates(points: Doubles) -> Doubles:
    """Project between two georeferenced maps of one CRS."""
    return points


@dataclass
class SourceMap:
    """One of the maps that are merged. Its keyframes and clouds are numbered as in the merged atlas."""

    atlas: Atlas
    keyframes: Indices  # those that it shows
    clouds: Indices
    given: dict[int, Transform]  # Its keyframes' corrections before it was aligned.
    is_in_map_frame: bool  # It is in the first map's frame by name, or can be projected into it.
    is_georeferenced: bool  # Both it and the first map are, or the user has placed it. Either way, it is no guess.
    is_projected: bool  # Its own coordinates are not those of the merged map.
    votes: int = 0  # Its clouds that confirmed its poses, less those that contradicted them.
    was_compared: bool = False  # By its own poses, one of its clouds lies over a cloud of the other maps.
    is_unverified: bool = False  # It overlaps the other maps by poses that nothing confirmed.
    searched: list[int] = field(default_factory=list)  # The clouds among which it has been searched for.


class MapAligner:
    """Its generators yield after each small step, with the atlas up to date, so that it can be saved meanwhile."""

    def __init__(self, atlas: Atlas) -> None:
        self.pose_graph = PoseGraph(atlas)
        self.sources: list[SourceMap] = []
        self._atlas = atlas
        self._clouds = KeyframeClouds(self.pose_graph)
        self._loops = LoopClosing(self.pose_graph, self._clouds)

    def add(self, source: Atlas, first: int, is_in_map_frame: bool, projection: Projection | None) -> Iterator[None]:
        """Copy in the pose graph and the clouds of a map whose keyframes the atlas now has from `first` on."""
        pose_graph = self.pose_graph
        pose_graph.read_new_keyframes(self._atlas)
        pose_graph.add_missing_nodes(self._atlas, first)
        their_graph = PoseGraph(source)
        their_graph.add_missing_nodes(source, len(source.keyframes))
        their_clouds = KeyframeClouds(their_graph)
        add_clouds_from_tiles(source, their_graph, their_clouds)
        shown = np.flatnonzero(their_graph.are_shown(np.arange(len(their_graph.nodes))))
        kept = np.flatnonzero(their_clouds.shown())
        keyframes = first + shown
        clouds = len(self._clouds) + kept

        self._copy_tables(their_graph, their_clouds, first, shown, projection)
        if projection:
            origins = their_graph.corrections.to_map(shown, their_graph.nodes["origin"][shown])
            motions = zip(keyframes.tolist(), _rigid_approximations(projection, origins), strict=True)
            pose_graph.set_corrections(
                {keyframe: motion @ pose_graph.correction(keyframe) for keyframe, motion in motions}
            )
        given = {keyframe: pose_graph.correction(keyframe) for keyframe in keyframes.tolist()}
        pose_graph.hide(keyframes, hidden=bool(self.sources))
        is_projected = projection not in (None, same_coordinates)
        self.sources.append(
            SourceMap(source, keyframes, clouds, given, is_in_map_frame, projection is not None, is_projected)
        )
        pose_graph.apply_corrections(self._atlas)
        for ours, theirs in zip(clouds.tolist(), kept.tolist(), strict=True):
            self._clouds.store_points(ours, their_clouds.points(theirs))
            pose_graph.records.commit()
            yield

    def align(self) -> Iterator[None]:
        """Find each map in those that are placed already. A map that is not found stays hidden."""
        waiting = self.sources[1:]
        while waiting:
            # The map that overlaps the placed ones most goes next, so that a chain of overlaps is followed.
            waiting.sort(key=self._shared_tile_count, reverse=True)
            for source in waiting:
                for _ in self._search_for(source):
                    self.pose_graph.apply_corrections(self._atlas)
                    yield
                self.pose_graph.apply_corrections(self._atlas)
                if source.votes > 0 or self.pose_graph.is_joined(source.keyframes[0]):
                    break
            else:
                uncontradicted = [
                    each for each in waiting if each.is_in_map_frame and (each.is_georeferenced or each.votes == 0)
                ]
                if not uncontradicted:
                    return
                source = uncontradicted[0]
                source.is_unverified = source.was_compared and not source.is_georeferenced
            waiting = [each for each in waiting if each is not source]
            self._keep_given_poses_if_right(source)
            self.pose_graph.hide(source.keyframes, False)
            self.pose_graph.apply_corrections(self._atlas)

    def is_placed(self, source: SourceMap) -> bool:
        return source.keyframes[0] not in self.pose_graph.hidden

    def move_of(self, source: SourceMap) -> dict[str, float]:
        """Return how a map's first keyframe was moved."""
        keyframe = int(source.keyframes[0])
        origin = self.pose_graph.nodes["origin"][keyframe]
        before = source.given[keyframe]
        after = self.pose_graph.correction(keyframe)
        east, north, up = after.apply(origin) - before.apply(origin)
        yaw = (after @ before.inverse()).yaw
        return {"across_m": math.hypot(east, north), "up_m": up, "turn_deg": math.degrees(yaw)}

    def _copy_tables(
        self, theirs: PoseGraph, their_clouds: KeyframeClouds, first: int, shown: Indices, projection: Projection | None
    ) -> None:
        """Append another map's rows with new numbers. Its shown keyframes become one session."""
        pose_graph = self.pose_graph
        nodes = theirs.nodes.rows.copy()
        nodes["session"] += pose_graph.next_session + 1
        nodes["session"][shown] = pose_graph.next_session
        pose_graph.nodes.extend(nodes)

        between = theirs.between_factors.rows.copy()
        between["older"] += first
        between["newer"] += first
        between["older_cloud"] += len(self._clouds)
        between["newer_cloud"] += len(self._clouds)
        pose_graph.between_factors.extend(between)

        if projection:
            gnss = theirs.gnss_factors.rows[theirs.gnss_factors["aligned"]]
            gnss["keyframe"] += first
            gnss["world"] = projection(gnss["world"])
            pose_graph.gnss_factors.extend(gnss)

        clouds = their_clouds.rows.copy()
        clouds["keyframe"] += first
        self._clouds.extend(clouds)

    def _shared_tiles(self, source: SourceMap) -> list[tuple[int, int]]:
        """Return the tiles that a map, by its own poses, has in common with the placed maps."""
        return [key for key in source.atlas.graph.keys() if key in self._atlas.graph]  # noqa: SIM118

    def _shared_tile_count(self, source: SourceMap) -> int:
        return len(self._shared_tiles(source)) if source.is_in_map_frame else 0

    def _search_for(self, source: SourceMap) -> Iterator[None]:
        """Check a map's own poses against the newly placed maps, and close as many loops with them as there are."""
        shown = self._clouds.shown()
        unsearched = shown & ~np.isin(np.arange(len(shown)), source.searched)
        source.searched = np.flatnonzero(shown).tolist()
        clouds = source.clouds.tolist()

        votes = []
        tiles = self._atlas.graph.snapshot()  # The map that is sought is still hidden.
        for cloud in clouds if source.is_in_map_frame else ():
            yield
            votes.append(self._loops.check_given_poses(cloud, unsearched, tiles))
        source.votes += sum(vote.evidence for vote in votes)
        rival_score = max((vote.score for vote in votes), default=0.0) if source.votes >= 0 else 0.0
        source.was_compared |= any(vote.score > 0 for vote in votes)
        is_lost = not source.is_in_map_frame or source.votes < 0
        drift_length_limit = GNSS_DRIFT_LENGTH_M if source.is_georeferenced else math.inf

        for index, cloud in enumerate(clouds):
            yield
            if self._loops.try_to_close(cloud, unsearched, drift_length_limit, rival_score, is_lost):
                # The search goes on from there in both directions, so that each cloud starts near where it belongs.
                for other in (*clouds[index + 1 :], *reversed(clouds[:index])):
                    yield
                    self._loops.try_to_close(other, shown, drift_length_limit)
                self.pose_graph.optimise(self.pose_graph.session_of(source.keyframes[0]))
                return

    def _keep_given_poses_if_right(self, source: SourceMap) -> None:
        """If alignment hardly moved a map, give it back its own poses and match only its altitude, by the cells."""
        rows = self._clouds.rows[source.clouds]
        before = [source.given[row["keyframe"]].apply(row["centre"]) for row in rows]
        moves = self._clouds.positions()[source.clouds] - np.reshape(before, (-1, 3))
        climb = float(np.median(moves[:, 2])) if len(moves) else 0.0
        if not source.is_in_map_frame or (np.abs(moves - (0, 0, climb)) > _NEGLIGIBLE_MOVE_M).any():
            return
        self.pose_graph.hide(source.keyframes)
        self.pose_graph.apply_corrections(self._atlas)
        shared = [] if source.is_projected else self._shared_tiles(source)
        gaps = []
        for x, y in shared[:: len(shared) // _MOST_COMPARED_TILES + 1]:
            cells = (x * TILE_SIZE, y * TILE_SIZE, TILE_SIZE, TILE_SIZE)
            placed = read_region(self._atlas.graph, *cells, layer="ground").height
            own = read_region(source.atlas.graph, *cells, layer="ground").height
            if np.count_nonzero(np.isfinite(placed - own)) >= _FEWEST_SHARED_CELLS:
                gaps.append(np.nanmedian(placed - own))
        lift = Transform.from_euler((0, 0, float(np.median(gaps)) if gaps else climb))
        self.pose_graph.set_corrections({keyframe: lift @ correction for keyframe, correction in source.given.items()})


def _rigid_approximations(projection: Projection, points: Doubles) -> Iterator[Transform]:
    """Yield the yaw and translation that a projection amounts to around each point."""
    projected = projection(points)
    east_directions = projection(points + np.array([1.0, 0, 0])) - projected
    for point, there, east in zip(points, projected, east_directions, strict=True):
        rotation = Transform.from_euler(np.zeros(3), yaw=np.arctan2(east[1], east[0]))
        yield Transform(rotation.rotation, there - rotation.apply(point))
