import json
import threading

import numpy as np
import pytest
from made_loops import LOOP, SPEED, Closing, drifted, estimate_at, scans

from terrain_recon.backend import loop_closing
from terrain_recon.backend.backend import Backend, BackendState
from terrain_recon.backend.cloud_sampling import as_walls_on_a_floor
from terrain_recon.backend.keyframe_processor import KeyframeProcessor
from terrain_recon.backend.pose_graph import PoseGraph
from terrain_recon.geometry.transform import Transform
from terrain_recon.map.codec import from_json, to_json
from terrain_recon.messages.types import SECOND
from terrain_recon.runtime.state_codec import decode, encode
from terrain_recon.simulation.scenario import Leg

LAP = round(LOOP / SPEED)
THERE_AND_BACK = (Leg(35, SPEED), Leg(35, -SPEED))


def gaps(positions, truth, first, second):
    """How wrong the way between two sets of frames is."""
    true = np.array([pose.translation for pose in truth])
    lengths = (np.linalg.norm(each[first] - each[second], axis=1) for each in (positions, true))
    return np.abs(np.subtract(*lengths))


@pytest.mark.parametrize("level_laser", [False, True])
def test_a_loop_closes_after_more_drift_than_registration_bridges(level_laser):
    truth, clouds = zip(*scans(), strict=True)
    if level_laser:
        clouds = [as_walls_on_a_floor(cloud[abs(cloud[:, 2] - 2.2) < 0.4], n) for n, cloud in enumerate(clouds)]
    poses = drifted(truth, turn=0.04, climb=0.005, scale=1.01)
    assert np.linalg.norm(poses[LAP].translation - truth[LAP].translation) > 3
    closing = Closing().drive(poses, clouds)
    assert closing.report["loops"] == len(closing.backend.status.loop_closures) >= 2
    assert closing.report["largest_correction_m"] > 3
    assert np.median(gaps(closing.positions, truth, np.s_[2:22], np.s_[LAP + 2 : LAP + 22])) < 0.1
    assert closing.positions[0] == pytest.approx(truth[0].translation, abs=0.02)


def test_bare_hills_are_recognised_from_the_other_direction():
    truth, clouds = zip(*scans("hills", THERE_AND_BACK), strict=True)
    about = Transform.from_euler((0, 0, 0), yaw=np.pi)
    truth = [*truth[:35], *(pose @ about for pose in truth[35:])]
    clouds = [*clouds[:35], *map(about.apply, clouds[35:])]
    closing = Closing().drive(drifted(truth, turn=0.02, climb=0.005), clouds)
    assert closing.report["loops"] >= 2
    assert gaps(closing.positions, truth, np.s_[5:6], np.s_[-4:-3]) < 0.1


def test_a_corridor_closes_nothing():
    truth, clouds = zip(*scans("corridor", THERE_AND_BACK), strict=True)
    assert Closing().drive(drifted(truth, turn=0.005), clouds).closed_nothing


def test_look_alike_rows_do_not_fold_the_map():
    random = np.random.default_rng(0)
    way = [(x, 0) for x in range(0, 60, 2)] + [(x, 4) for x in range(60, 0, -2)]
    clouds = []
    for x, y in way:
        floor = random.uniform((-25, -25, 0), (25, 25, 0), (1500, 3))
        posts = random.uniform((-25, -25, 0), (25, 25, 2), (1500, 3))
        posts[:, :2] = np.round((posts[:, :2] + (x, y)) / 4) * 4 + 2 - (x, y) + random.uniform(-0.2, 0.2, (1500, 2))
        clouds.append(np.concatenate([floor, posts]))
    poses = drifted([Transform.from_euler((x, y, 0)) for x, y in way], turn=0.04)
    assert Closing().drive(poses, clouds).closed_nothing


@pytest.mark.parametrize(("sigmas", "closes"), [((0.003, 0.0001), False), ((0.3, 0.002), True)])
def test_a_look_alike_place_does_not_overrule_poses_that_are_known_to_be_better(sigmas, closes):
    truth, clouds = zip(*scans(), strict=True)
    # The second lap shows the same scenes as the first, but by the poses it ends up 12 m to the side of it.
    shifts = 12 * np.clip((np.arange(len(truth)) - 10) / (LAP - 20), 0, 1)
    closing = Closing()
    for number, (pose, cloud, shift) in enumerate(zip(truth, clouds, shifts, strict=True)):
        closing.add(estimate_at(number * SECOND, Transform.from_euler((shift, 0, 0)) @ pose, cloud, sigmas=sigmas))
    closing.drive([])
    assert closing.closed_nothing != closes


