"""Measures the volumes that `diff` finds between two simulated visits to a hillside."""

import sys
from functools import partial

import shapely
from two_visits import map_two_visits

from benchmarks.figures import Error, Figure, Figures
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


SECTIONS: dict[str, Section] = {
    "survey/height_map": partial(volumes, "height_map", 15.0),
    "survey/lidar": partial(volumes, "lidar", 12.0),
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
