"""What a long drive costs: time a frame and peak memory at 4 km and 40 km, file size, and a second worker."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import show
from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.formats.bag_writer import BagWriter
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

SPEED = 20.0  # m/s, so 2 m a frame
SHORT, LONG = 2000, 20_000  # frames
STRETCH = 100  # frames


def stretches(frames: int, path: Path) -> Iterator[float]:
    """Maps a drive, pausing after each stretch with its processor time: the saver's too, the simulator's not."""
    drive = Drive(Scenario(legs=(Leg(frames / 10, SPEED),), winding=0.2))
    pipeline = Pipeline(Settings(), drive.inputs, path, overwrite=True)
    pipeline.warm_up()
    batch, count = [], 0
    for raw in drive:
        batch.append(raw)
        count += raw.topic == drive.inputs.height_map
        if count == STRETCH:
            began = time.process_time()
            for message in batch:
                pipeline.feed(message)
            pipeline.save()
            yield time.process_time() - began
            batch, count = [], 0
    pipeline.close()


def long_and_short(folder: Path) -> dict[str, float]:
    """The short drive is made again and again between the long one's stretches, so both meet the same machine."""
    long = short = 0.0
    short_drive: Iterator[float] = iter(())
    for index, seconds in enumerate(stretches(LONG, folder / "long.terrain")):
        long += seconds
        if index % 5 == 0:
            if (spent := next(short_drive, None)) is None:
                spent = next(short_drive := stretches(SHORT, folder / "short.terrain"))
            short += 5 * spent
    list(short_drive)
    return {
        "4 km: ms a frame": 1e3 * short / LONG,
        "40 km: ms a frame": 1e3 * long / LONG,
        "ratio": long / short,
        "peak memory of both together, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def command(*words: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one terrain-recon command."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "terrain_recon", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"terrain-recon {words[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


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
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fresh process has its own peak memory
            figures = pool.apply(long_and_short, (folder,))
        seconds, peak = command("export", folder / "long.terrain", folder / "long.tif")
        figures |= {"40 km to GeoTIFF: s": seconds, "40 km to GeoTIFF: peak MB": peak}
        figures["map file, MB a hectare"] = bytes_a_hectare(folder / "short.terrain") / 1e6
        show("A long drive of 300x300 height maps", figures)
        show("Four recordings of 1,200 frames, mapped and merged", second_worker(folder))


if __name__ == "__main__":
    main()
