"""Readers get all that they need from a snapshot, and neither they nor fusion wait for a loop search or a save."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from terrain_recon.backend.keyframe_processor import KeyframeProcessor
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.config.settings import Settings
from terrain_recon.driving.window import read_window
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.map_file import MapFile
from terrain_recon.messages import ros_types
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import PoseReading
from terrain_recon.odometry.odometry import Odometry
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario

SETTINGS = Settings().updated({"resolution": 0.25, "heading.correction": "never", "store.save_period": 0.05})
DRIVE = Drive(Scenario("street", "lidar", (Leg(5, 4),), errors=WHEELS, points=4000, reach=15))


def costmap(snapshot):
    pose = snapshot.vehicle.pose
    correction = pose @ snapshot.uncorrected_pose.inverse()
    return read_window(snapshot.tiles, pose, correction, 80, SETTINGS.vehicle, (), snapshot.current_obstacles())


def drivable_cells(costs):
    return np.count_nonzero((costs >= 0) & (costs < 100))


def test_a_snapshot_gives_the_same_costmap_after_the_drive_has_gone_on():
    messages, costs = list(DRIVE), []
    for goes_on in (False, True):
        pipeline = Pipeline(SETTINGS, DRIVE.inputs)
        for message in messages[: len(messages) // 3]:
            pipeline.feed(message)
        pipeline.finish()
        snapshot = pipeline.snapshot()
        for message in messages[len(messages) // 3 :] if goes_on else ():
            pipeline.feed(message)
        costs.append(costmap(snapshot).costs())
        assert (len(pipeline.snapshot().trajectory) > len(snapshot.trajectory)) == goes_on
        pipeline.close()
    assert (snapshot.frame_id, snapshot.frames.body, snapshot.frames.has_poses) == ("odom", "base_link", True)
    assert drivable_cells(costs[0]) > 2000
    assert np.array_equal(*costs)


def test_the_pose_covariance_is_turned_into_the_map_and_survives_encoding(monkeypatch):
    pipeline = Pipeline(SETTINGS, DRIVE.inputs)
    monkeypatch.setattr(Odometry, "covariance", np.diag([1.0, 2, 3, 4, 5, 6]))
    pipeline.atlas.move({0: Transform.from_euler((9, 9, 9), yaw=np.pi / 2)})
    covariance = pipeline.snapshot().pose_covariance
    pipeline.close()
    reading = PoseReading(0, "map", "base_link", np.zeros(3), np.array([0.0, 0, 0, 1]))
    raw = encode("", reading, pose_covariance=covariance)
    message = ros_types.typestore().deserialize_cdr(raw.data, ros_types.ODOMETRY)
    assert message.pose.covariance.reshape(6, 6) == pytest.approx(np.diag([2, 1, 3, 5, 4, 6]))


@pytest.mark.parametrize(("owner", "method"), [(KeyframeProcessor, "process"), (MapFile, "write")])
def test_new_costmaps_keep_coming_while_the_back_end_or_a_save_is_stuck(owner, method, monkeypatch, tmp_path):
    is_stuck, may_go_on, original = threading.Event(), threading.Event(), getattr(owner, method)

    def stuck(*arguments):
        is_stuck.set()
        assert may_go_on.wait(120)
        return original(*arguments)

    monkeypatch.setattr(owner, method, stuck)
    pipeline, windows = Pipeline(SETTINGS, DRIVE.inputs, tmp_path / "a.terrain"), {}
    try:
        for message in DRIVE:
            pipeline.feed(message)
            snapshot = pipeline.snapshot()
            frames = len(snapshot.trajectory)
            if frames == 27:  # the first keyframe has just ended
                assert is_stuck.wait(120)
            if frames >= 27 and frames not in windows:
                windows[frames] = costmap(snapshot)
            if frames == 33:
                break
    finally:
        may_go_on.set()
        pipeline.close()
    assert list(windows) == list(range(27, 34))
    assert (np.diff([window.ix for window in windows.values()]) > 0).all()
    assert all(drivable_cells(window.costs()) > 2000 for window in windows.values())


def test_the_costmap_outlasts_a_stuck_loop_closure_whose_result_then_shows_as_moved_tiles(monkeypatch):
    drive = Drive(Scenario("town", "lidar", (Leg(13, 10),), rate=5, errors=WHEELS, loop=100, points=6000, reach=25))
    stuck_at, may_go_on, optimise = queue.Queue(), threading.Event(), PoseGraph.optimise

    def stuck(graph, free):
        stuck_at.put(graph.newest)
        assert may_go_on.wait(120)
        optimise(graph, free)

    def feed():
        for message in drive:
            # With no scans for 50 m, the wheels leave an error for the closure to mend.
            if message.topic in drive.inputs.clouds and drive.stamps[15] < message.received < drive.stamps[40]:
                continue
            pipeline.feed(message)
            snapshots.put(pipeline.snapshot())

    monkeypatch.setattr(PoseGraph, "optimise", stuck)
    pipeline, snapshots, windows = Pipeline(SETTINGS, drive.inputs), queue.Queue(), {}
    with ThreadPoolExecutor(1) as thread:
        feeding = thread.submit(feed)
        try:
            closing_keyframe = stuck_at.get(timeout=120)
            while len(windows) < 3:
                during = snapshots.get(timeout=120)
                if during.trajectory and during.trajectory.entries[-1].keyframe > closing_keyframe:
                    windows.setdefault(len(during.trajectory), costmap(during))
        finally:
            may_go_on.set()
        feeding.result()
    pipeline.finish()
    after = pipeline.snapshot()
    assert len({(window.ix, window.iy) for window in windows.values()}) == 3
    assert all(drivable_cells(window.costs()) > 1000 for window in windows.values())
    assert len(after.loop_closures) > len(during.loop_closures)
    assert len(after.tiles.changes_since(during.tiles).moves) > 5
    pipeline.close()
