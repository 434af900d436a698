"""What the export of a KITTI drive's mesh costs, beside building its map. Both are whole commands."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import data_option, kitti_drive
from benchmarks.speed import ROUNDS, seconds_of


def main(drive: Path | None = None) -> None:
    if drive is None:
        print("\nThe export's speed needs the KITTI drive (--data).")
        return
    print("\nKITTI to .glb: s to build, s to export, and their ratio (range of rounds)")
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "map.terrain"
        commands = ("build", drive, "-o", output, "--overwrite"), ("export", output, output.with_suffix(".glb"))
        for cores in (1, 2):
            rounds = [[seconds_of(*words, cores=cores) for words in commands] for _ in range(1 + ROUNDS)]
            builds, exports = np.transpose(rounds[1:])  # the first may compile
            ratios = exports / builds
            figures = f"{np.median(builds):6.1f} {np.median(exports):6.1f} {np.median(ratios):6.2f}"
            print(f"  cores: {cores} {figures} ({ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    with kitti_drive(data_option(__doc__)) as drive:
        main(drive)
