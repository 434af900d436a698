"""Decides whether an alignment may be applied, and says where it cannot be told from a real change of the ground.

Alignment takes the ground that agrees best for the ground that did not change. That can be wrong in three ways: most of
the site may have been raised, a change may be as broad and gentle as drift, or the only feature may have been moved.
"""

import numpy as np

from terrain_recon.export.change.alignment import VisitAlignment, densest_cluster, rests_on_one_feature
from terrain_recon.export.change.sparse_grid import Floats

_TOLERANCE = (0.02, 0.05)  # m; the least and the most by which two heights may differ and still agree
_TOLERANCE_SIGMAS = 3.5
_MISPLACEMENT = 0.05  # m; on a slope it looks like a difference of height
_FARTHEST = 98  # the percentile that stands for the largest shift
_VERTICAL_RATIO = 3.0  # Poses that are off in height by this many times more than across are not what drift gives.
_REFERENCE_SHARE = 0.1  # of the ground, which is enough to show that the maps are right as they lie
_MAJORITY = 2 / 3  # of the ground; where less agrees, the rest could as well be the unchanged part
_NOTABLE_BEND = 0.02  # m by which the correction of height departs from a plane
_NOTABLE_SHIFT = 0.2  # m


def judge_alignment(alignment: VisitAlignment | None) -> tuple[VisitAlignment | None, list[str]]:
    """Return the alignment to apply, if any, and the warnings for the user."""
    if alignment is None:
        return None, ["The visits share too little ground to be aligned, so they are compared as they lie."]
    warnings = []
    if alignment.declined_shift:
        return None, [
            f"The site's one feature lies {alignment.declined_shift:.1f} m from where it was. Either it was moved or "
            "the visits do not line up; they are compared as they lie."
        ]
    tolerance = float(np.clip(_TOLERANCE_SIGMAS * densest_cluster(alignment.errors)[1], *_TOLERANCE))
    shifts = alignment.shifts
    vertical = np.percentile(np.abs(shifts[:, 2]), _FARTHEST)
    if vertical > max(tolerance, _VERTICAL_RATIO * alignment.horizontal):
        as_they_lie = _share_that_agrees(alignment.unaligned_errors, alignment, tolerance)
        if as_they_lie >= _REFERENCE_SHARE:
            return None, [
                f"The visits agree as they lie on {as_they_lie:.0%} of the ground, so they were not aligned. The rest "
                f"counts as changed, though a drift of up to {vertical:.2f} m in altitude would look the same."
            ]
        warnings.append(
            f"Up to {vertical:.2f} m of height was taken out as misalignment, but a rise or fall of all the ground "
            "would look the same. If the poses are exact, give --no-align."
        )
    agreeing = _share_that_agrees(alignment.errors, alignment, tolerance)
    if agreeing < _MAJORITY:
        warnings.append(
            f"Only {agreeing:.0%} of the ground agrees after alignment, so it is not certain which part is unchanged. "
            "Check that the visits line up to a few metres, and that both see unchanged ground around the works."
        )
    bend = np.percentile(np.abs(alignment.linear_part()[1][:, 2]), _FARTHEST)
    if bend > _NOTABLE_BEND:
        warnings.append(
            f"The later visit was bent by {bend:.2f} m in height to fit. Drift does that, but so does a broad and "
            "gentle change such as settlement, which the volumes would then leave out."
        )
    if alignment.horizontal > _NOTABLE_SHIFT and rests_on_one_feature(alignment.places, alignment.slopes):
        warnings.append(
            f"The later visit was shifted by {alignment.horizontal:.2f} m to fit the site's one feature. If that was "
            "itself moved, give --no-align."
        )
    return alignment, warnings


def _share_that_agrees(errors: Floats, alignment: VisitAlignment, tolerance: float) -> float:
    return float(np.mean(np.abs(errors) < tolerance + _MISPLACEMENT * np.hypot(*alignment.slopes.T)))
