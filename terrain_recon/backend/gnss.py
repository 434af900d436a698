"""Georeferences the pose graph, by a receiver's fixes or loosely by given poses that are themselves GNSS."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrain_recon.backend.arrays import Doubles, Indices, Mask, Rows
from terrain_recon.backend.pose_graph import RECENT_KEYFRAMES, PoseGraph
from terrain_recon.backend.solver import gnss_residuals
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Fix
from terrain_recon.navigation.poses.geodesy import UtmZone

GNSS_DRIFT_LENGTH_M = 300.0  # Over this much driving, odometry drifts as far as two sessions' fixes may differ.

_NO_FIX = -1  # NavSatStatus.STATUS_NO_FIX
_HIGHEST_LATITUDE_DEG = 85.0
_HIGHEST_ALTITUDE_M = 10_000.0  # An altitude beyond this stands for none.
_DEFAULT_SIGMA_M = 1.5
_LEAST_SIGMA_M = 0.05
_VERTICAL_SIGMA_RATIO = 2.0
_PRIOR_SIGMA_M = 1.5  # of given poses that are GNSS
_PRIOR_DEAD_BAND_M = 2.0  # The map is pulled towards such poses only once it is this far from them.
_FEWEST_PRIORS = 10  # With fewer, a jump of the poses would rotate the map.
_FIX_DEAD_BAND_SIGMAS = 0.7
_OPTIMISING_PERIOD_KEYFRAMES = 5
_OUTLIER_SIGMAS = 4.0
_LEAST_OUTLIER_M = 1.0
_BASELINE_SIGMAS = 15.0  # The fixes must span this much to give a heading.
_LAST_BASELINE_SIGMAS = 4.0  # This is enough when the drive has ended.
_FEWEST_FIXES = 4
_RANSAC_FIXES = 12
_LEAST_INLIER_RATIO = 0.6


@dataclass(frozen=True)
class LocatedFix:
    """A valid fix, with the antenna's position in the local frame at its stamp."""

    stamp: int
    antenna: Doubles
    longitude: float
    latitude: float
    altitude: float | None
    sigma: float  # m, horizontally

    @staticmethod
    def of(fix: Fix, antenna: Doubles) -> "LocatedFix | None":
        """Return None if the message holds no usable position."""
        is_on_earth = 0 < abs(fix.latitude) < _HIGHEST_LATITUDE_DEG and abs(fix.longitude) <= 360
        if fix.status == _NO_FIX or not is_on_earth:
            return None
        altitude = fix.altitude if abs(fix.altitude) < _HIGHEST_ALTITUDE_M else None
        sigma = max(fix.horizontal_sigma or _DEFAULT_SIGMA_M, _LEAST_SIGMA_M)
        return LocatedFix(fix.stamp, antenna, fix.longitude, fix.latitude, altitude, sigma)


@dataclass
class GnssState:
    crs: str | None = None  # The map's, once it has one.
    first_factor: int = 0  # The present session's GNSS factors begin at this row.
    has_receiver: bool = False  # They are fixes, and not given poses.
    brought_crs: bool = False  # They georeferenced a map that had no CRS, so they may move all of it.


