"""Runs the benchmarks of speed and scale and then the scoreboard, in about an hour."""

import importlib.util
import sys

from benchmarks import laps, paper, scale, scoreboard, speed
from benchmarks.common import data_option, kitti_drive
from benchmarks.scoring import run_sections

if __name__ == "__main__":
    data = data_option(__doc__)
    drive = kitti_drive(data)
    scale.main()  # This comes first, as a child's peak memory starts from its parent's.
    speed.main(drive)
    if importlib.util.find_spec("rclpy"):
        from benchmarks import live, markers

        live.main(drive)
        markers.main()
    laps.main(kilometres=0)
    paper.main()
    sys.exit(run_sections(scoreboard.SECTIONS, scoreboard.__doc__, ["--all", *sys.argv[1:]]))
