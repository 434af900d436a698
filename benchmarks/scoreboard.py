"""Measures every accuracy figure of the manual, and shows what has moved since the baseline.

The exit status is 1 if a figure got worse by more than its tolerance, or if a section failed.
"""

import sys

from benchmarks import accuracy, fences, ground, heading, kitti, layers, loops, poses, scenes, survey, trials
from benchmarks.scoring import run_sections

SECTIONS = (
    scenes.SECTIONS
    | fences.SECTIONS
    | trials.SECTIONS
    | poses.SECTIONS
    | loops.SECTIONS
    | kitti.SECTIONS
    | accuracy.SECTIONS
    | ground.SECTIONS
    | layers.SECTIONS
    | survey.SECTIONS
    | heading.SECTIONS
)

if __name__ == "__main__":
    sys.exit(run_sections(SECTIONS, __doc__))
