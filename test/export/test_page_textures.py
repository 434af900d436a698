"""The page shows the map's photos as textures, within its budget."""

import numpy as np
import pytest
from browser import visiting
from made_street import gray_at, map_street
from site_page import from_above

from terrain_recon import open_map
from terrain_recon.export.web import page as web_page


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    path = tmp_path_factory.mktemp("street") / "street.terrain"
    map_street(path, has_van=False)
    with open_map(path) as terrain:
        yield terrain


def likeness_of_the_road(browser, path):
    """The correlation between the page and the true road, of the grain that is too fine for the map's cells."""
    with visiting(browser, path) as laptop:
        laptop.press("Layers", "Driven path", "Standing objects")
        laptop.click(from_above(laptop, georeferenced=False)(9, 0))
        for _ in range(3):
            laptop.double_click(laptop.handles()[0])
        laptop.press("Clear")
        pixel = from_above(laptop, georeferenced=False)
        x, y = np.mgrid[8:10:0.02, -0.6:0.6:0.02]
        columns, rows = np.array([pixel(*at) for at in zip(x.ravel(), y.ravel(), strict=True)]).astype(int).T
        shown = laptop.picture()[rows, columns, 1].reshape(x.shape)
    truth = gray_at(np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()])).reshape(x.shape)
    return np.corrcoef(*((each[:, 2:] - each[:, :-2]).ravel() for each in (shown, truth)))[0, 1]


def test_the_road_shows_detail_finer_than_a_cell_even_when_the_page_is_thinned(browser, street, tmp_path, monkeypatch):
    street.export(tmp_path / "full.html")
    assert likeness_of_the_road(browser, tmp_path / "full.html") > 0.7
    budget = int(0.6 * (tmp_path / "full.html").stat().st_size)
    monkeypatch.setattr(web_page, "BUDGET", budget)
    assert "Thinned" in street.export(tmp_path / "thin.html")
    assert (tmp_path / "thin.html").stat().st_size <= budget
    assert likeness_of_the_road(browser, tmp_path / "thin.html") > 0.5
