import contextlib
import json
import resource
import sqlite3
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import yaml
from made_maps import make_map, make_submaps, store_submaps
from memory_cap import capped

from terrain_recon.cli.export import export
from terrain_recon.errors import InputError
from terrain_recon.map.terrain_map import open_map

EAST, NORTH = 499_990, 5_499_990


def height(x, y):
    """A gentle plane with a rock, a scan-line gap and a hole."""
    x, y = x - EAST, y - NORTH
    unseen = (abs(y - 5.05) < 0.12) | (np.hypot(x - 20, y - 20) < 2)
    return np.where(unseen, np.nan, 100 + 0.1 * x - 0.05 * y + 0.4 * (np.hypot(x - 10, y - 25) < 0.5))


def color(x, y):
    return np.where((y > NORTH + 15)[..., None], (255, 0, 0), (10, 20, 200))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    path = tmp_path_factory.mktemp("карта 1") / "地图.terrain"
    return make_map(path, height, (EAST, NORTH, EAST + 30, NORTH + 30), color=color, crs="EPSG:32632")


def read_raster(path):
    """Its bands, and the x and y of its pixels."""
    with rasterio.open(path) as raster:
        x, y = np.meshgrid(np.arange(raster.width) + 0.5, np.arange(raster.height) + 0.5)
        west, _, _, north = raster.bounds
        return raster.read(masked=True), west + x * raster.res[0], north - y * raster.res[1]


def measured(site, x, y):
    with open_map(site) as terrain:
        return terrain.heights_at(np.stack([x, y], axis=-1))


def test_a_height_geotiff_holds_exactly_the_measured_cells_in_their_place(cli, site, tmp_path):
    cli("export", site, path := tmp_path / "новая папка" / "h 1.TIF")
    with rasterio.open(path) as raster:
        assert (raster.crs.to_epsg(), raster.dtypes, raster.res) == (32632, ("float32",), (0.1, 0.1))
        assert np.isnan(raster.nodata)
        assert raster.transform.e < 0
    heights, x, y = read_raster(path)
    np.testing.assert_array_equal(heights[0].filled(np.nan), measured(site, x, y))
    assert heights.count() == 300 * 300 - 3 * 300 - 1264
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_filling_closes_scan_line_gaps_but_not_holes(site, tmp_path):
    export(site, tmp_path / "h.tif", fill=True)
    heights, x, y = read_raster(tmp_path / "h.tif")
    gap = (abs(y - NORTH - 5.05) < 0.12) & (abs(x - EAST - 15) < 14)
    np.testing.assert_allclose(
        heights[0].filled(np.nan)[gap], (100 + 0.1 * (x - EAST) - 0.05 * (y - NORTH))[gap], atol=1e-3
    )
    assert heights[0].mask[np.hypot(x - EAST - 20, y - NORTH - 20) < 1].all()


def test_a_colour_geotiff_keeps_pure_colours_and_masks_the_unknown(site, tmp_path):
    export(site, tmp_path / "c.tif", "color")
    colors, x, y = read_raster(tmp_path / "c.tif")
    known = ~np.isnan(measured(site, x, y))
    assert colors.dtype == np.uint8
    np.testing.assert_array_equal(~colors.mask, [known] * 3)
    np.testing.assert_array_equal(colors.data[:, known].T, color(x, y)[known])


@pytest.mark.parametrize(
    ("layer", "on_the_plane", "at_the_rock"),
    [
        ("slope", 6.38, 6.38),
        ("step", 0, 0.4),
        ("roughness", 0, 0),
        ("traversability", 0.787, 0),
        ("variance", 1e-4, 1e-4),
    ],
)
def test_each_layer_exports_its_values(site, tmp_path, layer, on_the_plane, at_the_rock):
    export(site, tmp_path / "l.tif", layer)
    with rasterio.open(tmp_path / "l.tif") as raster:
        values = np.ravel(list(raster.sample([(EAST + 15, NORTH + 12), (EAST + 10.35, NORTH + 25.05)])))
    assert values == pytest.approx([on_the_plane, at_the_rock], abs=0.01)


def test_a_concave_crop_keeps_the_cells_whose_centres_it_holds(site, tmp_path):
    corners = np.array([(2, 8), (12, 8), (12, 10), (4, 10), (4, 14), (2, 14)]) + np.array([EAST, NORTH])
    export(site, tmp_path / "h.tif", crop=" ".join(f"{x},{y}" for x, y in corners))
    heights, x, y = read_raster(tmp_path / "h.tif")
    assert heights.shape == (1, 60, 100)
    np.testing.assert_array_equal(~heights[0].mask, (x < EAST + 4) | (y < NORTH + 10))
    with pytest.raises(InputError, match="holds no terrain"):
        export(site, tmp_path / "h.tif", crop="0,0 1,0 1,1")


def test_pieces_hold_every_cell_once(site, tmp_path):
    export(site, tmp_path / "h.tif", split=20)
    pieces = [read_raster(path) for path in tmp_path.iterdir()]
    assert (len(pieces), sum(heights.count() for heights, _, _ in pieces)) == (4, 300 * 300 - 3 * 300 - 1264)
    for heights, x, y in pieces:
        np.testing.assert_array_equal(heights[0].filled(np.nan), measured(site, x, y))


def pixel(path, west, north, x, y):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)[
        int((north - NORTH - y) * 10), int((x + EAST - west) * 10)
    ]


