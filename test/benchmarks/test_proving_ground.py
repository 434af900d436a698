"""The shapes of the random trials, and the judge of their maps."""

import numpy as np
import pytest

from benchmarks.proving_ground.shapes import Hole, cast_at_capsules
from benchmarks.trials import draw_trial, frames_that_hit


def test_rays_end_on_the_surface_of_a_capsule_or_pass_it():
    random = np.random.default_rng(0)
    start = np.array([4.0, -1.0, 0.5])
    end = np.array([5.0, 1.0, 1.0])
    directions = random.normal((4.5, 0, 0.7), 0.8, (3000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ranges, _ = cast_at_capsules(np.array([[*start, *end, 0.3]]), np.zeros_like(directions), directions, 0.0)

    def from_axis(points):
        shares = np.clip((points - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
        return np.linalg.norm(points - start - shares[..., None] * (end - start), axis=-1)

    hit = np.isfinite(ranges)
    assert 300 < hit.sum() < 2700
    assert from_axis(directions[hit] * ranges[hit, None]) == pytest.approx(0.3)
    assert from_axis(directions[~hit, None] * np.linspace(3, 7, 200)[:, None]).min() > 0.3


@pytest.mark.parametrize("is_water, in_the_middle", [(False, 1.5), (True, np.nan)])
def test_a_ray_into_a_hole_ends_on_its_bottom_or_its_far_side(is_water, in_the_middle):
    hole = Hole(corner=4 - 1j, along=1j, length=2.0, width=3.0, bottom=-0.5, is_water=is_water)
    on_ground = np.array([(0.5, 0.1, 0), (2.0, 0.1, 0), (3.9, 0.1, 0), (4.5, 0.1, 0)])
    origins = np.tile((0.0, 0, 1), (4, 1))
    ranges = np.linalg.norm(on_ground - origins, axis=1)
    found = hole.deepen(origins, (on_ground - origins) / ranges[:, None], ranges)
    assert found / ranges == pytest.approx([1, in_the_middle, 4 / 3.9, 1], nan_ok=True)


def test_a_seed_gives_the_same_drive_each_time_and_its_boom_is_seen():
    first, second = (draw_trial(0)[0] for _ in range(2))
    assert [bytes(message.data) for message in first] == [bytes(message.data) for message in second]
    kinds = [hazard.kind for hazard in first.site.hazards]
    assert frames_that_hit(first, kinds.index("boom")) >= 5
