"""Whole runs: paged, resumed, held for the heading bias, and shared among workers."""

import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from scenes import HEIGHT_MAPS, rolling
from simulated_accuracy import errors_of, map_messages

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, NavigationErrors, Scenario

BIASED = NavigationErrors(bias=8.0, wander=3.0)
HILLS = Scenario(legs=(Leg(14, 5),), size=100, errors=dataclasses.replace(BIASED, altitude_drift=0.2))
STREET = Scenario(
    "street", "lidar", (Leg(6, 6), Leg(6, -6)), points=12_000, errors=NavigationErrors(altitude_drift=0.2)
)


def record(scenario, path):
    with BagWriter(path) as bag:
        for raw in Drive(scenario):
            bag.write(raw)
    return path


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    return {"hills": record(HILLS, folder / "hills"), "street": record(STREET, folder / "street")}


def built(bag, path, settings=None, start=0.0, end=None):
    build_map(Job(bag, Settings().updated(settings or {}), start, end), path, print, resume=True)
    with open_map(path) as terrain:
        return terrain.region(), terrain.trajectory(), terrain.graph.keys()


@pytest.mark.parametrize("name", ["hills", "street"])
def test_a_paged_run_gives_the_same_map(bags, tmp_path, name):
    short = {"laser.max_range": 12}
    whole, _, order = built(bags[name], tmp_path / "whole.terrain", short)
    paged, _, paged_order = built(bags[name], tmp_path / "paged.terrain", short | {"store.memory_mb": 1})
    assert np.array_equal(whole.height, paged.height, equal_nan=True)
    assert np.array_equal(whole.color, paged.color)
    assert order[0] == paged_order[0]


def test_a_finished_drive_sheds_what_only_its_next_scans_would_use(rig, tmp_path):
    heights, tiles, sizes = [], [], []
    for whole in (False, True):
        vehicle = rig(output=(path := tmp_path / f"{whole}.terrain"))
        for x in range(10):
            vehicle.look(x / 2, slope=0.4, extra=[(0, 19.5, 3)] * (x == 5))  # dust, alone in its tile
        vehicle.pipeline.save()
        vehicle.pipeline.finish(whole)
        vehicle.pipeline.close()
        with open_map(path) as terrain:
            heights.append(terrain.region().height)
            tiles.append(terrain.graph.keys())
        sizes.append(path.stat().st_size)
    np.testing.assert_array_equal(*heights)
    assert tiles[0] == tiles[1]
    assert sizes[1] < 0.9 * sizes[0]


@pytest.mark.parametrize("name", ["hills", "street"])
def test_stopping_halfway_and_resuming_gives_the_same_map(bags, tmp_path, name):
    whole, path, _ = built(bags[name], tmp_path / "whole.terrain")
    built(bags[name], tmp_path / "halves.terrain", end=7.02)
    halves, resumed_path, _ = built(bags[name], tmp_path / "halves.terrain", start=7.02)
    np.testing.assert_allclose(halves.height, whole.height, atol=0.01)
    np.testing.assert_allclose(resumed_path, path, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "setting, reason", [("resolution=0.2", "resolution of 0.1"), ("origin=first_pose", "origin set to source")]
)
def test_resuming_in_another_grid_is_refused(cli, bags, tmp_path, setting, reason):
    path = tmp_path / "map.terrain"
    before, _, _ = built(bags["hills"], path, end=2)
    assert reason in cli("build", bags["hills"], "-o", path, "--resume", "--set", setting, ok=False).stderr
    with open_map(path) as terrain:
        assert np.array_equal(terrain.region().height, before.height, equal_nan=True)


def test_a_map_is_replaced_only_on_request_and_never_by_nothing(cli, bags, tmp_path):
    path = tmp_path / "map.terrain"
    built(bags["hills"], path, end=2)
    before = path.read_bytes()
    assert "--overwrite" in cli("build", bags["hills"], "-o", path, ok=False).stderr
    hopeless = ("--set", "pose.time_offset=500", "--report", tmp_path / "report.json")
    assert "pose.time_offset" in cli("build", bags["hills"], "-o", path, "--overwrite", *hopeless, ok=False).stderr
    assert json.loads((tmp_path / "report.json").read_text())["frames"]["dropped"] == {"no_pose": 140}
    assert path.read_bytes() == before


def test_tiny_cells_are_refused_at_once_with_the_cure(cli, bags, tmp_path):
    result = cli("build", bags["street"], "-o", tmp_path / "map.terrain", "--set", "resolution=0.008", ok=False)
    assert "laser.max_range" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_first_tile_is_still_there_after_a_kilometre(rig, tmp_path):
    vehicle = rig(HEIGHT_MAPS, {"store.memory_mb": 1}, output=tmp_path / "long.terrain")
    for step in range(500):
        vehicle.show(*vehicle.height_pair(2.0 * step, size=40))
        assert len(vehicle.pipeline.atlas.active) <= 12
    vehicle.pipeline.close()
    with open_map(tmp_path / "long.terrain") as terrain:
        xs = np.array([0.05, 998.05])
        assert terrain.heights_at(np.c_[xs, [0.05] * 2]) == pytest.approx(rolling(xs, 0.05), abs=0.02)


