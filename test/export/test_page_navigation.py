"""The page's view goes where the user asks, and cannot be lost."""

import numpy as np
import pytest
from browser import number, visiting
from made_site import EAST, NORTH, ROOF
from site_page import from_above

HOME = "Back to the opening view"


def share_of_map(visitor):
    return visitor.map_picture().any(axis=2).mean()


def test_the_opening_view_fills_the_canvas_clear_of_the_panel_and_the_controls(visitor):
    drawn = visitor.map_picture().any(axis=2)
    assert max(drawn.any(axis=0).mean(), drawn.any(axis=1).mean()) > 0.7
    assert drawn.mean() > 0.2
    assert not drawn[[0, -1]].any() and not drawn[:, [0, -1]].any()
    covers = visitor.boxes("#panel, #dock, header, #stage .control, #scale") - np.tile(visitor.box("#map")[:2], 2)
    for left, top, right, bottom in covers.clip(0).astype(int):
        assert not drawn[top:bottom, left:right].any()


def test_after_random_gestures_the_map_is_in_view_and_one_press_restores_the_opening_view(visitor):
    random = np.random.default_rng(visitor.page.viewport_size["width"])
    opening = visitor.map_picture()
    corner, size = np.diff(visitor.box("#map").reshape(2, 2), axis=0, prepend=0)

    def pixel():
        return corner + size * random.uniform(0.25, 0.72, 2)

    def offset():
        return size * random.uniform(-0.24, 0.24, 2)

    def pan_far():
        way = offset()
        for _ in range(4):
            visitor.pan(visitor.middle - way, 1.6 * way)

    gestures = [
        lambda: visitor.drag(pixel(), offset()),
        lambda: visitor.drag(visitor.middle, (0, -0.45 * size[1])),
        pan_far,
        lambda: visitor.zoom(pixel(), random.choice([0.4, 2])),
        lambda: visitor.double_click(pixel()),
        lambda: visitor.press(str(random.choice(["Top", "3D"]))),
        lambda: visitor.keys(*random.choice(["ArrowUp", "ArrowLeft", "Shift+ArrowUp", "-", "+", "n"], 3)),
    ]
    for _ in range(3):
        for gesture in random.choice(gestures, 6):
            gesture()
        assert share_of_map(visitor) > 0.01
        visitor.press(HOME)
        assert np.array_equal(visitor.map_picture(), opening)


def test_a_zoom_keeps_the_place_under_the_cursor_or_the_fingers(visitor):
    visitor.open("Point")
    at = np.round(visitor.middle + np.array([-25, 15]))
    place = visitor.place(at)
    scale = visitor.metres_a_pixel()
    visitor.zoom(at, 1.9)
    visitor.zoom(at, 1.9)
    assert visitor.metres_a_pixel() == pytest.approx(scale / 1.9**2, rel=0.15)
    assert visitor.place(at) == pytest.approx(place, abs=max(scale, 0.03) * 2)


def test_a_double_click_goes_to_the_place_and_leaves_no_point(visitor):
    visitor.open("Point")
    at = np.round(visitor.middle + np.array([-25, 15]))
    place = visitor.place(at)
    scale = visitor.metres_a_pixel()
    visitor.double_click(at)
    assert not len(visitor.handles())
    assert visitor.metres_a_pixel() < 0.6 * scale
    assert visitor.place(visitor.middle) == pytest.approx(place, abs=2 * scale)


def test_zooming_stops_before_a_surface_and_panning_at_the_edge_of_the_map(laptop):
    pixel = from_above(laptop)
    laptop.click(pixel(*ROOF))
    laptop.press("3D")
    at = np.round(laptop.handles()[0])
    roof = laptop.place(at)
    laptop.press("Clear")
    for _ in range(8):
        laptop.zoom(at, 2)
    assert laptop.place(at) == pytest.approx(roof, abs=0.05)
    laptop.press(HOME)
    for _ in range(3):
        laptop.pan(laptop.middle - (400, 300), (800, 600))
    assert share_of_map(laptop) > 0.02


def test_the_mouse_and_the_keys_orbit_pan_and_zoom(laptop):
    north = laptop.north()
    middle = laptop.place(laptop.middle)
    opening = laptop.map_picture()
    laptop.drag(laptop.middle, (100, 0))
    assert abs(laptop.north() - north) > 0.3
    assert laptop.place(laptop.middle) == pytest.approx(middle, abs=0.1)
    scale = laptop.metres_a_pixel()
    laptop.pan(laptop.middle, (40, 0))
    assert np.linalg.norm(laptop.place(laptop.middle) - middle) == pytest.approx(40 * scale, rel=0.15)
    laptop.click(laptop.box("#map")[:2] + 5)
    laptop.keys("ArrowRight", "+", "n", "Enter")
    assert list(laptop.readings().values())[:3] == pytest.approx(middle, abs=0.15)
    assert (laptop.metres_a_pixel(), laptop.north()) == pytest.approx((scale / 1.6, 0), rel=0.1, abs=1e-3)
    laptop.keys("Home")
    assert np.array_equal(laptop.map_picture(), opening)


def test_a_glide_ends_in_the_opening_view_and_so_does_turning_the_screen_back(browser, page_file):
    with visiting(browser, page_file, motion="no-preference") as laptop:
        opening = laptop.map_picture()
        laptop.drag(laptop.middle, (700, -150))
        laptop.press(HOME)
        assert np.array_equal(laptop.map_picture(), opening)
        for size in ({"width": 390, "height": 720}, laptop.page.viewport_size):
            laptop.page.set_viewport_size(size)
            laptop.settle()
            assert not laptop.map_picture()[:, [0, -1]].any()
        assert np.array_equal(laptop.map_picture(), opening)


def test_a_ride_follows_the_drive_and_home_ends_it(laptop):
    laptop.open("Point")
    opening = laptop.map_picture()
    laptop.press("Ride")
    laptop.page.locator("#along").fill("24")
    laptop.page.get_by_role("button", name="Play").wait_for()
    assert laptop.text("#ridden") == "26 m"
    laptop.page.locator("#along").fill("5")
    x, y, _ = laptop.place(laptop.middle + np.array([0, 80])) - (EAST, NORTH, 0)
    assert 2 < x - 2 - number(laptop.text("#ridden")) < 12
    assert y == pytest.approx(13, abs=0.1)
    laptop.press(HOME)
    assert np.array_equal(laptop.map_picture(), opening)
