"""NavSatFix, with an IMU and alone."""

import dataclasses
import math

import numpy as np
import pyproj
import pytest
from made_poses import FIXES, GNSS, FlatDrive, apart, as_gnss, feed, mount, reading, straight

from terrain_recon.messages.types import Fix
from terrain_recon.simulation.scenario import Leg


def places(fed):
    return np.array([stamped.pose.translation for stamped in fed.poses])


@pytest.mark.parametrize(
    ("latitude", "longitude", "epsg"), [(49, 8.4, 32632), (60, 11.9, 32632), (-33.9, 151.2, 32756)]
)
def test_fixes_become_utm_and_the_heading_follows_the_grid(latitude, longitude, epsg):
    fed = feed(as_gnss(straight(5), latitude, longitude), GNSS).finish()
    expected = pyproj.Transformer.from_crs(4326, epsg).transform(latitude, longitude)
    assert (fed.navigator.crs, fed.warnings) == (f"EPSG:{epsg}", [])
    assert places(fed)[0, :2] == pytest.approx(expected, abs=1e-3)
    east, north, _ = places(fed)[-1] - places(fed)[0]
    assert abs(fed.headings[0]) > 0.4
    assert apart(fed.headings, math.degrees(math.atan2(north, east))).max() < 0.005


def test_the_zone_is_kept_across_its_edge():
    fed = feed(as_gnss(straight(20, speed=10), longitude=11.999), GNSS).finish()
    assert fed.navigator.crs == "EPSG:32632"
    assert np.linalg.norm(np.diff(places(fed), axis=0), axis=1) == pytest.approx(1, abs=1e-3)


def test_a_map_that_starts_at_the_first_pose_has_no_crs():
    fed = feed(as_gnss(straight(2), longitude=11), GNSS, {"origin": "first_pose"}).finish()
    assert fed.navigator.crs is None
    assert places(fed)[-1] == pytest.approx([4, 0, 0], abs=0.005)


@pytest.mark.parametrize("delay", [0, 4])
def test_the_antenna_and_imu_mounts_are_taken_out_even_when_they_come_late(delay):
    sensed = [reading(step / 10, (0, 1.5, 2), yaw=180, roll=90) for step in range(20)]
    messages = list(as_gnss(sensed))
    messages[delay:delay] = [mount("gps", (1.5, 0, 2)), mount("imu", yaw=90, roll=90)]
    fed = feed(messages, GNSS).finish()
    assert places(fed)[:, [0, 2]] == pytest.approx(np.tile([500_000, 0], (20, 1)), abs=1e-3)
    assert fed.poses[0].pose.euler == pytest.approx((0, 0, math.pi / 2), abs=1e-5)
    assert fed.warnings == []


def test_an_imu_on_its_side_with_no_mount_is_pointed_out():
    assert "mounts.imu" in feed(as_gnss(straight(2, roll=90)), GNSS).warnings[0]


@pytest.mark.parametrize("index", [0, 10])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"status": -1}, "no_fix"),
        ({"latitude": 0.0, "longitude": 0.0}, "no_fix"),
        ({"latitude": math.nan}, "not_finite"),
        ({"longitude": -120.0}, "outlier"),
    ],
)
def test_a_bad_fix_is_skipped_and_never_chooses_the_zone(index, change, reason):
    messages = list(as_gnss(straight(2)))
    messages[2 * index + 1] = dataclasses.replace(messages[2 * index + 1], **change)
    fed = feed(messages, GNSS).finish()
    assert (len(fed.poses), fed.counts["skipped"], fed.navigator.crs) == (20, {reason: 1}, "EPSG:32632")


def test_fixes_with_no_altitude_still_give_poses():
    fixes = [dataclasses.replace(fix, altitude=math.nan) for fix in as_gnss(straight(2), imu=False)]
    fed = feed(fixes, FIXES).finish()
    assert places(fed)[:, 2].tolist() == [0] * 21
    assert len(fed.warnings) == 1


def test_the_order_of_arrival_across_topics_changes_nothing():
    drive = FlatDrive([Leg(3, 0), Leg(12, 5), Leg(5, 0)], bias=8, wander=3, position_noise=0.01)
    messages = [
        dataclasses.replace(message, stamp=message.stamp + 30_000_000 * isinstance(message, Fix))
        for message in as_gnss(drive.readings)
    ]
    runs = [
        feed(sorted(messages, key=lambda message: message.stamp + lag * isinstance(message, Fix)), GNSS).finish()
        for lag in (-200_000_000, 0, 300_000_000)
    ]
    assert runs[0].headings.tolist() == runs[1].headings.tolist() == runs[2].headings.tolist()


def test_between_fixes_a_second_apart_the_path_bends_and_the_imu_gives_the_attitude():
    drive = FlatDrive([Leg(20, 8)], rate=20)
    fed = feed(as_gnss(drive.readings, every=20), GNSS).finish()
    start = places(fed)[0] - drive.readings[0].position
    for time, pose, heading in list(zip(drive.times, drive.readings, drive.headings, strict=True))[20:400]:
        body = fed.at(time).body
        assert np.linalg.norm(body.translation - start - pose.position * 0.9996) < 0.15
        assert apart(math.degrees(body.yaw), heading) < 0.01


@pytest.mark.parametrize("fix_first", [False, True])
def test_an_imu_as_slow_as_the_fixes_is_waited_for(fix_first):
    messages = sorted(as_gnss(straight(10, rate=1)), key=lambda m: (m.stamp, isinstance(m, Fix) != fix_first))
    fed = feed(messages, GNSS).finish()
    assert (len(fed.poses), fed.counts["skipped"]) == (11, {})


def test_a_looping_recording_keeps_its_fixes():
    lap = list(as_gnss(straight(40)))
    fed = feed(lap + lap, GNSS).finish()
    assert (len(fed.poses), fed.navigator.restarts) == (802, 1)


@pytest.mark.parametrize(("rate", "p95"), [(1, 2.5), (10, 2.0), (100, 2.0)])
def test_positions_alone_give_the_heading_at_rest_and_in_reverse(rate, p95):
    drive = FlatDrive([Leg(5, 0), Leg(20, 4), Leg(8, 0), Leg(10, -3), Leg(10, 3)], rate=rate, position_noise=0.01)
    fed = feed(as_gnss(drive.readings, imu=False), FIXES).finish()
    assert np.percentile(drive.errors(fed), 95) < p95
    assert drive.errors(fed).max() < 6


def test_positions_alone_give_the_pitch():
    climb = [reading(step / 10, (step / 2, 0, step / 20)) for step in range(50)]
    fed = feed(as_gnss(climb, imu=False), FIXES).finish()
    assert [stamped.pose.euler[1] for stamped in fed.poses] == pytest.approx([-math.atan(0.1)] * 50, abs=1e-3)


def test_an_imu_with_no_attitude_leaves_the_heading_to_the_positions():
    north = [reading(step / 10, (0, step / 2, 0)) for step in range(30)]
    messages = [m if isinstance(m, Fix) else dataclasses.replace(m, quaternion=None) for m in as_gnss(north)]
    fed = feed(messages, GNSS).finish()
    assert apart(fed.headings, 90).max() < 0.01
    assert "no attitude" in fed.warnings[0]