def test_terrain_shows_while_parked_and_is_redone_once_the_bias_is_known():
    drive = Drive(Scenario(legs=(Leg(3, 0), Leg(9, 5)), size=160, errors=BIASED))
    pipeline = Pipeline(Settings(), drive.inputs)
    for raw in drive:
        pipeline.feed(raw)
        if raw.received > drive.stamps[5]:
            break
    assert len(pipeline.graph) > 0
    assert not pipeline.navigator.settled
    pipeline.close()
    pipeline, region = map_messages(drive, drive.inputs)
    assert pipeline.report()["frames"]["fused"] == len(pipeline.trajectory) == 120
    assert np.percentile(np.abs(errors_of(region, drive)[2]), 99) < 0.05


def test_a_long_wait_at_the_start_neither_fills_the_queue_nor_spoils_the_map():
    drive = Drive(Scenario(legs=(Leg(30, 0), Leg(9, 5)), size=160, errors=BIASED))
    pipeline, region = map_messages(drive, drive.inputs, {"heading.queue_mb": 15})
    frames = pipeline.report()["frames"]
    assert (frames["received"], list(frames["dropped"])) == (390, ["parked"])
    assert np.percentile(np.abs(errors_of(region, drive)[2]), 99) < 0.05


def test_a_bag_played_in_a_loop_goes_on_being_mapped():
    drive = Drive(Scenario(legs=(Leg(6, 5),), size=100))
    pipeline, region = map_messages(list(drive) * 3, drive.inputs)
    assert pipeline.report()["frames"]["fused"] >= 178
    assert np.percentile(np.abs(errors_of(region, drive)[2]), 99) < 0.05


def test_frames_that_never_arrive_are_estimated(rig):
    vehicle = rig(HEIGHT_MAPS)
    for step in range(130):
        pair = vehicle.height_pair(0.1 * step, size=20)
        if not 20 <= step < 120:
            vehicle.show(*pair)
    frames = vehicle.finish()
    assert (frames["fused"], frames["missed"]) == (30, 100)


def test_the_python_api_builds_and_reads_a_map(tmp_path):
    ground = np.mgrid[-3:3:0.05, -3:3:0.05, -1:0].reshape(3, -1).T
    with MapBuilder(tmp_path / "api.terrain", {"mounts.lidar": [0, 0, 1, 0, 0, 0]}) as builder:
        builder.add_pose(10.0, (100, 50, 7))
        builder.add_points(10.0, ground, frame="lidar")
        builder.add_pose(10.1, (100.5, 50, 7))
        builder.add_height_map(10.1, np.zeros((100, 100)), np.full((100, 100, 3), 80))
        with pytest.raises(TerrainError, match=r"shape \(n, 3\)"):
            builder.add_points(10.2, [1, 2, 3])
    assert builder.report()["frames"]["fused"] == 2
    with open_map(tmp_path / "api.terrain") as terrain:
        assert terrain.heights_at([(99, 50), (105, 50), (0, 0)]) == pytest.approx([7, 7, np.nan], nan_ok=True)
        assert terrain.settings["mounts.lidar"] == [0, 0, 1, 0, 0, 0]


def test_several_recordings_are_merged_and_a_bad_one_is_reported(cli, bags, tmp_path):
    (tmp_path / "bad.mcap").write_text("not a bag")
    inputs = bags["hills"], tmp_path / "bad.mcap", bags["hills"]
    result = cli("build", *inputs, "-o", tmp_path / "all.terrain", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert "bad.mcap is left out" in result.stderr
    assert (report["frames"]["fused"], ["error" in each for each in report["recordings"]]) == (
        280,
        [False, True, False],
    )
    alone, _, _ = built(bags["hills"], tmp_path / "alone.terrain")
    with open_map(tmp_path / "all.terrain") as terrain:
        np.testing.assert_allclose(terrain.region().height, alone.height, atol=1e-4)


def test_a_killed_workers_recording_is_mapped_again(bags, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    quiet = {"stderr": subprocess.DEVNULL, "env": os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path / "dask")}}
    local = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--nthreads=1", "--host=127.0.0.1", *local]
    build = ["build", bags["hills"], bags["hills"], "-o", tmp_path / "all.terrain", "--scheduler", address]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", "scheduler", "--host", address, *local], **quiet),
        doomed := subprocess.Popen(worker, **quiet),
        client := subprocess.Popen([sys.executable, "-m", "terrain_recon", *build], stdout=subprocess.PIPE, text=True),
    ]
    try:
        while not list(tmp_path.glob("*-parts*/*/")) and client.poll() is None:  # until a task is under way
            time.sleep(0.01)
        doomed.send_signal(signal.SIGKILL)
        processes.append(subprocess.Popen(worker, **quiet))
        assert "Fused 280 of 280 frames" in client.communicate(timeout=300)[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.terrain", "dask"]
