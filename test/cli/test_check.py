import json

import numpy as np
import pytest
from made_maps import make_map
from memory_cap import capped

from terrain_recon.cli.check import check
from terrain_recon.errors import InputError


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    def rock(x, y):
        return 0.4 * (np.maximum(abs(x - 5), abs(y)) < 0.5)

    return make_map(tmp_path_factory.mktemp("двор 1") / "yard.terrain", rock, (-10, -10, 10, 10))


@pytest.fixture
def verdict(yard, capsys):
    def ask(**options):
        check(yard, as_json=True, **options)
        return json.loads(capsys.readouterr().out)["verdict"]

    return ask


def test_a_blocked_area_says_where_and_is_no_failure(cli, yard):
    result = json.loads(cli("check", yard, "--polygon", "-8,-1 8,-1 8,1 -8,1", "--json").stdout)
    (rock,) = result["obstacles"]
    assert (result["verdict"], rock["cause"], rock["cells"]) == ("blocked", "step", 100)
    assert (rock["x"], rock["y"], rock["z"]) == pytest.approx((5, 0, 0.4), abs=0.5)


def test_a_polygon_of_100_000_corners_is_checked_in_little_memory(cli, yard, tmp_path):
    corners = 8 * np.exp(2j * np.pi * np.arange(100_000) / 100_000)
    np.savetxt(file := tmp_path / "ring.csv", np.c_[corners.real, corners.imag], delimiter=",")
    assert cli("check", yard, "--polygon", file, "--margin", 0.5, **capped(1000)).stdout.startswith("blocked")


def test_a_margin_is_added_only_when_asked(verdict):
    beside = "3,-1 4.2,-1 4.2,1 3,1"
    assert [verdict(polygon=beside, margin=margin) for margin in (0, 0.25, 0.35)] == ["free", "free", "blocked"]


def test_a_footprint_is_swept_between_the_points_of_a_path(verdict):
    assert [verdict(path=f"0,{y} 9,{y}") for y in (0, 0.8, 0.9, 30)] == ["blocked", "blocked", "free", "unknown"]
    assert verdict(path="0,0.9 9,0.9", polygon="0,-0.5 0.3,0 0,0.5") == "blocked"
    assert verdict(path="0,0.9 9,0.9", assignments=["vehicle.footprint=[-1,1,-0.5,0.5]"]) == "blocked"
    assert verdict(path="0,0 9,0", assignments=["vehicle.max_step=0.5"]) == "free"


def test_keep_out_zones_come_from_the_flag_or_the_setting(verdict, tmp_path):
    zones = tmp_path / "fence.geojson"
    zones.write_text(json.dumps({"type": "LineString", "coordinates": [[-3, -5], [-3, 5]]}))
    assert verdict(path="0,0 -6,0") == verdict(path="0,7 -6,7", keep_out=[zones]) == "free"
    assert verdict(path="0,0 -6,0", keep_out=[zones]) == "blocked"
    assert verdict(path="0,0 -6,0", assignments=[f"vehicle.keep_out={zones}"]) == "blocked"


def test_a_tilde_is_the_home_folder_and_one_that_names_no_user_is_part_of_the_name(verdict, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "fence.geojson").write_text(json.dumps({"type": "LineString", "coordinates": [[-3, -5], [-3, 5]]}))
    assert verdict(path="0,0 -6,0", assignments=["vehicle.keep_out=~/fence.geojson"]) == "blocked"
    with pytest.raises(InputError, match=r"Cannot read .*/~fence"):
        verdict(path="0,0 -6,0", assignments=["vehicle.keep_out=~fence.geojson"])


def test_a_self_crossing_polygon_and_no_question_are_refused(cli, yard):
    assert "crosses itself" in cli("check", yard, "--polygon", "0,0 2,2 2,0 0,2", ok=False).stderr
    with pytest.raises(InputError, match="--polygon"):
        check(yard)
