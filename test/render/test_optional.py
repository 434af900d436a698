"""A robot that only maps neither needs nor loads the code for games and film."""

import os
import re
import subprocess
import sys

import pytest
from made_maps import make_map

FILM = re.compile(
    r"open3d|trimesh|imageio_ffmpeg|terrain_recon\.(export\.(ase|meshes)|mesh\.export|geometry\.bezier|render\.engine)"
)
LIST_MODULES = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"


def film_modules(code, *words, **options):
    command = [sys.executable, "-c", LIST_MODULES + code, *words]
    modules = subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout.split()
    assert "terrain_recon" in modules
    return list(filter(FILM.match, modules))


def test_mapping_describing_and_exporting_rasters_load_none_of_it(cli, tmp_path):
    cli("simulate", tmp_path / "bag", "--duration", 0.5, "--clean")
    for words in ("build bag -o a.terrain", "info a.terrain", "info bag", "export a.terrain a.tif"):
        assert not film_modules("from terrain_recon.cli.main import main; main()", *words.split(), cwd=tmp_path), words


def test_the_nodes_load_none_of_it():
    pytest.importorskip("rclpy")
    assert not film_modules(
        "import importlib, pkgutil, terrain_recon.ros as ros\n"
        "for _, name, _ in pkgutil.walk_packages(ros.__path__, 'terrain_recon.ros.'):\n"
        "    if not name.endswith('launching'): importlib.import_module(name)"  # that one needs a full ROS install
    )


@pytest.mark.parametrize(
    ("failure", "cure"),
    [
        ("ImportError('libusb-1.0.so.0: cannot open shared object file')", "apt install libusb-1.0-0"),
        ("OSError('libEGL.so.1: cannot open shared object file')", "apt install libegl1"),
        ("ModuleNotFoundError(name='open3d')", "pip install open3d"),
    ],
)
def test_where_open3d_cannot_load_the_package_is_named_and_all_but_the_window_works(cli, tmp_path, failure, cure):
    (tmp_path / "open3d.py").write_text(f"raise {failure}")
    make_map(tmp_path / "a.terrain", lambda x, y: 0.0, (0, 0, 3, 3))
    paths = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    broken = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": paths, "BROWSER": "echo opened %s"}}
    viewed, page = cli("view", "a.terrain", **broken), tmp_path / "a.terrain.html"
    assert cure in viewed.stderr
    assert f"opened {page.as_uri()}" in viewed.stdout
    assert page.read_text().startswith("<!doctype html>")
    if "libusb" in cure:  # the others fail alike
        assert "triangles" in cli("export", "a.terrain", "a.glb", **broken).stdout
        assert "Wrote" in cli("render", "a.terrain", "-o", "a.png", **broken).stdout
