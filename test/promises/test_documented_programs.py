"""Programs that follow the manual of release 78e9c57, and the --help that it points to, keep working."""

import importlib
import re

import numpy as np
import public_interface
import pytest

from terrain_recon import MapBuilder, open_map


def has_upgrade_step(line):
    """A deliberate break names its parameter, method, or command and flag under "Upgrading" in the changelog."""
    steps = "".join(
        re.findall(r"(?ms)^### Upgrading$.*?(?=^#|\Z)", (public_interface.ROOT / "CHANGELOG.md").read_text())
    )
    kind, owner, *rest = line.split()
    name = {"parameter": " ".join(rest[:1]), "command": " ".join([owner, *rest[:1]])}.get(kind, owner)
    return f"`{name}`" in steps


@pytest.mark.parametrize(
    ("kinds", "listing"),
    [
        ("python", public_interface.python_api),
        ("command", public_interface.commands),
        ("parameter", public_interface.parameters),
        (("script", "launch"), public_interface.scripts),
    ],
)
def test_nothing_is_gone_or_changed(kinds, listing):
    promised = {line for line in public_interface.promised("interface") if line.startswith(kinds)}
    assert promised
    assert [line for line in sorted(promised - set(listing())) if not has_upgrade_step(line)] == []


def test_every_console_script_leads_to_a_function():
    targets = re.findall(r'= (terrain_recon[\w.]+):(\w+)"', (public_interface.ROOT / "setup.py").read_text())
    assert len(targets) >= 5
    assert all(callable(getattr(importlib.import_module(module), name)) for module, name in targets)


def test_a_map_has_all_that_the_manual_named(tmp_path):
    scan = np.mgrid[-5:5:0.1, -5:5:0.1, -1.5:-1:1].reshape(3, -1).T
    with MapBuilder(tmp_path / "site.terrain", {"mounts.lidar": [0, 0, 1.5, 0, 0, 0]}) as builder:
        for step in range(10):
            builder.add_pose(100 + step / 10, position=(0.3 * step, 0, 10), quaternion=(0, 0, 0, 1))
            builder.add_points(100 + step / 10, scan, frame="lidar")
    assert builder.report()["frames"].items() >= {"received": 10, "fused": 10, "missed": 0}.items()
    with open_map(tmp_path / "site.terrain") as terrain:
        assert (terrain.resolution, terrain.frame_id, terrain.crs) == (0.1, "map", None)
        assert terrain.settings["resolution"] == 0.1
        assert terrain.damage_warning() is None
        assert terrain.trajectory().shape == (10, 8)
        assert terrain.heights_at([(1.0, 2.0)]) == pytest.approx([10.0], abs=0.01)
        region = terrain.region((0, -2, 4, 1))
        layers = region.height, region.variance, region.has_color, region.measured, region.color[..., 2]
        assert {layer.shape for layer in layers} == {(30, 40)}
        assert region.bounds == pytest.approx((0, -2, 4, 1))
        assert [len(axis) for axis in region.centers()] == [40, 30]
        graph, tiles = terrain.graph, list(terrain.tiles())
        assert graph.first.key == tiles[0].key
        assert {tile.key for tile in graph.breadth_first(graph.last_updated)} == {tile.key for tile in tiles}
        assert all(len(tile.bounds) == 4 and tile.neighbors for tile in tiles)
