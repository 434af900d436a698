"""Compares the maps of simulated drives with their true terrain, which may be a real elevation model."""

import sys
from functools import partial

from simulated_accuracy import elevation_model, hills_with_faults, street

from benchmarks.figures import Error, Figure, Figures, Score
from benchmarks.scoring import Section, run_sections
from benchmarks.workspace import Workspace


def hills(sight: float, workspace: Workspace) -> Figures:
    """Map 600 height maps that hold data out to `sight` metres, with a biased heading and 5% faulty frames."""
    return _judged(hills_with_faults(seconds=workspace.size(60.0, 4.0), sight=sight))


def street_with_traffic(workspace: Workspace) -> Figures:
    """Map 75 m of the simulated street by lidar, with traffic, dust and the vehicle's own bonnet."""
    return _judged(street(points=workspace.size(64_000, 16_000), speed=workspace.size(5.0, 15.0)))


def real_relief(name: str, sensor: str, workspace: Workspace) -> Figures:
    """Map 480 m of a real elevation model with true poses."""
    return _judged(elevation_model(workspace.find(f"dem/{name}/*.tif"), sensor, workspace.size(60.0, 2.0)))


def _judged(values: dict[str, float]) -> Figures:
    """Give each value its direction and tolerance, by the unit that ends its name."""
    figures: Figures = {}
    for name, value in values.items():
        if name.endswith("% of cells"):
            figures[name] = Figure(value)
        elif name.endswith("%"):
            figures[name] = Score(value, 0.2)
        else:
            figures[name] = Error(value, 0.2)
    return figures


SECTIONS: dict[str, Section] = {
    "accuracy/hills/15m": partial(hills, 15.0),
    "accuracy/hills/corners": partial(hills, 99.0),
    "accuracy/street": street_with_traffic,
    **{
        f"accuracy/{name}/{sensor}": partial(real_relief, name, sensor)
        for name in ("carrizo", "slovenia")
        for sensor in ("lidar", "height_map")
    },
}

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
