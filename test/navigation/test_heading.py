"""Heading correction: what it mends, and what it must leave alone."""

import dataclasses
import json
import math
import tarfile
from pathlib import Path

import numpy as np
import pytest
from made_poses import GNSS, ODOMETRY, FlatDrive, apart, as_gnss, feed, mount, reading, straight

from terrain_recon.errors import MapError
from terrain_recon.geometry.transform import Transform
from terrain_recon.map import format_1
from terrain_recon.map.state_migration import migrate_state
from terrain_recon.messages.types import Fix, ImuReading
from terrain_recon.simulation.odometry import stamp_of
from terrain_recon.simulation.scenario import Leg

TOUR = (Leg(10, 0), Leg(10, 0.4), Leg(18, 6), Leg(14, 0), Leg(8, 0.5), Leg(8, 4), Leg(5, 0), Leg(8, -3), Leg(6, 5))
NOISY = {"heading_noise": 0.1, "position_noise": 0.02, "twist": False}


def corrected(drive, **settings):
    return feed(drive.readings, settings={f"heading.{key}": value for key, value in settings.items()}).finish()


def is_untouched(drive):
    fed = corrected(drive)
    return apart(fed.headings, corrected(drive, correction="never").headings).max() < 1e-9


@pytest.mark.parametrize(
    ("seed", "errors"),
    [(0, {}), (1, {"bias": -4}), (2, {"bias": 25}), (3, {"twist": True}), (4, {"rate": 1}), (5, {"rate": 100})],
)
def test_a_biased_wandering_compass_is_right_to_a_degree_in_every_regime(seed, errors):
    drive = FlatDrive(TOUR, seed, **NOISY | {"bias": 9, "wander": 3} | errors)
    fed = corrected(drive)
    speeds = drive.speeds.round(6)
    for regime in (speeds == 0, (speeds > 0) & (speeds < 1), speeds >= 1, speeds < 0):
        assert np.percentile(drive.errors(fed)[regime], 95) < 1
    assert fed.navigator.report()["heading_bias_deg"] == pytest.approx(errors.get("bias", 9), abs=0.2)
    assert fed.warnings == []


@pytest.mark.parametrize("retroactive", [True, False])
def test_regimes_change_with_no_jump(retroactive):
    drive = FlatDrive(TOUR, bias=9, wander=3, twist=False)
    fed = feed(drive.readings, retroactive=retroactive)
    assert retroactive or len(fed.poses) == len(drive.readings)
    assert np.abs(np.diff(drive.errors(fed.finish()))).max() < 0.6
    assert drive.errors(fed)[-1] < 0.1


def test_frames_from_before_the_bias_was_known_are_placed_again():
    drive = FlatDrive([Leg(60, 0), Leg(6, 5)], winding=0, bias=6, wander=3)
    fed = feed(drive.readings[:600])
    assert not fed.navigator.settled and fed.poses == []
    assert apart(math.degrees(fed.at(3).body.yaw), drive.headings[0]) > 5
    assert fed.add(drive.readings[600:]).navigator.settled
    assert apart(math.degrees(fed.at(3).body.yaw), drive.headings[0]) < 0.1


def test_a_healthy_heading_settles_within_ten_metres_and_no_placement_moves():
    drive = FlatDrive([Leg(2, 0), Leg(3, 5)], position_noise=0.003, heading_noise=0.02)
    fed = feed(drive.readings[:25])
    before = fed.at(1.23).sensor
    assert fed.add(drive.readings[25:]).navigator.settled
    assert np.array_equal(fed.at(1.23).sensor.rotation, before.rotation)


def test_a_bias_that_shows_only_after_the_wait_was_cut_short_eases_in():
    drive = FlatDrive([Leg(3, 0), Leg(20, 5)], bias=4)
    fed = feed(drive.readings[:20])
    fed.navigator.settle()
    errors = drive.errors(fed.add(drive.readings[20:]).finish())
    assert errors[0] == pytest.approx(4) and errors[120:].max() < 0.1
    assert np.abs(np.diff(errors)).max() < 0.26


def test_first_pose_faces_the_corrected_heading():
    drive = FlatDrive([Leg(10, 5)], winding=0, bias=9)
    fed = feed(drive.readings, settings={"origin": "first_pose"}).finish()
    assert fed.poses[100].pose.translation == pytest.approx([50, 0, 0], abs=0.01)


