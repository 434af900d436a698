"""A lidar by itself, and what an IMU adds."""

import dataclasses

import numpy as np
import pytest
from scenes import beams, box
from tracking import CORRIDOR, MAST, NO_POSES, LowBeams, Tracked, imu_on, stamp_at, straight, weave

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError, SettingsError
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages import ros_types
from terrain_recon.messages.inputs import PoseInput, TopicInfo
from terrain_recon.messages.types import Cloud, FrameLinks, PoseReading
from terrain_recon.navigation.navigator import Navigator
from terrain_recon.recordings.topics.selection import select_inputs

WITH_IMU, GYRO_ALONE = PoseInput("pose", "/odom", "/imu"), PoseInput("none", None, "/imu")
SLOPE = Transform.from_euler((0, 0, 0), pitch=-np.radians(10))


def lean(pose, truth):
    """In degrees, between where the two have the vertical."""
    return np.degrees(np.arccos(min(pose.rotation[2] @ truth.rotation[2], 1.0)))


@pytest.mark.parametrize("rolling", [False, True])
def test_a_lidar_that_is_already_moving_is_tracked_alone(rolling):
    def path(time):
        return weave(time, 8)

    run = Tracked(NO_POSES).drive(range(30), path, rolling=rolling).finish()
    assert len(run.poses) == 30
    del run.poses[0], run.poses[1]  # no velocity is known to deskew these
    assert np.less(run.errors(path, from_first=True), (0.25 if rolling else 0.08, 1)).all()
    assert ["no poses" in warning for warning in run.warnings] == [True]


def test_a_gyro_carries_the_pose_through_a_sudden_spin():
    def path(time):
        return straight(time, 1) @ Transform.from_euler((0, 0, 0), yaw=4 * min(max(time - 1.5, 0), 0.5))

    run = Tracked(GYRO_ALONE).drive(range(28), path, imu=imu_on(path, oriented=False), rolling=True).finish()
    assert np.less(run.errors(path, from_first=True), (0.15, 3.5)).all()
    assert run.poses[27].yaw == pytest.approx(2, abs=0.01)


def test_with_no_imu_the_first_ground_sets_the_level():
    def path(time):
        return weave(time) @ MAST @ Transform.from_euler((0, 0, 0), roll=0.1, pitch=0.35)

    run = Tracked(NO_POSES, mount=Transform.identity()).drive(range(5), path).finish()
    assert lean(run.poses[4], path(0.4)) < 0.2


def test_a_blinded_lidar_waits_says_so_and_finds_itself_again():
    def path(time):
        return weave(time, 2)

    run = Tracked(NO_POSES).drive(range(15), path)
    for frame in range(15, 25):
        mud = np.random.default_rng(frame).normal(0, 0.3, (2000, 3)).astype(np.float32)
        run.feed("/points", Cloud(stamp_at(frame / 10), "lidar", mud), frame / 10)
    run.drive(range(25, 35), path).finish()
    assert run.dropped == list(range(15, 25))
    assert run.errors(path, from_first=True)[0] < 0.08
    assert "Tracking was lost" in run.tracker.explanation()


def test_a_bare_corridor_without_poses_is_not_called_good():
    run = Tracked(NO_POSES).drive(range(12), straight, world=CORRIDOR).finish()
    assert run.quality["verdict"] == "poor"
    assert "too bare" in run.warnings[-1]


def test_beams_that_all_point_low_are_raised_as_the_drive_goes_on():
    runs = [kind(NO_POSES).drive(range(30), lambda time: weave(time, 8)) for kind in (LowBeams, Tracked)]
    low, true = (np.degrees(run.tracker.state()["track"]["sensors"]["/points"]["elevation"]) for run in runs)
    assert abs(true) < 0.02 < low - true


def test_tf_with_only_wheels_gives_no_poses():
    run = Tracked(PoseInput("tf"))
    for frame in range(12):
        wheel = PoseReading(stamp_at(frame / 10), "base_link", "wheel", np.zeros(3), straight(0).quaternion)
        run.feed("/tf", FrameLinks((wheel,), static=False), frame / 10)
        run.drive([frame])
    assert not run.poses, "they may be late"
    assert run.finish().errors(from_first=True)[0] < 0.08
    assert len(run.poses) == 12


@pytest.mark.parametrize("roll, pitch", [(0, 0.5), (np.pi, 0), (0.06, 0)])
@pytest.mark.parametrize("imu", [{}, {"oriented": False, "one_g": 1.0}], ids=["attitude", "force in g"])
def test_odometry_whose_world_leans_is_levelled(roll, pitch, imu):
    def path(time):
        return Transform.from_euler((time**2 / 2, 0, 0)) @ MAST @ Transform.from_euler((0, 0, 0), roll, pitch)

    run = Tracked(WITH_IMU, mount=Transform.identity())
    run.directions = run.directions @ path(0).rotation
    run.drive(range(15), path, lambda time: path(0).inverse() @ path(time), imu=imu_on(path, **imu)).finish()
    assert max(lean(pose, path(frame / 10)) for frame, pose in run.poses.items()) < 0.3
    assert abs(run.poses[14].translation[2]) < 0.02


