"""The pose graph: a node for each keyframe, with the between factors and GNSS factors that say where it belongs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from terrain_recon.backend import solver
from terrain_recon.backend.arrays import Doubles, Indices, Mask, Rows
from terrain_recon.backend.factors import BETWEEN_FACTOR, GNSS_FACTOR, LOOP_CLOSURE, NODE, ODOMETRY, SAME_ALTITUDE
from terrain_recon.backend.odometry_noise import Travel
from terrain_recon.backend.table import RecordTable, StagedRecords
from terrain_recon.geometry.rotations import UP
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.atlas import Atlas
from terrain_recon.map.cells import TILE_SIZE

LEVER_ARM_M = 20.0  # A rotation of a keyframe is judged by how far it moves a point at this distance.
RECENT_KEYFRAMES = 100  # Only so many keyframes are optimised for a small correction.

_SMALLEST_MOVE_M = 0.01  # A keyframe that would move less is left alone, which spares composing its tiles again.


class PoseGraph:
    """It works on its own copy of the keyframes. The atlas learns of its changes only in `apply_corrections`."""

    def __init__(self, atlas: Atlas) -> None:
        self.records = StagedRecords(atlas.records)
        self.nodes = RecordTable(self.records, "nodes", NODE)
        self.between_factors = RecordTable(self.records, "links", BETWEEN_FACTOR)
        self.gnss_factors = RecordTable(self.records, "anchors", GNSS_FACTOR)
        self.corrections = solver.Corrections(np.zeros((0, 3, 3)), np.zeros((0, 3)))
        self.hidden: set[int] = set()
        self.largest_move = 0.0  # The most metres by which a keyframe was corrected at once.
        self.is_partly_optimised = False  # The last optimisation held some of the session's keyframes fixed.
        self._moved: set[int] = set()  # since `apply_corrections`
        self.read_new_keyframes(atlas)

    # Exchange with the atlas

    def read_new_keyframes(self, atlas: Atlas) -> None:
        """Copy the corrections of the keyframes that the atlas has gained."""
        first = len(self.corrections.rotations)
        self._append_corrections(atlas.keyframes.corrections[first:])
        self.hidden |= {keyframe for keyframe in atlas.keyframes.hidden if keyframe >= first}

    def add_missing_nodes(self, atlas: Atlas, end: int) -> None:
        """Give each keyframe before `end` that was stored with no pose graph a node, and a session of its own.

        A single last one is different: the map was saved while the keyframe before it was being processed.
        """
        if len(self.nodes) and len(self.nodes) == end - 1:
            self.add_odometry_keyframe(self.nodes["origin"][-1].copy(), Travel())
        tile_side = TILE_SIZE * atlas.resolution
        for keyframe in range(len(self.nodes), end):
            rows = [atlas.rows[number] for number in atlas.tied_to([keyframe])]
            corners = [(row.key[0] * tile_side, row.key[1] * tile_side, row.altitude) for row in rows]
            self.begin_session(np.mean(corners or [(0, 0, 0)], axis=0))

    def apply_corrections(self, atlas: Atlas) -> None:
        """Move and hide the atlas's keyframes as the pose graph has them, and hand over the changed records."""
        atlas.move({keyframe: self.correction(keyframe) for keyframe in sorted(self._moved)})
        atlas.hide(atlas.keyframes.hidden - self.hidden, False)
        atlas.hide(self.hidden)
        self.records.commit()
        self._moved = set()

    # Queries

    @property
    def newest(self) -> int:
        """The keyframe of the last node."""
        return len(self.nodes) - 1

    @property
    def next_session(self) -> int:
        return int(self.nodes["session"].max(initial=-1)) + 1

    @property
    def loop_closures(self) -> Rows:
        return self.between_factors.rows[self.between_factors["kind"] == LOOP_CLOSURE]

    def correction(self, keyframe: int) -> Transform:
        """Return the keyframe's map_from_local."""
        return Transform(self.corrections.rotations[keyframe].copy(), self.corrections.translations[keyframe].copy())

    def are_shown(self, keyframes: Indices) -> Mask:
        return ~np.isin(keyframes, list(self.hidden))

    def session_of(self, keyframe: int) -> Indices:
        """Return all keyframes of the session that this one belongs to."""
        return np.flatnonzero(self.nodes["session"] == self.nodes["session"][keyframe])

    def is_joined(self, keyframe: int) -> bool:
        """Tell whether a loop closure ties this keyframe's session to another one."""
        closures = self.loop_closures
        in_session = self.nodes["session"] == self.nodes["session"][keyframe]
        return bool((in_session[closures["newer"]] & ~in_session[closures["older"]]).any())

    def drift_lengths(self, keyframe: int) -> Doubles:
        """Return the metres of the shortest way through the graph to each keyframe, or infinity if there is none."""
        edges = self._between_factors_of(ODOMETRY, LOOP_CLOSURE)
        size = len(self.nodes)
        lengths = sparse.csr_matrix((edges["drift_length"], (edges["older"], edges["newer"])), (size, size))
        return dijkstra(lengths, directed=False, indices=keyframe)

    # Changes

    def begin_session(self, origin: Doubles) -> None:
        """Add the first node of a session, for a keyframe whose correction was read from the atlas."""
        self.nodes.append(session=self.next_session, origin=origin, up=UP)

    def add_odometry_keyframe(self, origin: Doubles, travel: Travel) -> None:
        """Add the session's next keyframe, and the between factor that ties it to the one before.

        The two share the local frame, so odometry's measurement is that their corrections agree where they meet.
        """
        older = self.newest
        newer = older + 1
        if newer == len(self.corrections.rotations):  # After a resume, it may have been read from the atlas already.
            self._append_corrections([Transform.identity()])
        self.set_corrections({newer: self.correction(older)})
        self.hide(np.array([newer]), older in self.hidden)
        last = self.nodes.rows[older]
        travelled = last["travelled"] + travel.distance
        self.nodes.append(session=last["session"], origin=origin, up=last["up"], travelled=travelled)
        self.between_factors.append(
            kind=ODOMETRY,
            older=older,
            newer=newer,
            in_older=origin,
            in_newer=origin,
            rotation=np.eye(3),
            sigmas=travel.sigmas(),
            drift_length=travel.drift_length(),
        )

    def hide(self, keyframes: Indices, hidden: bool = True) -> None:
        if hidden:
            self.hidden.update(keyframes.tolist())
        else:
            self.hidden.difference_update(keyframes.tolist())

    def set_corrections(self, corrections: Mapping[int, Transform]) -> None:
        for keyframe, correction in corrections.items():
            self.corrections.rotations[keyframe] = correction.rotation
            self.corrections.translations[keyframe] = correction.translation
        self._moved.update(corrections)

    def move_rigidly(self, keyframes: Indices, motion: Transform) -> None:
        """Apply one motion of the map frame to all these keyframes."""
        self.set_corrections({keyframe: motion @ self.correction(keyframe) for keyframe in keyframes.tolist()})

    def optimise(self, free: Indices) -> None:
        """Optimise these keyframes' corrections while all others stay fixed."""
        between = self._between_factors_of(ODOMETRY, LOOP_CLOSURE, SAME_ALTITUDE)
        gnss = self.gnss_factors.rows[self.gnss_factors["aligned"]]
        before = self.corrections
        after = solver.optimise(before, self.nodes.rows, between, gnss, free)
        origins = self.nodes["origin"][free]
        distances = np.linalg.norm(after.to_map(free, origins) - before.to_map(free, origins), axis=1)
        angles = np.linalg.norm(after.rotations[free] - before.rotations[free], axis=(1, 2)) / math.sqrt(2)
        self.largest_move = max(self.largest_move, float(distances.max()))
        self.is_partly_optimised = len(free) < len(self.session_of(free[-1]))
        moved = free[distances + LEVER_ARM_M * angles > _SMALLEST_MOVE_M].tolist()
        self.set_corrections({each: Transform(after.rotations[each], after.translations[each]) for each in moved})

    def _between_factors_of(self, *kinds: int) -> Rows:
        return self.between_factors.rows[np.isin(self.between_factors["kind"], kinds)]

    def _append_corrections(self, corrections: Sequence[Transform]) -> None:
        self.corrections = solver.Corrections(
            np.concatenate([self.corrections.rotations, *(each.rotation[None] for each in corrections)]),
            np.concatenate([self.corrections.translations, *(each.translation[None] for each in corrections)]),
        )