@pytest.mark.parametrize("legs", [[Leg(12, -3), Leg(12, 4)], [Leg(10, 4), Leg(4, 0), Leg(30, -3)], [Leg(3, 4)]])
@pytest.mark.parametrize("correction", ["auto", "always"])
def test_reversing_with_no_twist_and_a_short_drive_keep_the_heading(legs, correction):
    drive = FlatDrive(legs, winding=0.3, bias=7, twist=False, position_noise=0.01)
    assert drive.errors(corrected(drive, correction=correction)).max() < 0.5


@pytest.mark.parametrize("gyro", [True, False])
@pytest.mark.parametrize("spin", [5, -20, 60])
def test_a_turn_on_the_spot_is_kept_and_teaches_no_bias(gyro, spin):
    legs = [Leg(4, 0), Leg(8, 0, spin), Leg(6, 0), Leg(5, 0, -spin), Leg(4, 0)]
    for antenna in ((0, 0), (0.3, 0)):
        drive = FlatDrive(legs, antenna=antenna, twist=gyro, position_noise=0.005, heading_noise=0.03)
        fed = corrected(drive)
        assert drive.errors(fed).max() < 0.8
        assert fed.navigator.report()["heading_bias_deg"] == 0


def test_a_gyro_carries_a_turn_on_the_spot_past_a_wandering_compass():
    drive = FlatDrive([Leg(8, 4), Leg(8, 0), Leg(4, 0, 30), Leg(8, 0)], wander=3)
    assert drive.errors(corrected(drive)).max() < 1


def test_a_gyro_shows_a_turn_as_slow_as_wander():
    drive = FlatDrive([Leg(3, 0), Leg(8, 0, 1), Leg(3, 0)])
    messages = [dataclasses.replace(m, frame="base_link") for m in as_gnss(drive.readings)]
    assert drive.errors(feed(messages, GNSS).finish()).max() < 0.3


@pytest.mark.parametrize("every", [5, 50])
def test_a_noisy_gyro_and_rare_fixes_still_hold_the_heading(every):
    random = np.random.default_rng(0)
    legs = [Leg(12, 5), Leg(15, 0), Leg(6, 0.5), Leg(8, 4), Leg(10, 0)]
    drive = FlatDrive(legs, rate=50, bias=9, wander=3, heading_noise=0.2, position_noise=0.02)
    noisy = [
        dataclasses.replace(pose, angular_velocity=pose.angular_velocity + random.normal(0.003, 0.01, 3))
        for pose in drive.readings
    ]
    errors = apart(feed(as_gnss(noisy, every=every), GNSS).finish().headings, drive.headings[::every])
    assert np.percentile(errors, 95) < 1


def test_a_slow_turn_with_no_gyro_is_not_held_for_ever():
    drive = FlatDrive([Leg(3, 0), Leg(40, 0, 1.5)], twist=False)
    assert drive.errors(corrected(drive))[200:].max() < 0.1


@pytest.mark.parametrize("errors", [{"later_bias": (40, 40.1, 12)}, {"later_bias": (40, 42, 8), "bias": 0}])
def test_a_step_in_the_bias_is_followed_within_eighty_metres(errors):
    drive = FlatDrive([Leg(90, 5)], **NOISY | {"bias": 5} | errors)
    errors = drive.errors(corrected(drive))
    assert errors[:400].max() < 1 and errors[580:].max() < 1


def test_a_drifting_bias_is_followed():
    drive = FlatDrive([Leg(150, 6)], bias=5, later_bias=(10, 140, 15), **NOISY)
    assert np.percentile(drive.errors(corrected(drive)), 95) < 1


def test_a_bias_is_learnt_from_coarse_fixes_a_second_apart():
    drive = FlatDrive([Leg(100, 6)], bias=12, position_noise=0.3, rate=1, twist=False)
    assert np.percentile(drive.errors(corrected(drive)), 95) < 1


def test_a_gap_in_the_poses_teaches_nothing():
    drive = FlatDrive([Leg(60, 6)], bias=9, **NOISY)
    kept = (drive.times % 20) < 14
    fed = feed(pose for pose, keep in zip(drive.readings, kept, strict=True) if keep).finish()
    assert apart(fed.headings, drive.headings[kept]).max() < 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "errors",
    [
        {"bias": 1.7, "position_noise": 0.01},
        {"antenna": (1.5, 0.3), "position_noise": 0.01},
        {"position_noise": 0.3, "rate": 2},
    ],
)
def test_auto_leaves_a_healthy_heading_alone(seed, errors):
    assert is_untouched(FlatDrive([Leg(3, 0), Leg(25, 4), Leg(6, 0), Leg(8, -2)], seed, twist=False, **errors))


