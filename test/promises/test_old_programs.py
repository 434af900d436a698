"""Programs written against release ba8dea3 keep working. Additions are allowed."""

import importlib
import re

import numpy as np
import public_interface
import pytest

from terrain_recon import MapBuilder, open_map

# Defaults that were changed on purpose. The parameters themselves work as they did.
RETUNED = {"parameter mapper mesh.max_bandwidth default 24.0"}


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
    assert sorted(promised - RETUNED - set(listing())) == []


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


def test_the_simulation_example_runs():
    from terrain_recon.config.settings import Settings
    from terrain_recon.pipeline.pipeline import Pipeline
    from terrain_recon.simulation.drive import Drive
    from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario

    legs = (Leg(8, speed=5), Leg(4, speed=-2))
    drive = Drive(Scenario(legs=legs, errors=NavigationErrors(bias=6), faults=0.05, size=80, sight=4))
    pipeline = Pipeline(Settings(), drive.inputs)
    for message in drive:
        pipeline.feed(message)
    pipeline.close()
    assert pipeline.report()["heading_bias_deg"] == pytest.approx(6, abs=0.3)
    assert len(drive.faults) == 6
    assert np.isfinite(drive.world.height(0.0, 0.0))
