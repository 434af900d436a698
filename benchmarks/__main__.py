"""Runs the benchmarks of speed, scale and accuracy, in about an hour."""

import importlib.util

from benchmarks import accuracy, export, ground, loops, paper, poses, scale, speed, survey
from benchmarks.common import data_option, kitti_drive

if __name__ == "__main__":
    data = data_option(__doc__)
    scale.main()  # first, as a child's peak memory starts from its parent's
    with kitti_drive(data) as drive:
        speed.main(drive)
        export.main(drive)
        if importlib.util.find_spec("rclpy"):
            from benchmarks import live, markers

            live.main(drive)
            markers.main()
    loops.main(("meeting", "laps"))
    paper.main()
    poses.main()
    survey.main()
    accuracy.main(data)
    ground.main(data)