@pytest.mark.parametrize("radius", [6.7, 15, 40])
def test_an_antenna_ahead_of_the_axle_fakes_no_bias_on_a_circle(radius):
    assert is_untouched(FlatDrive([Leg(60, 2)], winding=0, radius=radius, antenna=(1.5, 0), twist=False))


def test_on_a_wide_circle_the_vehicles_frame_shows_a_bias_and_an_unmounted_antenna_does_not():
    circle = {"legs": [Leg(40, 4)], "winding": 0, "radius": 20, "twist": False}
    biased, ahead = FlatDrive(**circle, bias=4), FlatDrive(**circle, antenna=(1.5, 0))
    assert biased.errors(corrected(biased)).max() < 0.1
    assert ahead.errors(feed(as_gnss(ahead.readings), GNSS).finish()).max() < 0.01


def test_an_antennas_mount_is_kept_apart_from_the_bias():
    drive = FlatDrive([Leg(30, 3)], winding=2, antenna=(1.5, 0.5), bias=9)
    fed = feed([mount("gps", (1.5, 0.5, 0)), mount("imu"), *as_gnss(drive.readings)], GNSS).finish()
    assert drive.errors(fed).max() < 0.3
    x, y, _ = fed.poses[200].pose.translation - fed.poses[0].pose.translation
    assert (x, y) == pytest.approx([drive.route.sample(axis, 20) for axis in (drive.route.x, drive.route.y)], abs=0.04)


def test_small_noisy_logs_are_left_alone():
    for seed in range(40):
        assert is_untouched(FlatDrive([Leg(2 + seed % 8, 1.5)], seed, position_noise=0.05, twist=False)), seed


@pytest.mark.parametrize(
    ("legs", "twist"),
    [
        ([Leg(40, 2, crab=90)], False),
        ([Leg(40, 2, crab=45)], False),
        ([Leg(40, 2, crab=-30)], False),
        ([Leg(40, 2, crab=12)], True),
        ([Leg(15, 2), Leg(60, 2, crab=15)], False),
        ([Leg(5, 2, crab=angle) for angle in (0, 20, 60, -40, 10, 10, 10, 10, 10, 90)], False),
        ([Leg(1, 2, crab=20 * math.sin(step / 8)) for step in range(100)], False),
    ],
)
def test_auto_leaves_a_robot_that_moves_sideways_alone(legs, twist):
    assert is_untouched(FlatDrive(legs, winding=0, twist=twist, position_noise=0.005))


def test_the_pose_of_a_sensor_that_is_mounted_askew_has_no_bias():
    fed = feed([mount("lidar", yaw=15), *straight(30, child="lidar", yaw=15)]).finish()
    assert apart(fed.headings, 15).max() < 1e-9


def test_slow_driving_teaches_nothing_and_does_not_wait_for_ever():
    drive = FlatDrive([Leg(250, 0.5)], bias=9, rate=4)
    fed = feed(drive.readings)
    assert fed.navigator.settled and fed.navigator.report()["heading_bias_deg"] == 0


@pytest.mark.parametrize("bias", [1.5, 90, -120])
def test_always_takes_out_any_bias_and_never_takes_out_none(bias):
    drive = FlatDrive([Leg(20, 5)], bias=bias, position_noise=0.005)
    assert drive.errors(corrected(drive, correction="always")).max() < 0.3
    assert drive.errors(corrected(drive, correction="never")) == pytest.approx(abs(bias))


@pytest.mark.parametrize("split", [30.0, 45.0, 62.0])
@pytest.mark.parametrize("origin", ["source", "first_pose"])
def test_a_resumed_run_equals_one_run(split, origin):
    drive = FlatDrive([Leg(4, 0), Leg(36, 5), Leg(14, 0), Leg(20, 4)], bias=9, wander=3, **NOISY)
    messages, settings = list(as_gnss(drive.readings)), {"origin": origin}
    first = feed([mount("lidar", (1, 0, 2))], GNSS, settings)
    first.add(m for m in messages if m.stamp < stamp_of(split + 1.2)).finish()
    second = feed([], GNSS, settings)
    second.navigator.restore(json.loads(json.dumps(first.navigator.state())))
    second.add(m for m in messages if m.stamp >= stamp_of(split))
    whole = feed([mount("lidar", (1, 0, 2)), *messages], GNSS, settings)
    for time in np.arange(max(split, 45) + 0.03, 74, 0.7):
        probes = (fed.at(time, "lidar").sensor.apply([20, 0, 0]) for fed in (second, whole))
        assert next(probes) == pytest.approx(next(probes), abs=1e-6)


