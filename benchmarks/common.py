"""What the benchmarks of speed and memory share: their data, their tables and their way of measuring a cost."""

import argparse
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive

Costs = dict[str, float]


def data_option(description: str | None) -> Path | None:
    """Parse a command line whose only option is `--data`, and return that folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder of real data; see docs/benchmarks.md")
    data = parser.parse_args().data
    return data.resolve() if data else None


def kitti_drive(data: Path | None) -> Path | None:
    """Return the KITTI raw drive in the data folder, if there is one."""
    return next(data.glob("kitti/*/*_sync"), None) if data else None


def show(title: str, values: Mapping[str, float]) -> None:
    """Print a titled list of values."""
    print(f"\n{title}")
    for name, value in values.items():
        print(f"  {name:<52}{value:10.2f}", flush=True)


def side_by_side(short: Callable[[], Costs], long: Callable[[], Costs]) -> tuple[Costs, Costs]:
    """Repeat the short job beside the long one, so that both meet the same load. Return its mean and the long one's.

    Each run has a fresh process, so that its peak memory is its own.
    """
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        running = pool.apply_async(long)
        shorts = [pool.apply(short)]
        while not running.ready():
            shorts.append(pool.apply(short))
        return {name: statistics.mean(each[name] for each in shorts) for name in shorts[0]}, running.get()


def cost_of_mapping(drive: Drive, path: Path) -> Costs:
    """Map a drive into a file. The processor time includes saving and closing the map, but not the simulator's."""
    pipeline = Pipeline(Settings(), drive.inputs, path, overwrite=True)
    pipeline.warm_up()
    began = time.process_time()
    simulating = 0.0
    messages = iter(drive)
    while True:
        before = time.thread_time()
        message = next(messages, None)
        simulating += time.thread_time() - before
        if message is None:
            break
        pipeline.feed(message)
    pipeline.finish(whole=True)
    pipeline.close()
    seconds = time.process_time() - began - simulating
    return {
        "ms a frame": 1e3 * seconds / len(drive.stamps),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
