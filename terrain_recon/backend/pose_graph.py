"""The keyframes of an atlas, with the odometry, closures and anchors that say where they belong."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from terrain_recon.backend.factors import ANCHOR, CLOSURE, LINK, NODE, ODOMETRY, SAME_HEIGHT
from terrain_recon.backend.solver import Corrections, Indices, solve
from terrain_recon.backend.table import Table
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE
from terrain_recon.odometry.turns import UP, Doubles

ARM = 20.0  # m; how far from a keyframe the effect of its turning is judged
RECENT = 100  # keyframes that give way to a small correction

_NOTICEABLE = 0.01  # m
_STEP_SIGMAS = np.array([0.03, 0.03, 0.03, *np.radians([0.05, 0.05, 0.1])])  # from one keyframe to the next
_BLIND_SIGMAS = np.array([0.03, 0.03, 0.01, *np.radians([0.01, 0.01, 0.1])])  # more, a metre that scans did not fix
_BLIND_DRIFT = 4.0  # times the usual


class PoseGraph:
    def __init__(self, atlas: Atlas) -> None:
        self.atlas = atlas
        self.nodes = Table(atlas.records, "nodes", NODE)
        self.links = Table(atlas.records, "links", LINK)
        self.anchors = Table(atlas.records, "anchors", ANCHOR)
        self.corrections = Corrections(np.zeros((0, 3, 3)), np.zeros((0, 3)))
        self.largest_move = 0.0  # m by which one solution moved a keyframe
        self.is_strained = False  # a solution left some keyframes out
        self.catch_up()

    def catch_up(self) -> None:
        """Take in the atlas's new keyframes."""
        new = self.atlas.keyframes.corrections[len(self.corrections.rotations) :]
        self.corrections = Corrections(
            np.concatenate([self.corrections.rotations, *(each.rotation[None] for each in new)]),
            np.concatenate([self.corrections.translations, *(each.translation[None] for each in new)]),
        )

    def cover_keyframes(self, end: int | None = None) -> None:
        """A keyframe that was made with no graph, as all of a format 1 map is, becomes a visit of its own."""
        for keyframe in range(len(self.nodes), len(self.atlas.keyframes) if end is None else end):
            rows = [self.atlas.rows[number] for number in self.atlas.tied_to([keyframe])]
            side = TILE_SIZE * self.atlas.resolution
            pivot = np.mean(
                [(row.key[0] * side, row.key[1] * side, row.altitude) for row in rows] or [(0, 0, 0)], axis=0
            )
            self.nodes.append(visit=self.next_visit, pivot=pivot, up=UP)

    @property
    def next_visit(self) -> int:
        return int(self.nodes["visit"].max(initial=-1)) + 1

    @property
    def closures(self) -> np.ndarray:
        return self.links.rows[self.links["kind"] == CLOSURE]

    def correction(self, keyframe: int) -> Transform:
        return self.atlas.keyframes.corrections[keyframe]

    def visit_of(self, keyframe: int) -> Indices:
        return np.flatnonzero(self.nodes["visit"] == self.nodes["visit"][keyframe])

    def is_joined(self, keyframe: int) -> bool:
        """Whether a closure ties this keyframe's visit to an earlier one."""
        closures, visits = self.closures, self.nodes["visit"]
        ours = visits == visits[keyframe]
        return bool((ours[closures["newer"]] & ~ours[closures["older"]]).any())

    def begin_visit(self, pivot: Doubles, correction: Transform, hidden: bool) -> None:
        if len(self.atlas):
            self.cover_keyframes()
        if len(self.nodes):
            self.atlas.add_keyframe(correction, hidden)
        self.nodes.append(visit=self.next_visit, pivot=pivot, up=UP)
        self.catch_up()

    def go_on(self, pivot: Doubles, travelled: float, blind: float) -> None:
        """Begin the next keyframe. For `blind` of the metres since the last one, only navigation gave the pose."""
        older, last = self.atlas.keyframe, self.nodes.rows[-1]
        newer = self.atlas.add_keyframe(self.correction(older), older in self.atlas.keyframes.hidden)
        self.nodes.append(visit=last["visit"], pivot=pivot, up=last["up"], travelled=last["travelled"] + travelled)
        sigmas, length = np.hypot(_STEP_SIGMAS, blind * _BLIND_SIGMAS), travelled + (_BLIND_DRIFT - 1) * blind
        ends = {"older": older, "newer": newer, "in_older": pivot, "in_newer": pivot}
        self.links.append(kind=ODOMETRY, rotation=np.eye(3), sigmas=sigmas, length=length, **ends)
        self.catch_up()

    def drift_lengths(self, keyframe: int) -> Doubles:
        """The shortest way through the graph to each keyframe, in metres; infinite where there is none."""
        links, size = self.links.rows[self.links["kind"] <= CLOSURE], len(self.nodes)
        ways = sparse.csr_matrix((links["length"], (links["older"], links["newer"])), (size, size))
        return dijkstra(ways, directed=False, indices=keyframe)

    def retire_drifted_submaps(self) -> None:
        """A submap takes no more frames once the local frame has drifted by a cell since its keyframe."""
        atlas, side = self.atlas, TILE_SIZE * self.atlas.resolution
        rows = [atlas.rows[active.number] for active in atlas.active.values()]
        spots = np.reshape([(row.key[0] * side, row.key[1] * side, row.altitude) for row in rows], (-1, 3))
        then = self.corrections.place(np.array([row.keyframe for row in rows], int), spots)
        drifts = np.linalg.norm(self.correction(atlas.keyframe).apply(spots) - then, axis=1)
        atlas.retire(row.key for row, drift in zip(rows, drifts, strict=True) if drift > atlas.resolution)

    def carry(self, keyframes: Indices, motion: Transform) -> None:
        """Move these keyframes as one body."""
        self.set({keyframe: motion @ self.correction(keyframe) for keyframe in keyframes.tolist()})

    def set(self, corrections: dict[int, Transform]) -> None:
        for keyframe, correction in corrections.items():
            self.corrections.rotations[keyframe] = correction.rotation
            self.corrections.translations[keyframe] = correction.translation
        self.atlas.move(corrections)

    def relax(self, free: Indices) -> None:
        """Solve for these keyframes, and move those that changed noticeably."""
        links = self.links.rows[np.isin(self.links["kind"], (ODOMETRY, CLOSURE, SAME_HEIGHT))]
        before, pivots = self.corrections, self.nodes["pivot"][free]
        after = solve(before, self.nodes.rows, links, self.anchors.rows[self.anchors["aligned"]], free)
        shifts = np.linalg.norm(after.place(free, pivots) - before.place(free, pivots), axis=1)
        turns = np.linalg.norm(after.rotations[free] - before.rotations[free], axis=(1, 2)) / math.sqrt(2)
        self.largest_move = max(self.largest_move, float(shifts.max()))
        self.is_strained = len(free) < len(self.visit_of(free[-1]))
        moved = free[shifts + ARM * turns > _NOTICEABLE].tolist()
        self.set({k: Transform(after.rotations[k].copy(), after.translations[k].copy()) for k in moved})