class Georeferencer:
    def __init__(self, pose_graph: PoseGraph, state: GnssState, warn: Callable[[str], None]) -> None:
        self._pose_graph = pose_graph
        self._state = state
        self._warn = warn
        self._has_warned = False

    def begin_session(self) -> None:
        self._state.first_factor = len(self._pose_graph.gnss_factors)
        self._state.has_receiver = False
        self._state.brought_crs = False

    def drift_length_limit(self) -> float:
        """Return the most drift that GNSS leaves between the newest keyframe and the map, as metres of driving."""
        if not self._is_aligned:
            return math.inf
        travelled = self._pose_graph.nodes["travelled"]
        inliers = self._factors["keyframe"][~self._outliers()]
        return GNSS_DRIFT_LENGTH_M + travelled[-1] - (travelled[inliers[-1]] if len(inliers) else 0.0)

    def add_prior(self, local: Doubles, world: Doubles, stamp: int) -> None:
        """Add a factor for a given position that is already in the map's CRS."""
        self._pose_graph.gnss_factors.append(
            keyframe=self._pose_graph.newest, local=local, world=world, sigmas=_PRIOR_SIGMA_M, stamp=stamp, aligned=True
        )

    def add_fix(self, fix: LocatedFix) -> None:
        degrees = (fix.longitude, fix.latitude, fix.altitude or 0.0)
        vertical_sigma = math.inf if fix.altitude is None else _VERTICAL_SIGMA_RATIO * fix.sigma
        is_aligned = self._is_aligned
        self._state.has_receiver = True
        self._pose_graph.gnss_factors.append(
            keyframe=self._pose_graph.newest,
            local=fix.antenna,
            degrees=degrees,
            world=_projection(self._state.crs)(*degrees) if is_aligned else 0.0,
            sigmas=(fix.sigma, fix.sigma, vertical_sigma),
            stamp=fix.stamp,
            aligned=is_aligned,
        )

    def update(self, has_ended: bool = False) -> None:
        """Georeference the session as soon as its fixes allow, and later optimise whenever it strays from them."""
        pose_graph = self._pose_graph
        has_receiver = self._state.has_receiver
        if len(self._factors) < (1 if has_receiver else _FEWEST_PRIORS):
            return
        was_aligned = self._is_aligned
        if was_aligned and not has_ended and pose_graph.newest % _OPTIMISING_PERIOD_KEYFRAMES:
            return
        # If most fixes have become outliers, the first alignment followed bad ones.
        needs_alignment = has_receiver and (not was_aligned or self._outliers().mean() > 0.5)
        if needs_alignment and self._align(has_ended):
            pose_graph.optimise(self._movable_keyframes())
        elif was_aligned:
            if has_ended and has_receiver:
                pose_graph.optimise(self._movable_keyframes())
            elif self._has_strayed():
                movable = self._movable_keyframes()
                pose_graph.optimise(movable[movable > pose_graph.newest - RECENT_KEYFRAMES])
            self._warn_of_outliers()

    def report(self) -> dict[str, Any]:
        if not self._state.has_receiver:
            return {}
        outliers = int(np.count_nonzero(self._outliers())) if self._is_aligned else 0
        return {"gnss": {"fixes": len(self._factors), "outvoted": outliers, "georeferenced": self._is_aligned}}

    @property
    def _factors(self) -> Rows:
        """The GNSS factors of the present session."""
        return self._pose_graph.gnss_factors.rows[self._state.first_factor :]

    @property
    def _is_aligned(self) -> bool:
        return bool(self._factors["aligned"].any())

    def _movable_keyframes(self) -> Indices:
        pose_graph = self._pose_graph
        if self._state.brought_crs:
            return np.flatnonzero(pose_graph.are_shown(np.arange(len(pose_graph.nodes))))
        return pose_graph.session_of(pose_graph.newest)

    def _has_strayed(self) -> bool:
        """Tell whether the median residual of the latest factors has left the dead band."""
        factors = self._factors
        latest = factors[factors["keyframe"] >= self._pose_graph.newest - _OPTIMISING_PERIOD_KEYFRAMES]
        if not len(latest):
            return False
        sigmas_off = np.median(gnss_residuals(self._pose_graph.corrections, latest) / latest["sigmas"], axis=0)
        dead_band = _FIX_DEAD_BAND_SIGMAS if self._state.has_receiver else _PRIOR_DEAD_BAND_M / _PRIOR_SIGMA_M
        return bool(np.linalg.norm(sigmas_off) > dead_band)

    def _outliers(self) -> Mask:
        residuals = gnss_residuals(self._pose_graph.corrections, self._factors)
        return np.linalg.norm(residuals / _inlier_distances(self._factors["sigmas"]), axis=1) > 1

    def _warn_of_outliers(self) -> None:
        if self._has_warned or not self._state.has_receiver:
            return
        outliers = self._factors[self._outliers()]
        if len(outliers) >= _FEWEST_FIXES:
            self._has_warned = True
            worst = np.linalg.norm(gnss_residuals(self._pose_graph.corrections, outliers)[:, :2], axis=1).max()
            self._warn(
                f"From {outliers['stamp'][0] / SECOND:.1f} s on, some GNSS fixes lie up to {worst:.0f} m from where "
                "the scans and the other fixes put the vehicle. They are outvoted; the report counts them."
            )

    def _align(self, has_ended: bool) -> bool:
        """Move the map, or in a georeferenced map this session, to where most fixes put it. Return whether it was."""
        pose_graph = self._pose_graph
        state = self._state
        factors = self._factors
        if state.crs is None and pose_graph.newest in pose_graph.hidden:
            return False
        longitude, latitude, _ = np.median(factors["degrees"], axis=0)
        crs = state.crs or f"EPSG:{UtmZone.containing(latitude, longitude).epsg}"
        world = np.nan_to_num(np.column_stack(_projection(crs)(*factors["degrees"].T)), posinf=0.0, neginf=0.0)
        is_placed_by_loop_closure = (
            state.crs is not None and not state.brought_crs and pose_graph.is_joined(pose_graph.newest)
        )
        if not is_placed_by_loop_closure:
            positions = pose_graph.corrections.to_map(factors["keyframe"], factors["local"])
            baseline = _LAST_BASELINE_SIGMAS if has_ended else _BASELINE_SIGMAS
            motion = fit_to_fixes(positions, world, factors["sigmas"], baseline)
            if motion is None:
                return False
            state.brought_crs = state.brought_crs or state.crs is None
            pose_graph.move_rigidly(self._movable_keyframes(), motion)
            pose_graph.hide(self._movable_keyframes(), False)
        elif self._is_aligned:
            return False
        state.crs = crs
        pose_graph.gnss_factors.update(np.s_[state.first_factor :], world=world, aligned=True)
        return True


