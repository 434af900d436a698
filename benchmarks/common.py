"""What the benchmarks share: their data, their options and their tables."""

import argparse
import contextlib
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive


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


def seconds_to_map(pipeline: Pipeline, drive: Drive) -> float:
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
