"""Cuts the drive into keyframes, and has each one looked for among the earlier ones."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.backend.anchoring import GNSS_DRIFT, Anchoring
from terrain_recon.backend.clouds import FEWEST_POINTS
from terrain_recon.backend.from_tiles import add_places_from_tiles
from terrain_recon.backend.gathering import Gathering
from terrain_recon.backend.laps import absorb_repeats, note_repeat
from terrain_recon.backend.places import Places
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.recognition import Recognizer
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.messages.types import SECOND
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.odometry.turns import Doubles, pose_from_state, pose_to_state
from terrain_recon.sensors.frames import PosedFrame

_KEYFRAME_LENGTH = 10.0  # m
_GAP = 15.0  # m between two frames, across which the local frame may have slipped
_STRIDE = 0.5  # m; smaller moves do not add up to travel
_JUMP, _TOP_SPEED = 5.0, 40.0  # m and m/s; a pose farther from the last belongs to another visit
_PAUSE = 60.0  # s between two runs, after which the vehicle may be anywhere
_LOST_LENGTH = 20.0  # m of blind driving that a restart of tracking counts as
_LONGEST_COAST = 1.0  # s between a fix and its frame


@dataclass
class _Progress:
    """Of the present visit. Positions are in the local frame."""

    frame: str  # the name or the CRS of the poses' frame
    stamp: int
    position: list[float]
    mark: list[float]  # where travel was last counted
    place: int  # that the present keyframe has or will have
    trusted: bool  # its poses are in the map's frame by name, so they hold unless contradicted
    votes: int = 0  # places that bore them out, less those that contradicted them
    support: float = 0.0  # the best score among the first
    frames: int = 0
    travelled: float = 0.0  # m in the present keyframe
    blind: float = 0.0  # m of that with a direction that the scans left free


class LoopCloser:
    """Call `prepare` before a frame is fused and `add` after. It changes corrections only, never the local frame."""

    def __init__(self, settings: Settings, atlas: Atlas, warn: Callable[[str], None]) -> None:
        self._settings, self._atlas, self._warn = settings, atlas, warn
        self.map_frame: str | None = None
        self.poses_frame: tuple[str, str | None] = "map", None  # its name and CRS
        if settings.topics.gnss and settings.origin == "first_pose":
            warn("topics.gnss puts the map in UTM, in spite of origin=first_pose; unset it to start at the first pose.")
        self.restore(None)

    def take_stored_map(self, frame: str, crs: str | None) -> None:
        """The atlas was loaded from a map in this frame."""
        if self._now is None:
            self.restore(None)
        self.map_frame, self._anchoring.crs = frame, crs

    @property
    def crs(self) -> str | None:
        return self._anchoring.crs

    @property
    def is_lost(self) -> bool:
        """Whether this visit's data is kept out of the map."""
        return self._atlas.keyframe in self._atlas.keyframes.hidden

    def restore(self, state: dict[str, Any] | None) -> None:
        """From `state()`, and the atlas as it was then."""
        self._graph = graph = PoseGraph(self._atlas)
        self._places, self._anchoring = Places(graph), Anchoring(graph, self._warn)
        self._recognizer = Recognizer(graph, self._places)
        self._gathering = Gathering(self._atlas.records)
        self._now: _Progress | None = None
        self._has_run = self._is_open = self._said_lost = False
        if state:
            self.map_frame, self._anchoring.crs = state["map_frame"], state["crs"]
        if state and state.get("visit"):
            self._now, graph.largest_move = _Progress(**state["visit"]), state["largest_move"]
            self._anchoring.restore(state["anchoring"])
            self._gathering.count = state["samples"]
            self._gathering.sampled = {topic: pose_from_state(pose) for topic, pose in state["sampled"].items()}
        self._publish()

    def state(self) -> dict[str, Any]:
        return {
            "map_frame": self.map_frame,
            "crs": self.crs,
            "visit": self._now and dataclasses.asdict(self._now),
            "largest_move": self._graph.largest_move,
            "anchoring": self._anchoring.state(),
            "samples": self._gathering.count,
            "sampled": {topic: pose_to_state(pose) for topic, pose in self._gathering.sampled.items()},
        }

    def report(self) -> dict[str, Any]:
        return self._report

    def closures(self) -> Doubles:
        """The two ends of each, in the map: (n, 2, 3). Any thread may ask."""
        return self._closures

    def prepare(self, refined: PosedFrame) -> None:
        """Begin another visit if the local frame does not go on."""
        now, (frame, crs) = self._now, self.poses_frame
        if not len(self._atlas) and len(self._graph.nodes) <= 1:
            self.map_frame, self._anchoring.crs = frame, crs
        correction, trusted = Transform.identity(), (crs or frame) == (self.crs or self.map_frame)
        if now and now.frame == (crs or frame):
            seconds, jump = (
                (refined.frame.stamp - now.stamp) / SECOND,
                math.dist(refined.body.translation, now.position),
            )
            if jump < _JUMP + _TOP_SPEED * abs(seconds) if -1 < seconds < _PAUSE else jump < _JUMP and self._has_run:
                if jump > _GAP and self._has_keyframes:
                    self._bridge_gap(now, refined.body.translation, jump)
                return
            if jump < _JUMP and not self.is_lost:
                correction, trusted = self._graph.correction(self._atlas.keyframe), True
        self._begin_visit(refined, crs or frame, correction, trusted or not self._settings.closes_loops)

    def add(self, step: OdometryEstimate) -> None:
        """A frame was fused."""
        refined, sensed = step.frame, step.prior
        now, position, stamp = self._now, refined.body.translation, refined.frame.stamp
        assert now is not None
        if (fix := refined.frame.fix) and now.frames and abs(fix.stamp - stamp) < _LONGEST_COAST * SECOND:
            coasted = (position - now.position) * (fix.stamp - stamp) / max(stamp - now.stamp, SECOND // 100)
            self._anchoring.add_fix(fix, refined.body.apply(refined.frame.antenna) + coasted)
        if (stride := math.dist(position, now.mark)) >= _STRIDE:
            now.travelled, now.mark = now.travelled + stride, position.tolist()
            now.blind += stride * bool(step.lost or step.degenerate_directions)
        now.blind += _LOST_LENGTH * (step.lost and step.restarted)
        now.stamp, now.position, now.frames = stamp, position.tolist(), now.frames + 1
        self._has_run = self._is_open = True
        if self._settings.closes_loops:
            self._gathering.add(refined, step, self._graph.nodes["pivot"][-1])
        if now.frames == 1 and now.place:
            self._look(now)
            self._publish()
        if now.travelled >= _KEYFRAME_LENGTH and self._has_keyframes:
            self._look(now)
            if self.crs == now.frame and self._settings.corrects_position and not self._settings.topics.gnss:
                self._anchoring.add_navigation(position, sensed.translation, stamp)
            self._anchoring.update()
            self._next_keyframe(now, position)
            self._publish()

    def finish(self) -> None:
        """The input has ended, though more may come."""
        if self._now is None or not self._is_open:
            return
        self._is_open = False
        self._look(self._now)
        if len(self._graph.closures) and self._graph.is_strained and not self.is_lost:
            self._graph.relax(self._graph.visit_of(self._atlas.keyframe))
        self._anchoring.update(ended=True)
        self._publish()
        if self.is_lost:
            self._warn(
                "This drive was not found in the stored map, and is left out of it. Drive at least 20 m "
                "over ground that the map shows, or write a new map."
            )
        if self._settings.topics.gnss and not self.report().get("gnss", {}).get("georeferenced"):
            self._warn(
                f"The fixes on {self._settings.topics.gnss} did not georeference this drive: it takes fixes "
                "that agree with each other over some 10 m of driving, on the same clock as the sensors."
            )

    @property
    def _has_keyframes(self) -> bool:
        return bool(self._settings.corrects_position or self._settings.topics.gnss)

    def _bridge_gap(self, now: _Progress, position: Doubles, length: float) -> None:
        """Frames are missing. What is seen next must not share a submap or a keyframe with what came before."""
        self._atlas.retire_all()
        self._look(now)
        now.travelled, now.blind = now.travelled + length, now.blind + length
        self._next_keyframe(now, position)
        now.position = now.mark = position.tolist()
        self._publish()

    def _begin_visit(self, refined: PosedFrame, name: str, correction: Transform, trusted: bool) -> None:
        graph, position = self._graph, refined.body.translation
        self._atlas.retire_all()
        self._gathering.clear()
        self._gathering.sampled = {}
        graph.begin_visit(position, correction, hidden=not trusted)
        if self._settings.closes_loops:
            add_places_from_tiles(graph, self._places, near=correction.apply(position))
        self._anchoring.begin_visit()
        self._now = _Progress(
            name, refined.frame.stamp, position.tolist(), position.tolist(), len(self._places), trusted
        )
        self._said_lost = False

    def _next_keyframe(self, now: _Progress, position: Doubles) -> None:
        if now.place < len(self._places):
            note_repeat(self._graph, self._places, now.place)
        self._graph.go_on(position, now.travelled, now.blind)
        self._gathering.clear()
        now.travelled, now.blind, now.place = 0.0, 0.0, len(self._places)
        self._graph.retire_drifted_submaps()
        absorb_repeats(self._graph, self._places)

    def _look(self, now: _Progress) -> None:
        """Make the present keyframe's place from what has been gathered, and look for it."""
        graph, places, keyframe = self._graph, self._places, self._atlas.keyframe
        pivot = graph.nodes["pivot"][keyframe]
        centre = (now.position - pivot) / 2
        if not self._gathering.count or len(cloud := self._gathering.cloud(centre)) < FEWEST_POINTS:
            return
        places.put(now.place, keyframe, pivot + centre, cloud)
        earlier, behind = places.earlier(now.place)
        longest = GNSS_DRIFT if self.crs == now.frame else self._anchoring.longest_drift
        is_open = now.trusted and earlier.any() and not graph.is_joined(keyframe)
        if is_open and (vote := self._recognizer.vote(now.place, earlier)):
            now.votes, now.support = now.votes + (1 if vote > 0 else -1), max(vote, now.support)
            if not math.isfinite(longest):  # GNSS is no guess, however much the place has changed
                self._atlas.hide(graph.visit_of(keyframe).tolist(), now.votes < 0)
        rival = now.support * (is_open and now.votes > 0)
        self._recognizer.look(now.place, earlier | behind, longest, rival, self.is_lost)
        if self.is_lost and not self._said_lost:
            self._warn(
                "The poses do not fit the stored map. What is seen is held back until the vehicle is found in it."
            )
        self._said_lost = self.is_lost

    def _publish(self) -> None:
        """Other threads read only this."""
        closures, positions = self._graph.closures, self._places.positions()
        if self._anchoring.brought_crs:
            self.map_frame = "utm"
        report = {"loops": len(closures), "largest_correction_m": round(self._graph.largest_move, 3)}
        report |= self._anchoring.report() | ({"lost_in_map": True} if self.is_lost else {})
        self._report = report
        self._closures = np.stack([positions[closures[end]] for end in ("older_place", "newer_place")], axis=1)
