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
    assert abs(found["fill_m3"] - truth[truth > 0].sum()) <= found["fill_uncertainty_m3"] <= 0.3 * found["fill_m3"]


def compare(folder, earlier, later):
    random = np.random.default_rng(2)
    paths = [
        make_map(folder / f"{name}.terrain", lambda x, y, z=z: z(x, y) + random.normal(0, 0.01, x.shape), BOUNDS)
        for name, z in (("a", earlier), ("b", later))
    ]
    with open_map(paths[0]) as terrain:
        return terrain.diff(paths[1])


def cone(x, y):
    return np.maximum(2 - np.hypot(x, y) / 2, 0)


@pytest.mark.parametrize("edge", [6.6, 15.4])
def test_gravel_on_most_of_a_site_is_not_aligned_away(tmp_path, edge):
    found = compare(tmp_path, hills, lambda x, y: hills(x, y) + 0.15 * (x < edge))
    assert (found["cut_m3"], found["fill_m3"]) == pytest.approx((0, 0.15 * (22 + edge) * 38), abs=1)
    assert "were not aligned" in found["warnings"][0]


def test_gravel_on_most_of_a_misaligned_site_gives_a_warning(tmp_path):
    found = compare(tmp_path, hills, lambda x, y: hills(x + 0.5, y) + 0.3 + 0.15 * (x < 4))
    assert "not certain which part is unchanged" in " ".join(found["warnings"])


@pytest.mark.parametrize(("depth", "radius"), [(0.1, 20), (0.08, 12)])
def test_a_broad_settlement_that_looks_like_drift_gives_a_warning(tmp_path, depth, radius):
    def sunk(x, y):
        return depth * np.cos(np.minimum(np.hypot(x, y) / radius, 1) * np.pi / 2) ** 2

    found = compare(tmp_path, hills, lambda x, y: hills(x + 0.5, y) - sunk(x + 0.5, y))
    assert "gentl" in " ".join(found["warnings"])


def test_visits_that_start_metres_apart_are_aligned(tmp_path):
    found = compare(tmp_path, hills, lambda x, y: hills(x + 2.4 + 0.08 * y, y - 1.8 - 0.08 * x))
    assert (found["cut_m3"], found["fill_m3"], found["warnings"]) == (0, 0, [])
    assert found["horizontal_shift_m"] == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("metres", [0.6, 9])
def test_the_only_heap_is_not_moved_back_in_silence(tmp_path, metres):
    found = compare(tmp_path, cone, lambda x, y: cone(x - metres, y))
    assert "one feature" in " ".join(found["warnings"])
    if metres > 8:
        assert (found["cut_m3"], found["fill_m3"]) == pytest.approx([np.pi * 4**2 * 2 / 3] * 2, rel=0.02)


def test_the_unseen_floor_of_a_pit_is_within_the_uncertainty(tmp_path):
    found = compare(tmp_path, level, lambda x, y: np.where(np.hypot(x, y) < 2, np.nan, -0.5 * (np.hypot(x, y) < 4)))
    missed = np.pi * 4**2 * 0.5 - found["cut_m3"]
    assert 5 < missed < found["cut_uncertainty_m3"] < 1.3 * missed
    assert "missed ground" in found["warnings"][0]


def test_two_drives_with_drifting_odometry_measure_a_pit_and_gravel(tmp_path):
    before, after, cut, fill, _ = map_two_visits(tmp_path, 8, rate=4)
    with open_map(before) as terrain:
        found = terrain.diff(after)
    assert (found["cut_m3"], found["fill_m3"]) == pytest.approx((cut, fill), rel=0.03)
    assert found["horizontal_shift_m"] > 0.2
    assert abs(found["cut_m3"] - cut) < found["cut_uncertainty_m3"] < 0.1 * cut
    assert all("Drift does that" in text for text in found["warnings"])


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
        aligned = terrain.diff(after)
    assert aligned["vertical_shift_m"] == pytest.approx(0.1)
    assert "--no-align" in aligned["warnings"][0]


@pytest.mark.parametrize(
    ("bounds", "crs", "words"), [((50, 0, 55, 5), None, "share no ground"), ((0, 0, 5, 5), "EPSG:32632", "one frame")]
)
def test_maps_that_cannot_be_compared_are_refused(tmp_path, bounds, crs, words):
    before = make_map(tmp_path / "a.terrain", level, (0, 0, 5, 5))
    with pytest.raises(TerrainError, match=words):
        diff(before, make_map(tmp_path / "b.terrain", level, bounds, crs=crs))
