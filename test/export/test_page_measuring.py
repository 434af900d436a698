"""The page's measurements are right, can be corrected, and are never lost."""

import numpy as np
import pyproj
import pytest
from browser import number
from made_site import CRS, EAST, HEAP, HEAP_VOLUME, HOLE, NORTH, POST, ROOF, ROOF_HEIGHT, ground
from site_page import from_above

SQUARE = ((4, 4), (12, 4), (12, 12), (4, 12))


def test_a_click_gives_the_place_that_the_scale_bar_and_north_point_to(laptop):
    pixel = from_above(laptop)
    found = laptop.click(pixel(14, 17))
    assert (found["Easting"] - EAST, found["Northing"] - NORTH) == pytest.approx((14, 17), abs=0.06)
    assert (found["Height"], found["Slope"]) == pytest.approx((ground(14, 17), 3), abs=0.011)
    degrees = pyproj.Transformer.from_crs(CRS, "EPSG:4326").transform(found["Easting"], found["Northing"])
    assert (found["Latitude"], found["Longitude"]) == pytest.approx(degrees, abs=2e-7)
    assert laptop.click(pixel(15, 20.5)) == found
    assert "Nothing was mapped there" in laptop.text("#message")
    assert laptop.click(pixel(*ROOF))["Above the ground"] == pytest.approx(ROOF_HEIGHT, abs=0.1)
    assert not laptop.text("#message")


def test_a_switch_takes_effect_before_the_next_frame_is_drawn(laptop):
    pixel = from_above(laptop)
    laptop.hold_frames()
    laptop.press("Layers", "Standing objects")
    assert laptop.place(pixel(*ROOF))[2] == pytest.approx(ground(*ROOF), abs=0.011)


def test_a_distance_has_a_profile_that_can_be_read_at_any_place(visitor):
    pixel = from_above(visitor)
    slack = 0.02 + 1.5 * visitor.metres_a_pixel()
    visitor.press("Distance")
    visitor.click(pixel(2, 8))
    visitor.double_click(pixel(14, 8))
    found = visitor.readings()
    assert (found["Horizontal"], found["Rise"]) == pytest.approx((12, 0.6), abs=slack)
    lowest, highest = map(number, visitor.text("#profile-range").split(","))
    assert (lowest, highest) == pytest.approx((ground(2, 8), ground(*HEAP)), abs=slack)
    left, top, right, bottom = visitor.box("#profile-chart")
    assert bottom <= visitor.box("#panel")[3]
    for share in (0.1, 0.4, 0.9):
        visitor.click((left + share * (right - left), (top + bottom) / 2))
        along, height = map(number, visitor.text("#profile-reading").split(":"))
        assert along == pytest.approx(12 * share, abs=slack + 0.1)
        assert height == pytest.approx(ground(2 + along, 8), abs=slack / 2)
        assert visitor.box("#marks .read").reshape(2, 2).mean(axis=0) == pytest.approx(pixel(2 + along, 8), abs=2)


def test_an_outline_closes_on_its_first_corner_and_can_be_corrected(visitor):
    pixel = from_above(visitor)
    tolerance = 0.01 + visitor.metres_a_pixel() / 4
    visitor.press("Area")
    square = visitor.click(*(pixel(*corner) for corner in SQUARE), pixel(*SQUARE[0]) + 2)
    assert (square["Area"], square["Volume above"], square["Volume below"]) == pytest.approx(
        (64, HEAP_VOLUME, 0), rel=tolerance, abs=0.05
    )
    assert len(visitor.handles()) == 4
    assert "finish" not in visitor.text("#hint")
    corners = visitor.handles()
    visitor.drag(corners[2], pixel(16, 12) - corners[2])
    assert visitor.handles()[[0, 1, 3]] == pytest.approx(corners[[0, 1, 3]])
    assert visitor.readings()["Area"] == pytest.approx(80, rel=tolerance)
    visitor.click(corners[1])
    visitor.press("Remove point")
    assert visitor.readings()["Area"] == pytest.approx(48, rel=tolerance)
    visitor.press("Clear")
    assert not len(visitor.handles())
    visitor.press("Undo", "Undo", "Undo")
    assert visitor.readings() == square
    visitor.press("Redo")
    assert visitor.readings()["Area"] == pytest.approx(80, rel=tolerance)


def test_a_double_click_ends_an_outline_and_nothing_is_lost_to_the_next_measurement(laptop):
    pixel = from_above(laptop)
    laptop.press("Area")
    laptop.click(*(pixel(*corner) for corner in SQUARE[:3]))
    laptop.double_click(pixel(*SQUARE[3]))
    square = laptop.readings()
    assert (square["Area"], len(laptop.handles())) == (pytest.approx(64, rel=0.015), 4)
    assert not laptop.click(pixel(18, 12), pixel(26, 19), pixel(26, 12), pixel(18, 19))
    assert "crosses itself" in laptop.text("#hint")
    laptop.keys("Delete")
    assert laptop.readings()["Area"] == pytest.approx(28, rel=0.02)
    assert "was not mapped" in laptop.text("#hint")
    laptop.click(pixel(*HOLE))
    assert "Nothing was mapped there" in laptop.text("#message")
    laptop.keys("Escape")
    laptop.press("Distance", "Area")
    assert laptop.click(pixel(*SQUARE[1])) == square
    assert len(laptop.handles()) == 7


def test_a_corner_on_a_post_lies_at_its_foot(laptop):
    pixel = from_above(laptop)
    assert laptop.click(pixel(*POST))["Above the ground"] > 2.5
    laptop.press("3D")
    top = laptop.handles()[0]
    laptop.press("Clear", "Area")
    # In perspective the post leans, so it is sought by its blue in a row of pixels beneath its top.
    left, row = (top + np.array([-10, 12])).astype(int)
    blue = np.flatnonzero(laptop.picture()[row, left : left + 20, 0] < 60)
    laptop.click((left + blue.mean() + 0.5, row))
    laptop.press("Top")
    assert laptop.handles()[0] == pytest.approx(pixel(*POST), abs=0.3 / laptop.metres_a_pixel())


def test_a_tap_moves_no_control_and_its_point_stays_in_view(phone):
    controls = "#dock button, #edits button, #stage button, #map, #panel"
    for tool in (None, "Area"):
        if tool:
            phone.press(tool)
        layout = phone.boxes(controls)
        drawn = np.argwhere(phone.map_picture().any(axis=2))[:, ::-1] + phone.box("#map")[:2]
        lowest = drawn[-1] + 0.15 * (phone.middle - drawn[-1])
        taps = [lowest, phone.middle - (30, 0), phone.middle + np.array([10, -25])] if tool else [lowest]
        phone.click(*taps)
        assert phone.handles()[-len(taps) :] == pytest.approx(np.array(taps), abs=12 if tool else 1)
        assert phone.boxes(controls) == pytest.approx(layout)
        assert ("m²" if tool else "Height 10") in phone.page.locator("#marks text").last.text_content()


def test_measurements_are_there_again_when_the_page_is_reopened(laptop):
    pixel = from_above(laptop)
    laptop.press("Area")
    square = laptop.click(*(pixel(*corner) for corner in SQUARE), pixel(*SQUARE[0]) + 2)
    laptop.page.reload()
    laptop.page.wait_for_selector("body[data-state=ready]", state="attached")
    laptop.open("Area")
    assert laptop.readings() == square
    assert square["Area"] == pytest.approx(64, rel=0.03)
