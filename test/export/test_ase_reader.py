import random
import re

import numpy as np
import pytest
from made_models import CRANE, CRANE_AT_REST, assimp_scene, assimp_triangles, crane_at, triangles_of
from PIL import Image

from terrain_recon.errors import InputError
from terrain_recon.export.ase.reader import describe_ase, is_ase_file, read_ase
from terrain_recon.export.meshes.export import convert_model


@pytest.fixture
def read(tmp_path):
    def read(content, warn=lambda _: None):
        (tmp_path / "scene.ase").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_ase(tmp_path / "scene.ase", warn)

    return read


@pytest.fixture
def real_files(shared_data):
    files = [path for path in sorted((shared_data / "ase").rglob("*")) if is_ase_file(path)]
    assert len(files) >= 21
    return files


def with_texture(name, more=""):
    return CRANE.replace('*MATERIAL_NAME "red"', f'*MAP_DIFFUSE {{\n*BITMAP "{name}"\n{more}\n}}')


def test_a_child_stored_in_world_space_follows_its_parents_relative_keys(read):
    scene = read(CRANE)
    assert scene.duration == 2
    assert triangles_of(scene.nodes) == pytest.approx(CRANE_AT_REST)
    for seconds in (0, 0.5, 1, 1.7, 2):
        assert triangles_of(scene.nodes, seconds) == pytest.approx(crane_at(seconds), abs=1e-5)


def test_faces_take_their_submaterial_uvs_and_normals(read):
    red, blue = read(CRANE.replace("MTLID 1", "MTLID 5")).nodes[1].world_surfaces()
    assert (red.material.color, blue.material.color) == ((1, 0, 0), (0, 0, 1))
    assert blue.uv[blue.faces[0]].tolist() == [[0.75, 0.75], [0.75, 0.25], [0.25, 0.25]]
    assert red.normals[red.faces[0]] == pytest.approx(np.array([(0.6, 0, 0.8), (0, 0, 1), (0, 0, 1)]))


def test_vertex_colours_are_indexed_apart_from_positions(read):
    colors = "*MESH_CVERTLIST {*MESH_VERTCOL 0 0 1 0 *MESH_VERTCOL 1 1 1 0.2} *MESH_CFACELIST {*MESH_CFACE 0 1 0 0"
    first, _ = read(CRANE.replace("*MESH_NORMALS", colors + " *MESH_CFACE 1 0 0 0} *MESH_NORMALS")).nodes[1].surfaces
    assert first.vertex_colors()[first.faces[0]].tolist() == [[255, 255, 51], [0, 255, 0], [0, 255, 0]]


@pytest.mark.parametrize(("groups", "is_smooth"), [("2", True), ("3", False), ("", False)])
def test_without_normals_only_faces_of_one_smoothing_group_blend(read, groups, is_smooth):
    folded = CRANE.replace("MESH_NORMALS", "LEFT_OUT").replace("3	12.0000	1.0000	0.0000", "3 12 1 1")
    first, _ = read(folded.replace("SMOOTHING 	", f"SMOOTHING {groups} ")).nodes[1].world_surfaces()
    assert (first.normals[:, 2] < 0.99).sum() == (2 if is_smooth else 0)


def test_scale_keys_stretch_along_their_own_axes(read):
    track = "*CONTROL_SCALE_TRACK {*CONTROL_SCALE_SAMPLE 0 1 1 1\n*CONTROL_SCALE_SAMPLE 4800 1 3 1 0 0 1 1.5707963}"
    scene = read(CRANE.replace("*CONTROL_POS_TRACK", track + " *CONTROL_POS_TRACK"))
    assert np.linalg.norm(scene.nodes[0].world(0.5)[:3, :3], axis=0) == pytest.approx([2, 1, 1])


def test_old_files_hold_absolute_rotation_keys(read):
    scene = read(CRANE.replace("EXPORT	200", "EXPORT	110"))
    assert triangles_of(scene.nodes, 2)[..., :2] == pytest.approx(crane_at(1)[..., :2], abs=1e-5)


def _child_first(text):
    arm, plate = text.index("*HELPEROBJECT"), text.index("*GEOMOBJECT")
    return text[:arm] + text[plate:] + text[arm:plate]


