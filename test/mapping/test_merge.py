import sqlite3

import numpy as np
import pyproj
import pytest
from made_maps import make_map
from scenes import rolling

from terrain_recon import TerrainError, open_map
from terrain_recon.map.file_errors import explained
from terrain_recon.map.lock import MapLock


def merged(cli, tmp_path, *maps):
    cli("merge", *maps, "-o", tmp_path / "all.terrain")
    return open_map(tmp_path / "all.terrain")


def test_maps_combine_by_their_variances(cli, tmp_path):
    def ripple(x, y):
        return np.where(np.abs(x - 3) < 0.5, 0.04, 0.0)

    sure = make_map(tmp_path / "a.terrain", lambda x, y: 0 * x, (0, 0, 6, 6), variance=1e-4)
    unsure = make_map(tmp_path / "b.terrain", ripple, (0, 0, 9, 6), variance=3e-4, color=lambda x, y: (9, 8, 7))
    with merged(cli, tmp_path, sure, unsure) as terrain:
        region = terrain.region((3, 3, 8, 3.1))
    assert region.height[0, [0, -1]] == pytest.approx([0.01, 0.0], abs=1e-6)
    assert region.variance[0, [0, -1]] == pytest.approx([0.75e-4, 3e-4])
    assert (region.color == (9, 8, 7)).all()


def test_altitude_offsets_are_taken_out_through_a_chain_of_overlaps(cli, tmp_path):
    def heap(x, y):
        return 1.0 * (np.hypot(x - 25, y - 10) < 2.5)

    first = make_map(tmp_path / "a.terrain", rolling, (0, 0, 30, 20))
    middle = make_map(
        tmp_path / "b.terrain", lambda x, y: rolling(x, y) + 1.5 + heap(x, y), (15, 0, 60, 20), variance=1
    )
    last = make_map(tmp_path / "c.terrain", lambda x, y: rolling(x, y) - 0.7, (50, 0, 80, 20))
    with merged(cli, tmp_path, first, last, middle) as terrain:
        region = terrain.region((0, 0, 80, 20))
    x, y = np.meshgrid(*region.centers())
    assert np.abs(region.height - rolling(x, y) - heap(x, y)).max() < 1e-4  # the later map's heap bends nothing


def test_maps_line_up_across_a_zones_edge(cli, tmp_path):
    to_32 = pyproj.Transformer.from_crs("EPSG:32633", "EPSG:32632", always_xy=True)
    x32, y32 = pyproj.Proj("EPSG:32632")(12.0, 49.0)
    x33, y33 = pyproj.Proj("EPSG:32633")(12.0, 49.0)

    def ground(x, y):
        return 300 + 0.3 * rolling(x - x32, y - y32)

    west = make_map(tmp_path / "w.terrain", ground, (x32 - 20, y32 - 10, x32 + 5, y32 + 10), crs="EPSG:32632")
    bounds, path = (x33 - 5, y33 - 10, x33 + 20, y33 + 10), [(1, x33, y33, 302.0, 0, 0, 0, 1)]
    east = make_map(
        tmp_path / "e.terrain",
        lambda x, y: ground(*to_32.transform(x, y)) + 2,
        bounds,
        crs="EPSG:32633",
        trajectory=path,
    )
    with merged(cli, tmp_path, west, east) as terrain:
        region = terrain.region((x32 - 18, y32 - 8, x32 + 18, y32 + 8))
        assert terrain.crs == "EPSG:32632"
        assert terrain.trajectory()[0, 1:4] == pytest.approx((x32, y32, 300), abs=0.01)
    assert np.abs(region.height - ground(*np.meshgrid(*region.centers()))).max() < 0.01


@pytest.mark.parametrize(
    "other, reason", [({"resolution": 0.2}, "resolution"), ({"crs": "EPSG:32632"}, "georeferenced")]
)
def test_maps_that_cannot_line_up_are_refused(cli, tmp_path, other, reason):
    a = make_map(tmp_path / "a.terrain", rolling, (0, 0, 5, 5))
    b = make_map(tmp_path / "b.terrain", rolling, (0, 0, 5, 5), **other)
    assert reason in cli("merge", a, b, "-o", tmp_path / "all.terrain", ok=False).stderr
    assert sorted(tmp_path.iterdir()) == [a, b]


def test_only_a_command_that_resumes_advises_it(cli, tmp_path):
    path, taken = (make_map(tmp_path / f"{name}.terrain", rolling, (0, 0, 6, 6)) for name in "ab")
    assert cli("merge", path, path, "-o", taken, ok=False).stderr.endswith("pass --overwrite to replace it.\n")
    assert "or --resume to add to it" in cli("replay", tmp_path / "bag", "-o", taken, ok=False).stderr


def test_a_draft_that_fills_the_disk_cannot_be_resumed(tmp_path):
    with (
        pytest.raises(TerrainError, match=r"all\.terrain: the disk is full.* try again"),
        MapLock(tmp_path / "all.terrain").replacing() as draft,
        explained(draft, "write"),
    ):
        raise sqlite3.OperationalError("database or disk is full")
