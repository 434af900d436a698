"""Measures the volumes that `diff` finds between two simulated visits to a hillside."""

import sys
from functools import partial

import numpy as np
import shapely
from two_visits import Works, map_two_visits

from benchmarks.figures import Error, Figure, Figures, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.workspace import Workspace
from terrain_recon import open_map

_AROUND_THE_WORKS = 8.0  # m from the middle of the pit and of the gravel; the ground beyond is unchanged


def volumes(sensor: str, seconds: float, workspace: Workspace) -> Figures:
    """Map a drive of so many seconds before and after a pit is dug and gravel is laid, and compare the maps."""
    seconds = workspace.size(seconds, 3.0)
    before, after, cut, fill, centres = map_two_visits(workspace.folder, seconds, sensor=sensor, reach=30)
    with open_map(before) as terrain:
        found = terrain.diff(after)
        works = shapely.MultiPoint(centres).buffer(_AROUND_THE_WORKS)
        rest = terrain.diff(after, crop=shapely.box(*terrain.bounds) - works)
    return {
        "misalignment, m": Figure(found["horizontal_shift_m"]),
        "pit: error, %": Error(100 * (found["cut_m3"] / cut - 1), 1.0),
        "gravel: error, %": Error(100 * (found["fill_m3"] / fill - 1), 1.5),
        "unchanged: m³ in 1,000 m²": Error(1000 * (rest["cut_m3"] + rest["fill_m3"]) / rest["compared_m2"], 0.05),
    }


def uncertainty(workspace: Workspace) -> Figures:
    """Compare pairs of visits with random works and drift, and count those whose true volumes lie within the bounds."""
    pairs = round(workspace.size(20, 1))
    within = 0
    shares = []
    for seed in range(pairs):
        sensor = ("height_map", "lidar")[seed % 2]
        works = Works.at_random(seed)
        before, after, cut, fill, _ = map_two_visits(workspace.folder, 8.0, works, sensor=sensor, reach=30, rate=5)
        with open_map(before) as terrain:
            found = terrain.diff(after)
        bounds = np.array([found["cut_uncertainty_m3"], found["fill_uncertainty_m3"]])
        errors = np.array([found["cut_m3"] - cut, found["fill_m3"] - fill])
        if (np.abs(errors) <= bounds).all():
            within += 1
        shares += (bounds / (cut, fill)).tolist()
    return {
        "pairs with both volumes within their uncertainty": Score(within, 2),
        "median uncertainty, %": Error(100 * float(np.median(shares)), 1.0),
    }


SECTIONS: dict[str, Section] = {
    "survey/height_map": partial(volumes, "height_map", 15.0),
    "survey/lidar": partial(volumes, "lidar", 12.0),
    "survey/uncertainty": uncertainty,
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
