"""What the benchmarks share: their data, their options and their tables."""

import argparse
import contextlib
import multiprocessing
import resource
import statistics
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive

Figures = dict[str, float]


def data_option(description: str) -> Path | None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder of real data; see docs/benchmarks.md")
    return parser.parse_args().data


@contextlib.contextmanager
def kitti_drive(data: Path | None) -> Iterator[Path | None]:
    """The KITTI drive in `data`/kitti, as a folder or as archives, if there is one."""
    folder = data / "kitti" if data else None
    with tempfile.TemporaryDirectory() as scratch:
        for part in sorted(folder.glob("*.tar.xz")) if folder else ():
            with tarfile.open(part) as archive:
                archive.extractall(scratch, filter="data")
        yield next((drive for root in (folder, Path(scratch)) if root for drive in root.glob("*/*_sync")), None)


def show(title: str, figures: Mapping[str, float]) -> None:
    print(f"\n{title}")
    for name, value in figures.items():
        print(f"  {name:<52}{value:10.2f}", flush=True)


def side_by_side(short: Callable[[], Figures], long: Callable[[], Figures]) -> tuple[Figures, Figures]:
    """The short job is repeated beside the long one, so that both meet the same machine, and its mean is given.

    Each run has a fresh process, for its peak memory.
    """
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        running, shorts = pool.apply_async(long), []
        while not running.ready():
            shorts.append(pool.apply(short))
        return {name: statistics.mean(each[name] for each in shorts) for name in shorts[0]}, running.get()


def cost_of_mapping(pipeline: Pipeline, drive: Drive) -> Figures:
    milliseconds = 1e3 * _seconds_to_map(pipeline, drive) / len(drive.stamps)
    return {"ms a frame": milliseconds, "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def _seconds_to_map(pipeline: Pipeline, drive: Drive) -> float:
    """Processor time up to closing the map: the saver's too, but not the simulator's."""
    pipeline.warm_up()
    began, simulating, messages = time.process_time(), 0.0, iter(drive)
    while True:
        before = time.thread_time()
        raw = next(messages, None)
        simulating += time.thread_time() - before
        if raw is None:
            break
        pipeline.feed(raw)
    pipeline.finish(whole=True)
    pipeline.close()
    return time.process_time() - began - simulating
