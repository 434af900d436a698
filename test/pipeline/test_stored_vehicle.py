"""A map remembers its vehicle and its keep-out zones, until the user changes them."""

import json

import numpy as np
import pytest

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.cli.options import resolve_settings, resolve_vehicle
from terrain_recon.config.settings import Settings
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.pipeline.live_map import LiveMap


def write_zone(path, x):
    path.write_text(json.dumps({"type": "Polygon", "coordinates": [[[x, -1], [x + 1, -1], [x + 1, 1], [x, 1]]]}))
    return path


def build(path, settings=None, start=0, **options):
    """Level ground from 4 m before `start` to 6 m past it."""
    with MapBuilder(path, {"height_map.checks": False} | (settings or {}), **options) as builder:
        for step in range(3):
            builder.add_pose(100 + start + step / 10, (start + step, 0, 0))
            builder.add_height_map(100 + start + step / 10, np.full((80, 80), step / 1000))
    return path


def is_blocked(path, x):
    with open_map(path) as terrain:
        return terrain.check(path=[(x, 0), (x + 0.5, 0)])["verdict"] == "blocked"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its zones were named by a relative path, in a folder that is no longer the working one."""
    (tmp_path / "zones").mkdir()
    monkeypatch.chdir(tmp_path / "zones")
    write_zone(tmp_path / "zones" / "zone.geojson", 2)
    build(tmp_path / "site.terrain", {"vehicle.keep_out": "zone.geojson", "vehicle.max_step": 0.11})
    monkeypatch.chdir(tmp_path)
    return tmp_path / "site.terrain"


def test_zones_follow_their_file_and_outlast_it(site, tmp_path):
    assert (is_blocked(site, 2), is_blocked(site, -2)) == (True, False)
    write_zone(zone := tmp_path / "zones" / "zone.geojson", -2)
    assert (is_blocked(site, 2), is_blocked(site, -2)) == (False, True)
    zone.unlink()
    assert is_blocked(build(site, start=3, resume=True), 2)


def test_a_resume_keeps_what_it_is_not_given_even_where_it_is_given_a_default(site):
    with open_map(build(site, {"vehicle.height": 1.2}, start=3, resume=True)) as terrain:
        assert (terrain.settings["vehicle.max_step"], terrain.settings["vehicle.height"]) == (0.11, 1.2)
    assert is_blocked(site, 2)
    with open_map(build(site, {"vehicle.max_step": 0.2, "vehicle.keep_out": ""}, start=6, resume=True)) as terrain:
        assert (terrain.settings["vehicle.max_step"], terrain.settings["vehicle.height"]) == (0.2, 1.2)
    assert not is_blocked(site, 2)


def test_a_loaded_map_brings_its_vehicle(site):
    mapper = LiveMap(Settings(), print, lambda pipeline: None)
    mapper.load("site")
    vehicle = mapper.pipeline.settings.vehicle
    assert (vehicle.max_step, len(vehicle.stored_zones.of_file)) == (0.11, 1)
    mapper.pipeline.close()


def test_a_merge_keeps_the_zones_of_every_map(site, tmp_path):
    plain = build(tmp_path / "plain.terrain", start=-8)
    other = build(tmp_path / "other.terrain", {"vehicle.keep_out": write_zone(tmp_path / "far.geojson", 10)}, start=8)
    warnings = []
    merge_maps([plain, site, other], merged := tmp_path / "all.terrain", warnings.append)
    assert [is_blocked(merged, x) for x in (-8, 2, 6, 10)] == [False, True, False, True]
    assert len(warnings) == 1
    assert "site.terrain was built for another vehicle" in warnings[0]
    assert is_blocked(build(merged, start=12, resume=True), 10)


def test_a_parameter_file_changes_only_the_keys_that_it_has(site, tmp_path):
    (config := tmp_path / "settings.yaml").write_text("laser: {max_range: 30}\nvehicle: {max_slope: 12}\n")
    with open_map(site) as terrain:
        vehicle = resolve_vehicle(terrain, config, ["resolution=0.1"])
    assert (vehicle.max_slope, vehicle.max_step, vehicle.keep_out[-12:]) == (12, 0.11, "zone.geojson")


def test_a_setting_that_would_be_ignored_is_refused(cli, site, tmp_path):
    refusal = cli("export", site, tmp_path / "site.tif", "--set", "crs=EPSG:32632", ok=False).stderr
    assert "crs cannot change a map that is already built" in refusal
    with pytest.raises(TerrainError, match=r"node\.window is a setting of the ROS nodes"):
        resolve_settings(None, ["node.window=50"])
    with pytest.raises(TerrainError, match=r"Cannot read .*absent\.geojson"):
        build(tmp_path / "new.terrain", {"vehicle.keep_out": "absent.geojson"})
