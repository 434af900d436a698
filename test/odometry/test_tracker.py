"""Registration with poses: what it mends, and what it leaves alone."""

import copy

import numpy as np
import pytest
from scenes import beams, box
from tracking import CORRIDOR, YARD, LowBeams, Tracked, drifting, straight, weave

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.state_migration import _odometry as migrate_odometry
from terrain_recon.odometry.quality import FrameQuality, QualityLog, describe_quality


def shifted(path, after, *step, **turn):
    return lambda time: Transform.from_euler(step, **turn) @ path(time) if time > after else path(time)


def test_drifting_odometry_is_mended_and_the_verdict_says_by_how_much():
    run = Tracked().drive(range(50), told=drifting).finish()
    assert np.linalg.norm(drifting(4.9).translation - weave(4.9).translation) > 1.5
    assert np.less(run.errors(), (0.15, 0.5)).all()
    assert (run.tracker.local_from_given @ drifting(4.9)).translation == pytest.approx(run.poses[49].translation)
    assert (run.quality["verdict"], run.warnings) == ("good", [])
    assert run.quality["moved_m"]["most"] == pytest.approx(1.75, abs=0.2)
    assert 0.1 < run.tracker.report()["alignment_cm"] < 3
    assert describe_quality(run.tracker.report()).startswith("Quality: good. Frames lie")


@pytest.mark.parametrize("world", [YARD, CORRIDOR, []], ids=["yard", "corridor", "plain"])
def test_true_poses_stay_put_even_in_utm(world):
    far = Transform.from_euler((456_789.0, 5_432_109.0, 300.0))
    run = Tracked().drive(range(30), told=lambda time: far @ weave(time), world=world).finish()
    position, angle = run.errors(lambda time: far @ weave(time))
    assert position < 0.01
    assert angle < 0.05


def test_navigation_holds_along_a_corridor_and_the_walls_hold_the_rest():
    run = Tracked().drive(range(50), told=drifting, world=CORRIDOR).finish()
    x, y, _ = run.poses[49].translation - weave(4.9).translation
    assert x == pytest.approx(0.05 * 4 * 4.9, abs=0.1)
    assert abs(y) < 0.15
    along, across = run.last_estimate.step_covariance.diagonal()[:2]
    assert along > 10 * across


@pytest.mark.parametrize("speed", [0.7, 2.0, 8.0])
def test_a_van_that_leads_on_a_bare_road_does_not_drag_the_pose(speed):
    def path(time):
        return straight(time, speed)

    run = Tracked().drive(range(30), path, world=lambda time: [box(np.add((9, 14), speed * time), (-1, 1), (0.3, 2.4))])
    assert run.finish().errors(path)[0] < 0.03


@pytest.mark.parametrize("jump", [(0.5, 0.3, 0), (3.5, 0, 0), (0, 0, 0.8)])
def test_poses_that_jump_give_one_map(jump):
    run = Tracked().drive(range(35), told=shifted(weave, 1.51, *jump)).finish()
    assert run.errors()[0] < 0.1


def test_a_jump_that_the_scene_cannot_tell_of_is_bridged_by_the_velocity():
    run = Tracked().drive(range(25), straight, shifted(straight, 1.01, 0, 3.5, 0), world=[]).finish()
    assert run.errors(straight)[0] < 0.05


def test_a_leap_that_is_too_far_to_bridge_does_not_become_a_velocity():
    carried = shifted(straight, 1.01, 0, 25, 0)
    assert Tracked().drive(range(25), straight, carried, world=[]).finish().errors(carried)[0] < 0.05


def test_a_level_2d_laser_mends_the_position_and_the_heading():
    run = Tracked(planar=True).drive(range(50), told=drifting).finish()
    assert run.errors()[0] < 0.25
    assert max(abs(pose.translation[2]) for pose in run.poses.values()) < 1e-9


def test_a_tilted_2d_laser_leaves_the_poses_alone():
    run = Tracked(planar=True, mount=Transform.from_euler((0, 0, 1), pitch=0.4)).drive(range(20)).finish()
    assert run.errors()[0] < 1e-6


@pytest.mark.parametrize(
    "settings, rise", [({"position.correction": "never"}, 0.0), ({"fusion.drift_correction": False}, 0.3)]
)
def test_without_position_correction_only_altitude_and_tilt_may_change(settings, rise):
    told = shifted(drifting, 1.01, 0, 0, 0.3)
    run = Tracked(settings=settings).drive(range(13), told=told).finish()
    assert run.poses[12].translation[:2] == pytest.approx(told(1.2).translation[:2], abs=1e-9)
    assert run.poses[12].yaw == pytest.approx(told(1.2).yaw, abs=1e-5)
    assert run.poses[12].translation[2] == pytest.approx(rise, abs=0.05)
    assert run.tracker.report()["alignment_cm"] is not None


def test_lost_tracking_is_told_and_goes_on_by_navigation():
    def garbled(time):
        """From one frame to the next the walls turn ragged, which no pose explains."""
        depths = np.random.default_rng(0).uniform(-0.8, 0.8, (2, 50))
        ragged = [
            box((x / 2 - 6, x / 2 - 5.5), (y + d, y + 1 + d), (0, 3))
            for y, row in zip((-4, 3), depths, strict=True)
            for x, d in enumerate(row)
        ]
        return CORRIDOR if time < 1.5 else ragged

    run = Tracked().drive(range(25), straight, world=garbled).finish()
    assert run.errors(straight)[0] < 0.02
    (warning,) = run.warnings
    assert "Tracking was lost" in warning
    assert "x 6, y 0" in warning
    assert [stretch["trouble"] for stretch in run.quality["stretches"]] == ["lost"]
    assert run.quality["verdict"] != "good"
    assert run.quality["trouble"] is None, "it finds itself again"


