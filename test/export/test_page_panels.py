"""What the page says of the map is complete, true and readable on every screen."""

import numpy as np
import pytest
from browser import PHONES, number, visiting
from made_maps import make_map
from made_site import CAR, CRS, PAINT, ROOF, START, make_site
from site_page import NAME, from_above

from terrain_recon import open_map
from terrain_recon.config.vehicle import LIMIT_COLORS
from terrain_recon.export.web import page as web_page

# It lists the texts of the open panel that are cut, or that lie beyond the panel's sides.
CUT_TEXTS = """panel => [...panel.querySelectorAll("*")].filter(each => {
    const box = each.getBoundingClientRect();
    const around = panel.getBoundingClientRect();
    const isCut = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return box.width && each.innerText && (isCut || box.left < around.left || box.right > around.right);
}).map(each => each.innerText)"""


def test_names_stay_text_and_the_panel_describes_the_site(laptop):
    assert laptop.text("h1") == laptop.page.title() == NAME
    assert laptop.page.locator("img").count() == 0
    rows = laptop.rows("#figures")
    assert (rows["Size"], rows["Distance driven"], rows["Recorded (UTC)"]) == ("30 m by 20 m", "26 m", "2023-11-14")
    assert number(rows["Ground measured"]) + number(rows["Ground filled in"]) == pytest.approx(600, rel=0.015)
    assert rows["System"] == f"WGS 84 / UTM zone 32N ({CRS})"
    assert (laptop.text("#about .verdict"), rows["Estimated error"]) == ("Quality unknown", "Not known")
    assert not laptop.text("#thinning")


def test_on_a_phone_each_panel_can_be_read_and_folds_away(phone):
    window = np.tile(list(phone.page.viewport_size.values()), 2)
    folded = phone.box("#map")
    dock = phone.boxes("#dock button")
    assert np.prod(folded[2:] - folded[:2]) > 0.8 * window[0] * window[1]
    for name in ("About", "Layers", "Point"):
        phone.press(name)
        if name == "Layers":
            phone.press("Traversability")
        if name == "Point":
            phone.click(phone.middle)
        assert not phone.page.locator("#panel").evaluate(CUT_TEXTS)
        boxes = phone.boxes("#panel, #dock, #stage .control, #scale")
        assert ((boxes >= 0) & (boxes <= window)).all()
        overlaps = (boxes[:, None, :2] < boxes[None, :, 2:]).all(axis=2)
        assert (overlaps & overlaps.T).sum() == len(boxes)
        assert (phone.boxes("#panel .legend, #switches, #readings")[:, 3] <= phone.box("#panel")[3]).all()
        phone.press(name)
        assert phone.box("#map") == pytest.approx(folded)
        assert phone.boxes("#dock button") == pytest.approx(dock)


def test_each_layer_has_its_colours_and_its_legend(laptop):
    pixel = from_above(laptop)
    laptop.press("Layers")
    assert not laptop.page.get_by_role("button", name="Intensity").count()
    colors = {}
    legends = {}
    for layer in ("Height", "Slope", "Traversability", "Coverage", "Photo"):
        laptop.press(layer)
        legends[layer] = laptop.page.locator("#layers .legend").inner_text()
        picture = laptop.picture()
        places = ((12, 17), (9.5, 8), ROOF, CAR)
        colors[layer] = [picture[tuple(pixel(*at).astype(int)[::-1])] for at in places]
    plain, _, roof, _ = colors["Photo"]
    assert np.abs(plain - PAINT).max() < 8
    assert (roof[2] > 180, roof[0] < 40) == (True, True)
    for layer in ("Height", "Slope", "Traversability"):
        plain, heap = colors[layer][:2]
        assert (plain[1] > plain[0], heap[0] > heap[1]) == (True, True), layer
    _, _, roof, car = colors["Traversability"]
    assert np.abs(car - LIMIT_COLORS[-1]).max() < 20
    assert roof[2] > roof[0]
    for layer, words in {
        "Height": (", m", "≤ 100.0", "≥ 101.4", "Standing objects"),
        "Slope": ("degrees", "30"),
        "Traversability": ("%", "Blocked", "Overhead"),
        "Coverage": ("Measured", "Filled in"),
    }.items():
        assert all(word in legends[layer] for word in words), legends[layer]


def test_a_doubtful_stretch_is_named_marked_and_shown(browser, tmp_path):
    stretch = {"trouble": "unverified", "start": START + 5.0, "end": START + 9.0, "frames": 4, "position": [0, 0, 0]}
    quality = {"verdict": "fair", "error_m": {"over_10_m": 0.25, "total": 1.3}, "stretches": [stretch]}
    with open_map(make_site(tmp_path / "m.terrain", {"quality": quality, "causes": ["clocks"]})) as terrain:
        terrain.export(tmp_path / "m.html")
    with visiting(browser, tmp_path / "m.html") as laptop:
        about = laptop.page.locator("#about").inner_text()
        assert all(words in about for words in ("may be wrong", "clocks did not agree", "too bare", "25 cm", "1.3 m"))
        laptop.press("Show")
        assert laptop.place(laptop.middle)[0] % 100 == pytest.approx(7, abs=1)
        laptop.press("Back to the opening view")
        pixel = from_above(laptop)
        picture = laptop.picture()
        marked, unmarked = (picture[tuple(pixel(x, 13).astype(int)[::-1])] for x in (7, 15))
        assert tuple(marked) == (255, 110, 0) != tuple(unmarked)


@pytest.mark.parametrize("share", [0.03, 0.4, 0.98])
def test_a_file_that_was_cut_short_says_so(browser, page_file, tmp_path, share):
    whole = page_file.read_bytes()
    (tmp_path / "cut.html").write_bytes(whole[: int(share * len(whole))])
    with visiting(browser, tmp_path / "cut.html") as laptop:
        assert "incomplete" in laptop.page.locator("body").inner_text()


def test_a_map_past_the_budget_is_thinned_and_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(web_page, "BUDGET", 250_000)
    random = np.random.default_rng(0)
    path = make_map(tmp_path / "m.terrain", lambda x, y: random.normal(7, 0.02, x.shape), (-15, -15, 15, 15))
    with open_map(path) as terrain:
        assert "Thinned to stay within 0.25 MB" in terrain.export(tmp_path / "m.html")
    assert (tmp_path / "m.html").stat().st_size <= 250_000
    with visiting(browser, tmp_path / "m.html", PHONES["390x720"]) as phone:
        assert "sampled every" in phone.text("#thinning")
        assert phone.rows("#figures")["Ground measured"] == "900 m²"
        assert list(phone.click(phone.middle))[:3] == ["x", "y", "Height"]
        assert phone.readings()["Height"] == pytest.approx(7, abs=0.04)
