"""Gauss-Newton over the keyframes' corrections, on sparse matrices."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from terrain_recon.backend.table import Rows
from terrain_recon.odometry.turns import Doubles

OUTLYING = 1.5  # sigmas at which an anchor's pull begins to fade

_GRAVITY_SIGMA = math.radians(1.0)
_ANCHOR_SHARE = 0.3  # of an independent measurement, as a receiver's error lasts over many fixes
_HELD = np.array([1e5, 1e5, 1e5, 0, 0, 1e6])  # weights that keep one keyframe's place and yaw
_DAMPING = 1e-6
_ITERATIONS, _SETTLED = 25, 0.02  # m; what is left after so small a step is far smaller

Indices = NDArray[np.integer]


@dataclass
class Corrections:
    rotations: Doubles  # (n, 3, 3)
    translations: Doubles  # (n, 3)

    def place(self, keyframes: Indices, points: Doubles) -> Doubles:
        return np.einsum("nij,nj->ni", self.rotations[keyframes], points) + self.translations[keyframes]

    def link_errors(self, links: Rows) -> Doubles:
        """Rows of a shift and a turn, in the map's axes."""
        older, newer = links["older"], links["newer"]
        turns = self.rotations[newer] @ (self.rotations[older] @ links["rotation"]).transpose(0, 2, 1)
        shifts = self.place(newer, links["in_newer"]) - self.place(older, links["in_older"])
        return np.hstack([shifts, Rotation.from_matrix(turns).as_rotvec() if len(links) else shifts])

    def anchor_errors(self, anchors: Rows) -> Doubles:
        return self.place(anchors["keyframe"], anchors["local"]) - anchors["world"]


def solve(start: Corrections, nodes: Rows, links: Rows, anchors: Rows, free: Indices) -> Corrections:
    """Only the `free` keyframes move. If nothing else holds them, the first stays where it is."""
    column = np.full(len(nodes), -1)
    column[free] = np.arange(len(free))
    links = links[(column[links["older"]] >= 0) | (column[links["newer"]] >= 0)]
    anchors = anchors[column[anchors["keyframe"]] >= 0]
    crossing = (column[links["older"]] < 0) | (column[links["newer"]] < 0)
    tied = np.isfinite(links["sigmas"][crossing]).any(axis=0) | (len(anchors) > 0)
    now = Corrections(start.rotations.copy(), start.translations.copy())
    for _ in range(_ITERATIONS):
        system = _System(now, nodes, column, free)
        system.add_links(links)
        system.add_anchors(anchors)
        system.add_gravity()
        system.add(np.zeros((1, 6)), (_HELD * ~tied)[None], (free[:1], np.eye(6)[None]))
        steps = system.steps()
        turns, pivots = Rotation.from_rotvec(steps[:, 3:]).as_matrix(), now.place(free, nodes["pivot"][free])
        now.rotations[free] = turns @ now.rotations[free]
        now.translations[free] += pivots + steps[:, :3] - now.place(free, nodes["pivot"][free])
        if np.abs(steps[:, :3]).max() < _SETTLED:
            break
    return now


class _System:
    """Weighted rows of a least-squares problem. A keyframe's step is a shift, and a turn about its pivot."""

    def __init__(self, now: Corrections, nodes: Rows, column: Indices, free: Indices) -> None:
        self._now, self._nodes, self._column, self._free = now, nodes, column, free
        self._errors: list[Doubles] = []
        self._entries: list[tuple[NDArray, ...]] = []

    def add_links(self, links: Rows) -> None:
        newer, older = (self._lever(links[end], links[f"in_{end}"]) for end in ("newer", "older"))
        self.add(self._now.link_errors(links), 1 / links["sigmas"], (links["newer"], newer), (links["older"], -older))

    def add_anchors(self, anchors: Rows) -> None:
        errors = self._now.anchor_errors(anchors)
        # A Cauchy loss: good fixes still pull after a long outage, and a run of bad ones is outvoted.
        trust = _ANCHOR_SHARE / (1 + ((errors / anchors["sigmas"]) ** 2).sum(axis=1) / OUTLYING**2)
        lever = self._lever(anchors["keyframe"], anchors["local"])[:, :3]
        self.add(errors, np.sqrt(trust)[:, None] / anchors["sigmas"], (anchors["keyframe"], lever))

    def add_gravity(self) -> None:
        up = np.einsum("nij,nj->ni", self._now.rotations[self._free], self._nodes["up"][self._free])
        self.add(
            up[:, :2], np.full((len(up), 2), 1 / _GRAVITY_SIGMA), (self._free, _turning(up)[:, :2] * (0, 0, 0, 1, 1, 1))
        )

    def add(self, errors: Doubles, weights: Doubles, *blocks: tuple[Indices, Doubles]) -> None:
        first = sum(map(len, self._errors))
        for keyframes, block in blocks:
            values = block * weights[..., None] * (self._column[keyframes] >= 0)[:, None, None]
            factor, row, axis = found = np.nonzero(values)
            rows, columns = first + factor * errors.shape[1] + row, 6 * self._column[keyframes][factor] + axis
            self._entries.append((values[found], rows, columns))
        self._errors.append((errors * weights).ravel())

    def steps(self) -> Doubles:
        values, rows, columns = map(np.concatenate, zip(*self._entries, strict=True))
        errors, size = np.concatenate(self._errors), 6 * len(self._free)
        jacobian = sparse.csr_matrix((values, (rows, columns)), (len(errors), size))
        normal = (jacobian.T @ jacobian + _DAMPING * sparse.identity(size)).tocsc()
        factors = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        return -factors.solve(jacobian.T @ errors).reshape(-1, 6)

    def _lever(self, keyframes: Indices, points: Doubles) -> Doubles:
        offsets = points - self._nodes["pivot"][keyframes]
        return _turning(np.einsum("nij,nj->ni", self._now.rotations[keyframes], offsets))


def _turning(arms: Doubles) -> Doubles:
    """How a step moves and turns the tip of each arm: (n, 6, 6)."""
    blocks = np.tile(np.eye(6), (len(arms), 1, 1))
    blocks[:, :3, 3:] = np.cross(arms[:, None], np.eye(3))
    return blocks
