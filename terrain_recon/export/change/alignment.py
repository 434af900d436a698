"""Finds how a later visit is displaced from an earlier one, by the ground that did not change.

Odometry drifts, so the displacement is a smooth field: a discrete thin-plate spline (Duchon, 1977) for each of x, y and
z, on a grid of nodes. It is fitted by Gauss-Newton steps with iteratively reweighted least squares and Tukey's
biweight. The field starts stiff, and may bend more as the ground that disagrees with it loses its weight.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from terrain_recon.export.change.search import search_displacement
from terrain_recon.export.change.seen import read_seen
from terrain_recon.export.change.sparse_grid import Floats, SparseGrid
from terrain_recon.export.rasters.cutout import Cutout
from terrain_recon.export.rasters.scaling import scaled_down
from terrain_recon.map.cells import TILE_SIZE

_SAMPLE_SIDE = 0.4  # m, at the least
_MOST_SAMPLES = 400_000
_NODE_SPACING = 16  # samples
_BLOCK = 256  # cells
_AXES = np.eye(2, dtype=np.int64)
_FEWEST_SAMPLES = 100
_LEAST_NOISE = 0.002  # m
# The middle 30% of a normal distribution is 0.77 sigmas wide.
_CLUSTER_SHARE = 0.3
_CLUSTER_SIGMAS = 0.77
_OUTLIER = 3.5  # sigmas
_INDEPENDENT = 0.05  # the share of samples whose errors count as independent
_SHIFT_PRIOR = 10.0  # m, the standard deviation of a node's horizontal shift
_PAIR_SPAN = 3  # samples
_RELIEF_SLOPE = 0.1  # by which ground must differ from the usual slope to show a horizontal shift
_FEATURE_RADIUS = 5.0  # m, as a root mean square


class _Round(NamedTuple):
    """The settings of one Gauss-Newton step."""

    misplacement: float  # m by which a place may still be off
    sideways_bend: float  # m that the field may bend at a node
    vertical_bend: float  # m
    by_pairs: bool = False  # whether the residuals are differences between near samples


# A stiff field finds the places. One that bends would sink into a wide and thin layer, so it is first shaped by the
# differences between pairs of near samples, which such a layer alters only along its edge.
_ROUNDS = (
    *(_Round(off, 0.005 / off, 3e-4) for off in np.geomspace(1.0, 0.1, 7)),
    *(_Round(off, 0.1, 3e-3, by_pairs=True) for off in np.geomspace(0.3, 0.03, 6)),
    *(_Round(0.03, 0.1, bend) for bend in np.geomspace(2e-3, 1e-2, 6)),
)


@dataclass(frozen=True)
class VisitAlignment:
    """The displacement between two visits, and the samples of common ground by which it can be judged."""

    field: SparseGrid  # from a place of the earlier visit to the same place of the later one: x, y and z
    places: Floats  # x and y of each sample
    slopes: Floats  # of the earlier ground, along x and y
    errors: Floats  # m; the later height less the earlier, once aligned
    unaligned_errors: Floats  # the same as the maps lie, or NaN
    declined_shift: float  # m; a far displacement that fits the relief but rests on one feature, or else 0

    @property
    def shifts(self) -> Floats:
        """The displacement of each sample."""
        return self.field.at(self.places)

    @property
    def horizontal(self) -> float:
        """The median shift, in metres."""
        return float(np.median(np.hypot(*self.shifts[:, :2].T)))

    @property
    def vertical(self) -> float:
        return float(np.median(np.abs(self.shifts[:, 2])))

    def linear_part(self) -> tuple[Floats, Floats]:
        """Fit an affine map to the shifts. Return its derivatives along x and y, and what it leaves of each shift."""
        terms = np.column_stack([self.places - self.places.mean(axis=0), np.ones(len(self.places))])
        solution = np.linalg.lstsq(terms, self.shifts, rcond=None)[0].astype(float)
        return solution[:2], self.shifts - terms @ solution


def align(before: Cutout, after: Cutout) -> VisitAlignment | None:
    """Fit the displacement from the earlier visit to the later. Return None if the two share too little ground."""
    area = len(before.tiles) * (TILE_SIZE * before.terrain.resolution) ** 2
    side = max(_SAMPLE_SIDE, math.sqrt(area / _MOST_SAMPLES))
    early = _coarse_ground(before, side)
    late = _coarse_ground(after, side)
    if min(len(early.points), len(late.points)) < _FEWEST_SAMPLES:
        return None
    slopes = early.slopes()
    usable = np.isfinite(slopes.sum(axis=1))
    places = early.places[usable]
    heights = early.values[usable]
    slopes = slopes[usable]
    field = _nodes(before, _NODE_SPACING * early.spacing)
    declined_shift = 0.0
    if far := search_displacement(early, late):
        if rests_on_one_feature(places, slopes):
            declined_shift = float(np.median(np.hypot(*far(places).T)))
        else:
            field.values[:, :2] = far(field.places)
    found, weights = field.corners(places)
    rows = np.tile(np.arange(len(places)), 4)
    interpolation = sparse.csr_matrix((weights.ravel(), (rows, found.ravel())), (len(places), len(field.points)))
    jacobian = sparse.hstack(
        [sparse.diags(part) @ interpolation for part in (*slopes.T, -np.ones(len(places)))]
    ).tocsr()
    bending = _bending(field)
    singles = sparse.identity(len(places), format="csr")
    pairs = _pairs(early, usable)
    shifts = sparse.kron(sparse.diags([_SHIFT_PRIOR**-2] * 2 + [1e-6]), sparse.identity(len(field.points)))
    for misplacement, sideways_bend, vertical_bend, by_pairs in _ROUNDS:
        shift = interpolation @ field.values
        errors = late.at(places + shift[:, :2]) - shift[:, 2] - heights
        common = np.isfinite(errors)
        if np.count_nonzero(common) < _FEWEST_SAMPLES:
            return None
        level = densest_cluster(errors[common])[0]
        field.values[:, 2] += level
        # Each row of this matrix makes one residual. Those that involve a sample with no partner are dropped.
        to_residuals = pairs if by_pairs else singles
        to_residuals = to_residuals[abs(to_residuals) @ ~common == 0]
        errors = to_residuals @ np.nan_to_num(errors - level)
        residual_jacobian = to_residuals @ jacobian
        noise = max(densest_cluster(errors)[1], _LEAST_NOISE)
        sigmas = np.hypot(noise, np.hypot(*(to_residuals @ slopes).T) * misplacement)
        agreement = np.maximum(1 - (errors / (_OUTLIER * sigmas)) ** 2, 0) ** 2  # Tukey's biweight
        weighted = residual_jacobian.T @ sparse.diags(_INDEPENDENT * agreement / sigmas**2)
        prior = sparse.kron(sparse.diags([sideways_bend**-2] * 2 + [vertical_bend**-2]), bending) + shifts
        step = spsolve(
            (weighted @ residual_jacobian + prior).tocsc(), -weighted @ errors - prior @ field.values.T.ravel()
        )
        field.values += step.reshape(3, -1).T
    shift = interpolation @ field.values
    errors = late.at(places + shift[:, :2]) - shift[:, 2] - heights
    common = np.isfinite(errors)
    unaligned_errors = late.at(places) - heights
    return VisitAlignment(
        field, places[common], slopes[common], errors[common], unaligned_errors[common], declined_shift
    )


def rests_on_one_feature(places: Floats, slopes: Floats) -> bool:
    """Tell whether all the relief of a site is in one spot. A heap that was moved then looks like a misalignment."""
    steepness = np.hypot(*(slopes - np.median(slopes, axis=0)).T)
    is_relief = steepness > _RELIEF_SLOPE
    if not is_relief.any():
        return False
    relief = places[is_relief]
    return bool(np.sqrt(relief.var(axis=0).sum()) < _FEATURE_RADIUS)


def densest_cluster(values: np.ndarray) -> tuple[float, float]:
    """Estimate the centre and the sigma of the densest cluster, which is that of the ground that did not change.

    The cluster is the shortest interval that holds 30% of the values, as in the shorth estimator.
    """
    ordered = np.sort(values)
    count = int(_CLUSTER_SHARE * len(values))
    if not count:
        return 0.0, 0.0
    first = int(np.argmin(ordered[count:] - ordered[:-count]))
    return float(ordered[first + count // 2]), float(ordered[first + count] - ordered[first]) / _CLUSTER_SIGMAS


def _pairs(samples: SparseGrid, usable: NDArray[np.bool_]) -> sparse.spmatrix:
    """Return the matrix that takes the usable samples' values to the differences between near pairs of them."""
    points = samples.points[usable]
    each = sparse.identity(np.count_nonzero(usable), format="csr")
    grid = SparseGrid(points, samples.values[usable], samples.spacing)
    partners = (grid.find(points + _PAIR_SPAN * axis) for axis in _AXES)
    return sparse.vstack([each[found[found >= 0]] - each[found >= 0] for found in partners]).tocsr()