DIALECTS = {
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "shift-jis with a brace byte in a name": lambda text: text.replace('"arm"', '"ボマ表"').encode("cp932"),
    "windows-1252": lambda text: text.replace('"arm"', '"Träger"').encode("cp1252"),
    "decimal commas": lambda text: text.replace(".", ","),
    "windows lines": lambda text: text.replace("\n", "\r\n"),
    "one line": lambda text: text.replace("\n", " "),
    "braces on their own lines": lambda text: text.replace(" {\n", "\n{\n"),
    "no space after labels": lambda text: re.sub(r"([ABC]): ", r"\1:", text),
    "unknown blocks": lambda text: text.replace("{\n", '{\n*FUTURE 1 "}" { *DEEPER { 7 } }\n'),
    "a group": lambda text: text.replace("*HELPEROBJECT", '*GROUP "g" {\n*HELPEROBJECT') + "}",
    "child before parent": _child_first,
    "tcb keys": lambda text: re.sub(r"CONTROL_(\w+)_SAMPLE(.*)", r"CONTROL_TCB_\1_KEY\2 25 25 25 0 0", text),
    "normals that are not numbers": lambda text: text.replace("0.6000	0.8000", "-1.#IND	1.#QNB"),
    "a late first frame": lambda text: re.sub(
        r"(SAMPLE )(\d+)", lambda key: f"SAMPLE {int(key[2]) + 1920}", text
    ).replace("FIRSTFRAME 0", "FIRSTFRAME 10"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_scene(read, dialect):
    scene = read(DIALECTS[dialect](CRANE))
    assert triangles_of(scene.nodes, 1.5) == pytest.approx(crane_at(1.5), abs=1e-5)
    assert all(np.isfinite(surface.normals).all() for surface in scene.nodes[1].surfaces)


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ("*MESH_NUMVERTEX 4", "*MESH_NUMVERTEX 4000000000", "cannot hold"),
        ("*MESH_NUMFACES 2", "*MESH_NUMFACES -2", "cannot hold"),
        ("*MESH_NUMFACES 2", "*MESH_NUMFACES 3", "3 rows, but 2 follow"),
        ("1	13.5000	0.0000", "1	13.5000	oops", "needs 4 numbers"),
        ("1	13.5000	0.0000", "1	13.5000	1.#INF", "not a usable number"),
        ("*MESH_VERTEX 3", "*MESH_VERTEX 9", "skipped number"),
        ("B: 2 C: 3", "B: 2 C: 4", "not among the 4"),
        ("TFACE 1	2", "TFACE 1	-1", "not among the 3"),
        ("*TM_ROW3 12.0000	0.0000	0.0000", "*TM_ROW3 12", "needs 3 numbers"),
        ("FRAMESPEED 25", "FRAMESPEED 0", "above zero"),
        ("*HELPEROBJECT {", '*HELPEROBJECT { *NODE_PARENT "plate"', "circle"),
        ("*HELPEROBJECT {", "*A {" * 100_000, "nested"),
        ("*MESH_FACE_LIST {", "*MESH_FACE_LIST " + "{" * 100_000, "nested"),
        ("*MATERIAL_LIST {", "}", "closes no block"),
        ("*GEOMOBJECT {", "*GEOMOBJECT { {", "never closed"),
    ],
    ids=lambda text: text[:24],
)
def test_a_real_error_is_named_with_its_line(read, good, bad, words):
    line = CRANE[: CRANE.index(good)].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}: .*{words}"):
        read(CRANE.replace(good, bad))


@pytest.mark.parametrize("content", [b"", b"ASEF\0\1\0\0 an Adobe swatch file", bytes(range(256))])
def test_another_kind_of_file_is_refused(read, content):
    with pytest.raises(InputError, match="not a 3ds Max"):
        read(content)


@pytest.mark.parametrize(
    ("stored", "named", "code_page"),
    [
        ("maps/rust.png", r"C:\Art\Maps\RUST.PNG", "ascii"),
        ("rust.tga", "//base/rust", "ascii"),
        ("땅.png", "땅.png", "cp949"),
    ],
)
def test_a_texture_is_found_beside_the_file(read, tmp_path, stored, named, code_page):
    (tmp_path / "maps").mkdir()
    Image.fromarray(np.array([[(0, 0, 0), (9, 9, 9)], [(1, 2, 3), (4, 5, 6)]], np.uint8)).save(tmp_path / stored)
    surface = read(with_texture(named).encode(code_page)).nodes[1].surfaces[0]
    assert surface.vertex_colors()[surface.faces[0]].tolist() == [[1, 2, 3], [4, 5, 6], [9, 9, 9]]


