"""`export --engine`: levels of detail, and collision shapes with no holes."""

import re

import numpy as np
import pytest
import trimesh
from made_maps import make_map
from made_street import CRATE, map_street

from terrain_recon import open_map
from terrain_recon.errors import TerrainError


def level(path, engine):
    """Returns the meshes of each node, in the map's axes."""
    with open_map(path) as terrain:
        terrain.export(path.with_suffix(".glb"), engine=engine)
    meshes = trimesh.load(path.with_suffix(".glb"), force="scene", process=False).geometry
    for mesh in meshes.values():
        mesh.vertices = mesh.vertices[:, [0, 2, 1]] * (1, -1, 1)
    return meshes


def tops(meshes, points):
    """The height of the highest upward face over each point, or minus infinity."""
    heights = np.full(len(points), -np.inf)
    for a, b, c in np.concatenate([mesh.triangles[mesh.face_normals[:, 2] > 0.1] for mesh in meshes]):
        shares = (points - a[:2]) @ np.linalg.inv([(b - a)[:2], (c - a)[:2]])
        is_inside = (shares.min(axis=1) > -1e-6) & (shares.sum(axis=1) < 1 + 1e-6)
        heights[is_inside] = np.maximum(heights, a[2] + shares @ (b[2] - a[2], c[2] - a[2]))[is_inside]
    return heights


@pytest.mark.parametrize(("engine", "pattern"), [("godot", r"terrain_\d_collision-colonly"), ("unreal", "UCX_.*")])
def test_the_collision_ground_has_no_hole_where_the_map_has_one_nor_between_pieces(engine, pattern, tmp_path):
    def holed(x, y):
        return np.where(np.hypot(x - 20, y) < 2.5, np.nan, 0.03 * x)

    meshes = level(make_map(tmp_path / "a.terrain", holed, (0, -4, 70, 4)), engine)
    points = np.random.default_rng(0).uniform((0, -4), (70, 4), (1500, 2))
    shapes = [mesh for name, mesh in meshes.items() if re.fullmatch(pattern, name)]
    assert len(shapes) > 1
    assert tops(shapes, points) == pytest.approx(0.03 * points[:, 0], abs=0.1)


def test_unreal_gets_three_levels_and_convex_shapes(tmp_path):
    map_street(tmp_path / "a.terrain", xs=np.arange(0, 5, 0.8), has_van=False)
    meshes = level(tmp_path / "a.terrain", "unreal")
    hulls = [mesh for name, mesh in meshes.items() if re.fullmatch(r"UCX_terrain(_\d)?_LOD0_\d+", name)]
    shown = {name: mesh for name, mesh in meshes.items() if not name.startswith("UCX_")}
    triangles = [sum(len(mesh.faces) for name, mesh in shown.items() if f"_LOD{n}" in name) for n in range(3)]
    assert triangles[0] > triangles[1] > triangles[2] > 0
    assert len(hulls) + len(shown) == len(meshes)
    assert all(hull.is_volume and hull.volume == pytest.approx(hull.convex_hull.volume, rel=0.01) for hull in hulls)
    assert any((abs(hull.vertices - CRATE.mean(axis=0)) < 0.8).all() for hull in hulls)
    textures = [mesh.visual.material.baseColorTexture for mesh in shown.values()]
    assert all(side.bit_count() == 1 for texture in textures if texture for side in texture.size)


@pytest.mark.parametrize(
    ("name", "engine", "cause"), [("a.obj", "godot", ".glb"), ("a.glb", "unity", "godot or unreal")]
)
def test_a_wrong_request_is_refused(name, engine, cause, tmp_path):
    path = make_map(tmp_path / "a.terrain", lambda x, y: 0.0, (0, 0, 3, 3))
    with open_map(path) as terrain, pytest.raises(TerrainError, match=cause):
        terrain.export(tmp_path / name, engine=engine)
