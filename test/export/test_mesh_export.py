import json
import re
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import trimesh
from made_maps import make_map
from made_models import assimp_scene, assimp_triangles
from mesh_checks import sample_triangles
from PIL import Image

from terrain_recon.config.film import MeshOptions
from terrain_recon.errors import InputError, SettingsError
from terrain_recon.export.meshes.export import export_mesh
from terrain_recon.map.cells import cell_span
from terrain_recon.map.region import read_region
from terrain_recon.map.terrain_map import open_map
from terrain_recon.mesh import export_pieces

BOUNDS = (-8, -5, 9, 7)
DRIVE = [(10**18 + step * 10**9, step, 1, 2, 0, 0, np.sin(step / 4), np.cos(step / 4)) for step in range(4)]


def hills(x, y):
    return 100 + 0.8 * np.sin(x / 2) * np.cos(y / 3) + 0.1 * x


def in_hole(x, y):
    return np.hypot(x + 4, y - 2) < 1.5


def rough(x, y):
    """With a rock and a hole."""
    return np.where(in_hole(x, y), np.nan, hills(x, y) + ((abs(x - 3) < 0.5) & (abs(y) < 0.8)))


def colors(x, y):
    return np.stack([128 + 10 * x, 100 + 12 * y, np.where((x > 2) & (y > 3), 220, 30)], axis=-1)


@pytest.fixture(scope="module")
def terrain(tmp_path_factory):
    path = make_map(tmp_path_factory.mktemp("map") / "a.terrain", rough, BOUNDS, color=colors, trajectory=DRIVE)
    with open_map(path) as terrain:
        yield terrain


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(export_pieces, "PIECE_SIDE", 96)


def ground_of(terrain):
    return read_region(terrain.graph, *cell_span(terrain.bounds, terrain.resolution), fill=True, layer="ground")


def read_back(*paths):
    """Corners with Z up, and their colours, by trimesh."""
    meshes = [mesh for path in paths for mesh in trimesh.load_scene(path, process=False).dump()]
    corners = np.concatenate([mesh.triangles for mesh in meshes])
    visuals = [mesh.visual.to_color() if mesh.visual.kind == "texture" else mesh.visual for mesh in meshes]
    shades = np.concatenate([v.vertex_colors[mesh.faces, :3] for v, mesh in zip(visuals, meshes, strict=True)])
    return corners[..., [0, 2, 1]] * (1, -1, 1) if paths[0].suffix == ".glb" else corners, shades


def assert_matches(corners, region, tolerance):
    low, high = sample_triangles(corners, corners, region)
    assert np.array_equal(np.isfinite(low[..., 0]), np.isfinite(region.height))
    assert np.nanmax(np.abs([low[..., 0] - region.height, high[..., 0] - region.height])) <= tolerance + 2e-4
    assert (np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, 2] > 0).all()


def outline_length(corners):
    """Of the edges that only one triangle has. A crack adds to it."""
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(corners.round(3)))
    lone = mesh.vertices[mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)], :2]
    return np.linalg.norm(lone[:, 0] - lone[:, 1], axis=1).sum()


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
@pytest.mark.parametrize("in_pieces", [False, True])
def test_an_export_has_the_maps_heights_and_colours(terrain, tmp_path, suffix, in_pieces, request):
    if in_pieces:
        request.getfixturevalue("small_pieces")
    export_mesh(terrain, path := tmp_path / f"my field{suffix}", MeshOptions())
    corners, shades = read_back(path)
    assert_matches(corners, ground_of(terrain), 0.05)
    # trimesh reads a texture up to a texel off, which matters only at the blue patch's edge.
    error = np.abs(shades - colors(corners[..., 0], corners[..., 1]))[~in_hole(corners[..., 0], corners[..., 1])]
    assert error[..., :2].max() < 3
    assert np.mean(error[..., 2] > 1) < 0.03
    assert len(list(tmp_path.iterdir())) == 1 or suffix == ".obj"


def test_a_looser_tolerance_gives_fewer_triangles(terrain, tmp_path):
    counts = []
    for tolerance in (0, 0.01, 0.2):
        export_mesh(terrain, tmp_path / "a.glb", MeshOptions(tolerance))
        corners, _ = read_back(tmp_path / "a.glb")
        assert_matches(corners, ground_of(terrain), tolerance)
        counts.append(len(corners))
    assert counts[0] > 2 * counts[1] > 2 * counts[2]


