"""Users' layers go wherever built-in ones go."""

import laspy
import numpy as np
import pytest
import rasterio
import trimesh
from browser import CHROMIUM, chromium, visiting
from PIL import Image
from pypcd4 import PointCloud
from scenes import MAST, beams, box, scan

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.mapping.merge import merge_maps

CRATE = box((4.05, 5), (-0.5, 0.5), (0, 1.0))
GRASS, WATER, WOOD = 0, 7, 300
COLORS = {GRASS: (0, 200, 0), WATER: (0, 0, 200), WOOD: (200, 100, 0)}
SETTINGS = {
    "mounts.lidar": [0, 0, MAST, 0, 0, 0],
    "laser.max_range": 15,
    "position.correction": "never",
    "layers.cover.kind": "class",
    "layers.cover.names": ["0=grass", "7=water"],
    "layers.cover.colors": ["grass=#00c800", "water=#0000c8", "300=#c86400"],
    "layers.heat.kind": "value",
}


def make(path, settings, measures=True, start=1.7e9):
    """The north is grass and the south water, and a fifth of the labels are wrong. The heat equals x."""
    random = np.random.default_rng(0)
    with MapBuilder(path, settings) as builder:
        for step in range(8):
            lidar = Transform.from_euler((0.13 * step, 0, MAST))
            points = scan(lidar, beams(elevations=(-0.6, -0.1)), [CRATE])
            x, y, z = lidar.apply(points).T
            cover = np.where(z > 0.01, WOOD, np.where(y > 0, GRASS, WATER))
            cover = np.where(random.random(len(x)) < 0.2, random.integers(10, 30, len(x)), cover)
            builder.add_pose(start + step / 10, (0.13 * step, 0, 0))
            builder.add_points(
                start + step / 10, points, frame="lidar", layers={"cover": cover, "heat": x} if measures else {}
            )
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return make(tmp_path_factory.mktemp("layers") / "site.terrain", SETTINGS)


def truth(x, y, z):
    return np.where(z > 0.01, WOOD, np.where(y > 0, GRASS, WATER))


def test_a_geotiff_has_one_band_and_its_overviews_hold_only_real_ids(cli, site, tmp_path):
    cli("export", site, tmp_path / "cover.tif", "--layer", "cover")
    with rasterio.open(tmp_path / "cover.tif") as raster:
        assert (raster.count, raster.descriptions) == (1, ("cover",))
        assert [value for (value,) in raster.sample([(3.05, 1.05), (3.05, -1.05), (4.08, 0.05)])] == [
            GRASS,
            WATER,
            WOOD,
        ]
        whole = raster.read(1)
    with rasterio.open(tmp_path / "cover.tif", overview_level=0) as raster:
        coarse = raster.read(1)
    assert np.isin(coarse[np.isfinite(coarse)], whole[np.isfinite(whole)]).all()
    assert "cover, heat" in cli("export", site, tmp_path / "x.tif", "--layer", "cove", ok=False).stderr


def test_pictures_have_the_classes_colours_and_a_legend(site, tmp_path):
    area = [(2, -2), (6, -2), (6, 2), (2, 2)]
    with open_map(site) as terrain:
        terrain.export(tmp_path / "plain.png", layer="cover", crop=area)
        terrain.export(tmp_path / "legend.png", layer="cover", legend=True)
        terrain.export(tmp_path / "heat.png", layer="heat", crop=area)
        terrain.export(tmp_path / "heat_legend.png", layer="heat", legend=True)
    plain, legend, heat = (np.asarray(Image.open(tmp_path / f"{name}.png")) for name in ("plain", "legend", "heat"))
    assert [tuple(plain[row, 10, :3]) for row in (10, 30)] == [COLORS[GRASS], COLORS[WATER]]
    for color in COLORS.values():
        assert (legend[-150:] == color).all(axis=-1).sum() >= 14 * 14
    assert heat[5, 35, :3].sum() > heat[5, 10, :3].sum()


@pytest.mark.parametrize("suffix", [".pcd", ".laz"])
def test_a_point_cloud_has_a_field_for_each_layer(site, tmp_path, suffix):
    with open_map(site) as terrain:
        terrain.export(path := tmp_path / f"site{suffix}")
    points = PointCloud.from_path(path).pc_data if suffix == ".pcd" else laspy.read(path)
    x, y, z, cover, heat = (np.asarray(points[name]) for name in ("x", "y", "z", "cover", "heat"))
    assert np.mean(cover == truth(x, y, z)) > 0.98
    assert np.mean(cover[z > 0.2] == WOOD) > 0.98
    assert heat == pytest.approx(x, abs=0.15)


def test_a_mesh_has_the_classes_colours_on_the_ground_and_the_structure(site, tmp_path):
    with open_map(site) as terrain:
        terrain.export(tmp_path / "site.ply", layer="cover")
    mesh = trimesh.load(tmp_path / "site.ply", process=False)
    x, y, z = mesh.vertices.T
    near = np.hypot(x, y) < 8
    for where, color in ((z > 0.4, WOOD), (near & (y > 1), GRASS), (near & (y < -1), WATER)):
        assert np.median(mesh.visual.vertex_colors[where, :3], axis=0) == pytest.approx(COLORS[color], abs=20)


def test_check_names_the_class_which_may_be_chosen_after_the_map_was_built(cli, site):
    check = ("check", site, "--polygon", "-5,-3 -3,-3 -3,-1 -5,-1")
    assert cli(*check).stdout.startswith("free")
    blocked = cli(*check, "--set", "layers.cover.blocked=water").stdout
    assert blocked.startswith("blocked: the class water of the layer cover at ")
    assert "already built" in cli(*check, "--set", "layers.covr.blocked=7", ok=False).stderr


def test_a_merged_map_has_the_layers_of_both_unless_their_kinds_differ(site, tmp_path):
    plain = {key: value for key, value in SETTINGS.items() if not key.startswith("layers")}
    merge_maps([make(tmp_path / "plain.terrain", plain, False, 1.6e9), site], tmp_path / "both.terrain", pytest.fail)
    with open_map(tmp_path / "both.terrain") as terrain:
        assert terrain.settings["layers.cover.names"] == ["0=grass", "7=water"]
        assert terrain.layer_at("cover", [(3, -1, 0), (4.05, 0, 0.5)]).tolist() == [WATER, WOOD]
    with MapBuilder(tmp_path / "other.terrain", {"layers.heat.kind": "class"}) as builder:
        builder.add_pose(1, (0, 0, 0))
        builder.add_height_map(1, np.random.default_rng(0).normal(0, 0.01, (40, 40)))
    with pytest.raises(TerrainError, match="heat holds a class"):
        merge_maps([site, tmp_path / "other.terrain"], tmp_path / "mixed.terrain", pytest.fail)


def test_the_web_page_offers_each_layer_with_its_legend(site, tmp_path):
    pytest.importorskip("playwright")
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with open_map(site) as terrain:
        terrain.export(tmp_path / "site.html", crop=[(2, -3), (7, -3), (7, 3), (2, 3)])
    with chromium() as browser, visiting(browser, tmp_path / "site.html") as visitor:
        visitor.press("Layers", "heat")
        assert "heat" in visitor.text("#layers .legend")
        visitor.press("cover")
        assert all(name in visitor.text("#layers .legend") for name in ("grass", "water", "300"))
        picture = visitor.picture()[..., :3].astype(int)
    for color in COLORS.values():
        assert (np.abs(picture - color).max(axis=-1) < 50).sum() > 2000
