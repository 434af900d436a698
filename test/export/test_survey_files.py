"""Point clouds, contours and rasters, each read back by something that did not write it."""

import json
import shutil
import struct
import subprocess

import laspy
import numpy as np
import pypcd4
import pyproj
import pytest
import rasterio
import shapely
import yaml
from made_maps import make_map, make_submaps, store_submaps
from made_site import CRS, EAST, HEAP, HOLE, NORTH, PAINT, ROOF, ROOF_HEIGHT, ground, make_site
from PIL import Image

from terrain_recon import TerrainError, open_map
from terrain_recon.export.rasters import cog

CORNER = np.array([EAST, NORTH])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with open_map(make_site(tmp_path_factory.mktemp("site") / "site.terrain")) as terrain:
        yield terrain


def sampled(path, *places):
    with rasterio.open(path) as raster:
        return np.ma.concatenate(list(raster.sample(places + CORNER + 0.05, masked=True)))


def test_the_three_point_files_hold_the_same_classified_points(site, tmp_path):
    for suffix in ("las", "LAZ", "pcd"):
        site.export(tmp_path / f"p.{suffix}")
    data = (tmp_path / "p.las").read_bytes()  # by the offsets in the LAS 1.4 specification
    (start,), (count,), frame = (
        struct.unpack_from(kind, data, at) for kind, at in (("<I", 96), ("<Q", 247), ("<6d", 131))
    )
    fields = {"names": ["xyz", "label", "rgb"], "formats": ["3<i4", "u1", "3<u2"], "offsets": [0, 16, 30]}
    records = np.frombuffer(data, np.dtype(fields), count, start)
    points, is_ground = records["xyz"] * frame[:3] + frame[3:], records["label"] == 2
    x, y = (points[is_ground, :2] - CORNER).T
    assert is_ground.sum() == site.region(layer="ground").measured.sum() > 59_000
    np.testing.assert_allclose(points[is_ground, 2], ground(x, y), atol=2e-3)
    assert (records["rgb"][is_ground] >> 8 == PAINT).all()
    assert points[records["label"] == 1, 2].max() == pytest.approx(ground(*ROOF) + ROOF_HEIGHT, abs=0.02)

    compressed, pcd = laspy.read(tmp_path / "p.LAZ"), pypcd4.PointCloud.from_path(tmp_path / "p.pcd")
    assert compressed.header.are_points_compressed
    assert compressed.header.parse_crs().to_epsg() == 32632
    for others, labels in (
        (compressed.xyz, compressed.classification),
        (pcd.numpy(("x", "y", "z")), pcd.pc_data["label"]),
    ):
        np.testing.assert_allclose(others, points, rtol=0, atol=1e-6)
        np.testing.assert_array_equal(labels, records["label"])
    assert pcd.decode_rgb(pcd.pc_data["rgb"])[is_ground][0].tolist() == list(PAINT)


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
@pytest.mark.parametrize("suffix", ["laz", "pcd"])
def test_pdal_reads_a_cropped_cloud(site, tmp_path, suffix):
    site.export(path := tmp_path / f"p.{suffix}", crop=shapely.box(EAST + 1, NORTH + 1, EAST + 3, NORTH + 2))
    facts = json.loads(subprocess.run(["pdal", "info", path], capture_output=True, check=True).stdout)
    east = facts["stats"]["statistic"][0]
    assert (east["count"], east["minimum"]) == (200, pytest.approx(EAST + 1.05, abs=1e-3))


def test_contours_are_whole_lines_in_degrees_on_their_level_of_the_ground(site, tmp_path):
    site.export(tmp_path / "c.geojson", interval=0.25)
    features = json.loads((tmp_path / "c.geojson").read_text())["features"]
    to_site = pyproj.Transformer.from_crs("EPSG:4326", CRS, always_xy=True)
    lines = {}
    for feature in features:
        points = np.column_stack(to_site.transform(*np.array(feature["geometry"]["coordinates"]).T)) - CORNER
        level = feature["properties"]["elevation"]
        np.testing.assert_allclose(ground(*points.T), level, atol=0.035)
        lines.setdefault(level, []).append(shapely.LineString(points))
    assert [line.length for line in lines[100.75] if not line.is_closed] == pytest.approx([20], abs=0.3)
    assert [line.is_closed for line in lines[101.5]] == [True]
    assert shapely.Polygon(lines[101.5][0]).contains(shapely.Point(HEAP))


def test_contours_of_a_local_map_cross_blocks_unbroken_and_are_not_taken_for_degrees(tmp_path):
    with open_map(make_map(tmp_path / "m.terrain", lambda x, y: 0.3 * y + 0.2, (-30, 0, 30, 2))) as terrain:
        terrain.export(tmp_path / "c.geojson")
    collection = json.loads((tmp_path / "c.geojson").read_text())
    assert [shapely.geometry.shape(f["geometry"]).length for f in collection["features"]] == pytest.approx(
        [60], abs=0.15
    )
    assert pyproj.CRS(collection["crs"]["properties"]["name"]).is_engineering


