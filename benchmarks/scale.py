"""Measures what a long drive of height maps costs in time, memory and file size, and what a second worker gains."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.common import Costs, cost_of_mapping, show, side_by_side
from benchmarks.streets import megabytes_a_hectare
from benchmarks.workspace import write_bag
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

_SPEED = 20.0  # m/s, which makes 2 m a frame
_EXPORTS = {".tif": (), ".laz": (), ".geojson": (), ".html": (), ".glb": ("--triangles", "2000000")}


def map_drive(kilometres: float, path: Path) -> Costs:
    """Map a drive of 300x300 height maps over hills, and return what that cost."""
    return cost_of_mapping(Drive(Scenario(legs=(Leg(1000 * kilometres / _SPEED, _SPEED),), winding=0.2)), path)


def command_cost(*words: object) -> tuple[float, float]:
    """Run one `terrain-recon` command, and return its seconds and its peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "terrain_recon", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"terrain-recon {words[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def export_costs(path: Path) -> Costs:
    """Export a map in each of the main formats, and return what each cost."""
    costs = {}
    for suffix, options in _EXPORTS.items():
        seconds, megabytes = command_cost("export", path, path.with_suffix(suffix), *options)
        costs[f"to {suffix}: s"] = seconds
        costs[f"to {suffix}: peak MB"] = megabytes
    return costs


def second_worker(folder: Path, seconds: float) -> Costs:
    """Map and merge four copies of a recording, with one worker and with two."""
    bag = write_bag(folder / "bag", Drive(Scenario(legs=(Leg(seconds, 2),))))
    build = ("build", *[bag] * 4, "-o", folder / "all.terrain", "--overwrite", "--workers")
    one, two = (command_cost(*build, workers)[0] for workers in (1, 2))
    return {"one worker, s": one, "two workers, s": two, "gain": one / two}


def main(kilometres: float = 40.0, recording_seconds: float = 120.0) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short_map = folder / "short.terrain"
        long_map = folder / "long.terrain"
        short_job = partial(map_drive, kilometres / 10, short_map)
        short, long = side_by_side(short_job, partial(map_drive, kilometres, long_map))
        show(f"{kilometres / 10:g} km of height maps", short | {"file, MB a hectare": megabytes_a_hectare(short_map)})
        show(f"{kilometres:g} km", long | export_costs(long_map))
        show(f"Four recordings of {recording_seconds:g} s, mapped and merged", second_worker(folder, recording_seconds))


if __name__ == "__main__":
    main()
