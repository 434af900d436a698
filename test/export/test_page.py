import numpy as np
import pyproj
import pytest
from browser import CHROMIUM, PHONE, chromium, number, visiting
from made_maps import make_map
from made_site import CRS, EAST, HEAP, HEAP_VOLUME, NORTH, PAINT, ROOF, ROOF_HEIGHT, ground, make_site

from terrain_recon import open_map
from terrain_recon.export.web import page as web_page

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

NAME = "<img src=x onerror=alert(1)> & <!--<script> $style 地图"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with open_map(make_site(folder / f"{NAME}.terrain")) as terrain:
        terrain.export(folder / "site.html")
    return folder / "site.html"


@pytest.fixture
def laptop(browser, page_file):
    with visiting(browser, page_file) as visitor:
        yield visitor


def from_above(visitor):
    """A function from metres on the site to pixels, by the page's own readings, scale bar and needle."""
    visitor.press("Top", "Show the whole map")
    visitor.drag((8, 0))
    x, y, _ = visitor.place(visitor.middle) - (EAST, NORTH, 0)
    convergence = np.radians(pyproj.Proj(CRS).get_factors(8.41, 49.0).meridian_convergence)
    turn = np.exp(-1j * (convergence + visitor.north())) / visitor.metres_a_pixel()

    def pixel(east, north):
        offset = complex(east - x, north - y) * turn
        return visitor.middle + np.array([offset.real, -offset.imag])

    return pixel


def test_names_stay_text_and_the_panel_gives_the_run(laptop):
    assert laptop.text("h1") == laptop.page.title() == NAME
    assert laptop.page.locator("img").count() == 0
    assert all(words in laptop.text("#figures") for words in ("26 m", "2023-11-14", CRS, "ellipsoid"))
    assert number(laptop.text("#figures dd >> nth=0")) == pytest.approx(30 * 20, rel=0.03)
    assert (laptop.text("#verdict"), laptop.text("#thinning")) == ("Quality: unknown", "")


def test_a_click_gives_the_place_that_the_scale_bar_and_north_point_to(laptop):
    pixel = from_above(laptop)
    found = laptop.click(pixel(14, 17))
    assert (found["Easting"] - EAST, found["Northing"] - NORTH) == pytest.approx((14, 17), abs=0.06)
    assert (found["Height"], found["Slope"]) == pytest.approx((ground(14, 17), 3), abs=0.011)
    degrees = pyproj.Transformer.from_crs(CRS, "EPSG:4326").transform(found["Easting"], found["Northing"])
    assert (found["Latitude"], found["Longitude"]) == pytest.approx(degrees, abs=2e-7)
    assert not laptop.place(pixel(15, 21)).size


def test_two_clicks_give_a_distance_and_a_profile(laptop):
    pixel = from_above(laptop)
    laptop.press("Distance")
    found = laptop.click(pixel(2, 8), pixel(14, 8))
    assert (found["Horizontal"], found["Height difference"]) == pytest.approx((12, 0.6), abs=0.07)
    assert number(laptop.text("#profile text >> nth=0")) == pytest.approx(ground(*HEAP), abs=0.06)


def test_an_outline_gives_an_area_and_a_volume_unless_it_crosses_itself(laptop):
    pixel = from_above(laptop)
    laptop.press("Area")
    found = laptop.click(*(pixel(*corner) for corner in ((4, 4), (12, 4), (12, 12), (4, 12))))
    assert (found["Area"], found["Volume above"], found["Volume below"]) == pytest.approx(
        (64, HEAP_VOLUME, 0), rel=0.015, abs=0.05
    )
    assert not laptop.click(pixel(15, 8))
    assert "crosses itself" in laptop.text("#hint")
    laptop.press("Undo")
    assert laptop.readings() == found


def test_the_structure_can_be_measured_and_hidden(laptop):
    pixel = from_above(laptop)
    assert laptop.click(pixel(*ROOF))["Above the ground"] == pytest.approx(ROOF_HEIGHT, abs=0.1)
    laptop.page.get_by_label("Structure").uncheck()
    assert laptop.place(pixel(*ROOF))[2] == pytest.approx(ground(*ROOF), abs=0.011)


def test_a_control_takes_effect_before_the_next_frame_is_drawn(laptop):
    pixel = from_above(laptop)
    laptop.hold_frames()
    laptop.page.get_by_label("Structure").dispatch_event("click")
    assert laptop.place(pixel(*ROOF))[2] == pytest.approx(ground(*ROOF), abs=0.011)


