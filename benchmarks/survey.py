"""Volumes between two simulated visits, and a tour of every function of the web pages of the given maps."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from browser import CHROMIUM, chromium, number, visiting
from two_visits import map_two_visits

from benchmarks.common import show
from terrain_recon import open_map


def volumes(folder: Path, sensor: str, seconds: float) -> dict[str, float]:
    before, after, cut, fill, centres = map_two_visits(folder, seconds, sensor=sensor, reach=30)
    with open_map(before) as terrain:
        found = terrain.diff(after)
        rest = terrain.diff(after, crop=shapely.box(*terrain.bounds) - shapely.MultiPoint(centres).buffer(8))
    return {
        "misalignment, m": found["horizontal_shift_m"],
        "pit: error, %": 100 * (found["cut_m3"] / cut - 1),
        "gravel: error, %": 100 * (found["fill_m3"] / fill - 1),
        "unchanged: m3 in 1,000 m2": 1000 * (rest["cut_m3"] + rest["fill_m3"]) / rest["compared_m2"],
    }


def tour(path: Path, page: Path) -> dict[str, float]:
    """Raises if a function fails or the console shows an error."""
    with open_map(path) as terrain, chromium() as browser:
        terrain.export(page)
        with visiting(browser, page) as visitor:
            visitor.press("Ride", "Pause")
            slider = visitor.page.locator("#along")
            slider.fill(str(int(float(slider.get_attribute("max")) / 2)))
            assert number(visitor.text("#ridden")) > 0
            visitor.press("Top")
            with_structure = visitor.picture()
            visitor.page.get_by_label("Structure").uncheck()
            assert (visitor.picture() != with_structure).any()
            for layer in visitor.page.locator("[data-layer]:enabled:not([aria-pressed=true])").all_text_contents():
                picture = visitor.picture()
                visitor.press(layer)
                assert layer.lower() in visitor.text("#legend-title").lower()
                assert (visitor.picture() != picture).any()
            corners = visitor.middle + 10 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
            places, side = np.array([visitor.place(corner) for corner in corners]), 20 * visitor.metres_a_pixel()
            assert ("Latitude" in visitor.readings()) == bool(terrain.crs)
            visitor.press("Distance")
            distance = visitor.click(*corners[:2])["Horizontal"]
            assert visitor.page.locator("#profile .ground").count()
            visitor.press("Area")
            outline = visitor.click(*corners)
            assert "Volume above" in outline
            visitor.press("3D")
            north = visitor.north()
            visitor.drag((80, 0))
            assert visitor.north() != north
        return {
            "MB": page.stat().st_size / 1e6,
            "clicked heights from the map's, cm": 100
            * np.abs(places[:, 2] - terrain.heights_at(places, "ground")).max(),
            "distance over the scale bar's": distance / side,
            "area over the scale bar's": outline["Area"] / side**2,
        }


def main(maps: Sequence[Path] = ()) -> None:
    with tempfile.TemporaryDirectory() as name:
        for sensor, seconds in (("height_map", 15), ("lidar", 12)):
            show(f"Two visits, by {sensor}", volumes(Path(name), sensor, seconds))
        for path in maps if CHROMIUM else ():
            show(f"The page of {path}", tour(path, Path(name) / "page.html"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="*", type=Path, metavar="MAP")
    main(parser.parse_args().maps)
