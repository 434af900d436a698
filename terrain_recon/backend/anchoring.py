"""Ties the pose graph to the earth: by a receiver's fixes, or loosely by navigation that is itself GNSS."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from terrain_recon.backend.pose_graph import RECENT, PoseGraph
from terrain_recon.backend.solver import Indices
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Fix
from terrain_recon.navigation.poses.geodesy import UtmZone
from terrain_recon.odometry.turns import Doubles, norm

GNSS_DRIFT = 300.0  # m of driving that drifts as much as two visits' fixes may differ

_SPACING = 2.0  # m of travel between fixes that are used
_USUAL_SIGMA, _LEAST_SIGMA = 1.5, 0.05  # m
_UPRIGHT = 2.0  # times as uncertain is a fix's altitude
_HIGHEST = 10_000.0  # m; an altitude beyond this stands for none
_NAVIGATION_SIGMAS, _DEAD_BAND = (1.5, 1.5, 1.5), 2.0  # m
_FEWEST_POSES = 10  # of navigation; fewer would turn the map to meet a jump of the fixes
_PERIOD = 5  # keyframes between solutions
_OUTVOTED = 4.0  # sigmas
_LEAST_OUTVOTED = 1.0  # m
_BASELINE, _LEAST_BASELINE = 15.0, 4.0  # sigmas that the fixes must span to give a heading; at the end of a drive
_FEWEST_FIXES, _TRIED_FIXES, _MAJORITY = 4, 12, 0.6


class Anchoring:
    def __init__(self, graph: PoseGraph, warn: Callable[[str], None]) -> None:
        self._graph, self._warn = graph, warn
        self.crs: str | None = None  # the map's, once it has one
        self._first = len(graph.anchors)  # of this visit
        self._receiver = self.brought_crs = self._warned = False

    def state(self) -> dict[str, Any]:
        return {"first": self._first, "receiver": self._receiver, "brought_crs": self.brought_crs}

    def restore(self, state: dict[str, Any]) -> None:
        self._first, self._receiver, self.brought_crs = state["first"], state["receiver"], state["brought_crs"]

    def begin_visit(self) -> None:
        self._first, self._receiver, self.brought_crs = len(self._graph.anchors), False, False

    @property
    def longest_drift(self) -> float:
        """As a length of driving, from the present keyframe to anywhere on the map."""
        anchors, travelled = self._ours, self._graph.nodes["travelled"]
        if not anchors["aligned"].any():
            return math.inf
        good = anchors["keyframe"][~self._outvoted()]
        return GNSS_DRIFT + travelled[-1] - (travelled[good[-1]] if len(good) else 0.0)

    def add_navigation(self, local: Doubles, world: Doubles, stamp: int) -> None:
        keyframe = self._graph.atlas.keyframe
        fields = {"keyframe": keyframe, "local": local, "world": world, "stamp": stamp}
        self._graph.anchors.append(sigmas=_NAVIGATION_SIGMAS, aligned=True, **fields)

    def add_fix(self, fix: Fix, local: Doubles) -> None:
        """`local` is where the antenna was."""
        if fix.status == -1 or not (0 < abs(fix.latitude) < 85 and abs(fix.longitude) <= 360):
            return
        if len(self._ours) and math.dist(self._ours["local"][-1], local) < _SPACING:
            return
        sigma, has_altitude = max(fix.horizontal_sigma or _USUAL_SIGMA, _LEAST_SIGMA), abs(fix.altitude) < _HIGHEST
        degrees = fix.longitude, fix.latitude, fix.altitude if has_altitude else 0.0
        aligned = bool(self._ours["aligned"].any())
        self._receiver = True
        self._graph.anchors.append(
            keyframe=self._graph.atlas.keyframe,
            local=local,
            degrees=degrees,
            world=_projection(self.crs)(*degrees) if aligned else 0.0,
            sigmas=(sigma, sigma, _UPRIGHT * sigma if has_altitude else math.inf),
            stamp=fix.stamp,
            aligned=aligned,
        )

    def update(self, ended: bool = False) -> None:
        """Solve, if the anchors would move something."""
        graph, keyframe = self._graph, self._graph.atlas.keyframe
        if len(self._ours) < (1 if self._receiver else _FEWEST_POSES):
            return
        is_new = not self._ours["aligned"].any()
        if not (is_new or ended or keyframe % _PERIOD == 0):
            return
        if self._receiver and (is_new or self._outvoted().mean() > 0.5) and self._align(ended):
            graph.relax(self._body())
        elif not is_new:
            recent = self._ours[self._ours["keyframe"] >= keyframe - _PERIOD]
            if ended and self._receiver:
                graph.relax(self._body())
            elif len(recent) and self._would_move(recent):
                body = self._body()
                graph.relax(body[body > keyframe - RECENT])
            self._warn_of_bad_fixes()

    def report(self) -> dict[str, Any]:
        """Empty without a receiver."""
        if not self._receiver:
            return {}
        aligned = bool(self._ours["aligned"].any())
        outvoted = int(self._outvoted().sum()) if aligned else 0
        return {"gnss": {"fixes": len(self._ours), "outvoted": outvoted, "georeferenced": aligned}}

    @property
    def _ours(self) -> np.ndarray:
        return self._graph.anchors.rows[self._first :]

    def _body(self) -> Indices:
        """The keyframes that the anchors may move."""
        graph = self._graph
        if self.brought_crs:
            return np.setdiff1d(np.arange(len(graph.nodes)), list(graph.atlas.keyframes.hidden))
        return graph.visit_of(graph.atlas.keyframe)

    def _would_move(self, anchors: np.ndarray) -> bool:
        errors = np.median(self._graph.corrections.anchor_errors(anchors) / anchors["sigmas"], axis=0)
        return norm(errors) > (0.7 if self._receiver else _DEAD_BAND / _NAVIGATION_SIGMAS[0])

    def _outvoted(self) -> np.ndarray:
        return _is_outlier(self._graph.corrections.anchor_errors(self._ours), self._ours["sigmas"])

    def _warn_of_bad_fixes(self) -> None:
        if self._receiver and not self._warned and len(bad := self._ours[self._outvoted()]) >= _FEWEST_FIXES:
            self._warned = True
            worst = np.linalg.norm(self._graph.corrections.anchor_errors(bad)[:, :2], axis=1).max()
            self._warn(
                f"From {bad['stamp'][0] / SECOND:.1f} s on, some GNSS fixes lie up to {worst:.0f} m from where the "
                "scans and the other fixes put the vehicle. They are outvoted; the report counts them."
            )

    def _align(self, ended: bool) -> bool:
        """Carry the map, or in a georeferenced map this visit, to where most fixes agree that it is."""
        graph, anchors, keyframe = self._graph, self._ours, self._graph.atlas.keyframe
        if self.crs is None and keyframe in graph.atlas.keyframes.hidden:
            return False
        longitude, latitude, _ = np.median(anchors["degrees"], axis=0)
        crs = self.crs or f"EPSG:{UtmZone.containing(latitude, longitude).epsg}"
        world = np.nan_to_num(np.column_stack(_projection(crs)(*anchors["degrees"].T)), posinf=0.0, neginf=0.0)
        is_new = not anchors["aligned"].any()
        if self.brought_crs or self.crs is None or not graph.is_joined(keyframe):
            positions = graph.corrections.place(anchors["keyframe"], anchors["local"])
            motion = consensus(positions, world, anchors["sigmas"], _LEAST_BASELINE if ended else _BASELINE)
            if motion is None:
                return False
            self.brought_crs |= self.crs is None
            graph.carry(self._body(), motion)
            graph.atlas.hide(self._body().tolist(), False)
        elif not is_new:
            return False
        self.crs = crs
        graph.anchors.update(np.s_[self._first :], world=world, aligned=True)
        return True


def consensus(positions: Doubles, world: Doubles, sigmas: Doubles, baseline: float) -> Transform | None:
    """The yaw and shift that most fixes agree on, if they span `baseline` sigmas."""
    if len(positions) < _FEWEST_FIXES:
        return None
    ours, theirs = positions[:, :2] @ (1, 1j), world[:, :2] @ (1, 1j)
    tolerance = np.maximum(_OUTVOTED * sigmas[:, 0], _LEAST_OUTVOTED)

    def fitted(rows: np.ndarray) -> tuple[complex, complex]:
        a, b = ours[rows], theirs[rows]
        turn = np.exp(1j * np.angle(np.vdot(a - a.mean(), b - b.mean())))
        return turn, b.mean() - turn * a.mean()

    tried = np.unique(np.linspace(0, len(ours) - 1, _TRIED_FIXES).astype(int))
    guesses = (fitted(np.array([a, b])) for a in tried for b in tried if a < b)
    agree = max((np.abs(turn * ours + shift - theirs) < tolerance for turn, shift in guesses), key=np.count_nonzero)
    if agree.mean() < _MAJORITY:
        return None
    if min(np.abs(side[agree] - side[agree][0]).max() for side in (ours, theirs)) < baseline * np.median(
        sigmas[agree, 0]
    ):
        return None
    (turn, shift), lifts = fitted(agree), (world - positions)[agree & np.isfinite(sigmas[:, 2]), 2]
    return Transform.from_euler((shift.real, shift.imag, np.median(lifts) if len(lifts) else 0.0), yaw=np.angle(turn))


def _is_outlier(errors: Doubles, sigmas: Doubles) -> np.ndarray:
    return np.linalg.norm(errors / np.maximum(_OUTVOTED * sigmas, _LEAST_OUTVOTED), axis=1) > 1


@functools.cache
def _projection(crs: str) -> Callable[..., Any]:
    """From longitude, latitude and altitude."""
    import pyproj

    return pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