def _coarse_ground(cutout: Cutout, side: float) -> SparseGrid:
    """Average the ground over squares of about `side` metres.

    Only squares that are wholly known are kept, since on a slope the mean of a part would be off.
    """
    size = cutout.terrain.resolution
    factor = min(2 ** max(round(math.log2(side / size)), 0), _BLOCK)
    points = []
    heights = []
    for ix, iy in (np.unique(cutout.tiles * TILE_SIZE // _BLOCK, axis=0) * _BLOCK).tolist():
        values = read_seen(cutout.terrain.graph, (ix, iy, _BLOCK, _BLOCK), "ground")
        rows, columns = np.nonzero(scaled_down(np.isnan(values).astype(np.float32), factor) == 0)
        points.append(np.column_stack([ix // factor + columns, iy // factor + rows]))
        heights.append(scaled_down(values, factor)[rows, columns])
    return SparseGrid(np.concatenate(points), np.concatenate(heights).astype(float), factor * size, factor * size / 2)


def _nodes(cutout: Cutout, spacing: float) -> SparseGrid:
    """Return a field of zero displacement whose nodes surround all the cutout's tiles."""
    side = TILE_SIZE * cutout.terrain.resolution
    reach = math.ceil(side / spacing) + 3
    corners = np.unique(np.floor(cutout.tiles * side / spacing).astype(np.int64), axis=0)
    points = (corners[:, None] + np.array(list(np.ndindex(reach, reach))) - 1).reshape(-1, 2)
    return SparseGrid(points, np.zeros((len(points), 3)), spacing)


def _bending(field: SparseGrid) -> sparse.spmatrix:
    """Return the matrix of the thin-plate bending energy, which is a sum of squared second differences.

    A translation, rotation or tilt of the whole field has no energy.
    """
    stencils: list[dict[tuple[int, int], float]] = [
        {(-1, 0): 1, (0, 0): -2, (1, 0): 1},
        {(0, -1): 1, (0, 0): -2, (0, 1): 1},
        {(x, y): math.sqrt(2) * (-1) ** (x + y) for x in (0, 1) for y in (0, 1)},
    ]
    nodes = sparse.identity(len(field.points), format="csr")
    total = 0
    for stencil in stencils:
        found = field.find(field.points + np.array(list(stencil))[:, None])
        found = found[:, (found >= 0).all(axis=0)]
        differences: sparse.spmatrix = sum(
            weight * nodes[indices] for weight, indices in zip(stencil.values(), found, strict=True)
        )
        total += differences.T @ differences
    return total
