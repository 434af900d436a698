import numpy as np
import pytest
import shapely
import trimesh
from made_maps import make_map
from scipy.spatial import cKDTree

from terrain_recon.config.film import MeshOptions
from terrain_recon.errors import InputError
from terrain_recon.export.meshes.export import export_mesh
from terrain_recon.map.terrain_map import open_map

WALL = np.mgrid[-4.95:5:0.1, 2.03:2.1, 50.25:53:0.1].reshape(3, -1).T
DECK = np.mgrid[-1.95:2:0.1, -3.95:-2:0.1, 53.05:53.1].reshape(3, -1).T
RED = (200, 40, 30)


@pytest.fixture(scope="module")
def terrain(tmp_path_factory):
    path, structure = tmp_path_factory.mktemp("map") / "a.terrain", np.r_[WALL, DECK]
    make_map(path, lambda x, y: 50.0, (-6, -6, 6, 6), color=lambda x, y: 100, structure=structure, structure_color=RED)
    with open_map(path) as terrain:
        yield terrain


def objects(terrain, path, options=None, **more):
    export_mesh(terrain, path, options or MeshOptions(), **more)
    meshes = trimesh.load_scene(path, process=False).geometry
    for mesh in meshes.values():
        mesh.vertices = mesh.vertices[:, [0, 2, 1]] * (1, -1, 1)
    return meshes


def test_structure_is_its_own_object_with_a_wall_joined_to_the_ground_and_air_under_a_deck(terrain, tmp_path):
    meshes = objects(terrain, tmp_path / "a.glb")
    assert set(meshes) == {"terrain", "structure"}
    assert meshes["terrain"].vertices[:, 2] == pytest.approx(50, abs=0.01)
    points = trimesh.sample.sample_surface(meshes["structure"], 50_000, seed=0)[0]
    assert cKDTree(points).query(np.r_[WALL, DECK])[0].max() < 0.12
    assert cKDTree(points).query(WALL[WALL[:, 2] < 50.3][3:-3] - (0, 0, 0.25))[0].max() < 0.08
    assert points[points[:, 1] < 0, 2] == pytest.approx(53.05, abs=0.05)
    assert set(objects(terrain, tmp_path / "a.glb", MeshOptions(ground_only=True))) == {"terrain"}


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_other_formats_hold_the_structure_in_its_colour(terrain, tmp_path, suffix):
    export_mesh(terrain, path := tmp_path / f"a{suffix}", MeshOptions())
    (mesh,) = (mesh for mesh in trimesh.load_scene(path, process=False).dump() if mesh.bounds[1, 2] > 52)
    colors = mesh.visual.vertex_colors if suffix == ".ply" else obj_colors(path)
    assert np.abs(colors[-100:, :3] - np.array(RED)).max() <= 1


def obj_colors(path):
    rows = [line.split()[4:] for line in path.read_text().splitlines() if line.startswith("v ")]
    return 255 * np.array([row for row in rows if row], float)


def test_a_crop_cuts_the_structure_too(terrain, tmp_path):
    bounds = objects(terrain, tmp_path / "a.glb", crop=shapely.box(-1, 0, 3, 5))["structure"].bounds
    assert bounds[:, :2] == pytest.approx(np.array([(-1, 2.03), (3, 2.03)]), abs=0.15)


def test_a_triangle_budget_holds_and_keeps_both_objects(terrain, tmp_path):
    full = sum(len(mesh.faces) for mesh in objects(terrain, tmp_path / "a.glb").values())
    meshes = objects(terrain, tmp_path / "a.glb", MeshOptions(triangles=full // 5))
    assert full // 20 < sum(len(mesh.faces) for mesh in meshes.values()) <= full // 5
    assert (meshes["terrain"].extents[:2] > 10).all() and meshes["structure"].extents[0] > 8


def test_a_budget_that_cannot_be_met_is_refused(tmp_path):
    path = make_map(tmp_path / "a.terrain", lambda x, y: 0.0, (0, 0, 200, 6))
    with open_map(path) as terrain, pytest.raises(InputError, match="raise --triangles"):
        export_mesh(terrain, tmp_path / "a.glb", MeshOptions(triangles=100))
