"""The pose graph's solver on its own, with graphs whose answer is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from terrain_recon.backend import solver
from terrain_recon.backend.factors import BETWEEN_FACTOR, GNSS_FACTOR, NODE

NO_GNSS = np.zeros(0, GNSS_FACTOR)


def nodes_at(origins):
    nodes = np.zeros(len(origins), NODE)
    nodes["origin"], nodes["up"] = origins, (0, 0, 1)
    return nodes


def identities(count):
    return solver.Corrections(np.tile(np.eye(3), (count, 1, 1)), np.zeros((count, 3)))


def measured(truth, pairs, points, sigmas=0.03):
    """Between factors that the true corrections satisfy exactly, each at a point of its newer keyframe."""
    factors = np.zeros(len(pairs), BETWEEN_FACTOR)
    older, newer = np.transpose(pairs)
    into_older = truth.rotations[older].transpose(0, 2, 1)
    factors["older"], factors["newer"], factors["in_newer"], factors["sigmas"] = older, newer, points, sigmas
    offsets = truth.to_map(newer, np.array(points, float)) - truth.translations[older]
    factors["in_older"] = np.einsum("nij,nj->ni", into_older, offsets)
    factors["rotation"] = into_older @ truth.rotations[newer]
    return factors


@pytest.mark.parametrize("kind", ["between", "gnss", "gravity"])
def test_the_jacobians_match_central_differences(kind):
    random, everything = np.random.default_rng(0), np.arange(3)
    nodes = nodes_at(random.normal(0, 30, (3, 3)))
    at = solver.Corrections(Rotation.from_rotvec(random.normal(0, 1, (3, 3))).as_matrix(), random.normal(0, 50, (3, 3)))
    between = measured(at, [(0, 1), (1, 2), (0, 2)], random.normal(0, 30, (3, 3)))
    between["in_older"] += random.normal(0, 2, (3, 3))  # only the rotation's Jacobian assumes a small residual
    gnss = np.zeros(3, GNSS_FACTOR)
    gnss["keyframe"], gnss["local"], gnss["sigmas"] = everything, random.normal(0, 30, (3, 3)), 1.0
    linearise, factors = {
        "between": (solver.linearise_between, between),
        "gnss": (solver.linearise_gnss, gnss),
        "gravity": (solver.linearise_gravity, everything),
    }[kind]

    def residuals_after(steps):
        moved = at.copy()
        moved.take_steps(everything, nodes["origin"], steps)
        return linearise(moved, nodes, factors).residuals

    jacobians = linearise(at, nodes, factors).jacobians
    for keyframe, axis in np.ndindex(3, 6):
        steps = np.zeros((3, 6))
        steps[keyframe, axis] = 1e-6
        numerical = (residuals_after(steps) - residuals_after(-steps)) / 2e-6
        analytic = sum(np.where((ends == keyframe)[:, None], block[..., axis], 0) for ends, block in jacobians)
        assert analytic == pytest.approx(numerical, abs=1e-6)


@pytest.mark.parametrize("offset", [(0, 0, 0), (5e5, 5e6, 300)], ids=["local", "utm"])
def test_consistent_factors_are_solved_exactly_and_the_first_keyframe_stays(offset):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    nodes = nodes_at(np.column_stack([50 * np.cos(angles), 50 * np.sin(angles), 0 * angles]) + offset)
    truth, everything = identities(12), np.arange(12)
    truth.take_steps(everything, nodes["origin"], everything[:, None] * np.array([0.3, -0.2, 0.1, 0, 0, 0.03]))
    pairs = [*zip(range(11), range(1, 12), strict=True), (0, 11)]
    factors = measured(truth, pairs, [nodes["origin"][newer] for _, newer in pairs])
    found = solver.optimise(identities(12), nodes, factors, NO_GNSS, everything)
    assert found.to_map(everything, nodes["origin"]) == pytest.approx(
        truth.to_map(everything, nodes["origin"]), abs=1e-3, rel=0
    )
    assert found.rotations == pytest.approx(truth.rotations, abs=1e-5)


def test_a_loops_error_is_shared_in_proportion_to_the_variances():
    nodes = nodes_at([(0, 0, 0), (10, 0, 0), (20, 0, 0)])
    factors = measured(identities(3), [(0, 1), (1, 2), (0, 2)], nodes["origin"][[1, 2, 2]])
    factors["sigmas"] = np.array([[0.1], [0.2], [0.1]])
    factors["in_older"][2, 0] += 0.6
    found = solver.optimise(identities(3), nodes, factors, NO_GNSS, np.arange(3))
    assert found.translations[:, 0] == pytest.approx([0, 0.1, 0.5], abs=1e-5)

    found = solver.optimise(identities(3), nodes, factors, NO_GNSS, np.array([2]))
    assert found.translations[:, 0] == pytest.approx([0, 0, 0.48], abs=1e-5)


def test_gnss_factors_place_the_graph_and_a_wild_one_hardly_counts():
    nodes, everything = nodes_at([(10 * n, 0, 0) for n in range(9)]), np.arange(9)
    factors = measured(identities(9), [(n, n + 1) for n in range(8)], nodes["origin"][1:], sigmas=0.001)
    gnss = np.zeros(9, GNSS_FACTOR)
    gnss["keyframe"], gnss["local"], gnss["sigmas"] = everything, nodes["origin"], 1.0
    gnss["world"] = nodes["origin"] + (2, 1, -1)
    gnss["world"][4, 1] += 90  # least squares would move all by 10 m
    found = solver.optimise(identities(9), nodes, factors, gnss, everything)
    assert found.to_map(everything, nodes["origin"]) == pytest.approx(nodes["origin"] + (2, 1, -1), abs=0.02)


def test_gravity_levels_a_tilted_graph():
    nodes = nodes_at([(0, 0, 0), (10, 0, 0)])
    tilted = identities(2)
    tilted.rotations[:] = Rotation.from_rotvec([0.05, -0.03, 0]).as_matrix()
    factors = measured(tilted, [(0, 1)], nodes["origin"][1:])
    found = solver.optimise(tilted, nodes, factors, NO_GNSS, np.arange(2))
    assert found.rotations == pytest.approx(identities(2).rotations, abs=1e-4)
