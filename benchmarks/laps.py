"""Measures what many laps of a yard and a long drive through the town cost, in time, memory and file size."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import Costs, cost_of_mapping, show, side_by_side
from benchmarks.scale import export_costs
from benchmarks.town import town_drive

_YARD = 100.0  # m around


def map_town(loop: float, length: float, path: Path) -> Costs:
    """Map `length` metres of a road that is `loop` metres around, and return what that cost."""
    return cost_of_mapping(town_drive(loop, length), path) | {"file MB": path.stat().st_size / 1e6}


def main(laps: int = 50, kilometres: float = 40.0) -> None:
    """Compare so many laps of the yard, and a drive of two laps that is so long, with a tenth of each."""
    with tempfile.TemporaryDirectory() as folder:
        long_map = Path(folder) / "long.terrain"
        short_map = Path(folder) / "short.terrain"

        def compare(loop: float, length: float, short_loop: float) -> tuple[Costs, Costs]:
            short = partial(map_town, short_loop, length / 10, short_map)
            return side_by_side(short, partial(map_town, loop, length, long_map))

        if kilometres:  # This comes first, as a child's peak memory starts from its parent's.
            length = 1000 * kilometres
            short, long = compare(length / 2, length, short_loop=max(length / 20, _YARD))
            show(f"{kilometres / 10:g} km, as two laps", short)
            show(f"{kilometres:g} km, as two laps", long | export_costs(long_map))
        if laps:
            few, many = compare(_YARD, laps * _YARD, short_loop=_YARD)
            show(f"{laps / 10:g} laps of a yard", few)
            show(f"{laps} laps", many)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--laps", type=int, default=50, help="0 leaves the yard out")
    parser.add_argument("--kilometres", type=float, default=40.0, help="0 leaves the long drive out")
    main(**vars(parser.parse_args()))