def test_level_odometry_on_a_slope_climbs():
    run = Tracked(WITH_IMU).drive(range(30), imu=imu_on(lambda time: SLOPE @ weave(time))).finish()
    assert np.less(run.errors(lambda time: SLOPE @ weave(time)), (0.03, 0.1)).all()


def test_an_imu_that_is_not_mounted_as_tf_says_does_not_turn_the_map_over():
    upside_down = imu_on(lambda time: weave(time) @ Transform.from_euler((0, 0, 0), roll=np.pi))
    assert run_errors(Tracked(WITH_IMU).drive(range(25), imu=upside_down)) < 0.01
    unlinked = Tracked(WITH_IMU).drive(range(5), imu=lambda time: dataclasses.replace(upside_down(time), frame="imu"))
    assert run_errors(unlinked) < 0.01
    assert "mounts.imu" in unlinked.warnings[0]


def run_errors(run):
    return run.finish().errors()[0]


def test_a_laser_may_do_without_poses_and_a_height_map_may_not():
    lidar = [TopicInfo("/points", ros_types.POINT_CLOUD), TopicInfo("/livox/imu", ros_types.IMU)]
    assert select_inputs(lidar, Settings()).pose == PoseInput("none", None, "/livox/imu")
    with_odometry = [*lidar, TopicInfo("/odom", ros_types.ODOMETRY)]
    assert select_inputs(with_odometry, Settings().updated({"topics.pose": "none"})).pose.kind == "none"
    with pytest.raises(InputError, match=r"no poses, and position\.correction"):
        select_inputs(lidar, Settings().updated({"position.correction": "never"}))
    with pytest.raises(InputError, match="a height map shows too little"):
        select_inputs([TopicInfo("/height_map", ros_types.IMAGE, encoding="16SC1")], Settings())


def test_crs_names_projected_poses_and_nothing_else():
    def navigator(crs, kind="pose"):
        return Navigator(Settings().updated({"crs": crs}), PoseInput(kind, "/odom"), print)

    assert navigator("epsg:25832").crs == "EPSG:25832"
    for crs, kind, cause in [
        ("EPSG:4326", "pose", "in metres"),
        ("mars", "pose", "no CRS"),
        ("32632", "none", "unset"),
    ]:
        with pytest.raises(SettingsError, match=cause):
            navigator(crs, kind)


def test_crowns_of_trees_give_the_motion_where_nothing_else_stands():
    random = np.random.default_rng(0)
    crowns = [(18, 14, 3), (-6, -19, 3), (24, -13, 3), (-14, 15, 3)]
    centres = np.repeat(crowns, 80, axis=0) + random.uniform(-1.7, 1.7, (320, 3))
    leaves = [box(*zip(centre - 0.14, centre + 0.14, strict=True)) for centre in centres]
    run = Tracked(NO_POSES)
    run.directions = beams(360, 16, elevations=(-0.2, 0.17))

    def path(time):
        return Transform.from_euler((time**2, 0, 0))

    run.drive(range(15), path, world=leaves).finish()
    assert run.errors(path, from_first=True)[0] < 0.3


def test_a_walker_who_is_all_that_stands_does_not_earn_a_good_verdict():
    def world(time):
        return [box((5 + 3.2 * time, 5.5 + 3.2 * time), (-0.6, 0.6), (0, 1.8))]

    run = Tracked(NO_POSES).drive(range(25), straight, world=world).finish()
    assert run.quality["verdict"] == "poor"


def test_a_single_shed_that_streams_past_is_a_landmark():
    run = Tracked(NO_POSES).drive(range(25), straight, world=[box((5, 8), (4, 6.5), (0, 3))]).finish()
    assert run.errors(straight, from_first=True)[0] < 0.15


def test_a_slow_walk_through_a_small_room_is_tracked():
    room = [box((x, x + 0.2), (-1.7, 1.7), (0, 2.5)) for x in (-1.4, 2.2)]
    room += [box((-1.4, 2.4), (y, y + 0.2), (0, 2.5)) for y in (-1.7, 1.5)]

    def path(time):
        return Transform.from_euler((0.4 * time, 0.1 * time, 0))

    run = Tracked(NO_POSES)
    run.directions = beams(200, 32, elevations=(-1.0, 0.2))
    run.drive(range(25), path, world=room).finish()
    assert run.errors(path, from_first=True)[0] < 0.05
    assert run.quality["verdict"] == "good"


def test_scans_that_come_after_a_featureless_start_give_its_speed():
    def world(time):
        return [box((x, x + 2), (y, y + 2), (0, 3)) for x, y in ((2, 6), (10, -8), (14, 5))] if time > 0.55 else []

    run = Tracked(NO_POSES).drive(range(25), straight, world=world).finish()
    assert run.errors(straight, from_first=True)[0] < 0.3
