import json

import numpy as np
import pytest
import rasterio
from made_maps import make_map
from PIL import Image
from two_visits import hills, map_two_visits

from terrain_recon import TerrainError, open_map
from terrain_recon.cli.diff import diff

BOUNDS = (-22, -19, 22, 19)


def level(x, y):
    return 0 * x


def nothing(x, y):
    return 0 * x


def thin_layer(x, y):
    return 0.05 * ((abs(x - 5) < 12) & (abs(y) < 9))


def gentle_heap(x, y):
    return 0.5 * np.cos(np.minimum(np.hypot(x + 4, y - 2) / 9, 1) * np.pi / 2) ** 2


def pit_beside_its_spoil(x, y):
    return (abs(y) < 2) * (0.4 * (abs(x - 2) < 2) - 0.9 * (abs(x + 2) < 2))


def visits(folder, ground, change, noise=0.01, resolution=0.1):
    """The second is shifted, turned, tilted and bent."""
    random = np.random.default_rng(1)

    def later(x, y):
        x, y = x + 0.4 - 0.01 * y, y - 0.3 + 0.01 * x + 2e-4 * x**2
        return ground(x, y) + change(x, y) + 1.5 + 0.003 * y + 0.03 * np.sin(x / 15) + random.normal(0, noise, x.shape)

    before = make_map(folder / "a.terrain", lambda x, y: ground(x, y) + random.normal(0, noise, x.shape), BOUNDS)
    return before, make_map(folder / "b.terrain", later, BOUNDS, resolution)


@pytest.mark.parametrize(
    ("ground", "change", "options"),
    [
        (hills, nothing, {"noise": 0.04}),
        (hills, thin_layer, {}),
        (level, thin_layer, {}),
        (level, gentle_heap, {}),
        (hills, pit_beside_its_spoil, {"resolution": 0.08}),
    ],
)
def test_volumes_are_right_despite_noise_and_misalignment(tmp_path, ground, change, options):
    before, after = visits(tmp_path, ground, change, **options)
    truth = change(*np.mgrid[-20:20:0.05, -20:20:0.05] + 0.025) * 0.05**2
    with open_map(before) as terrain:
        found = terrain.diff(after)
    assert found["cut_m3"] == pytest.approx(-truth[truth < 0].sum(), rel=0.03, abs=0.05)
    assert found["fill_m3"] == pytest.approx(truth[truth > 0].sum(), rel=0.03, abs=0.05)


def test_two_drives_with_drifting_odometry_measure_a_pit_and_gravel(tmp_path):
    before, after, cut, fill, _ = map_two_visits(tmp_path, 8, rate=4)
    with open_map(before) as terrain:
        found = terrain.diff(after)
    assert (found["cut_m3"], found["fill_m3"]) == pytest.approx((cut, fill), rel=0.03)
    assert found["horizontal_shift_m"] > 0.2


def test_the_command_writes_after_less_before_and_counts_what_was_not_seen(tmp_path, capsys):
    def later(x, y):
        return np.where((abs(x + 6) < 1) & (abs(y) < 2), np.nan, pit_beside_its_spoil(x, y))

    before = make_map(tmp_path / "a.terrain", level, (-10, -10, 10, 10), crs="EPSG:32632")
    after = make_map(tmp_path / "b.terrain", later, (-10, -10, 15, 10), crs="EPSG:32632")
    diff(before, after, output=tmp_path / "c.tif", plot=tmp_path / "c.png", as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["cut_m3"], found["fill_m3"]) == pytest.approx((14.4, 6.4), rel=0.01)
    assert found["unseen_m2"] == pytest.approx(5 * 20 + 2 * 4, abs=1)
    with rasterio.open(tmp_path / "c.tif") as raster:
        values = np.ravel(list(raster.sample([(-2, 0), (2, 0), (8, 8), (-6, 0), (12, 0)])))
        assert values == pytest.approx([-0.9, 0.4, 0, np.nan, np.nan], abs=1e-3, nan_ok=True)
        assert raster.crs.to_epsg() == 32632
    red, _, blue = np.asarray(Image.open(tmp_path / "c.png"))[:-160].astype(int).T
    assert np.nonzero(red > blue + 50)[0].mean() < np.nonzero(blue > red + 50)[0].mean()
    with open_map(before) as terrain:
        within = terrain.diff(after, crop=[(0, -1), (4, -1), (4, 1), (0, 1)])
    assert (within["cut_m3"], within["fill_m3"], within["unseen_m2"]) == pytest.approx((0, 3.2, 0), abs=0.02)


def test_without_alignment_a_rise_of_all_the_ground_is_fill(tmp_path):
    before = make_map(tmp_path / "a.terrain", level, (0, 0, 10, 10))
    after = make_map(tmp_path / "b.terrain", lambda x, y: 0.1, (0, 0, 10, 10))
    with open_map(before) as terrain:
        assert terrain.diff(after, align=False)["fill_m3"] == pytest.approx(10, rel=0.01)
        assert terrain.diff(after)["vertical_shift_m"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("bounds", "crs", "words"), [((50, 0, 55, 5), None, "share no ground"), ((0, 0, 5, 5), "EPSG:32632", "one frame")]
)
def test_maps_that_cannot_be_compared_are_refused(tmp_path, bounds, crs, words):
    before = make_map(tmp_path / "a.terrain", level, (0, 0, 5, 5))
    with pytest.raises(TerrainError, match=words):
        diff(before, make_map(tmp_path / "b.terrain", level, bounds, crs=crs))
