"""Tries every function of the web pages of the given maps in Chromium, and checks the measurements that they give."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from browser import CHROMIUM, chromium, number, visiting

from benchmarks.common import show
from terrain_recon import open_map


def tour(path: Path, page: Path) -> dict[str, float]:
    """Export a map's page and use each function. This raises if one fails or the console shows an error."""
    with open_map(path) as terrain, chromium() as browser:
        terrain.export(page)
        with visiting(browser, page) as visitor:
            visitor.press("Layers")
            opening = visitor.map_picture()
            visitor.press("Ride")
            slider = visitor.page.locator("#along")
            slider.fill(str(int(float(slider.get_attribute("max")) / 2)))
            assert number(visitor.text("#ridden")) > 0
            visitor.press("Back to the opening view")
            assert np.array_equal(visitor.map_picture(), opening)
            visitor.press("Ride", "Top")
            with_structure = visitor.map_picture()
            visitor.press("Standing objects")
            assert (visitor.map_picture() != with_structure).any()
            for layer in visitor.page.locator("[data-layer]:not([aria-pressed=true])").all_text_contents():
                picture = visitor.map_picture()
                visitor.press(layer)
                assert (visitor.map_picture() != picture).any()
            corners = visitor.middle + 10 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            places = np.array([visitor.place(corner) for corner in corners])
            side = 20 * visitor.metres_a_pixel()
            assert ("Latitude" in visitor.click(visitor.middle)) == bool(terrain.crs)
            visitor.press("Distance")
            distance = visitor.click(*corners[:2])["Horizontal"]
            assert "along" in visitor.text("#profile-reading")
            visitor.press("Area")
            outline = visitor.click(*corners)
            assert "Volume above" in outline
            visitor.press("Clear", "3D")
            north = visitor.north()
            visitor.drag(visitor.middle, (80, 0))
            assert visitor.north() != north
        height_errors = places[:, 2] - terrain.heights_at(places, "ground")
        return {
            "MB": page.stat().st_size / 1e6,
            "clicked heights from the map's, cm": 100 * np.abs(height_errors).max(),
            "distance over the scale bar's": distance / side,
            "area over the scale bar's": outline["Area"] / side**2,
        }


def main(maps: Sequence[Path]) -> None:
    if not CHROMIUM:
        print("The tour of the web page is skipped: it needs Chromium.")
        return
    with tempfile.TemporaryDirectory() as folder:
        for path in maps:
            show(f"The page of {path}", tour(path, Path(folder) / "page.html"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="+", type=Path, metavar="MAP")
    main(parser.parse_args().maps)