@pytest.mark.parametrize("most_classic_bytes", [2**31, 0])
def test_a_geotiff_is_cloud_optimised(site, tmp_path, monkeypatch, most_classic_bytes):
    monkeypatch.setattr(cog, "_MOST_CLASSIC_BYTES", most_classic_bytes)
    for layer in ("ground", "photo"):
        site.export(path := tmp_path / f"{layer}.tif", layer=layer)
        with rasterio.open(path) as raster, rasterio.open(path, overview_level=0) as half:
            assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert ("ellipsoid" in raster.tags().get("HEIGHT_REFERENCE", "")) == (layer == "ground")
            full, small = raster.read(1, masked=True), half.read(1, masked=True)
            starts = [int(each.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1)) for each in (half, raster)]
            assert int(half.get_tag_item("IFD_OFFSET", "TIFF", 1)) < starts[0] < starts[1]
        means = full.reshape(len(small), 2, -1, 2).mean(axis=(1, 3))
        np.testing.assert_allclose(small.filled(0), means.filled(0), atol=1e-4)


def test_ground_height_and_surface_differ_under_a_roof_and_at_a_wall(site, tmp_path):
    top, found = ground(*ROOF) + ROOF_HEIGHT, {}
    for layer in ("ground", "height", "surface"):
        site.export(tmp_path / "l.tif", layer=layer)
        found[layer] = (sampled(tmp_path / "l.tif", ROOF, (22, 4)) > top - 0.1).tolist()
    assert found == {"ground": [False, False], "height": [False, True], "surface": [True, True]}


def test_an_altitude_chooses_among_levels(tmp_path):
    roads = np.mgrid[0.05:5:0.1, 0.05:5:0.1, 0:7:6].reshape(3, -1).T
    (patch,) = make_submaps(lambda x, y: 0.0, (0, 0, 5, 5), structure=roads)
    patch.height_cells = None
    patch.voxels["ground_share"] = 255  # a laser saw both as ground
    with open_map(store_submaps(tmp_path / "m.terrain", [patch])) as terrain:
        for altitude, wanted in ((None, 0), (6.5, 6)):
            terrain.export(tmp_path / "h.tif", altitude=altitude)
            with rasterio.open(tmp_path / "h.tif") as raster:
                assert raster.read(masked=True).mean() == pytest.approx(wanted, abs=0.01)


def test_a_photo_masks_what_no_camera_saw(tmp_path):
    with open_map(make_map(tmp_path / "m.terrain", lambda x, y: 0.0, (0, 0, 3, 3))) as terrain:
        assert (terrain.layer("color")[..., 3].any(), terrain.layer("photo").any()) == (True, False)
        with pytest.raises(TerrainError, match="only what was seen"):
            terrain.export(tmp_path / "p.tif", layer="photo", fill_size=2)


def test_holes_are_closed_up_to_the_size_given_and_the_outline_stays(site, tmp_path):
    site.export(tmp_path / "small.tif", fill_size=2)
    site.export(tmp_path / "large.tif", fill_size=3.5)
    assert sampled(tmp_path / "small.tif", HOLE).mask.all()
    assert sampled(tmp_path / "large.tif", HOLE)[0] == pytest.approx(ground(HOLE[0] + 0.05, HOLE[1]), abs=1e-3)
    with rasterio.open(tmp_path / "large.tif") as raster:
        assert raster.read(masked=True).count() == 300 * 200


def test_a_legend_has_a_scale_bar_of_a_round_and_true_length(site, tmp_path):
    site.export(tmp_path / "p.png", layer="slope", legend=True, crop=shapely.box(EAST, NORTH, EAST + 30, NORTH + 20))
    pixels = np.asarray(Image.open(tmp_path / "p.png")).astype(int)
    pixels_a_metre = (pixels[30] < 255).any(axis=1).sum() / 30
    strip = pixels[-116:]
    assert (strip[42, 500:850].max(axis=1) < 60).sum() / pixels_a_metre == pytest.approx(5, abs=0.05)
    (red, green, _), (last_red, last_green, _) = strip[42, [26, 423]]
    assert (green > red, last_red > last_green) == (True, True)


def test_a_graded_nav2_map_holds_costs(site, tmp_path):
    site.export(tmp_path / "n.yaml", graded=True)
    described, costs = yaml.safe_load((tmp_path / "n.yaml").read_text()), np.asarray(Image.open(tmp_path / "n.pgm"))
    columns, rows = ((np.array([(15, 17), (22, 4), HOLE]) + CORNER + 0.05 - described["origin"][:2]) * 10).astype(int).T
    assert described["mode"] == "raw"
    assert costs[::-1][rows, columns].tolist() == [int(99 * np.degrees(0.05) / 30), 100, 255]


def test_the_trajectory_is_written_as_tum(site, tmp_path):
    site.export(tmp_path / "t.tum")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "t.tum"), site.trajectory(), rtol=0, atol=1e-6)
    assert (tmp_path / "t.tum").read_text().startswith("1700000002.050000000 457002.000000 ")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.laz", {"layer": "height"}, "--layer is for"),
        ("a.tif", {"legend": True}, r"\.png"),
        ("a.tif", {"layer": "Hight"}, "choose one of ground"),
        ("a.tif", {"fill_size": float("nan")}, "between 0 and 50"),
        ("a.geojson", {"interval": 0}, "between 0.01"),
        ("a.html", {"split": 10}, "--crop"),
        ("a.tif", {"colour": 1}, "no option colour"),
    ],
)
def test_options_that_do_not_fit_are_refused(site, tmp_path, name, options, words):
    with pytest.raises(TerrainError, match=words):
        site.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