def test_a_nav2_map_reads_as_free_occupied_and_unknown_by_its_own_thresholds(site, tmp_path):
    fence = {"type": "LineString", "coordinates": [[EAST + 25.02, NORTH], [EAST + 25.02, NORTH + 30]]}
    (zones := tmp_path / "fence.geojson").write_text(json.dumps(fence))
    export(site, tmp_path / "участок: 1.yaml", assignments=[f"vehicle.keep_out={zones}"])
    described = yaml.safe_load((tmp_path / "участок: 1.yaml").read_text("utf-8"))
    image = tmp_path / described["image"]
    west, south, _ = described["origin"]
    north = south + len(cv2.imdecode(np.fromfile(image, np.uint8), 0)) * described["resolution"]
    ground, gap, rock, hole = (
        1 - pixel(image, west, north, *at) / 255 for at in ((3, 28), (9, 5.05), (10, 25), (20, 20))
    )
    assert ground == gap < described["free_thresh"] < hole < described["occupied_thresh"] < rock
    assert pixel(image, west, north, 25.05, 9) == 0


def test_a_height_png_gives_the_heights_back_through_its_scale(site, tmp_path):
    export(site, tmp_path / "h.png", "height")
    scale = json.loads((tmp_path / "h.png.json").read_text())
    values = cv2.imread(str(tmp_path / "h.png"), cv2.IMREAD_UNCHANGED)
    x, y = np.meshgrid(np.arange(values.shape[1]) + 0.5, np.arange(values.shape[0]) + 0.5)
    wanted = measured(site, scale["bounds"][0] + x * scale["resolution"], scale["bounds"][3] - y * scale["resolution"])
    known = ~np.isnan(wanted)
    assert (values.dtype, values[known].min(), values.max(), values[0, 0]) == (np.uint16, 1, 65535, scale["no_data"])
    np.testing.assert_allclose(scale["offset"] + values[known] * scale["scale"], wanted[known], atol=1e-4)


def test_a_picture_is_north_up_with_gaps_filled_and_holes_clear(site, tmp_path):
    export(site, tmp_path / "p.png")
    with open_map(site) as terrain:
        west, _, _, north = terrain.bounds
    top, gap, hole = (pixel(tmp_path / "p.png", west, north, *at) for at in ((3, 28), (9, 5.05), (20, 20)))
    assert top.tolist() == [0, 0, 255, 255]
    assert (gap[0] > 190, gap[3], hole[3]) == (True, 255, 0)


def test_a_full_disk_is_reported_and_leaves_the_old_export(cli, site, tmp_path):
    (path := tmp_path / "h.tif").write_text("old")
    result = cli(
        "export", site, path, ok=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    )
    assert "free disk space" in result.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("h.tif", "old")]


def test_a_damaged_tile_is_reported_and_the_rest_exported(cli, tmp_path):
    path = make_map(tmp_path / "m.terrain", lambda x, y: x, (0, 0, 12.8, 12.8))
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE patches SET data = x'00' WHERE x = 1 AND y = 1")
    assert "1 of the 4 tiles" in cli("export", path, tmp_path / "h.tif").stderr
    assert read_raster(tmp_path / "h.tif")[0].count() == 3 * 64 * 64
    with rasterio.open(tmp_path / "h.tif") as raster:
        assert raster.crs is None
    facts = json.loads(cli("info", path, "--json").stdout)
    assert (facts["tiles"], facts["damaged_tiles"], facts["measured_area_m2"]) == (4, 1, 122.88)


def test_a_route_across_40_km_exports_under_a_memory_cap(cli, tmp_path):
    (patch,) = make_submaps(lambda x, y: x, (0, 0, 6.4, 6.4))
    path = store_submaps(tmp_path / "m.terrain", [replace(patch, key=(step, step)) for step in range(0, 4421, 260)])
    for name in ("h.tif", "p.png"):
        cli("export", path, tmp_path / name, **capped(700))
        assert (tmp_path / name).stat().st_size < 20e6
    with rasterio.open(tmp_path / "h.tif") as raster:
        assert np.ravel(list(raster.sample([(28289.05, 28290), (100, 28290)]))) == pytest.approx(
            [1.05, np.nan], nan_ok=True
        )
    assert cv2.imread(str(tmp_path / "p.png"), cv2.IMREAD_UNCHANGED)[[0, 0], [-1, 0], 3].tolist() == [255, 0]
    with pytest.raises(InputError, match="--split"):
        export(path, tmp_path / "nav.pgm")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.xyz", {}, r"\.tif"),
        ("a.png", {"layer": "variance"}, "GeoTIFF only"),
        ("a.tif", {"smooth": True}, "mesh"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_cure(site, tmp_path, name, options, words):
    with pytest.raises(InputError, match=words):
        export(site, tmp_path / name, **options)


def test_a_mesh_takes_its_colours_from_a_driving_layer(site, tmp_path):
    trimesh = pytest.importorskip("trimesh")
    export(
        site,
        tmp_path / "m.ply",
        "traversability",
        crop=f"{EAST + 8},{NORTH + 22} {EAST + 13},{NORTH + 22} {EAST + 10},{NORTH + 29}",
    )
    mesh = trimesh.load(tmp_path / "m.ply")
    (red, green, *_), (low_red, low_green, *_) = mesh.visual.vertex_colors[mesh.vertices[:, 2].argsort()[[-1, 0]]]
    assert (red > green, low_green > low_red) == (True, True)
