"""The operations on one hypothesis of a cell's height. `observed` is always an OBSERVATION record of that cell."""

from typing import Any

import numpy as np

from terrain_recon.map.height_cells import HAS_CANDIDATE, MAX_SUPPORT, SIGMA_STEP
from terrain_recon.runtime.intrinsics import larger, mix_color, smaller
from terrain_recon.runtime.jit import inlined, lean_kernel

f32 = np.float32

GATE_SIGMAS = 2.5
_MAX_AVERAGED = 64  # The variance stops falling after this many measurements, so a cell can still follow slow change.
_NEGLIGIBLE = 4  # A measurement with this many times the best sigma would hardly move the height.


@inlined
def gate_slack(resolution: float) -> Any:
    """Return the part of the gate that allows for where in a sloping cell the points fell."""
    return f32(0.03 + 0.3 * resolution)


@inlined
def fits(hypothesis: Any, observed: Any, slack: Any) -> bool:
    """Return whether an observation passes the hypothesis's Mahalanobis gate."""
    # The best single sigma is used, not the fused one, because the errors of repeated far views do not average out.
    best = f32(hypothesis.best_sigma) * f32(SIGMA_STEP)
    gap = observed.height - hypothesis.height
    return gap * gap <= f32(GATE_SIGMAS**2) * (observed.sigma * observed.sigma + best * best) + slack * slack


@inlined
def _sigma_steps(sigma: Any) -> Any:
    return np.int32(smaller(sigma * f32(1 / SIGMA_STEP) + f32(1), f32(65535)))


@inlined
def _blend_color(hypothesis: Any, observed: Any) -> None:
    """Let a much nearer view replace the colour. One that is about as near is averaged in, as the light may change."""
    distance = np.int32(observed.color_range)
    best = np.int32(hypothesis.color_range)
    if distance == 0 or (best != 0 and 4 * distance > 5 * best + 4):
        return
    eighths = 8 if best == 0 or 2 * distance < best else 4 if distance < best else 2
    mix_color(hypothesis, observed, eighths)
    hypothesis.color_range = distance if best == 0 else min(distance, best)


@inlined
def restart(hypothesis: Any, observed: Any, support: int) -> None:
    """Replace a hypothesis by one observation."""
    hypothesis.height = observed.height
    hypothesis.variance = observed.sigma * observed.sigma
    hypothesis.red = observed.red
    hypothesis.green = observed.green
    hypothesis.blue = observed.blue
    hypothesis.color_range = observed.color_range
    hypothesis.best_sigma = _sigma_steps(observed.sigma)
    hypothesis.support = support
    hypothesis.flags = hypothesis.flags & HAS_CANDIDATE


@inlined
def average(hypothesis: Any, observed: Any) -> None:
    """Add an observation by a one-dimensional Kalman update, as in elevation mapping (Fankhauser and others, 2014).

    It weighs by the cube of sigma, not by its square, because far views share their errors.
    """
    steps = _sigma_steps(observed.sigma)
    best = np.int32(hypothesis.best_sigma)
    if steps < _NEGLIGIBLE * best:
        uncertainty = hypothesis.variance * f32(best)
        noise = observed.sigma * observed.sigma
        gain = uncertainty / (uncertainty + noise * f32(steps))
        hypothesis.height += gain * (observed.height - hypothesis.height)
        fused = larger(gain * noise, (f32(1) - gain) * hypothesis.variance)
        hypothesis.variance = larger(fused, smaller(hypothesis.variance, noise * f32(1 / _MAX_AVERAGED)))
        hypothesis.best_sigma = min(best, steps)
    hypothesis.support = min(hypothesis.support + 1, MAX_SUPPORT)
    _blend_color(hypothesis, observed)


@lean_kernel
def swap(a: Any, b: Any) -> None:
    """Exchange the shown hypothesis `a` and its candidate `b`."""
    a.height, b.height = b.height, a.height
    a.variance, b.variance = b.variance, a.variance
    a.red, b.red = b.red, a.red
    a.green, b.green = b.green, a.green
    a.blue, b.blue = b.blue, a.blue
    a.color_range, b.color_range = b.color_range, a.color_range
    a.best_sigma, b.best_sigma = b.best_sigma, a.best_sigma
    a.support, b.support = b.support, a.support
    a.flags, b.flags = b.flags | HAS_CANDIDATE, a.flags & ~HAS_CANDIDATE


@lean_kernel
def weaken_candidate(shown: Any, candidate: Any, amount: int) -> None:
    """Take support from the candidate, which is deleted when none is left."""
    if candidate.support > amount:
        candidate.support -= amount
        return
    # All its fields are zeroed, because zeros take no room in the file.
    candidate.height = candidate.variance = 0
    candidate.red = candidate.green = candidate.blue = candidate.color_range = 0
    candidate.best_sigma = candidate.support = candidate.flags = 0
    shown.flags &= ~HAS_CANDIDATE


@lean_kernel
def weaken_shown(shown: Any, candidate: Any, amount: int) -> None:
    """Take support from the shown hypothesis. When none is left the candidate replaces it, or the cell is unknown."""
    if shown.support > amount:
        shown.support -= amount + (shown.support - amount) // 4 * (amount > 1)
    else:
        swap(shown, candidate)
        weaken_candidate(shown, candidate, 255)