def test_a_floor_above_is_not_the_same_place():
    truth, clouds = zip(*scans(), strict=True)
    assert Closing().drive(drifted(truth, climb=0.025), clouds).closed_nothing


def test_loops_can_be_turned_off():
    truth, clouds = zip(*scans(), strict=True)
    closing = Closing(**{"position.loops": False}).drive(drifted(truth, turn=0.04), clouds)
    assert closing.closed_nothing
    assert not [name for name in closing.atlas.records if "clouds" in name]


def test_a_second_lap_keeps_no_clouds_of_its_own():
    truth, clouds = zip(*scans()[:LAP], strict=True)
    one, two = (Closing().drive(truth * laps, clouds * laps).atlas.records for laps in (1, 2))
    assert sum("clouds" in name for name in two) <= sum("clouds" in name for name in one) + 2


def test_a_closure_within_its_own_noise_leaves_true_poses_alone():
    truth, clouds = zip(*scans("hills", THERE_AND_BACK), strict=True)
    noise = np.random.default_rng(0)
    closing = Closing().drive(truth, [cloud + noise.normal(0, 0.05, cloud.shape) * (0, 0, 1) for cloud in clouds])
    assert closing.report["loops"]
    assert np.abs(closing.positions - [pose.translation for pose in truth]).max() < 0.005


def test_a_match_that_would_move_the_map_far_waits_for_three_more(monkeypatch):
    monkeypatch.setattr(
        loop_closing, "_CORRECTIONS_NEEDING_MORE_M", (1.0, 2.0)
    )  # so that a short loop is as a long one
    truth, clouds = zip(*scans(), strict=True)
    poses = drifted(truth, turn=0.04, climb=0.005, scale=1.01)
    assert Closing().drive(poses[: LAP + 3], clouds).closed_nothing
    assert Closing().drive(poses, clouds).report["loops"] >= 4


def test_a_gap_in_the_frames_begins_a_keyframe_and_new_submaps():
    closing = Closing().drive([Transform.from_euler((x, 0, 0)) for x in (0, 2, 4, 34, 36)])
    assert [keyframe for keyframe, _ in closing.rows] == [0, 0, 0, 1, 1]
    closing.atlas.activate((0, 0), 0.0)
    assert not closing.drive([Transform.from_euler((70, 0, 0))], start=6).atlas.active


def test_frames_go_on_while_a_keyframe_is_processed_and_its_result_comes_a_second_later(monkeypatch):
    may_go_on, process = threading.Event(), KeyframeProcessor.process
    monkeypatch.setattr(KeyframeProcessor, "process", lambda *given: may_go_on.wait(60) and process(*given))
    closing = Closing()
    for frame in range(20):  # the keyframe ends at the tenth
        closing.add(estimate_at(frame * SECOND // 10, Transform.from_euler((frame, 0, 0))))
    assert closing.backend.state.pending.stamp == SECOND
    assert closing.atlas.keyframe == 1
    may_go_on.set()
    closing.add(estimate_at(2 * SECOND, Transform.from_euler((19.1, 0, 0))))
    assert closing.backend.state.pending is None


def test_a_run_that_is_resumed_while_keyframes_are_being_processed_closes_the_same_loops():
    truth, clouds = zip(*scans(), strict=True)
    poses = drifted(truth, turn=0.04, climb=0.005, scale=1.01)
    resumed, interruptions = Closing(), 0
    for number, pose in enumerate(poses):
        resumed.add(estimate_at(number * SECOND, pose, clouds[number]))
        if resumed.backend.state.pending and number > LAP - 15:
            texts, arrays = to_json({"state": encode(resumed.backend.state)})
            resumed.backend.wait_until_idle()
            state = decode(BackendState, from_json(json.loads(texts["state"]), arrays))
            resumed.backend = Backend(resumed.settings, resumed.atlas, pytest.fail, state)
            interruptions += 1
    resumed.backend.finish()
    unbroken = Closing().drive(poses, clouds)
    assert interruptions > 3
    assert resumed.report == unbroken.report
    assert np.array_equal(resumed.positions, unbroken.positions)


def test_the_last_keyframe_of_a_map_that_was_saved_while_driving_stays_tied_to_its_session():
    closing = Closing()
    for frame in range(12):
        closing.add(estimate_at(frame * SECOND // 10, Transform.from_euler((frame, 0, 0))))
    graph = PoseGraph(closing.atlas)  # as `merge` reads it
    assert (len(graph.nodes), len(closing.atlas.keyframes)) == (1, 2)
    graph.add_missing_nodes(closing.atlas, 2)
    assert graph.session_of(1).tolist() == [0, 1]
    assert graph.between_factors.rows[["older", "newer"]].tolist() == [(0, 1)]
