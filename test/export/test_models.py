import numpy as np
import pytest
import trimesh
from made_models import CRANE, CRANE_AT_REST, assimp_scene, assimp_triangles, crane_at
from PIL import Image

from terrain_recon.errors import InputError
from terrain_recon.export.meshes.export import convert_model
from terrain_recon.export.meshes.models import load_prop


@pytest.fixture
def crane(tmp_path):
    (tmp_path / "crane.ase").write_text(CRANE)
    return tmp_path / "crane.ase"


def by_color(prop, seconds):
    """The red triangle, then the blue one."""
    order = np.argsort(prop.colors[:, 0, 2])
    assert prop.colors[order, 0].tolist() == [[255, 0, 0], [0, 0, 255]]
    return prop.triangles_at(seconds)[order]


@pytest.mark.parametrize("suffix", [".ase", ".glb", ".obj", ".ply"])
def test_a_converted_model_keeps_its_shape_colours_and_where_it_can_its_motion(crane, suffix):
    convert_model(crane, path := crane.with_name(f"out{suffix}"), pytest.fail)
    prop = load_prop(str(path), pytest.fail)
    moves = suffix in (".ase", ".glb")
    assert prop.duration == (2 if moves else 0)
    assert by_color(prop, 3.5) == pytest.approx(crane_at(1.5) if moves else CRANE_AT_REST, abs=1e-4)


@pytest.mark.parametrize("suffix", [".ase", ".glb"])
def test_assimp_reads_a_converted_model_with_its_animation(crane, suffix, tmp_path):
    convert_model(crane, path := crane.with_name(f"out{suffix}"), pytest.fail)
    scene = assimp_scene(path, tmp_path)
    assert assimp_triangles(scene) == pytest.approx(CRANE_AT_REST, abs=1e-4)
    ((channel,),) = (animation["channels"] for animation in scene["animations"])
    quarter_turn = (1, 0, 0, 1) if suffix == ".ase" else (1, 0, 1, 0)
    assert abs(np.dot(channel["rotationkeys"][-1][1], quarter_turn)) == pytest.approx(np.sqrt(2))


@pytest.mark.parametrize("suffix", [".ase", ".glb", ".obj"])
def test_a_mirrored_object_still_faces_outward(crane, suffix):
    crane.write_text(CRANE.replace("*TM_ROW2 0.0000	-1.0000", "*TM_ROW2 0.0000	1.0000"))
    convert_model(crane, path := crane.with_name(f"out{suffix}"), pytest.fail)
    a, b, c = load_prop(str(path), pytest.fail).triangles_at(0).swapaxes(0, 1)
    assert np.cross(b - a, c - a) == pytest.approx(np.array([(0, 0, 1.5)] * 2), abs=1e-4)


@pytest.mark.parametrize("suffix", [".glb", ".gltf", ".obj"])
def test_another_programs_textured_model_is_read(tmp_path, suffix):
    image = Image.fromarray(np.array([[(200, 0, 0), (0, 200, 0)], [(0, 0, 200), (9, 9, 9)]], np.uint8))
    visual = trimesh.visual.TextureVisuals(uv=[(0.2, 0.2), (0.8, 0.2), (0.2, 0.8)], image=image)
    trimesh.Trimesh([(0, 0, 0), (1, 0, 0), (0, 2, 0)], [(0, 1, 2)], visual=visual).export(tmp_path / f"sign{suffix}")
    prop = load_prop(str(tmp_path / f"sign{suffix}"), pytest.fail)
    assert prop.colors.tolist() == [[[0, 0, 200], [9, 9, 9], [200, 0, 0]]]
    assert prop.triangles_at(0)[0, 2] == pytest.approx((0, 2, 0) if suffix == ".obj" else (0, 0, 2))


@pytest.mark.parametrize(
    "placement",
    [
        "x=1.5,y=-2,z=3,yaw=90,scale=2",
        " X = 1,5; y=\N{MINUS SIGN}2 z=3, Yaw=90 scale=2,",
        "scale=2e0,yaw=90,z=3,y=-2,x=1,5",
    ],
)
def test_a_model_is_scaled_turned_and_then_moved(crane, placement):
    x, y, z = np.moveaxis(2 * CRANE_AT_REST, -1, 0)
    expected = np.stack([1.5 - y, x - 2, z + 3], axis=-1)
    assert by_color(load_prop(f"{crane}@{placement}", pytest.fail), 0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("placement", "words"),
    [
        ("1,2", "as in rock"),
        ("scal=2", "mean scale"),
        ("x=1,x=2", "once"),
        ("scale=0", "above zero"),
        ("x=nan", "number"),
    ],
)
def test_a_bad_placement_is_explained(crane, placement, words):
    with pytest.raises(InputError, match=words):
        load_prop(f"{crane}@{placement}", pytest.fail)


@pytest.mark.parametrize("name", ["a.glb", "a.gltf", "a.obj", "a.ply", "a.stl", "a.ase", "a.max", "me@home.obj"])
def test_a_file_that_holds_no_model_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_bytes(b"glTF and then nothing of use")
    with pytest.raises(InputError, match=name):
        load_prop(str(tmp_path / name), pytest.fail)


def test_a_model_is_never_converted_onto_itself(crane):
    with pytest.raises(InputError, match="input itself"):
        convert_model(crane, crane, pytest.fail)
    assert crane.read_text() == CRANE
