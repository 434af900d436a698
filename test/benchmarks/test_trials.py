"""The first random trial of each sensor. The scoreboard runs more, and counts the lesser faults too."""

import pytest

from benchmarks.proving_ground.sensors import SENSORS
from benchmarks.trials import run_trial


@pytest.mark.parametrize("seed", range(len(SENSORS)), ids=list(SENSORS))
def test_hazards_are_not_free_and_the_lane_is(seed, tmp_path):
    outcome = run_trial(seed, tmp_path)
    assert not outcome.faults.keys() & {"unsafe", "timid", "adrift", "untrue", "spoiled"}, str(outcome)


def test_a_car_that_misleads_a_stereo_pair_does_not_spoil_exact_poses(tmp_path):
    outcome = run_trial(15, tmp_path)
    assert "stereo pair" in outcome.description
    assert "spoiled" not in outcome.faults, str(outcome)