def test_a_missing_texture_is_a_warning_and_uvs_are_tiled_about_the_centre(read):
    warnings = []
    surface = read(with_texture("gone.png", "*UVW_U_TILING 2 *UVW_V_OFFSET 0.25"), warnings.append).nodes[1].surfaces[0]
    assert ["gone.png" in warning for warning in warnings] == [True]
    assert surface.uv[surface.faces[0]].tolist() == [[0, 0], [1, 0], [1, 0.5]]


def mutated(text, rng):
    junk = [
        "{",
        "}",
        '"',
        "*",
        "\n",
        "-1",
        "0",
        "0.5",
        "1e14",
        "1e-300",
        "1e999",
        "9" * 5000,
        "nan",
        ",",
        "\0",
        "\u0663",
    ]
    words = re.split(r"(\s+)", text)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, other = rng.randrange(len(words)), rng.randrange(len(words))
        words[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice(
            [[rng.choice(junk)], [rng.choice(junk)], [words[other]], words[other : other + 30], []]
        )
    return "".join(words)


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_is_read_and_converted_or_else_refused(tmp_path):
    rng, path, converted = random.Random(9), tmp_path / "damaged.ase", 0
    for turn in range(600):
        path.write_text(mutated(CRANE, rng), encoding="utf-8")
        try:
            convert_model(path, tmp_path / f"out{('.glb', '.ase', '.obj', '.ply')[turn % 4]}", lambda _: None)
        except InputError:
            continue
        assert np.isfinite(triangles_of(read_ase(path).nodes, 0.7)).all()
        converted += 1
    assert 100 < converted < 500


def farthest_mismatch(ours, theirs):
    """Between two sets of triangles in any order. Each is known by its centre and its spread."""
    a, b = (np.concatenate([each.mean(axis=1), each.std(axis=1)], axis=1) for each in (ours, theirs))
    return max(np.abs(b - row).max(axis=1).min() for row in a)


def test_real_files_agree_with_assimp(real_files, tmp_path):
    compared = 0
    for path in real_files:
        assert describe_ase(path)["faces"] > 0
        if (theirs := assimp_scene(path, tmp_path)) is None:
            continue
        compared += 1
        nodes = {node.name: node for node in read_ase(path).nodes}
        ours, triangles = triangles_of(nodes.values()), assimp_triangles(theirs)
        assert len(ours) == len(triangles), path
        assert farthest_mismatch(ours, triangles) < 1e-3, path
        for animation in theirs.get("animations", ()):
            for channel in (channel for channel in animation["channels"] if channel["name"] in nodes):
                node = nodes[channel["name"]]
                for name, track in (("positionkeys", node.position), ("rotationkeys", node.rotation)):
                    if len(keys := channel.get(name, ())) > 1:
                        values = np.array([value for _, value in keys])
                        assert track.times * animation["tickspersecond"] == pytest.approx([tick for tick, _ in keys])
                        error = np.minimum(*(np.abs(track.values - sign * values).max(axis=1) for sign in (1, -1)))
                        assert error.max() < 2e-3, (path, node.name, name)
    assert compared >= 18


def test_the_tracks_of_real_files_start_at_their_rest_pose(real_files):
    for path in real_files:
        nodes = read_ase(path).nodes
        rest = triangles_of(nodes)
        assert np.abs(triangles_of(nodes, 0) - rest).max() < 0.005 * np.ptp(rest), path


def test_real_files_survive_being_written_again(real_files, tmp_path):
    for path in real_files:
        convert_model(path, tmp_path / "again.ase", lambda _: None)
        before, after = read_ase(path).nodes, read_ase(tmp_path / "again.ase").nodes
        for seconds in (None, 2.9):
            assert np.abs(triangles_of(after, seconds) - triangles_of(before, seconds)).max() < 0.01, path
