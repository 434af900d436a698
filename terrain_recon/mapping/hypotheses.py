"""What can be done to one hypothesis of a cell's height: test, average, restart, weaken and swap."""

from typing import Any

import numpy as np

from terrain_recon.map.submap import HAS_CANDIDATE, SIGMA_STEP
from terrain_recon.runtime.intrinsics import larger, mix_color, smaller
from terrain_recon.runtime.jit import inlined, lean_kernel

f32 = np.float32

GATE_SIGMAS = 2.5
MAX_SUPPORT = 40
_MOST_AVERAGED = 64  # measurements; the variance stops falling there, so a cell can still follow slow change
_NEGLIGIBLE = 4  # times the best sigma; such a measurement would move the height by next to nothing


@inlined
def gate_slack(resolution: float) -> Any:
    """The part of the gate that allows for where in a sloping cell the points fell."""
    return f32(0.03 + 0.3 * resolution)


@inlined
def fits(belief: Any, seen: Any, slack: Any) -> bool:
    # The best single sigma, not the fused one: errors of repeated far views do not average out.
    best = f32(belief.best_sigma) * f32(SIGMA_STEP)
    gap, sigma = seen.top - belief.height, seen.sigma
    return gap * gap <= f32(GATE_SIGMAS**2) * (sigma * sigma + best * best) + slack * slack


@inlined
def _sigma_steps(sigma: Any) -> Any:
    return np.int32(smaller(sigma * f32(1 / SIGMA_STEP) + f32(1), f32(65535)))


@inlined
def blend_color(belief: Any, seen: Any) -> None:
    """Nearer views take over; views about as near are averaged in, so changed light gets in too."""
    distance, best = np.int32(seen.color_range), np.int32(belief.color_range)
    if distance == 0 or (best != 0 and 4 * distance > 5 * best + 4):
        return
    share = 8 if best == 0 or 2 * distance < best else 4 if distance < best else 2  # eighths
    mix_color(belief, seen, share)
    belief.color_range = distance if best == 0 else min(distance, best)


@inlined
def restart(belief: Any, seen: Any, support: int) -> None:
    belief.height = seen.top
    belief.variance = seen.sigma * seen.sigma
    belief.red, belief.green, belief.blue, belief.color_range = seen.red, seen.green, seen.blue, seen.color_range
    belief.best_sigma = _sigma_steps(seen.sigma)
    belief.support = support
    belief.flags = belief.flags & HAS_CANDIDATE


@inlined
def average(belief: Any, seen: Any) -> None:
    """A Kalman update that weighs by the cube of sigma, not its square: far views share their errors."""
    steps = _sigma_steps(seen.sigma)
    best = np.int32(belief.best_sigma)
    if steps < _NEGLIGIBLE * best:
        weight, noise = belief.variance * f32(best), seen.sigma * seen.sigma
        gain = weight / (weight + noise * f32(steps))
        belief.height += gain * (seen.top - belief.height)
        fused = larger(gain * noise, (f32(1) - gain) * belief.variance)
        belief.variance = larger(fused, smaller(belief.variance, noise * f32(1 / _MOST_AVERAGED)))
        belief.best_sigma = min(best, steps)
    belief.support = min(belief.support + 1, MAX_SUPPORT)
    blend_color(belief, seen)


@lean_kernel
def swap(a: Any, b: Any) -> None:
    a.height, b.height = b.height, a.height
    a.variance, b.variance = b.variance, a.variance
    a.red, a.green, a.blue, b.red, b.green, b.blue = b.red, b.green, b.blue, a.red, a.green, a.blue
    a.color_range, b.color_range = b.color_range, a.color_range
    a.best_sigma, b.best_sigma = b.best_sigma, a.best_sigma
    a.support, b.support = b.support, a.support
    a.flags, b.flags = b.flags | HAS_CANDIDATE, a.flags & ~HAS_CANDIDATE


@lean_kernel
def weaken_candidate(shown: Any, candidate: Any, amount: int) -> None:
    if candidate.support > amount:
        candidate.support -= amount
        return
    # Zeros throughout, which cost nothing in the file.
    candidate.height = candidate.variance = 0
    candidate.red = candidate.green = candidate.blue = candidate.color_range = 0
    candidate.best_sigma = candidate.support = candidate.flags = 0
    shown.flags &= ~HAS_CANDIDATE


@lean_kernel
def weaken_shown(shown: Any, candidate: Any, amount: int) -> None:
    """When its support runs out, the candidate takes its place, or the cell is unknown again."""
    if shown.support > amount:
        shown.support -= amount + (shown.support - amount) // 4 * (amount > 1)
    else:
        swap(shown, candidate)
        weaken_candidate(shown, candidate, 255)
