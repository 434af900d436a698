"""A run that is stopped keeps what it has, and --resume goes on from there."""

import pytest
from made_messages import short_drive, write_ros2

from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.cluster import Cluster, build_many
from terrain_recon.pipeline.offline import Job, build_map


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
    assert list(tmp_path.glob("all*")) == [output]
