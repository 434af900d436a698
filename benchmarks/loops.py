"""Loops in the simulated town, on wheel odometry: how well the passes meet, and what laps and long drives cost."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import cost_of_mapping, show, side_by_side
from benchmarks.scale import exports
from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import read_structure
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario

SPEED, RATE = 10.0, 5.0  # m/s and Hz, so 2 m a frame
OVERLAP = 80.0  # m that are driven twice
YARD = 100.0  # m around
ON_THE_WALL, DOUBLE = 0.15, 3.0  # m; a voxel between these distances from a wall's face is a second one


def town(loop: float, length: float) -> Drive:
    legs = (Leg(length / SPEED, SPEED),)
    return Drive(Scenario("town", "lidar", legs, rate=RATE, errors=WHEELS, loop=loop, points=8000, reach=30))


def map_town(loop: float, length: float, path: Path) -> dict[str, float]:
    drive = town(loop, length)
    pipeline = Pipeline(Settings(), drive.inputs, path, overwrite=True)
    cost = cost_of_mapping(pipeline, drive)
    report = pipeline.report()
    return cost | {
        "file MB": path.stat().st_size / 1e6,
        "loops": report["loops"],
        "largest correction, m": report["largest_correction_m"],
    }


def meeting(loop: float, path: Path) -> dict[str, float]:
    """Of the map that `map_town` made of one lap and the overlap."""
    drive, lap = town(loop, loop + OVERLAP), round(loop / SPEED * RATE)
    true = [drive.pose(stamp) for stamp in drive.stamps]
    with open_map(path) as terrain:
        found = [Transform.from_quaternion(row[1:4], row[4:]) for row in terrain.trajectory()]
        structure = read_structure(terrain.graph, 0, -200, 600, 400)
    gaps = [
        np.linalg.norm(
            (found[n].inverse() @ found[n + lap]).translation - (true[n].inverse() @ true[n + lap]).translation
        )
        for n in range(len(true) - lap)
    ]
    points = (true[15] @ found[15].inverse()).apply(structure.points + np.array([*structure.origin, 0]))
    apart = np.full(len(points), np.inf)  # from the nearest face of anything
    near_wall = np.zeros(len(points), bool)
    for box in (box for box in drive.world.boxes if box.x[0] < 80 and abs(box.y[0]) < 40):
        bounds = np.array([box.x, box.y, box.z])
        beyond = np.abs(points - bounds.mean(axis=1)) - np.ptp(bounds, axis=1) / 2
        distance = np.abs(beyond.max(axis=1))
        apart, near_wall = np.minimum(apart, distance), near_wall | ((distance < DOUBLE) & (box.name == "building"))
    return {
        "gap between the passes, median cm": 100 * float(np.median(gaps)),
        "gap between the passes, worst cm": 100 * float(np.max(gaps)),
        "voxels near walls that lie off any face, %": 100 * float(np.mean(apart[near_wall] > ON_THE_WALL)),
    }


def main(parts: tuple[str, ...] = ("meeting", "laps", "long")) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, other = Path(folder) / "town.terrain", Path(folder) / "short.terrain"
        if "long" in parts:  # first, as a child's peak memory starts from its parent's
            short, long = side_by_side(partial(map_town, 2000, 4000, other), partial(map_town, 20_000, 40_000, path))
            show("4 km, as two laps", short)
            show("40 km, as two laps", long | exports(path))
        if "laps" in parts:
            few, many = side_by_side(partial(map_town, YARD, 5 * YARD, other), partial(map_town, YARD, 50 * YARD, path))
            show("5 laps of a yard", few)
            show("50 laps", many)
        if "meeting" in parts:
            show("A loop of 2 km", map_town(2000, 2000 + OVERLAP, path) | meeting(2000, path))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("meeting", "laps", "long"))
    only = parser.parse_args().only
    main(*([(only,)] if only else []))
