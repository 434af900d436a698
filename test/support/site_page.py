"""Fixtures that open the page of the made site. Each test gets a page of its own."""

import numpy as np
import pyproj
import pytest
from browser import CHROMIUM, DEVICES, PHONES, chromium, visiting
from made_site import CRS, EAST, NORTH, make_site

from terrain_recon import open_map

NAME = "<img src=x onerror=alert(1)> & <!--<script> $style 地图, a name so long that no line of a phone holds it"


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with open_map(make_site(folder / f"{NAME}.terrain")) as terrain:
        terrain.export(folder / "site.html")
    return folder / "site.html"


@pytest.fixture
def laptop(browser, page_file):
    with visiting(browser, page_file) as opened:
        yield opened


@pytest.fixture(params=PHONES)
def phone(browser, page_file, request):
    with visiting(browser, page_file, PHONES[request.param]) as opened:
        yield opened


@pytest.fixture(params=DEVICES)
def visitor(browser, page_file, request):
    with visiting(browser, page_file, DEVICES[request.param]) as opened:
        yield opened


def from_above(visitor, georeferenced=True):
    """A function from metres on the site to pixels, by the page's own readings, scale bar and needle."""
    visitor.open("Point")
    visitor.press("Top")
    middle = visitor.middle
    x, y, _ = visitor.place(middle) - ((EAST, NORTH, 0) if georeferenced else 0)
    convergence = np.radians(pyproj.Proj(CRS).get_factors(8.41, 49.0).meridian_convergence) if georeferenced else 0
    turn = np.exp(-1j * (convergence + visitor.north())) / visitor.metres_a_pixel()

    def pixel(east, north):
        offset = complex(east - x, north - y) * turn
        return middle + np.array([offset.real, -offset.imag])

    return pixel
