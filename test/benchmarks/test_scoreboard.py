import dataclasses
import json
import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks import bags
from benchmarks.figures import Change, Error, Figure, Rank, Score
from benchmarks.scoreboard import SECTIONS
from benchmarks.scoring import BASELINE, run_sections
from benchmarks.sequences import load_sequence
from benchmarks.trajectories import absolute_trajectory_error

LANE = ("free", "unknown", "blocked")


@pytest.mark.parametrize(
    ("figure", "baseline", "change"),
    [
        (Error(1.00001, 0.01), 1.0, Change.SAME),
        (Error(1.09, 0.01), 1.0, Change.MOVED),
        (Error(1.11, 0.01), 1.0, Change.WORSE),
        (Error(1.11, 0.2), 1.0, Change.MOVED),
        (Error(0.8, 0.01), 1.0, Change.BETTER),
        (Error(-3.0, 1.0), 1.0, Change.WORSE),
        (Error(1, 0), 0.0, Change.WORSE),
        (Error(math.nan, 1.0), 1.0, Change.WORSE),
        (Error(math.nan, 1.0), None, Change.SAME),
        (Error(5.0, 1.0), None, Change.BETTER),
        (Score(98.0, 1.0), 100.0, Change.WORSE),
        (Score(99.5, 1.0), 100.0, Change.MOVED),
        (Score(100.0, 1.0), 0.0, Change.BETTER),
        (Rank("unknown", LANE), "free", Change.WORSE),
        (Rank("unknown", LANE), "blocked", Change.BETTER),
        (Figure("poor"), "good", Change.MOVED),
    ],
)
def test_a_figure_is_judged_by_its_direction_and_its_tolerance(figure, baseline, change):
    assert figure.change_from(baseline) is change


def test_the_exit_status_tells_of_a_worse_figure_a_lost_one_or_a_failure_and_not_of_absent_data(tmp_path, capsys):
    baseline = tmp_path / "baseline.json"

    def run(section, *words):
        sections = {"made/up": section, "absent": lambda workspace: workspace.find("nclt")}
        return run_sections(sections, None, ["--baseline", str(baseline), *words])

    assert run(lambda _: {"RMS": Error(1.0, 0)}, "--update") == 0
    assert run(lambda _: {"RMS": Error(0.5, 0), "fused": Score(1, 0)}) == 0
    capsys.readouterr()
    assert run(lambda _: {"RMS": Error(2.0, 0)}) == 1
    assert "WORSE RMS 1 -> 2 absent: skipped" in " ".join(capsys.readouterr().out.split())
    assert run(lambda _: {}) == 1
    assert run(lambda _: 1 / 0) == 1
    assert run(lambda _: 1 / 0, "absent") == 0
    with pytest.raises(SystemExit):
        run(lambda _: {}, "mad")
    assert json.loads(baseline.read_text()) == {"made/up": {"RMS": 1.0}}


def test_the_baseline_holds_every_section():
    assert json.loads(BASELINE.read_text(encoding="utf-8")).keys() == SECTIONS.keys()


def test_the_trajectory_error_ignores_a_rigid_move_but_not_scale_or_a_mirror():
    path = np.random.default_rng(0).normal(size=(50, 3))
    path -= path.mean(axis=0)
    assert absolute_trajectory_error(Rotation.from_rotvec((1, 2, 0.5)).apply(path) + 7, path) < 1e-9
    assert absolute_trajectory_error(1.1 * path, path) == pytest.approx(0.1 * np.linalg.norm(path) / np.sqrt(50))
    assert absolute_trajectory_error(path * (1, 1, -1), path) > 1


@pytest.mark.parametrize("name", ["campus", "hall", "nclt", "kitti00", "orchard", "stereo1", "kitchen"])
def test_each_layout_gives_back_the_motion_that_was_written(name, workspace, short_drive):
    _, poses, scans = short_drive
    sequence = load_sequence(workspace, name)
    np.testing.assert_allclose(
        np.linalg.inv(sequence.poses[0]) @ sequence.poses, np.linalg.inv(poses[0]) @ poses, atol=1e-6
    )
    assert all(file.exists() for files in sequence.files for file in files)
    if sequence.sensor == "lidar":
        np.testing.assert_array_equal(sequence.scan(11), scans[11])


def test_simulated_wheels_run_long_and_the_simulated_imu_feels_gravity(workspace):
    sequence = load_sequence(workspace, "nclt")
    true_steps, steps = (np.diff(poses[:, :2, 3], axis=0) for poses in (sequence.poses, bags.wheel_odometry(sequence)))
    np.testing.assert_allclose(np.linalg.norm(steps, axis=1), 1.02 * np.linalg.norm(true_steps, axis=1))
    restarted = bags.wheel_odometry(sequence.part(6, 12))[0]
    np.testing.assert_allclose([*restarted[:3, 3], restarted[1, 0]], 0, atol=1e-9)
    np.testing.assert_allclose(bags.simulated_imu(sequence)[2].mean(axis=0), (0, 0, 9.81), atol=1.0)


def test_a_cached_file_is_made_once_and_again_when_its_source_changes(workspace, tmp_path):
    source = tmp_path / "source.py"
    for text, written, expected in (("a", "first", "first"), ("a", "second", "first"), ("b", "third", "third")):
        source.write_text(text)
        path = workspace.cached("file", lambda path, written=written: path.write_text(written), [source])
        assert path.read_text() == expected


def check_quick_run(name, workspace):
    """A section must give every figure that the baseline has."""
    assert SECTIONS[name](workspace).keys() >= json.loads(BASELINE.read_text(encoding="utf-8"))[name].keys()


@pytest.mark.parametrize(
    "name",
    [
        "scenes/stairs/up",
        "scenes/rain",
        "scenes/fences",
        "trials",
        "poses/simulated/town/wheels",
        "poses/nclt/wheels",
        "poses/campus/imu",
        "poses/stereo1/own",
        "poses/kitchen/own",
        "loops/town",
        "loops/nclt/halves",
        "loops/nclt/gnss",
        "kitti/kitti00/own",
        "accuracy/hills/15m",
        "accuracy/street",
        "layers/meadow",
        "survey/height_map",
        "heading/simulated/1hz",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # A drive that is cut short leaves some figures undefined.
def test_each_kind_of_section_runs(name, workspace):
    check_quick_run(name, workspace)


@pytest.mark.parametrize(
    "name",
    [
        "kitti/kitti0005",
        "kitti/stereo",
        "accuracy/carrizo/lidar",
        "ground/rellis3d",
        "heading/kitti/0009",
        "heading/husky",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_kind_of_section_on_real_data_runs(name, workspace, real_data):
    check_quick_run(name, dataclasses.replace(workspace, data=real_data))
