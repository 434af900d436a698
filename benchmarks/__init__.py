"""Measurements of speed, memory and accuracy. `python -m benchmarks` runs them."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "test" / "support"))  # the rig and the measures that tests use too
