"""Times the export of a KITTI drive's mesh beside the building of its map. Both are whole commands."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import data_option, kitti_drive
from benchmarks.speed import ROUNDS, command_seconds, median_and_range


def main(drive: Path | None = None, rounds: int = ROUNDS) -> None:
    if drive is None:
        print("\nThe export's speed needs the KITTI drive (--data).")
        return
    print("\nKITTI to .glb: s to build, s to export, and their ratio (range of rounds)")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "map.terrain"
        commands = [("build", drive, "-o", output, "--overwrite"), ("export", output, output.with_suffix(".glb"))]
        for words in commands:  # This compiles the kernels, if need be.
            command_seconds(*words)
        for cores in (1, 2):
            times = [[command_seconds(*words, cores=cores) for words in commands] for _ in range(rounds)]
            builds, exports = np.transpose(times)
            ratio = median_and_range(exports / builds)
            print(f"  cores: {cores} {np.median(builds):6.1f} {np.median(exports):6.1f}  {ratio}")


if __name__ == "__main__":
    main(kitti_drive(data_option(__doc__)))
