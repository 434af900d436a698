"""The nodes' entry points. `python -m terrain_recon.ros.main NODE` starts one too."""

import importlib
import sys

from terrain_recon.errors import TerrainError
from terrain_recon.ros.environment import prepare_for_ros, stop_on_signals


def terrain_mapper() -> None:
    _run("terrain_mapper", "TerrainMapper")


def bag_player() -> None:
    _run("bag_player", "BagPlayer")


def height_mapper() -> None:
    _run("height_mapper", "HeightMapperNode")


def pose_corrector() -> None:
    _run("pose_corrector", "PoseCorrector")


def simulator() -> None:
    _run("simulator", "Simulator")


def _run(module: str, node_class: str) -> None:
    node = None
    # Before the slow imports, so that an early Ctrl-C is clean too.
    stop = stop_on_signals(is_starting=lambda: node is None)
    try:
        prepare_for_ros()
        from terrain_recon.ros.node import ros_context

        with ros_context(sys.argv):
            node = getattr(importlib.import_module(f"terrain_recon.ros.nodes.{module}"), node_class)()
            node.run(stop)
    except TerrainError as error:
        sys.exit(f"error: {error.for_a_node()}")


if __name__ == "__main__":
    {node.__name__: node for node in (terrain_mapper, bag_player, height_mapper, pose_corrector, simulator)}[
        sys.argv[1]
    ]()
