"""The page draws, measures and finds its way home in Firefox too."""

import numpy as np
import pytest
from browser import number
from firefox import FIREFOX, firefox
from made_site import EAST, NORTH, PAINT, ground


@pytest.mark.skipif(not FIREFOX, reason="Firefox or Xvfb is not installed")
def test_the_page_works_in_firefox(page_file, tmp_path):
    def painted():
        return np.abs(browser.picture() - PAINT).max(axis=2) < 12

    with firefox(tmp_path) as browser:
        browser.send("Navigate", url=page_file.as_uri())
        browser.find("body:not([data-state=loading])")
        assert "cannot be shown" not in browser.text("#status")
        opening = painted()
        assert opening.mean() > 0.1
        browser.mouse("#map", (0, 0), (50, 20), (100, 40))
        assert (painted() != opening).mean() > 0.02
        browser.mouse("#home")
        assert np.array_equal(painted(), opening)
        browser.mouse("#map")
        x, y, z = (number(browser.text(f"#readings div:nth-child({row}) dd")) for row in (1, 2, 3))
        assert z == pytest.approx(ground(x - EAST, y - NORTH), abs=0.02)
