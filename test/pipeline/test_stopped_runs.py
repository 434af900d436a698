"""A run that is stopped keeps what it has, and --resume goes on from there."""

import numpy as np
import pytest
from made_messages import short_drive, write_ros2

from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.cluster import Cluster, build_many
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario


def stop_at(limit):
    def progress(fraction):
        if fraction >= limit:
            raise KeyboardInterrupt

    return progress


def rows(path):
    with open_map(path) as terrain:
        return terrain.trajectory()


def test_the_finished_parts_of_several_recordings_outlast_a_stop(tmp_path):
    jobs = [Job(write_ros2(tmp_path / f"bag{frames}", short_drive(frames)), Settings()) for frames in (5, 7)]
    build_map(jobs[0], output := tmp_path / "all.terrain", print)
    with pytest.raises(KeyboardInterrupt):
        build_many(jobs, output, Cluster(workers=1), print, stop_at(0.9), overwrite=True)
    assert len(rows(output)) == 5
    for job in jobs:
        job.recording.write_text("they are not read again")
    report = build_many(jobs, output, Cluster(workers=1), print, lambda _: None, resume=True)
    assert report["frames"]["fused"] == len(rows(output)) == 12
    assert sorted(tmp_path.glob("all*")) == [kept := tmp_path / "all.1.terrain", output]
    assert len(rows(kept)) == 5


def biased_drive(path, seed=0):
    with BagWriter(path) as bag:
        for raw in Drive(Scenario(legs=(Leg(12, 5),), size=60, sight=3, seed=seed, errors=NavigationErrors(bias=8.0))):
            bag.write(raw)
    return Job(path, Settings())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    build_map(job := biased_drive(folder / "bag"), folder / "whole.terrain", print)
    return job, rows(folder / "whole.terrain")


@pytest.mark.parametrize(("stop", "words"), [(0.1, "mapped again"), (0.75, "Going on from 9."), (1 - 1e-6, "")])
def test_a_plain_resume_gives_the_drive_of_one_run(whole, tmp_path, stop, words):
    (job, wanted), output, warnings = whole, tmp_path / "map.terrain", []
    with pytest.raises(KeyboardInterrupt):
        build_map(job, output, print, stop_at(stop))
    build_map(job, output, warnings.append, resume=True)
    assert words in " ".join(warnings)
    np.testing.assert_allclose(rows(output), wanted, atol=0.01, rtol=0)


def test_another_recording_of_the_same_times_is_added_whole_and_the_unknown_bias_is_named(whole, tmp_path):
    output, warnings = tmp_path / "map.terrain", []
    build_map(Job(whole[0].recording, Settings(), end=1.0), output, print)
    before = rows(output)
    report = build_map(biased_drive(tmp_path / "other", seed=5), output, warnings.append, resume=True)
    assert "before its heading bias was known" in " ".join(warnings)
    assert report["frames"]["received"] == 120
    np.testing.assert_array_equal(rows(output)[: len(before)], before)
