"""Looks for a place among the older ones, and closes the loop once the match can be believed."""

import bisect
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terrain_recon.backend.birds_eye import SECTORS, YAW_STEP, likeness, two_peaks
from terrain_recon.backend.clouds import FEWEST_POINTS
from terrain_recon.backend.factors import CLOSURE, SAME_HEIGHT, UNCONFIRMED, VOID
from terrain_recon.backend.icp import Fit
from terrain_recon.backend.matcher import View, fit_from
from terrain_recon.backend.places import Mask, Places
from terrain_recon.backend.pose_graph import ARM, RECENT, PoseGraph
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.registration import ARCS
from terrain_recon.odometry.search import LEVEL_AXES, UPRIGHT_AXES
from terrain_recon.odometry.turns import UP, Doubles, norm, step_between, turn_of

_IN_SIGHT = 20.0  # m between two places that can be matched
_LOOK_ALIKES, _LOOK_ALIKES_WHEN_LOST = 2, 5  # places tried for their descriptors
_YAW_STEPS = np.arange(-2, 3)  # tried around a likely yaw
_MOST_AMBIGUITY, _NO_AMBIGUITY = 0.8, 0.55
_LEAST_OVERLAP, _LEAST_AGREEMENT, _SURE_AGREEMENT, _LEAST_CONSTRAINT = 0.35, 0.45, 0.75, 7e-4
_CONTRADICTING = 0.33  # of agreement
_CONFIRMING = 5  # places within which the other matches must come
_BOLD = (30.0, 300.0)  # m; the farther a match would move the map, the more look-alikes were in reach
_TO_OVERRULE = 2  # other matches, to move a visit whose own poses nothing contradicts
_AGREEING, _SAME_PEAK = 0.6, 3.0  # m between two poses, turns included
_WORTH_SOLVING, _LARGE = 0.05, 1.0  # m, likewise
_CLOSURE_SIGMAS = np.array([0.03, 0.03, 0.02, *np.radians([0.1, 0.1, 0.1])])
_SLOPE = 0.2  # by which a slide along the ground lifts a pose
_HEIGHT_SIGMAS = np.array([np.inf, np.inf, 0.02, np.inf, np.inf, np.inf])
_CLOSURE_LENGTH = 1.0  # m
_OTHER_GRAVITY = math.radians(1.5)  # a visit that is tilted by more had no true idea of it


class Drift(NamedTuple):
    """The most that a pose can be off by after so long a way."""

    radius: Doubles  # m
    height: Doubles  # m
    yaw: Doubles  # rad

    @staticmethod
    def after(lengths: Doubles) -> "Drift":
        radius = 1.5 + lengths * np.minimum(0.03 + 5e-5 * lengths, 0.15)
        return Drift(radius, 0.3 + radius / 4, np.radians(5 + 0.04 * lengths))


class Match(NamedTuple):
    older: int  # places
    newer: int
    fit: Fit  # between their clouds
    ambiguity: float