def test_each_layer_has_its_colours_and_its_legend(laptop):
    pixel = from_above(laptop)
    colors = {}
    for layer, title in (
        ("Height", "Height, m"),
        ("Slope", "degrees"),
        ("Traversability", "blocked"),
        ("Photo", "Camera"),
    ):
        laptop.press(layer)
        assert title in laptop.text("#legend-title")
        picture = laptop.picture()
        colors[layer] = [picture[tuple(pixel(*at).astype(int)[::-1])] for at in ((12, 17), (9.5, 8), ROOF, (10, 13))]
    plain, _, roof, path = colors["Photo"]
    assert np.abs(plain - PAINT).max() < 8
    assert (roof[2] > 180, roof[0] < 40, path[0] > 240) == (True, True, True)
    for layer in ("Height", "Slope", "Traversability"):
        plain, heap = colors[layer][:2]
        assert (plain[1] > plain[0], heap[0] > heap[1]) == (True, True), layer
    assert laptop.page.get_by_role("button", name="Intensity").is_disabled()


def test_the_mouse_orbits_pans_and_zooms(laptop):
    laptop.press("Top", "3D", "Show the whole map")
    north, middle = laptop.north(), laptop.place(laptop.middle)
    laptop.drag((100, 0))
    assert abs(laptop.north() - north) > 0.3
    assert laptop.place(laptop.middle) == pytest.approx(middle, abs=0.1)
    scale = laptop.metres_a_pixel()
    laptop.drag((40, 0), "right")
    assert np.linalg.norm(laptop.place(laptop.middle) - middle) == pytest.approx(40 * scale, rel=0.15)
    laptop.page.mouse.wheel(0, -400)
    laptop.wait_for_a_frame()
    laptop.place(laptop.middle)
    assert laptop.metres_a_pixel() < 0.7 * scale


def test_a_ride_follows_the_drive(laptop):
    laptop.press("Ride")
    laptop.page.get_by_role("button", name="Play").wait_for()
    assert laptop.text("#ridden") == "26 m"
    laptop.page.locator("#along").fill("5")
    x, y, _ = laptop.place(laptop.middle + np.array([0, 80])) - (EAST, NORTH, 0)
    assert 2 < x - 2 - number(laptop.text("#ridden")) < 12
    assert y == pytest.approx(13, abs=0.1)


def test_on_a_phone_fingers_work_and_the_controls_fit(browser, page_file):
    with visiting(browser, page_file, PHONE) as phone:
        north = phone.north()
        phone.touch([(0, 0)], [(60, 0)])
        assert abs(phone.north() - north) > 0.2
        phone.press("Top")
        scale = phone.metres_a_pixel()
        phone.touch([(-30, 0), (30, 0)], [(-60, 0), (60, 0)])
        assert phone.metres_a_pixel() == pytest.approx(scale / 2, rel=0.05)
        phone.page.touchscreen.tap(*phone.middle.tolist())
        assert "Latitude" in phone.readings()
        cards = [card.bounding_box() for card in phone.page.locator(".card:visible").all()]
        boxes = np.array([(c["x"], c["y"], c["x"] + c["width"], c["y"] + c["height"]) for c in cards])
        assert ((boxes >= 0) & (boxes <= np.tile(2 * phone.middle, 2))).all()
        overlaps = (boxes[:, None, :2] < boxes[None, :, 2:]).all(axis=2)
        assert (overlaps & overlaps.T).sum() == len(boxes)


def test_a_map_past_the_budget_is_thinned_and_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(web_page, "BUDGET", 200_000)
    random = np.random.default_rng(0)
    with open_map(
        make_map(tmp_path / "m.terrain", lambda x, y: random.normal(7, 0.02, x.shape), (-15, -15, 15, 15))
    ) as m:
        assert "Thinned to stay within 0.2 MB" in m.export(tmp_path / "m.html")
    assert (tmp_path / "m.html").stat().st_size <= 200_000
    with visiting(browser, tmp_path / "m.html", PHONE) as visitor:
        assert "sampled every" in visitor.text("#thinning")
        assert list(visitor.click(visitor.middle))[:3] == ["x", "y", "Height"]
        assert visitor.readings()["Height"] == pytest.approx(7, abs=0.04)
