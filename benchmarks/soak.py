"""Measures the mapper's memory while a small bag plays in a loop, with the mesh subscribed and the map being saved."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
from ros_rig import Rig

from benchmarks.workspace import write_bag
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

_SAMPLES = 10


def main(minutes: float = 30.0, frame_rate: float = 10.0) -> None:
    with tempfile.TemporaryDirectory() as scratch, Rig() as rig:
        output = Path(scratch) / "soak.terrain"
        scenario = Scenario("street", "lidar", (Leg(10, 5),), rate=frame_rate, points=16_000, camera=True)
        bag = write_bag(Path(scratch) / "loop", Drive(scenario))
        mapper = rig.start("terrain_mapper", {"node.output": output}).wait_for_log("Ready")
        screen = rig.watch()
        # With no listener to keep pace with, the mapper takes the topics as it would a robot's.
        player = rig.start("bag_player", {"bag": bag, "loop": True, "listeners": 0})
        print("| Minute | Fused | Dropped | Mapper, MB | Player, MB | Map file, MB | Triangles |\n" + "|---" * 7 + "|")
        for sample in range(1, _SAMPLES + 1):
            time.sleep(minutes * 60 / _SAMPLES)
            memory = [psutil.Process(process.popen.pid).memory_info().rss / 1e6 for process in (mapper, player)]
            fused = rig.figure("frames.fused")
            received = rig.figure("frames.received")
            file_size = output.stat().st_size / 1e6 if output.exists() else 0
            figures = (fused, received - fused, *memory, file_size, screen.triangles)
            print(
                f"| {minutes * sample / _SAMPLES:g} | {' | '.join(f'{value:.0f}' for value in figures)} |", flush=True
            )
        print(f"The player and the mapper exited with {player.stop()} and {mapper.stop()}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30.0)
    parser.add_argument("--frame-rate", type=float, default=10.0)
    main(**vars(parser.parse_args()))
