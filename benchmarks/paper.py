"""Repeats the paper's experiment, in which 5,000 height maps are fused and meshed beside a preallocated quadtree.

The contenders take each frame in turn, so a busy spell on the machine weighs on all alike.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.quadtree import Quadtree
from terrain_recon.config.settings import Settings
from terrain_recon.mesh.live import LiveMesh, warm_up_mesh
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Picture, RawMessage
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import POSE_TOPIC, Drive
from terrain_recon.simulation.faults import COLOR_TOPIC, HEIGHT_TOPIC
from terrain_recon.simulation.scenario import Leg, Scenario

GRAPH = "tile graph"
WHOLE = "quadtree, meshed whole"
LEAVES = "quadtree, changed leaves only"
CHECKPOINTS = 10

Series = dict[str, list[float]]  # for each contender, a value at each checkpoint

_POSES_AS_GIVEN = {"fusion.drift_correction": False}
_WHOLE_EVERY = 10  # frames; meshing the whole tree is slow and steady, so a sample of frames times it
_WARM_UP_FRAMES = 3  # They load the kernels, and are not timed.


def run(frames: int) -> tuple[Series, Series]:
    """Return the frames a second and the allocated megabytes at each checkpoint."""
    drive = Drive(Scenario(legs=(Leg(frames / 10, 5),), sight=99))
    pipeline = Pipeline(Settings().updated(_POSES_AS_GIVEN), drive.inputs)
    tiles = pipeline.graph.snapshot()
    mesh = LiveMesh(tiles, pipeline.settings)
    tree = Quadtree()
    pipeline.warm_up()
    warm_up_mesh()
    rates: Series = {GRAPH: [], WHOLE: [], LEAVES: []}
    memory: Series = {GRAPH: [], "quadtree": []}
    seconds: Series = {name: [] for name in rates}  # for each frame since the last checkpoint
    readings = iter(drive.readings())
    pose_stamp = 0
    stamps = drive.stamps
    for index, stamp in enumerate(stamps):
        heights, colors = drive.height_pair(index)
        pose = drive.pose(stamp)
        pair = [encode(HEIGHT_TOPIC, heights), encode(COLOR_TOPIC, colors)]
        messages = list(pair)
        while pose_stamp < stamp and (reading := next(readings, None)):
            messages.append(encode(POSE_TOPIC, reading))
            pose_stamp = reading.stamp

        clock = [time.perf_counter()]
        for raw in messages:
            pipeline.feed(raw)
        before = tiles
        tiles = pipeline.graph.snapshot()
        mesh.step(tiles, tiles.changes_since(before), tuple(pose.translation[:2]), (stamp - stamps[0]) / SECOND)
        clock.append(time.perf_counter())
        tree.fuse(_pixels(pair[0]), _pixels(pair[1]), pose)
        clock.append(time.perf_counter())
        tree.mesh_changed()
        clock.append(time.perf_counter())
        if index % _WHOLE_EVERY == 0:
            tree.mesh_whole()
        ours, fusing, leaves, whole = np.diff([*clock, time.perf_counter()])

        if index >= _WARM_UP_FRAMES:
            seconds[GRAPH].append(ours)
            seconds[LEAVES].append(fusing + leaves)
            seconds[WHOLE].append(fusing + whole * _WHOLE_EVERY)
        if (index + 1) % (frames // CHECKPOINTS) == 0:
            for name, spent in seconds.items():
                rates[name].append(len(spent) / sum(spent))
                spent.clear()
            cells = [active.submap.height_cells for active in pipeline.atlas.active.values()]
            memory[GRAPH].append(sum(each.hypotheses.nbytes for each in cells if each is not None) / 2**20)
            memory["quadtree"].append(tree.allocated / 2**20)
    pipeline.close()
    return rates, memory


def _pixels(raw: RawMessage) -> np.ndarray:
    """Decode an image, which the quadtree has to do as well as the pipeline."""
    picture = decode(raw)
    assert isinstance(picture, Picture)
    return picture.pixels


def plot(frames: np.ndarray, rates: Series, memory: Series, path: Path) -> None:
    """Draw the rates and the memory against the number of frames, as the paper does."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, lines, label in zip(
        figure.subplots(1, 2), (rates, memory), ("frames a second", "cells, MB"), strict=True
    ):
        for name, values in lines.items():
            axes.plot(frames, values, marker="o", markersize=3, label=name)
        axes.set(xlabel="frames", ylabel=label, ylim=(0, None))
        axes.legend(fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(frames: int = 5000, picture: Path = Path("out/paper.png")) -> None:
    rates, memory = run(frames)
    print(f"\nThe paper's experiment: frames a second, every {frames // CHECKPOINTS} frames")
    for name, series in rates.items():
        lead = np.divide(rates[GRAPH], series)
        trend = f"{series[-1] / series[0] - 1:+.0%}"
        verdict = trend if name == GRAPH else f"lead {lead.min():.2f} to {lead.max():.2f}"
        print(f"  {name:<32}{' '.join(f'{rate:5.1f}' for rate in series)}  {verdict}")
    plot(np.arange(1, CHECKPOINTS + 1) * (frames // CHECKPOINTS), rates, memory, picture)
    print(f"  Plot: {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--frames", type=int, default=5000)
    main(parser.parse_args().frames)