def test_assimp_reads_the_ase_with_its_texture_normals_and_drive(terrain, tmp_path):
    export_mesh(terrain, tmp_path / "a.ase", MeshOptions())
    scene = assimp_scene(tmp_path / "a.ase", tmp_path)
    assert_matches(assimp_triangles(scene), ground_of(terrain), 0.05)

    (mesh,) = scene["meshes"]
    (name,) = (p["value"] for p in scene["materials"][mesh["materialindex"]]["properties"] if p["key"] == "$tex.file")
    texture = np.asarray(Image.open(tmp_path / name))
    u, v = np.reshape(mesh["texturecoords"][0], (-1, mesh["numuvcomponents"][0])).T[:2]
    x, y, _ = np.reshape(mesh["vertices"], (-1, 3)).T
    texels = texture[((1 - v) * texture.shape[0]).astype(int), (u * texture.shape[1]).astype(int)]
    assert np.abs(texels - colors(x, y))[~in_hole(x, y)].max() <= 1
    assert np.median(np.reshape(mesh["normals"], (-1, 3))[:, 2]) > 0.9

    (animation,) = scene["animations"]
    (drive,) = animation["channels"]
    assert [(tick / animation["tickspersecond"], *xyz) for tick, xyz in drive["positionkeys"]] == [
        (step, step, 1, 2) for step in range(4)
    ]
    turns = np.array([wxyz for _, wxyz in drive["rotationkeys"]])
    assert np.abs((turns * np.roll(np.array(DRIVE)[:, 4:], 1, axis=1)).sum(axis=1)) == pytest.approx(1)


def test_a_gazebo_model_names_files_that_hold_the_terrain(terrain, tmp_path):
    for _ in range(2):  # it may be exported again
        export_mesh(terrain, tmp_path / "field" / "model.sdf", MeshOptions())
    config = ElementTree.parse(tmp_path / "field" / "model.config")
    model = ElementTree.parse(tmp_path / "field" / config.findtext("sdf")).find("model")
    assert (model.get("name"), config.findtext("name"), model.findtext("static")) == ("field", "field", "true")
    (uri,) = {model.findtext(f"link/{kind}/geometry/mesh/uri") for kind in ("visual", "collision")}
    assert_matches(read_back(tmp_path / "field" / uri)[0], ground_of(terrain), 0.05)
    with pytest.raises(InputError, match="another Gazebo model"):
        export_mesh(terrain, tmp_path / "field" / "other.sdf", MeshOptions())


@pytest.mark.parametrize("smooth", [False, True])
def test_split_files_join_without_cracks(terrain, tmp_path, smooth):
    export_mesh(terrain, tmp_path / "whole.ply", MeshOptions(smooth=smooth))
    summary = export_mesh(terrain, tmp_path / "part.ply", MeshOptions(smooth=smooth, split=6))
    assert "12 files" in summary
    west, south, _ = read_back(tmp_path / "part_-1_0.ply")[0].min(axis=(0, 1))
    assert (west, south) == pytest.approx((-5.95, 0.05))
    whole, parts = read_back(tmp_path / "whole.ply")[0], read_back(*tmp_path.glob("part_*"))[0]
    assert outline_length(parts) == pytest.approx(outline_length(whole), abs=0.3)


@pytest.mark.parametrize("level", [1, 3, 8])
def test_smooth_pieces_share_heights_and_tangents_and_follow_the_ground(tmp_path, small_pieces, level):
    with open_map(make_map(tmp_path / "a.terrain", hills, BOUNDS, color=colors)) as terrain:
        export_mesh(terrain, tmp_path / "a.glb", MeshOptions(smooth=True, level=level))
    meshes = trimesh.load_scene(tmp_path / "a.glb", process=False).geometry.values()
    assert len(meshes) > 1
    assert all(mesh.visual.material.baseColorTexture for mesh in meshes)
    points, normals = (np.concatenate([getattr(m, name) for m in meshes]) for name in ("vertices", "vertex_normals"))
    x, z, y = (points * (1, 1, -1)).T
    assert np.diff(np.unique(x.round(3))) == pytest.approx(0.4 / level, abs=2e-3)
    assert np.abs(z - hills(x, y)).max() < 0.02
    assert np.abs(-normals[:, 0] / normals[:, 1] - (hills(x + 1e-2, y) - hills(x - 1e-2, y)) / 2e-2).max() < 0.05
    _, first, same = np.unique(np.c_[x, y].round(3), axis=0, return_index=True, return_inverse=True)
    assert len(first) < len(x)
    assert np.abs(np.c_[z, normals] - np.c_[z, normals][first[same.ravel()]]).max() < 1e-5