def fit_to_fixes(positions: Doubles, fixes: Doubles, sigmas: Doubles, baseline_sigmas: float) -> Transform | None:
    """Return the yaw and translation that bring the positions onto most fixes, or None if those do not agree on one.

    This is RANSAC (Fischler and Bolles, 1981), made deterministic by trying all pairs of some evenly spread fixes.
    """
    if len(positions) < _FEWEST_FIXES:
        return None
    # As complex numbers, points of the plane are rotated by multiplication.
    source = positions[:, :2] @ (1, 1j)
    target = fixes[:, :2] @ (1, 1j)
    tolerances = _inlier_distances(sigmas[:, 0])

    def least_squares_fit(rows: np.ndarray) -> tuple[complex, complex]:
        source_mean = source[rows].mean()
        target_mean = target[rows].mean()
        rotation = np.exp(1j * np.angle(np.vdot(source[rows] - source_mean, target[rows] - target_mean)))
        return rotation, target_mean - rotation * source_mean

    def inliers_of(pair: tuple[int, int]) -> Mask:
        rotation, translation = least_squares_fit(np.array(pair))
        return np.abs(rotation * source + translation - target) < tolerances

    tried = np.unique(np.linspace(0, len(source) - 1, _RANSAC_FIXES).astype(int)).tolist()
    inliers = max(map(inliers_of, itertools.combinations(tried, 2)), key=np.count_nonzero)
    if inliers.mean() < _LEAST_INLIER_RATIO:
        return None
    baseline = min(np.abs(points[inliers] - points[inliers][0]).max() for points in (source, target))
    if baseline < baseline_sigmas * np.median(sigmas[inliers, 0]):
        return None
    rotation, translation = least_squares_fit(inliers)
    climbs = (fixes - positions)[inliers & np.isfinite(sigmas[:, 2]), 2]
    climb = np.median(climbs) if len(climbs) else 0.0
    return Transform.from_euler((translation.real, translation.imag, climb), yaw=np.angle(rotation))


def _inlier_distances(sigmas: Doubles) -> Doubles:
    return np.maximum(_OUTLIER_SIGMAS * sigmas, _LEAST_OUTLIER_M)


@functools.cache
def _projection(crs: str) -> Callable[..., Any]:
    """Return the function from longitude, latitude and altitude to this CRS."""
    import pyproj

    return pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
