"""What a long drive costs: time a frame and peak memory at 4 km and 40 km, file size, and a second worker."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.common import Figures, cost_of_mapping, show, side_by_side
from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

SPEED = 20.0  # m/s, so 2 m a frame
SHORT, LONG = 2000, 20_000  # frames


def map_drive(frames: int, path: Path) -> Figures:
    drive = Drive(Scenario(legs=(Leg(frames / 10, SPEED),), winding=0.2))
    return cost_of_mapping(Pipeline(Settings(), drive.inputs, path, overwrite=True), drive)


def command(*words: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one terrain-recon command."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "terrain_recon", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"terrain-recon {words[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def exports(path: Path) -> dict[str, float]:
    figures = {}
    for suffix, *options in map(str.split, (".tif", ".laz", ".geojson", ".html", ".glb --triangles 2000000")):
        cost = command("export", path, path.with_suffix(suffix), *options)
        figures[f"to {suffix}: s"], figures[f"to {suffix}: peak MB"] = cost
    return figures


def bytes_a_hectare(path: Path) -> float:
    with open_map(path) as terrain:
        cells = sum(int(terrain.region(node.bounds).measured.sum()) for node in terrain.tiles())
        return path.stat().st_size / (cells * terrain.resolution**2 / 1e4)


def second_worker(folder: Path) -> dict[str, float]:
    with BagWriter(folder / "bag") as bag:
        for raw in Drive(Scenario(legs=(Leg(120, 2),))):
            bag.write(raw)
    build = ("build", *[folder / "bag"] * 4, "-o", folder / "all.terrain", "--overwrite", "--workers")
    one, two = (command(*build, workers)[0] for workers in (1, 2))
    return {"one worker, s": one, "two workers, s": two, "gain": one / two}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short_map, long_map = folder / "short.terrain", folder / "long.terrain"
        short, long = side_by_side(partial(map_drive, SHORT, short_map), partial(map_drive, LONG, long_map))
        show("4 km of 300x300 height maps", short | {"map file, MB a hectare": bytes_a_hectare(short_map) / 1e6})
        show("40 km", long | exports(long_map))
        show("Four recordings of 1,200 frames, mapped and merged", second_worker(folder))


if __name__ == "__main__":
    main()
