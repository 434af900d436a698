"""Registers a scan from the predicted pose, and from other starts if it fits worse there than it usually does."""

from collections.abc import Iterator, Sequence

import numpy as np

from terrain_recon.geometry.rotations import Doubles, norm, perturbed, pose_difference
from terrain_recon.geometry.transform import Transform
from terrain_recon.odometry.parameters import PARAMETERS
from terrain_recon.odometry.registration import Registration, ScanFit

_MOST_STARTS = 15


def find_pose(
    registration: Registration,
    guess: Transform,
    sigmas: Doubles,
    usual: Doubles | None,
    others: Sequence[Transform],
    is_sensed: bool,
) -> ScanFit:
    """Return the best fit near a guess with these standard deviations.

    `usual` are the inlier shares of this sensor's last frames. `others` are what other sources predict. A guess that
    `is_sensed` by another sensor is left only for good reason.
    """
    least = PARAMETERS.inlier_distance
    slack = (max(2 * sigmas[:3].max(), least), max(2 * sigmas[3:].max(), least / registration.arm))
    # After a long gap, the guess is no likelier than any other start, so its fit gets no head start.
    is_arbitrary = sigmas[:2].max() > PARAMETERS.arbitrary_guess
    best = registration.solve(guess, slack)
    if best.unsettled.any() and not is_sensed and not is_arbitrary:  # After a quick turn, it may still be on its way.
        best = registration.solve(best.pose, (norm(best.unsettled[:3]), norm(best.unsettled[3:])))
    starts = [
        (pose, slack)
        for pose in others
        if pose is not guess and registration.size_of(pose_difference(best.pose, pose)) > 3 * least
    ]
    is_poor = usual is None or (best.inlier_shares < PARAMETERS.poor_fit * usual).any()
    if best.is_contradicted or (is_poor and not is_sensed):
        wide = (PARAMETERS.search_spacing[0] / 2, PARAMETERS.search_spacing[1] / 2)
        starts += [(pose, wide) for pose in _starts_around(guess, sigmas)]
    margin = 1.0 if is_arbitrary else PARAMETERS.clearly_better
    for start, start_slack in starts:
        found = registration.solve(start, start_slack)
        if _is_better(found, best, margin) and not found.unsettled.any():
            best = found
    return _unless_outvoted(registration, guess, sigmas, best, usual) if is_sensed else best


def rests_on_strays(registration: Registration, guess: Transform, sigmas: Doubles, fit: ScanFit) -> bool:
    """Tell whether a fit contradicts a guess, though no more matches speak for that than may fit by chance."""
    change = pose_difference(guess, fit.pose)
    return _is_surprise(registration, change, sigmas) and fit.votes_against(change) < PARAMETERS.fewest_votes


def _is_surprise(registration: Registration, change: Doubles, sigmas: Doubles) -> bool:
    is_expected = (np.abs(change) < PARAMETERS.gate * sigmas).all()
    return not is_expected and registration.size_of(change) >= PARAMETERS.loose_prior


def _unless_outvoted(
    registration: Registration, guess: Transform, sigmas: Doubles, fit: ScanFit, usual: Doubles | None
) -> ScanFit:
    """Go back to a pose that another sensor measured, unless the scene clearly votes for the fit.

    A scan can also fit one stair further on, or on a trailer. But when wheels slip or a pose jumps, next to none of the
    surfaces that face that way still fit at the measured pose. A scan that mostly shows something new, as when a door
    opens, has no vote: its few matches lie at the map's edge, where they are often false.
    """
    change = pose_difference(guess, fit.pose)
    if not _is_surprise(registration, change, sigmas):
        return fit
    at_guess = registration.measure(guess)
    if usual is not None and fit.inlier_shares[0] < PARAMETERS.familiar * usual[0]:
        return at_guess
    is_outvoted = (
        fit.votes_against(change) > PARAMETERS.majority * at_guess.votes_against(change) + PARAMETERS.fewest_votes
    )
    return fit if is_outvoted and not fit.unsettled.any() else at_guess


def _is_better(fit: ScanFit, other: ScanFit, margin: float) -> bool:
    """Tell whether a fit has so many times the inliers of another in one of their two shares, and loses in neither."""
    few = 2 / max(fit.total_share, 1)
    gains = fit.scores > margin * other.scores + few
    loses = other.scores > margin * fit.scores + few
    return bool(gains.any() and not loses.any())


def _starts_around(guess: Transform, sigmas: Doubles) -> Iterator[Transform]:
    """Yield poses ahead, behind and turned, as far as the guess may be off, the likeliest first."""
    shifts = _multiples(PARAMETERS.search_spacing[0], sigmas[:2].max())
    turns = _multiples(PARAMETERS.search_spacing[1], sigmas[5])
    changes = [np.array([*guess.rotation[:, 0] * shift, 0, 0, turn]) for shift in shifts for turn in turns]
    changes.sort(key=lambda change: norm(change / (sigmas + 1e-9)))
    return (perturbed(guess, change) for change in changes[:_MOST_STARTS])


def _multiples(spacing: float, sigma: float) -> Doubles:
    count = min(round(PARAMETERS.gate * sigma / spacing), _MOST_STARTS // 2)
    return np.linspace(-count * spacing, count * spacing, 2 * count + 1)
