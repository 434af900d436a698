"""Measurements of accuracy, speed and memory. docs/benchmarks.md gives their methods and results."""

import sys
from pathlib import Path

# The ROS rig and some measures are shared with the tests.
sys.path.append(str(Path(__file__).parents[1] / "test" / "support"))
