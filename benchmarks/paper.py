"""The paper's experiment: 5,000 frames of 300x300, fused and meshed, beside a preallocated quadtree.

The contenders take each frame in turn, so a busy spell on the machine weighs on all alike.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.quadtree import Quadtree
from terrain_recon.config.settings import Settings
from terrain_recon.mesh.live import LiveMesh, warm_up_mesh
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

GRAPH, WHOLE, LEAVES = "tile graph", "quadtree, meshed whole", "quadtree, changed leaves only"
POSES_AS_GIVEN = {"fusion.drift_correction": False}
CHECKPOINTS = 10
WHOLE_EVERY = 10  # frames; meshing the whole tree is slow and steady, so a sample of frames times it


def run(frames: int) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Frames a second and allocated megabytes, at each checkpoint."""
    drive = Drive(Scenario(legs=(Leg(frames / 10, 5),), sight=99))
    pipeline, tree = Pipeline(Settings().updated(POSES_AS_GIVEN), drive.inputs), Quadtree()
    mesh = LiveMesh(pipeline.graph, pipeline.settings)
    pipeline.warm_up()
    warm_up_mesh()
    poses = iter(drive.readings())
    rates, memory = {name: [] for name in (GRAPH, WHOLE, LEAVES)}, {GRAPH: [], "quadtree": []}
    spent, pose_stamp, stamps = Counter(), 0, drive.stamps
    for index, stamp in enumerate(stamps):
        pair = [encode(*half) for half in zip(("/height_map", "/color_map"), drive.height_pair(index), strict=True)]
        messages, pose = list(pair), drive.pose(stamp)
        while pose_stamp < stamp and (reading := next(poses, None)):
            messages.append(encode(drive.inputs.pose.topic, reading))
            pose_stamp = reading.stamp
        clock = [time.perf_counter()]
        for raw in messages:
            pipeline.feed(raw)
        mesh.step(tuple(pose.translation[:2]), (stamp - stamps[0]) / SECOND)
        clock.append(time.perf_counter())
        tree.fuse(*(decode(raw).pixels for raw in pair), pose)
        clock.append(time.perf_counter())
        tree.mesh_changed()
        clock.append(time.perf_counter())
        if index % WHOLE_EVERY == 0:
            tree.mesh_whole()
        ours, fusing, leaves, whole = np.diff([*clock, time.perf_counter()])
        if index > 2:  # the first frames load kernels
            spent.update({GRAPH: ours, LEAVES: fusing + leaves, WHOLE: fusing + whole * WHOLE_EVERY, "frames": 1})
        if (index + 1) % (frames // CHECKPOINTS) == 0:
            for name, series in rates.items():
                series.append(spent["frames"] / spent[name])
            memory[GRAPH].append(sum(active.submap.cells.nbytes for active in pipeline.atlas.active.values()) / 2**20)
            memory["quadtree"].append(tree.allocated / 2**20)
            spent.clear()
    pipeline.close()
    return rates, memory


def plot(frames: np.ndarray, rates: dict[str, list[float]], memory: dict[str, list[float]], path: Path) -> None:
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
        verdict = (
            f"lead {lead.min():.2f} to {lead.max():.2f}" if name != GRAPH else f"{series[-1] / series[0] - 1:+.0%}"
        )
        print(f"  {name:<32}{' '.join(f'{rate:5.1f}' for rate in series)}  {verdict}")
    plot(np.arange(1, CHECKPOINTS + 1) * (frames // CHECKPOINTS), rates, memory, picture)
    print(f"  Plot: {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--frames", type=int, default=5000)
    main(parser.parse_args().frames)