@pytest.mark.parametrize("split", [30, 45])
def test_state_that_format_1_stored_resumes_as_one_run(split):
    drive = FlatDrive([Leg(4, 0), Leg(36, 5), Leg(14, 0), Leg(20, 4)], bias=9, wander=3, **NOISY)
    states = json.loads((Path(__file__).parents[1] / "fixtures" / "navigation-format-1.json").read_text())
    resumed, whole = feed([], GNSS), feed(as_gnss(drive.readings), GNSS)
    format_1.migrate_state({"navigation": states[str(split)]})
    resumed.navigator.restore(migrate_state({"navigation": states[str(split)]})["navigation"])
    resumed.add(m for m in as_gnss(drive.readings) if m.stamp >= stamp_of(split))
    for time in np.arange(45.03, 74, 0.7):
        assert resumed.at(time).body.apply([20, 0, 0]) == pytest.approx(whole.at(time).body.apply([20, 0, 0]), abs=1e-6)


def test_another_days_drive_learns_its_own_bias_and_another_frame_is_refused_without_loops():
    state = corrected(FlatDrive([Leg(20, 5)], bias=9)).navigator.state()
    drive = FlatDrive([Leg(20, 5)], seed=1, bias=-5)
    for days in (-1, 0, 1):
        fed = feed()
        fed.navigator.restore(state)
        fed.add(dataclasses.replace(pose, stamp=pose.stamp + days * 86_400 * 10**9) for pose in drive.readings)
        assert drive.errors(fed.finish())[5:].max() < 0.2
    fed = feed(settings={"position.loops": False})  # with loops, the vehicle is looked for in the map
    fed.navigator.restore(state)
    with pytest.raises(MapError, match=r"'map'.*'odom'"):
        fed.add([reading(0), reading(0.1)])
    with pytest.raises(MapError, match="origin"):
        feed([], ODOMETRY, {"origin": "first_pose"}).navigator.restore(state)


@pytest.fixture(scope="module")
def kitti_log(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oxts")
    with tarfile.open(shared_data / "nav" / "kitti_oxts.tar.xz") as archive:
        archive.extractall(folder, filter="data")

    def run(number, bias=0.0, correction="auto"):
        (log,) = folder.rglob(f"*{number}/oxts.txt")
        lines = log.with_name("timestamps.txt").read_text().strip().replace(" ", "T").split("\n")
        fed = feed([], GNSS, {"heading.correction": correction})
        for stamp, row in zip(np.array(lines, "datetime64[ns]").astype(int).tolist(), np.loadtxt(log), strict=True):
            attitude = Transform.from_euler((0, 0, 0), row[3], row[4], row[5] + math.radians(bias)).quaternion
            fed.add([ImuReading(stamp, "", attitude, None, None), Fix(stamp, "", *row[:3], 0)])
        return fed.finish()

    return run


@pytest.mark.parametrize(("number", "bias"), [("0018", 5), ("0034", -25)])
def test_a_bias_added_to_a_real_ins_is_taken_out(kitti_log, number, bias):
    errors = apart(kitti_log(number, bias).headings, kitti_log(number, correction="never").headings)
    assert np.median(errors) < 0.3 and np.percentile(errors, 95) < 1


@pytest.mark.parametrize("number", ["0009", "0018", "0051", "0071", "0086"])
def test_a_real_healthy_ins_is_left_alone(kitti_log, number):
    fed = kitti_log(number)
    assert np.percentile(apart(fed.headings, kitti_log(number, correction="never").headings), 95) < 0.3
    assert fed.warnings == []


def test_a_failed_ins_is_reported_and_teaches_nothing(kitti_log):
    fed = kitti_log("0093")
    assert any("navigation has failed" in warning for warning in fed.warnings)
    assert apart(fed.headings, kitti_log("0093", correction="never").headings).max() < 1e-9
