"""Lines whole maps up with each other, inside the atlas that has adopted them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from terrain_recon.backend.anchoring import GNSS_DRIFT
from terrain_recon.backend.from_tiles import add_places_from_tiles
from terrain_recon.backend.places import Places
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.backend.recognition import Recognizer
from terrain_recon.backend.solver import Indices
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.map.region import read_region
from terrain_recon.odometry.turns import Doubles

Projection = Callable[[Doubles], Doubles]  # of (n, 3) points into the merged map's coordinates

_UNMOVED = (0.1, 0.1, 0.03)  # m in x and y, and of bending in z, below which a map keeps its own poses
_COMPARED_TILES, _LEAST_SHARED_CELLS = 64, 50


@dataclass
class Part:
    source: Atlas
    keyframes: Indices  # those that it shows, in the merged atlas
    places: Indices
    given: dict[int, Transform]  # their corrections before it was lined up
    trusted: bool  # it is in the first map's frame, by name
    on_earth: bool  # both are georeferenced
    votes: int = 0
    tried: list[int] = field(default_factory=list)  # places that it was looked for among


class Joiner:
    """Its generators yield between steps, so that the atlas can be saved meanwhile."""

    def __init__(self, atlas: Atlas) -> None:
        self.graph = PoseGraph(atlas)
        self.parts: list[Part] = []
        self._atlas, self._places = atlas, Places(self.graph)
        self._recognizer = Recognizer(self.graph, self._places)

    def take(self, source: Atlas, first: int, trusted: bool, projection: Projection | None) -> Iterator[None]:
        """Take in the graph and the places of a map whose keyframes begin at `first`."""
        graph, theirs = self.graph, PoseGraph(source)
        theirs.cover_keyframes()
        places, shown = Places(theirs), np.setdiff1d(np.arange(len(theirs.nodes)), list(source.keyframes.hidden))
        add_places_from_tiles(theirs, places)
        graph.catch_up()
        graph.cover_keyframes(first)
        nodes, links, rows = (table.rows.copy() for table in (theirs.nodes, theirs.links, places))
        anchors = theirs.anchors.rows[theirs.anchors["aligned"] & (projection is not None)]
        nodes["visit"] = graph.next_visit + 1 + nodes["visit"]
        nodes["visit"][shown] = graph.next_visit
        for numbers in (links["older"], links["newer"], anchors["keyframe"], rows["keyframe"]):
            numbers += first
        for numbers in (links["older_place"], links["newer_place"]):
            numbers += len(self._places)
        if projection:
            anchors["world"] = projection(anchors["world"])
            pivots = theirs.corrections.place(shown, nodes["pivot"][shown])
            motions = zip((first + shown).tolist(), _rigid_at(pivots, projection), strict=True)
            graph.set({keyframe: motion @ graph.correction(keyframe) for keyframe, motion in motions})
        kept = np.flatnonzero(rows["kept"] & np.isin(places["keyframe"], shown))
        given = {keyframe: graph.correction(keyframe) for keyframe in (first + shown).tolist()}
        part = Part(source, first + shown, len(self._places) + kept, given, trusted, projection is not None)
        for table, more in ((graph.nodes, nodes), (graph.links, links), (graph.anchors, anchors), (self._places, rows)):
            table.extend(more)
        self._atlas.hide(given, hidden=bool(self.parts))
        self.parts.append(part)
        for ours, place in zip(part.places.tolist(), kept.tolist(), strict=True):
            self._places.store(ours, places.cloud(place))
            yield

    def line_up(self) -> Iterator[None]:
        """Afterwards, the maps that found no place are hidden."""
        waiting = self.parts[1:]
        while waiting:
            # The best-connected map goes next, so that a chain of overlaps is followed.
            shown = self._atlas.graph
            waiting.sort(key=lambda part: -part.trusted * sum(key in shown for key in part.source.graph.keys()))  # noqa: SIM118
            for part in waiting:
                yield from self._look_for(part)
                if part.votes > 0 or self.graph.is_joined(part.keyframes[0]):
                    break
            else:
                unopposed = [part for part in waiting if part.trusted and (part.on_earth or part.votes == 0)]
                if not unopposed:
                    return
                part = unopposed[0]
            waiting.remove(part)
            self._keep_poses_if_right(part)
            self._atlas.hide(part.given, False)

    def is_placed(self, part: Part) -> bool:
        return part.keyframes[0] not in self._atlas.keyframes.hidden

    def move_of(self, part: Part) -> dict[str, float]:
        """How a map's first keyframe was moved."""
        keyframe = int(part.keyframes[0])
        given, now = part.given[keyframe], self.graph.correction(keyframe)
        east, north, up = now.apply(pivot := self.graph.nodes["pivot"][keyframe]) - given.apply(pivot)
        return {"across_m": math.hypot(east, north), "up_m": up, "turn_deg": math.degrees((now @ given.inverse()).yaw)}

    def _shifts(self, part: Part) -> Doubles:
        """How far each of a map's places was moved."""
        rows = self._places.rows[part.places]
        before = [part.given[row["keyframe"]].apply(row["centre"]) for row in rows]
        return self._places.positions()[part.places] - np.reshape(before, (-1, 3))

    def _look_for(self, part: Part) -> Iterator[None]:
        graph, places, keyframe = self.graph, self._places, part.keyframes[0]
        shown = places["kept"] & ~np.isin(places["keyframe"], list(self._atlas.keyframes.hidden))
        new = shown & ~np.isin(np.arange(len(places)), part.tried)
        part.tried = np.flatnonzero(shown).tolist()
        longest = GNSS_DRIFT if part.on_earth else np.inf
        votes = []
        for place in part.places.tolist() if part.trusted else ():
            yield
            votes.append(self._recognizer.vote(place, new))
        part.votes += int(np.sign(votes).sum())
        support = max(votes, default=0.0) * (part.votes > 0)
        for found, place in enumerate(part.places.tolist()):
            yield
            if self._recognizer.look(place, new, longest, support, lost=not part.trusted or part.votes < 0):
                # From there in both directions, so that each place starts near where it belongs.
                for other in (*part.places[found + 1 :], *part.places[:found][::-1]):
                    yield
                    self._recognizer.look(other, shown, longest)
                graph.relax(graph.visit_of(keyframe))
                return

    def _keep_poses_if_right(self, part: Part) -> None:
        """Then only the altitude is matched, which the cells themselves give best."""
        shifts, atlas = self._shifts(part), self._atlas
        lift = float(np.median(shifts[:, 2])) if len(shifts) else 0.0
        if not part.trusted or (np.abs(shifts - (0, 0, lift)) > _UNMOVED).any():
            return
        atlas.hide(part.given)
        shared, gaps = [key for key in part.source.graph.keys() if key in atlas.graph], []  # noqa: SIM118
        for x, y in shared[:: len(shared) // _COMPARED_TILES + 1]:
            span = x * TILE_SIZE, y * TILE_SIZE, TILE_SIZE, TILE_SIZE
            gap = np.subtract(*(read_region(each.graph, *span, layer="ground").height for each in (atlas, part.source)))
            if np.isfinite(gap).sum() >= _LEAST_SHARED_CELLS:
                gaps.append(np.nanmedian(gap))
        raised = Transform.from_euler((0, 0, np.median(gaps) if gaps else lift))
        self.graph.set({keyframe: raised @ correction for keyframe, correction in part.given.items()})


def _rigid_at(points: Doubles, projection: Projection) -> Iterator[Transform]:
    """What a projection does around each point, as a turn and a shift."""
    moved = projection(points)
    for point, there, east in zip(points, moved, projection(points + np.array([1.0, 0, 0])) - moved, strict=True):
        turn = Transform.from_euler(np.zeros(3), yaw=np.arctan2(east[1], east[0]))
        yield Transform(turn.rotation, there - turn.apply(point))