def test_a_restored_tracker_goes_on_as_if_nothing_had_happened():
    run = Tracked().drive(range(25), told=drifting)
    twin, state = copy.deepcopy(run), run.tracker.state()
    run.drive(range(25, 35), told=drifting)
    twin.tracker.restore(None)
    twin.tracker.restore(state)
    twin.drive(range(25, 35), told=drifting)
    assert np.array_equal(twin.poses[33].translation, run.poses[33].translation)


def test_the_altitude_offset_of_format_1_is_taken_over():
    run = Tracked(settings={"position.correction": "never"})
    run.tracker.restore(migrate_odometry({"tracker": {"offset": 0.4, "track": None}}))
    assert run.drive(range(2)).finish().poses[0].translation[2] == pytest.approx(0.4)


def test_a_recording_that_begins_again_lands_where_it_did():
    run = Tracked().drive(range(40), told=drifting).drive(range(10), told=drifting).finish()
    assert np.linalg.norm(run.poses[9].translation - weave(0.9).translation) < 0.1


def test_the_registration_map_does_not_grow_with_the_drive():
    run, sizes = Tracked(), []
    for start in range(0, 120, 5):
        run.drive(range(start, start + 5), lambda time: straight(time, 30), world=CORRIDOR)
        sizes.append(len(run.tracker.state()["local_map"]["keys"]))
    assert max(sizes[12:]) < 1.1 * max(sizes[:12])


def test_an_altitude_that_drifts_fast_does_not_tilt_the_ground():
    run = (
        Tracked().drive(range(25), told=lambda time: Transform.from_euler((0, 0, -0.15 * time)) @ weave(time)).finish()
    )
    assert abs(run.poses[24].translation[2] - weave(2.4).translation[2]) < 0.02


@pytest.mark.parametrize("speed", [0.7, 4.0])
def test_a_trailer_does_not_hold_the_pose_back(speed):
    def path(time):
        return straight(time, speed)

    def world(time):
        return [*YARD, box(np.add((-6, -2), speed * time), (-1.2, 1.2), (0.3, 2.6))]

    run = Tracked().drive(range(30), path, world=world).finish()
    assert run.errors(path)[0] < 0.03
    assert run.quality["verdict"] == "good"


def test_misses_at_a_fixed_range_do_not_hold_the_pose_back():
    class WithMisses(Tracked):
        def feed(self, topic, message, time):
            if topic == "/points":
                missed = ~(np.linalg.norm(message.points, axis=1) < 25)
                message.points[missed] = 25 * self.directions[missed]
            super().feed(topic, message, time)

    def path(time):
        return straight(time, 0.5)

    assert WithMisses().drive(range(30), path, world=[]).finish().errors(path)[0] < 0.01


def test_good_poses_of_a_narrow_lidar_that_is_shaken_in_a_room_are_kept():
    def path(time):
        return Transform.from_euler(
            (0.3 * time, 0, 0), 0.1 * np.sin(7 * time), 0.2 * np.sin(5 * time), np.sin(2 * time)
        )

    room = [box((x, x + 0.2), (-4, 4), (0, 3)) for x in (-4, 5)] + [box((-4, 5), (y, y + 0.2), (0, 3)) for y in (-3, 3)]
    run = Tracked()
    run.directions = beams(60, 50, view=0.35, elevations=(-0.35, 0.35))
    assert run.drive(range(50), path, world=room, rolling=True).finish().errors(path)[0] < 0.02


def test_beams_that_all_point_low_do_not_bend_true_poses():
    def path(time):
        return weave(time, 8) @ Transform.from_euler((0, 0, 0), 0.01 * np.sin(3 * time), 0.01 * np.cos(2 * time))

    assert np.less(LowBeams().drive(range(60), path).finish().errors(path), (0.01, 0.05)).all()


def test_a_trajectory_is_used_unchanged():
    run = Tracked(settings={"pose.trajectory": "poses.tum"})
    told = shifted(drifting, 1.01, 0, 0, 0.1)
    assert np.less(run.drive(range(25), told=told).finish().errors(told), (1e-9, 1e-6)).all()


def test_a_bare_plain_leaves_the_poses_unverified():
    quality = Tracked().drive(range(50), world=[]).finish().quality
    assert (quality["verdict"], quality["trouble"]) == ("fair", "unverified")
    assert quality["error_m"]["over_10_m"] > 0.15


def test_the_stated_error_covers_what_wheels_lost_before_they_were_found_out():
    """The wheels are 2% long. They carry the pose over bare ground, and are trusted for a while among the sheds."""
    run = Tracked().drive(
        range(70),
        straight,
        told=lambda time: straight(1.02 * time),
        world=lambda time: YARD if time > 2.6 else [],
    )
    error = run.finish().errors(straight)[0]
    assert 0.3 < error < 2 * run.quality["error_m"]["total"]
    assert run.quality["verdict"] == "fair"


@pytest.mark.parametrize(("scene_size", "trouble"), [(2.0, ""), (30.0, "unconstrained")])
def test_an_uncertain_heading_matters_only_as_far_as_the_scene_reaches(scene_size, trouble):
    log = QualityLog()
    covariance = np.diag([0, 0, 0, 0, 0, 0.03**2])
    log.add(FrameQuality(0, np.zeros(3), has_poses=False, scene_size=scene_size, covariance=covariance), print)
    assert log.trouble == trouble
