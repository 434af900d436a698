"""Drives that need more than their poses: drift, loops, featureless places and aiding sensors."""

import dataclasses

import numpy as np
import pyproj
import pytest

from terrain_recon.messages.decode import decode
from terrain_recon.simulation import aiding, instruments
from terrain_recon.simulation.circuit import Circuit
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import LEVEL_WHEELS, WHEELS, Gnss, Leg, Scenario

LAP = Scenario("town", "none", (Leg(20, 10),), loop=200, winding=0)
STILL = Scenario("town", "lidar", (Leg(0.1, 0),), points=8000, noise=0)


def in_the_world(drive):
    cloud = drive.cloud(0)
    return (drive.pose(cloud.stamp) @ instruments.LIDAR_MOUNT).apply(cloud.points)


def test_a_circuit_is_smooth_and_closed():
    places, headings = Circuit(300).place(np.arange(0, 600.05, 0.1))
    assert np.abs(np.diff(places)) == pytest.approx(0.1, abs=1e-5)
    assert np.diff(places) / 0.1 == pytest.approx(np.exp(1j * headings[1:]), abs=0.01)
    assert places[[3000, 6000]] == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize("loop", [80, 700])
def test_nothing_stands_on_the_road(loop):
    drive = Drive(dataclasses.replace(LAP, loop=loop, legs=(Leg(loop / 10, 10),), winding=1))
    x, y = drive.route.x[::10], drive.route.y[::10]
    assert not [box for box in drive.world.boxes if not box.hangs and box.covers(x, y, margin=1.2).any()]


def test_wheels_drift_and_level_ones_do_not_tilt():
    *_, last = readings = list(Drive(dataclasses.replace(LAP, errors=WHEELS)).readings())
    positions = np.array([reading.position for reading in readings])
    assert (last.frame, *positions[0], *np.ptp(positions[:, 2:], axis=0)) == ("odom", 0, 0, 0, 0)
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() == pytest.approx(1.02 * 201, abs=0.5)
    assert 2 < np.linalg.norm(last.position) < 10
    assert max(abs(reading.quaternion[:2]).max() for reading in readings) > 0.01
    level = Drive(dataclasses.replace(LAP, errors=LEVEL_WHEELS)).readings()
    assert max(abs(reading.quaternion[:2]).max() for reading in level) == 0


def test_sectors_see_what_one_cast_sees(monkeypatch):
    by_sector = Drive(STILL).cloud(0).points
    monkeypatch.setattr(instruments, "_SECTORS", 1)
    assert np.array_equal(by_sector, Drive(STILL).cloud(0).points)


def test_puddles_put_returns_under_the_ground():
    shares = []
    for puddles in (0, 0.3):
        drive = Drive(dataclasses.replace(STILL, puddles=puddles, intensity=True, reach=30))
        x, y, z = in_the_world(drive).T
        shares.append(np.mean(z < drive.world.stance(x, y, 0 * x)[:, 0] - 0.5))
        assert np.ptp(drive.cloud(0).intensity) > 0.3
    assert shares[0] == 0
    assert shares[1] > 0.02


def test_a_corridor_is_two_walls_and_a_floor_and_a_plain_only_the_floor():
    _, y, z = in_the_world(Drive(dataclasses.replace(STILL, terrain="corridor"))).T
    assert np.abs(y[z > 0.01]) == pytest.approx(3, abs=1e-3)
    assert np.abs(in_the_world(Drive(dataclasses.replace(STILL, terrain="plain")))[:, 2]).max() < 1e-3
    assert np.std(in_the_world(Drive(dataclasses.replace(STILL, terrain="plain", beam_error=0.1)))[:, 2]) > 0.01


def test_the_imu_and_the_fixes_agree_with_the_truth():
    drive = Drive(dataclasses.replace(LAP, imu=True, gnss=Gnss(wander=0, start=2, jumps=((10, 12, 30),))))
    imu, fixes = ([decode(raw) for raw in drive if raw.topic == topic] for topic in ("/imu", "/fix"))
    assert sum(reading.angular_velocity[2] for reading in imu) / 20 == pytest.approx(2 * np.pi, abs=0.15)
    assert np.median([reading.acceleration[2] for reading in imu]) == pytest.approx(9.81, abs=0.3)
    to_utm = pyproj.Transformer.from_crs(4326, aiding.UTM_EPSG)
    east = [to_utm.transform(fix.latitude, fix.longitude)[0] - drive.pose(fix.stamp).translation[0] for fix in fixes]
    assert np.array(east) - aiding.UTM_ORIGIN[0] == pytest.approx([0] * 40 + [30] * 10 + [0] * 40, abs=1e-3)
