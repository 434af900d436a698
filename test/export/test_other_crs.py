"""Rasters, points and contours in a CRS that the user names."""

import json

import laspy
import numpy as np
import pypcd4
import pyproj
import pytest
import rasterio
from made_maps import make_map
from made_site import CRS, EAST, HOLE, NORTH, PAINT, ground, make_site

from terrain_recon import TerrainError, open_map

IN_FEET = "+proj=tmerc +lon_0=8 +lat_0=49 +datum=WGS84 +units=us-ft"
# Gauss-Krüger has the northing first and another datum, and LAEA Europe is turned against UTM.
OTHERS = ["EPSG:31467", "epsg:3035", "EPSG:4326", IN_FEET]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with open_map(make_site(tmp_path_factory.mktemp("site") / "site.terrain")) as terrain:
        yield terrain


def on_the_site(crs, x, y):
    east, north = pyproj.Transformer.from_crs(crs, CRS, always_xy=True).transform(x, y)
    return np.asarray(east) - EAST, np.asarray(north) - NORTH


@pytest.mark.parametrize("crs", OTHERS)
def test_each_file_has_the_ground_in_its_place(site, tmp_path, crs):
    site.export(tmp_path / "g.tif", layer="ground", crs=crs)
    with rasterio.open(tmp_path / "g.tif") as raster:
        assert pyproj.CRS(raster.crs).equals(crs, ignore_axis_order=True)
        heights = raster.read(1)
        rows, columns = np.nonzero(np.isfinite(heights))
        x, y = on_the_site(crs, *rasterio.transform.xy(raster.transform, rows, columns))
    assert (x.min(), x.max(), y.min(), y.max()) == pytest.approx((0, 30, 0, 20), abs=0.1)
    assert np.percentile(np.abs(heights[rows, columns] - ground(x, y)), 99) < 0.005
    assert np.hypot(x - HOLE[0], y - HOLE[1]).min() > 0.5

    site.export(tmp_path / "p.las", ground_only=True, crs=crs)
    cloud = laspy.read(tmp_path / "p.las")
    metres = cloud.z * (1200 / 3937 if crs == IN_FEET else 1)
    np.testing.assert_allclose(metres, ground(*on_the_site(cloud.header.parse_crs(), cloud.x, cloud.y)), atol=0.004)
    site.export(tmp_path / "p.pcd", ground_only=True, crs=crs)
    x, y, z = pypcd4.PointCloud.from_path(tmp_path / "p.pcd").numpy(("x", "y", "z")).T
    np.testing.assert_allclose(z, ground(*on_the_site(crs, x, y)), atol=0.004)

    site.export(tmp_path / "c.geojson", crs=crs)
    contours = json.loads((tmp_path / "c.geojson").read_text())
    assert len(contours["features"]) > 2
    for line in contours["features"]:
        places = on_the_site(contours["crs"]["properties"]["name"], *np.transpose(line["geometry"]["coordinates"]))
        assert np.median(ground(*places)) == pytest.approx(line["properties"]["elevation"], abs=0.02)


def test_a_cropped_picture_keeps_its_colours_and_the_user_learns_how_exact_the_datum_is(site, tmp_path):
    triangle = np.array([(1, 1), (11, 1), (1, 11)]) + np.array([EAST, NORTH])
    assert "known to" in site.export(tmp_path / "o.tif", layer="photo", crs="EPSG:31467", crop=triangle)
    with rasterio.open(tmp_path / "o.tif") as raster:
        colors = raster.read()[:, raster.dataset_mask() > 0].T
    assert len(colors) == pytest.approx(5000, rel=0.02)
    assert (colors == PAINT).all()


@pytest.mark.parametrize(
    ("name", "crs", "words"),
    [
        ("a.tif", "UTM please", "names no CRS"),
        ("a.tif", "EPSG:25832+7837", "not a horizontal CRS"),
        ("a.laz", "EPSG:2263", "another part of the earth"),
        ("a.glb", "EPSG:25832", "--crs is for files"),
    ],
)
def test_a_crs_that_cannot_be_right_is_refused(site, tmp_path, name, crs, words):
    with pytest.raises(TerrainError, match=words):
        site.export(tmp_path / name, crs=crs)
    assert not list(tmp_path.iterdir())


def test_a_local_map_has_no_other_crs(tmp_path):
    path = make_map(tmp_path / "m.terrain", lambda x, y: 0.0, (0, 0, 2, 2))
    with open_map(path) as terrain, pytest.raises(TerrainError, match="not tied to the earth"):
        terrain.export(tmp_path / "a.tif", crs="EPSG:25832")