class Recognizer:
    def __init__(self, graph: PoseGraph, places: Places) -> None:
        self._graph, self._places = graph, places

    def look(self, place: int, among: Mask, longest: float = math.inf, rival: float = 0.0, lost: bool = False) -> bool:
        """Returns whether a loop was closed.

        `longest` is the drift length that GNSS leaves at most, and `rival` the score of the poses as they were given.
        If `lost`, those poses are in another frame, or contradicted.
        """
        graph, keyframes = self._graph, self._places["keyframe"]
        closures = graph.closures
        if among[closures["older_place"][np.isin(closures["newer_place"], (place - 1, place))]].any():
            return False  # every other place is enough
        if not (among & (self._gaps(self._position(place)) < _IN_SIGHT + Drift.after(np.array(longest)).radius)).any():
            return False
        lengths = np.minimum(graph.drift_lengths(keyframes[place])[keyframes], longest)
        waiting = self._unconfirmed(place)
        match = self._search(place, among, lengths, waiting, rival)
        if match is None:
            return False
        link = self._link(self._without_noise(match), UNCONFIRMED, _CLOSURE_SIGMAS)
        motion, position = self._motion(link), self._position(place)
        off, is_apart = _apart(motion, Transform.identity(), position), not np.isfinite(lengths[match.older])
        lost = lost and is_apart
        partners = [other for other in waiting if _apart(self._motion(other), motion, position) < _AGREEING]
        # A vehicle that stands in a stored map has no second place to show.
        beyond_doubt = lost and match.ambiguity < _NO_AMBIGUITY and match.fit.score > _SURE_AGREEMENT
        needed = 1 if lost else _TO_OVERRULE if is_apart else 1 + bisect.bisect(_BOLD, off)
        if not (len(partners) >= needed or beyond_doubt or off < _AGREEING):
            return False
        keyframe, visit = keyframes[place], graph.visit_of(keyframes[place])
        if keyframes[match.older] not in visit and not graph.is_joined(keyframe):
            self._join(visit, motion if off > _WORTH_SOLVING else Transform.identity())
        graph.links.update([link, *partners], kind=CLOSURE)
        if off > _WORTH_SOLVING:
            since = keyframes[match.older] if off > _LARGE else keyframe  # a large error is shared by the whole loop
            graph.relax(visit[visit > since - RECENT])
        return True

    def vote(self, place: int, among: Mask) -> float:
        """Whether the older places bear out where this one lies (the fit's score), contradict it (-1) or miss it (0).

        A difference in altitude alone is no contradiction; it is taken out.
        """
        gaps = np.where(among, self._gaps(self._position(place)), np.inf)
        if gaps.min(initial=np.inf) > _IN_SIGHT:
            return 0
        older, moving = int(gaps.argmin()), View(self._places.cloud(place))
        if (fixed := self._view_of(older, moving)) is None:
            return 0
        expected = self._expected(older, place)
        fit = fit_from(moving, fixed, expected.yaw, expected.translation[:2])
        if fit.overlap < _LEAST_OVERLAP / 2:
            return 0
        slid = norm((fit.pose.translation - expected.translation)[:2]) > _AGREEING
        if slid or fit.score < _CONTRADICTING:
            return -1
        link = self._link(Match(older, place, fit, 0.0), SAME_HEIGHT, _HEIGHT_SIGMAS)
        if abs(fit.pose.translation[2] - expected.translation[2]) > _WORTH_SOLVING:
            self._graph.relax(self._graph.visit_of(self._graph.links["newer"][link]))
        return fit.score

    def _search(self, place: int, among: Mask, lengths: Doubles, waiting: list[int], rival: float) -> Match | None:
        """A good match, unless something else fits as well."""
        moving, found, drift = None, None, Drift.after(lengths)
        visits = self._graph.nodes["visit"][self._places["keyframe"]]
        for older, yaws in self._candidates(place, among, drift, waiting):
            moving = moving or View(self._places.cloud(place))
            if (fixed := self._view_of(older, moving)) is None:
                continue
            (peak, second), expected = two_peaks(moving.above, fixed.above, yaws), self._expected(older, place)
            is_possible = norm(peak.shift - expected.translation[:2]) < drift.radius[older] + 1
            if not (is_possible and second.height < _MOST_AMBIGUITY * peak.height):
                continue
            there = self._places.frame(older).apply([*peak.shift, 0.0])
            if (
                found
                and norm((there - self._places.frame(found.older).apply(found.fit.pose.translation))[:2]) < _SAME_PEAK
            ):
                continue
            fit = fit_from(moving, fixed, peak.yaw, peak.shift)
            climb = abs(fit.pose.translation[2] - expected.translation[2])
            if not _is_good(fit) or (climb > drift.height[older] and visits[older] == visits[place]):
                continue
            if norm((fit.pose.translation - expected.translation)[:2]) > _AGREEING:
                other = fit_from(moving, fixed, second.yaw, second.shift)
                is_other = _is_good(other) and _apart(other.pose, fit.pose, np.zeros(3)) > _AGREEING
                if not _beats(fit.score, max(rival, other.score * is_other)):
                    continue
            if found:
                return None
            found = Match(older, place, fit, second.height / peak.height)
        return found

    def _candidates(self, place: int, among: Mask, drift: Drift, waiting: list[int]) -> Iterator[tuple[int, Doubles]]:
        """The nearest place, and where the drift may be large, those that look most alike; with the yaws to try."""
        places, position = self._places, self._position(place)
        (near,) = np.nonzero(among & (self._gaps(position) < _IN_SIGHT + drift.radius))
        if not len(near):
            return
        scores, turns = likeness(places["descriptor"][place].astype(np.float32), places["descriptor"][near])
        motion = self._motion(waiting[-1]) if waiting else Transform.identity()
        gaps, positions = self._gaps(motion.apply(position))[near], places.positions()[near]
        chosen = [int(gaps.argmin())] if gaps.min() < _IN_SIGHT else []
        scores[drift.radius[near] < _IN_SIGHT / 4] = -np.inf
        for _ in range(_LOOK_ALIKES if np.isfinite(drift.radius[near]).all() else _LOOK_ALIKES_WHEN_LOST):
            for taken in chosen:
                scores[np.linalg.norm(positions - positions[taken], axis=1) < _IN_SIGHT * 0.75] = -np.inf
            if np.isfinite(scores.max()):
                chosen.append(int(scores.argmax()))
        for index in chosen:
            older = int(near[index])
            expected = self._expected(older, place).yaw
            likely = np.array([expected, expected + motion.yaw, turns[index], turns[index] + math.pi]) - expected
            steps = np.unique((np.rint(likely / YAW_STEP)[:, None] + _YAW_STEPS + SECTORS) % (2 * SECTORS) - SECTORS)
            yield older, expected + YAW_STEP * steps[np.abs(steps) * YAW_STEP < drift.yaw[older] + YAW_STEP]

    def _without_noise(self, match: Match) -> Match:
        """A match that differs from the poses by no more than its own noise bears them out, and must not bend them."""
        expected, fit = self._expected(match.older, match.newer), match.fit
        step = step_between(expected, fit.pose) * ARCS
        slide = min(fit.looseness, _AGREEING)
        is_noise = norm(step * LEVEL_AXES) < slide and norm(step * UPRIGHT_AXES) < _WORTH_SOLVING + _SLOPE * slide
        return match._replace(fit=dataclasses.replace(fit, pose=expected)) if is_noise else match

    def _join(self, visit: NDArray[np.integer], motion: Transform) -> None:
        """A visit has found its place in the map."""
        graph = self._graph
        graph.carry(visit, motion)
        graph.links.update((graph.links["kind"] == SAME_HEIGHT) & np.isin(graph.links["newer"], visit), kind=VOID)
        if norm(motion.rotation[:2, 2]) > _OTHER_GRAVITY:
            graph.nodes.update(visit, up=UP @ graph.corrections.rotations[visit])
        graph.atlas.hide(visit.tolist(), False)

    def _unconfirmed(self, place: int) -> list[int]:
        links, visits = self._graph.links, self._graph.nodes["visit"]
        ages, ours = place - links["newer_place"], visits[links["newer"]] == visits[self._places["keyframe"][place]]
        return np.flatnonzero((links["kind"] == UNCONFIRMED) & (ages > 0) & (ages <= _CONFIRMING) & ours).tolist()

    def _link(self, match: Match, kind: int, sigmas: Doubles) -> int:
        older, newer = self._places.rows[[match.older, match.newer]]
        return self._graph.links.append(
            kind=kind,
            older=older["keyframe"],
            newer=newer["keyframe"],
            in_older=older["centre"] + match.fit.pose.translation,
            in_newer=newer["centre"],
            rotation=match.fit.pose.rotation,
            sigmas=sigmas,
            length=_CLOSURE_LENGTH,
            older_place=match.older,
            newer_place=match.newer,
        )

    def _motion(self, number: int) -> Transform:
        """What would bring a link's newer keyframe to where the link wants it, in the map."""
        link = self._graph.links.rows[number]
        older_from_newer = Transform(link["rotation"], link["in_older"] - link["rotation"] @ link["in_newer"])
        older, newer = map(self._graph.correction, (link["older"], link["newer"]))
        return older @ older_from_newer @ newer.inverse()

    def _view_of(self, older: int, moving: View) -> View | None:
        points = self._places.surroundings(older)
        return View(points, moving.above.pixel) if len(points) >= FEWEST_POINTS else None

    def _position(self, place: int) -> Doubles:
        return self._places.frame(place).translation

    def _expected(self, older: int, newer: int) -> Transform:
        return self._places.frame(older).inverse() @ self._places.frame(newer)

    def _gaps(self, position: Doubles) -> Doubles:
        return np.linalg.norm((self._places.positions() - position)[:, :2], axis=1)


def _is_good(fit: Fit) -> bool:
    return fit.score >= _LEAST_AGREEMENT and fit.overlap >= _LEAST_OVERLAP and fit.constraint >= _LEAST_CONSTRAINT


def _beats(score: float, rival: float) -> bool:
    """Whether clearly fewer points disagree."""
    return 1.1 * (1 - score) + 0.02 < 1 - rival


def _apart(a: Transform, b: Transform, position: Doubles) -> float:
    """How differently two motions move the surroundings of a position."""
    return norm(a.apply(position) - b.apply(position)) + ARM * norm(turn_of(a.rotation @ b.rotation.T))
