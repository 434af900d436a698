import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

from terrain_recon.map.cells import STRUCTURE, Tile, flat_tile
from terrain_recon.map.graph import TileGraph
from terrain_recon.mesh.structure.meshing import Detail, joined, mesh_samples, structure_within
from terrain_recon.mesh.structure.sample_rows import COLOR, COLUMNS, FLOOR, POSITION

EVERYWHERE = (-50.0, -50.0, 50.0, 50.0)
ACROSS = np.array([-0.5, np.sqrt(0.75), 0])  # the normal of a wall that is oblique to the grid


def centroids(points, share=1.0):
    """One noisy point for each voxel, of which only a share was hit."""
    rng = np.random.default_rng(0)
    points = points[np.unique(np.floor(points / 0.1) @ (1e8, 1e4, 1), return_index=True)[1]]
    return (points + rng.normal(0, 0.01, points.shape))[rng.random(len(points)) < share]


def on_wall(margin=0.0):
    along, up = np.random.default_rng(1).uniform(margin, (6 - margin, 3 - margin), (20_000, 2)).T
    return np.outer(along, np.cross(ACROSS, (0, 0, 1))) + np.outer(up, (0, 0, 1))


def mesh_of(points, colors=100, coarseness=0, bounds=EVERYWHERE, floor=-10.0):
    samples = np.ones((len(points), COLUMNS))
    samples[:, POSITION], samples[:, COLOR] = points, colors
    samples[:, FLOOR] = floor
    return mesh_samples(samples, (0.0, 0.0), bounds, 0.1, Detail.of(coarseness, 0.1))


def surface(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.triangles)


def spread_over(mesh):
    return trimesh.sample.sample_surface(surface(mesh), 100_000, seed=0)[0]


@pytest.mark.parametrize("share", [1.0, 0.2])
def test_a_wall_is_flat_and_whole_even_where_one_voxel_in_five_was_hit(share):
    mesh = mesh_of(centroids(on_wall(), share))
    assert np.abs(mesh.vertices @ ACROSS).max() < 0.08
    assert np.median(np.abs(mesh.normals @ ACROSS)) > 0.8
    assert np.percentile(cKDTree(spread_over(mesh)).query(on_wall(0.3))[0], 99) < 0.08


@pytest.mark.parametrize("share", [1.0, 0.2])
def test_a_noisy_wall_becomes_one_thin_sheet(share):
    points = centroids(on_wall(), share)
    mesh = mesh_of(points + np.outer(np.random.default_rng(3).normal(0, 0.03, len(points)), ACROSS))
    assert np.percentile(np.abs(spread_over(mesh) @ ACROSS), 99) < 0.025


def test_a_plain_wall_takes_few_triangles_and_a_stripe_on_it_stays():
    points = centroids(on_wall())
    plain, striped = mesh_of(points), mesh_of(points, np.where(np.abs(points[:, 2:] - 1.5) < 0.3, 250, 20))
    assert len(plain.triangles) < len(points) / 2
    off_middle = np.abs(striped.vertices[:, 2] - 1.5)
    assert striped.colors[off_middle < 0.1].min() > 200 > 60 > striped.colors[off_middle > 0.5].max()


@pytest.mark.parametrize("coarseness", [0, 2, 4])
def test_a_post_stays_thin_and_keeps_its_height(coarseness):
    points = np.column_stack([np.full(40, 1.23), np.full(40, 0.57), np.arange(40) / 10 + 0.05])
    mesh = mesh_of(points, coarseness=coarseness)
    assert 0.02 < np.linalg.norm(mesh.vertices[:, :2] - points[0, :2], axis=1).max() < 0.06
    assert np.ptp(mesh.vertices[:, 2]) > (3.5 if coarseness < 4 else 3.0)
    assert surface(mesh).is_volume


def test_a_post_and_a_wall_reach_into_the_ground_and_a_car_body_leaves_a_gap_beneath():
    post = np.column_stack([np.full(10, 1.23), np.full(10, 0.57), np.arange(10) / 10 + 0.15])
    wall = centroids(on_wall(0.25))
    body = centroids(trimesh.sample.sample_surface(trimesh.creation.box((2, 1.2, 1)), 20_000, seed=0)[0] + (0, 0, 0.78))
    for points in (post, wall):
        mesh = mesh_of(points, floor=0.0)
        assert mesh.vertices[:, 2].min() < 0 < mesh.vertices[mesh.triangles, 2].max(axis=1).min()
    assert mesh_of(body, floor=0.0).vertices[:, 2].min() > 0.2


def test_a_sparse_crown_is_round_and_has_air_beneath():
    points = np.random.default_rng(2).normal(size=(1500, 3))
    points = points / np.linalg.norm(points, axis=1, keepdims=True) * 2 + (0, 0, 5)
    radii = np.linalg.norm((samples := spread_over(mesh_of(points))) - (0, 0, 5), axis=1)
    assert 1.65 < radii.min() < radii.max() < 2.2
    assert cKDTree(samples).query(points)[0].max() < 0.25


def test_pieces_that_are_meshed_apart_join_into_a_closed_skin():
    points = centroids(on_wall())
    halves = [mesh_of(points, bounds=bounds) for bounds in ((-50, -50, 2.4, 50), (2.4, -50, 50, 50))]

    def open_edges(mesh):
        return np.count_nonzero(np.bincount(surface(mesh).edges_unique_inverse) == 1)

    assert open_edges(halves[0]) > 50
    assert open_edges(joined(halves, (0.0, 0.0))) == 0


def test_a_crumb_in_the_air_is_left_out_but_not_a_boom_or_a_stone():
    crumb = np.mgrid[1:1.3:0.1, 1:1.3:0.1, 3:3.3:0.1].reshape(3, -1).T
    boom = np.mgrid[1:5:0.1, 3:3.1:1, 3:3.1:1].reshape(3, -1).T
    points = np.concatenate([crumb, boom, crumb + np.array([3, 4, -2.8])])
    structure = np.zeros(len(points), STRUCTURE)
    structure["x"], structure["y"], structure["z"] = points.T
    graph = TileGraph(0.1)
    graph.write((0, 0), Tile(flat_tile(0.0).cells, structure))
    mesh = structure_within(graph, (0, 0, 64, 64), 100_000)
    assert set(np.rint(mesh.vertices[:, 1]).tolist()) == {3, 5}
