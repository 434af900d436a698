"""The back end's work for each keyframe: place recognition, loop closure, GNSS and optimisation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.arrays import Doubles
from terrain_recon.backend.clouds import FEWEST_POINTS, downsampled, unpack
from terrain_recon.backend.clouds_from_tiles import add_clouds_from_tiles
from terrain_recon.backend.gnss import GNSS_DRIFT_LENGTH_M, Georeferencer, GnssState, LocatedFix
from terrain_recon.backend.keyframe_clouds import KeyframeClouds
from terrain_recon.backend.loop_closing import LoopClosing
from terrain_recon.backend.odometry_noise import Travel
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.revisits import mark_if_revisit
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.graph import TileGraph


@dataclass(frozen=True)
class KeyframeData:
    """What was gathered during a keyframe."""

    stamp: int  # of its last frame
    position: Doubles  # The vehicle's at that frame, in the local frame.
    packed_points: NDArray[np.uint8]  # Points from its frames, relative to its origin.
    fixes: tuple[LocatedFix, ...]
    travel: Travel
    prior_position: Doubles | None = None  # The given position at its last frame, if that is GNSS in the map's CRS.


@dataclass
class SessionSearch:
    """How the search for the present session in the map stands."""

    frame: str  # The CRS of the given poses, or else the name of their frame.
    cloud: int  # The number that the present keyframe's cloud has, or will have.
    is_in_map_frame: bool  # The given poses are in the map's frame by name, so they hold unless contradicted.
    votes: int = 0  # The clouds that confirmed those poses, less the clouds that contradicted them.
    present_vote: int = 0  # The present keyframe's part of `votes`. It is replaced as that keyframe's cloud grows.
    best_score: float = 0.0  # among the clouds that did not contradict them
    is_undecided: bool = False  # The session overlaps the map, and neither its clouds nor GNSS say if it is right.


@dataclass
class ProcessorState:
    map_frame: str | None = None
    gnss: GnssState = field(default_factory=GnssState)
    search: SessionSearch | None = None
    largest_move: float = 0.0  # m


@dataclass(frozen=True)
class BackendStatus:
    """What the back end has found so far. Any thread may keep and read one."""

    map_frame: str | None
    crs: str | None
    report: dict[str, Any]
    loop_closures: Doubles  # The two ends of each in the map, as (n, 2, 3).


class KeyframeProcessor:
    """It changes only its own pose graph and clouds, so it can work on another thread while frames are fused."""

    def __init__(self, atlas: Atlas, state: ProcessorState, announce: Callable[[str], None]) -> None:
        """`announce` tells the user of a long wait at once. It is called only on the atlas's own thread."""
        self.state = state
        self._announce = announce
        self.pose_graph = PoseGraph(atlas)
        self.pose_graph.largest_move = state.largest_move
        self.clouds = KeyframeClouds(self.pose_graph)
        self.warnings: list[str] = []  # for the owner to pass on and remove
        self._loops = LoopClosing(self.pose_graph, self.clouds)
        self._gnss = Georeferencer(self.pose_graph, state.gnss, self.warnings.append)
        self._has_warned_of_being_lost = False
        self._earlier_tiles = self._tiles_of_earlier_sessions(atlas)
        if state.search is None:
            self._gnss.begin_session()

    @property
    def is_lost(self) -> bool:
        """Whether the present session is hidden, because it has not been found in the map."""
        return self.pose_graph.newest in self.pose_graph.hidden

    @property
    def is_unverified(self) -> bool:
        """Whether the present session overlaps the map by given poses that nothing has confirmed."""
        search = self.state.search
        return search is not None and search.is_undecided and not self.pose_graph.is_joined(self.pose_graph.newest)

    def process(self, keyframe: KeyframeData) -> None:
        """Close a loop with a finished keyframe if there is one, weigh in GNSS, and begin the next keyframe."""
        try:
            self.search(keyframe)
            if keyframe.prior_position is not None:
                self._gnss.add_prior(keyframe.position, keyframe.prior_position, keyframe.stamp)
            self._gnss.update()
        finally:  # The atlas has the next keyframe already, so the pose graph needs it even after an error.
            self.begin_keyframe(keyframe.position, keyframe.travel)

    def search(self, keyframe: KeyframeData) -> None:
        """Add the newest keyframe's fixes and cloud, and search for the cloud among the older ones."""
        self.add_fixes(keyframe.fixes)
        pose_graph = self.pose_graph
        search = self._search
        origin = pose_graph.nodes["origin"][pose_graph.newest]
        centre = (keyframe.position - origin) / 2
        points = downsampled(unpack(keyframe.packed_points.tobytes()) - centre)
        if len(points) < FEWEST_POINTS:
            return
        self.clouds.put(search.cloud, pose_graph.newest, origin + centre, points)

        candidates = self.clouds.loop_candidates(search.cloud)
        are_poses_gnss = self.state.gnss.crs == search.frame
        drift_length_limit = GNSS_DRIFT_LENGTH_M if are_poses_gnss else self._gnss.drift_length_limit()
        rival_score = self._check_given_poses(has_gnss=math.isfinite(drift_length_limit))
        self._loops.try_to_close(search.cloud, candidates, drift_length_limit, rival_score, self.is_lost)
        if self.is_lost and not self._has_warned_of_being_lost:
            self.warnings.append(
                "The poses do not fit the stored map. What is seen is held back until the vehicle is found in it."
            )
        self._has_warned_of_being_lost = self.is_lost

    def add_fixes(self, fixes: tuple[LocatedFix, ...]) -> None:
        for fix in fixes:
            self._gnss.add_fix(fix)

    def begin_keyframe(self, origin: Doubles, travel: Travel) -> None:
        search = self._search
        self.pose_graph.add_odometry_keyframe(origin, travel)
        if search.cloud < len(self.clouds):
            mark_if_revisit(self.pose_graph, self.clouds, search.cloud)
        search.cloud = len(self.clouds)
        search.present_vote = 0

    def begin_session(
        self, atlas: Atlas, origin: Doubles, correction: Transform, frame: str, is_in_map_frame: bool, searches: bool
    ) -> None:
        """Add a session's first keyframe to the atlas and the pose graph. Only the atlas's own thread may call this."""
        pose_graph = self.pose_graph
        if len(atlas):
            pose_graph.add_missing_nodes(atlas, len(atlas.keyframes))
        if len(pose_graph.nodes):  # An empty atlas comes with its first keyframe.
            atlas.add_keyframe(correction, hidden=not is_in_map_frame)
            pose_graph.read_new_keyframes(atlas)
        pose_graph.begin_session(origin)
        self._earlier_tiles = self._tiles_of_earlier_sessions(atlas)
        if searches:
            add_clouds_from_tiles(atlas, pose_graph, self.clouds, self._announce)
        self._gnss.begin_session()
        self.state.search = SessionSearch(frame, len(self.clouds), is_in_map_frame)
        self._has_warned_of_being_lost = False

    def adopt_stored_session(self, atlas: Atlas, position: Doubles, searches: bool) -> None:
        """Make nodes and clouds for a map that has none, and begin the keyframe in which its drive goes on."""
        self.pose_graph.add_missing_nodes(atlas, len(atlas.keyframes))
        if searches:
            add_clouds_from_tiles(atlas, self.pose_graph, self.clouds, self._announce)
        self._search.cloud = len(self.clouds)
        self.begin_keyframe(position, Travel())

    def finish(self, keyframe: KeyframeData) -> None:
        """Process an unfinished keyframe because the input has ended, and optimise the whole session."""
        pose_graph = self.pose_graph
        self.search(keyframe)
        if len(pose_graph.loop_closures) and pose_graph.is_partly_optimised and not self.is_lost:
            pose_graph.optimise(pose_graph.session_of(pose_graph.newest))
        self._gnss.update(has_ended=True)

    def refresh_status(self) -> BackendStatus:
        """Bring `state` up to date with the work so far, and return the status."""
        state = self.state
        state.largest_move = self.pose_graph.largest_move
        if state.gnss.brought_crs:
            state.map_frame = "utm"
        closures = self.pose_graph.loop_closures
        report = {"loops": len(closures), "largest_correction_m": round(state.largest_move, 3), **self._gnss.report()}
        if self.is_lost:
            report["lost_in_map"] = True
        if self.is_unverified:
            report["placement_unverified"] = True
        positions = self.clouds.positions()
        ends = np.stack([positions[closures["older_cloud"]], positions[closures["newer_cloud"]]], axis=1)
        return BackendStatus(state.map_frame, state.gnss.crs, report, ends)

    @property
    def _search(self) -> SessionSearch:
        assert self.state.search is not None
        return self.state.search

    def _check_given_poses(self, has_gnss: bool) -> float:
        """Let the newest cloud vote on whether the session's own poses fit the map, and hide it while they do not.

        Return the score that a match must beat to overrule those poses.
        """
        pose_graph = self.pose_graph
        search = self._search
        others = self.clouds.of_other_sessions(search.cloud)
        if not search.is_in_map_frame or not others.any() or pose_graph.is_joined(pose_graph.newest):
            return 0.0
        vote = self._loops.check_given_poses(search.cloud, others, self._earlier_tiles)
        search.votes += vote.evidence - search.present_vote
        search.present_vote = int(vote.evidence)
        search.best_score = max(vote.score, search.best_score)
        search.is_undecided = not has_gnss and search.votes == 0 and search.best_score > 0
        if not has_gnss:  # GNSS is no guess, however much the place has changed.
            pose_graph.hide(pose_graph.session_of(pose_graph.newest), search.votes < 0)
        return search.best_score if search.votes >= 0 else 0.0

    def _tiles_of_earlier_sessions(self, atlas: Atlas) -> TileGraph:
        pose_graph = self.pose_graph
        first = pose_graph.session_of(pose_graph.newest)[0] if len(pose_graph.nodes) else 0
        return atlas.graph.snapshot().before_keyframe(int(first))