def test_a_smooth_surface_keeps_holes_and_does_not_ring_at_a_wall(tmp_path):
    def wall(x, y):
        return np.where(np.hypot(x + 4, y - 1) < 3.8, np.nan, 3.0 * (x > 6))

    with open_map(make_map(tmp_path / "a.terrain", wall, BOUNDS)) as terrain:
        export_mesh(terrain, tmp_path / "a.ply", MeshOptions(smooth=True, level=4))
        ground = ground_of(terrain)
    x, y, z = read_back(tmp_path / "a.ply")[0].reshape(-1, 3).T
    assert -0.05 < z.min() < z.max() < 3.05
    east, north = np.meshgrid(*ground.centers())
    hole = np.hypot(east + 4, north - 1)[np.isfinite(ground.height)].min()  # the ground is carried on into its rim
    assert hole > 1.3
    assert np.hypot(x + 4, y - 1).min() == pytest.approx(hole, abs=0.2)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_concave_polygon_crops(terrain, tmp_path, smooth):
    ell = shapely.Polygon([(-1, -4), (8, -4), (8, -1), (2, -1), (2, 6), (-1, 6)])
    export_mesh(terrain, tmp_path / "a.ply", MeshOptions(smooth=smooth), crop=ell)
    covered = shapely.union_all(shapely.polygons(read_back(tmp_path / "a.ply")[0][..., :2]))
    assert ell.buffer(0.01).contains(covered)
    assert covered.contains(ell.buffer(-0.25))


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".ase", ".sdf"])
def test_a_far_map_is_written_from_an_offset_that_is_recorded_and_printed(tmp_path, suffix):
    def ground(x, y):
        return hills(x - 456_789, y - 5_430_123)

    with open_map(make_map(tmp_path / "a.terrain", ground, (456_789, 5_430_123, 456_795, 5_430_127))) as terrain:
        summary = export_mesh(terrain, path := tmp_path / f"a{suffix}", MeshOptions())
        region = terrain.region()
    offset = [float(word) for word in re.search(r"offset (\S+) (\S+) (\S+)", summary).groups()]
    assert offset == [456_800, 5_430_100, 101]
    data = path.read_bytes()
    if suffix == ".glb":
        assert json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])["asset"]["extras"]["offset"] == offset
    else:
        assert b"offset 456800.000 5430100.000 101.000" in data[:200]
    path = tmp_path / "meshes" / "a.obj" if suffix == ".sdf" else path
    corners = assimp_triangles(assimp_scene(path, tmp_path)) if suffix == ".ase" else read_back(path)[0]
    assert_matches(corners + offset, region, 0.05)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_memory_does_not_grow_with_the_map(tmp_path, small_pieces, suffix):
    rng, peaks = np.random.default_rng(1), []
    for length in (20, 20, 100):  # the first run loads libraries
        path = tmp_path / f"{len(peaks)}.terrain"
        with open_map(make_map(path, lambda x, y: rng.random(x.shape), (0, 0, length, 3))) as terrain:
            terrain.region()  # fills the cache of tiles, which has its own bound
            tracemalloc.start()
            export_mesh(terrain, tmp_path / f"a{suffix}", MeshOptions())
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_failed_export_leaves_the_old_file_and_no_litter(terrain, tmp_path, small_pieces):
    def interrupt(fraction):
        raise KeyboardInterrupt

    (path := tmp_path / "a.obj").write_text("old")
    with pytest.raises(InputError, match="no ground within the polygon"):
        export_mesh(terrain, path, MeshOptions(), crop=shapely.box(500, 500, 600, 600))
    with pytest.raises(KeyboardInterrupt):
        export_mesh(terrain, path, MeshOptions(), progress=interrupt)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": np.nan}, {"level": 0}, {"split": 0}])
def test_options_out_of_range_are_refused(options):
    with pytest.raises(SettingsError, match=f"--{next(iter(options))} must lie between"):
        MeshOptions(**options)
