"""The map is the terrain and what stands still on it, and nothing else."""

import numpy as np
import pytest
from scenes import HILL_FOOT, LIDAR, MAST, beams, box, scan

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND, Cloud

ROCK = box((4.02, 4.98), (-0.48, 0.48), (0, 0.4))
CRATE = box((5.02, 5.98), (-0.48, 0.48), (0, 1.0))


def drive(vehicle, start, end, step=0.4, **scene):
    for x in np.arange(start, end, step):
        vehicle.look(x, **scene)


def test_rocks_and_kerbs_stay_sharp(rig):
    vehicle = rig()
    drive(vehicle, -2, 10, y=-2.5, boxes=[ROCK, box((-20, 30), (-8, -5.03), (0, 0.15))])
    assert np.nanmax(np.abs(vehicle.region(4.2, -0.3, 4.8, 0.3).height - 0.4)) < 0.03
    assert np.nanmax(np.abs(vehicle.region(0, -6, 8, -5.2).height - 0.15)) < 0.02
    assert vehicle.highest(0, -4.9, 8, -0.6) < 0.03


def test_the_nearer_measurement_is_trusted_more(rig):
    vehicle = rig(settings={"fusion.drift_correction": False})
    patch = np.mgrid[-0.5:0.5:0.05, -0.5:0.5:0.05, 0:1].reshape(3, -1).T
    for x, height in [(-15.0, 0.08), (-2.0, 0.0), (-15.0, 0.08)]:
        for _ in range(12):  # long enough for the change of place not to be taken for a bad pose
            vehicle.move(x)
        vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", np.add(patch, (-x, 0, height - MAST)).astype("f4")))
    assert vehicle.finish()["fused"] == 3
    assert 0 < vehicle.heights((0, 0))[0] < 0.025


@pytest.mark.parametrize("underside", [2.4, 4.0])
def test_the_road_under_a_deck_is_mapped(rig, underside):
    vehicle = rig()
    drive(vehicle, -6, 12, boxes=[box((3, 9), (-15, 15), (underside, underside + 0.5))])
    under = vehicle.region(3, -6, 9, 6).height
    assert np.isfinite(under).mean() > 0.8
    assert np.nanmax(under) < 0.05


@pytest.mark.parametrize("degrees", [20, 40, 60])
def test_a_hillside_above_the_sensor_is_kept(rig, degrees):
    vehicle, slope = rig(), np.tan(np.radians(degrees))
    drive(vehicle, -6, 0, 0.15, slope=slope)
    region = vehicle.region(HILL_FOOT + 2 / slope, -3, HILL_FOOT + 4 / slope, 3)
    error = region.height - slope * (region.centers()[0] - HILL_FOOT)
    assert np.isfinite(error).mean() > 0.7
    assert np.nanpercentile(np.abs(error), 99) < 0.02 + 0.08 * slope


def test_a_wall_is_as_tall_as_it_stands(rig):
    vehicle = rig()
    drive(vehicle, -2, 2, boxes=[box((7.05, 7.5), (-3, 3), (0, 3.2))])
    assert np.nanmedian(vehicle.region(7.0, -2, 7.1, 2).height) == pytest.approx(3.2, abs=0.15)


@pytest.mark.parametrize("ahead, aside, speed", [(7, 0, 0.4), (-10, 0, 0.4), (-14, 3, 1.0), (25, 3, -1.0)])
def test_cars_that_lead_follow_or_pass_leave_no_trail(rig, ahead, aside, speed):
    vehicle = rig()
    for step in range(70):
        rear = ahead + step * speed
        vehicle.look(step * 0.4, boxes=[box((rear, rear + 4), (aside - 0.9, aside + 0.9), (0.2, 1.4))])
    lane = vehicle.region(2, aside - 1, 16, aside + 1).height
    assert np.mean(lane < 0.1) > 0.98


@pytest.mark.parametrize("scans", [10, 60])
def test_an_object_goes_when_bare_ground_is_seen_there(rig, scans):
    vehicle = rig()
    vehicle.look(boxes=[CRATE], times=scans)
    assert vehicle.highest(4.9, -0.6, 6.1, 0.6) > 0.9
    vehicle.look(times=10)
    assert vehicle.highest(4.5, -1, 6.5, 1) < 0.05


def test_a_new_obstacle_shows_within_a_second(rig):
    vehicle = rig()
    vehicle.look(times=30)
    vehicle.look(boxes=[CRATE], times=9)
    assert np.nanmin(vehicle.region(5.0, -0.4, 5.1, 0.4).height) > 0.8


def test_a_rock_seen_once_stays_while_facing_away(rig):
    vehicle = rig()
    vehicle.directions = beams(120, view=0.7)
    vehicle.look(1.5, boxes=[ROCK])
    for yaw in np.linspace(0, np.pi, 15):
        vehicle.move(1.5, yaw=yaw)
    vehicle.look(1.5, yaw=np.pi, times=600)
    assert vehicle.highest(4, -0.5, 5, 0.5) == pytest.approx(0.4, abs=0.03)


def test_what_something_else_hides_is_not_cleared(rig):
    vehicle = rig()
    vehicle.look(boxes=[CRATE], times=3)
    vehicle.look(boxes=[box((2.5, 3), (-2, 2), (0.9, 1.9))], times=30)  # rays pass beneath this screen
    assert vehicle.highest(5, -0.4, 6, 0.4) > 0.9


def test_a_post_survives_navigation_that_slides(rig):
    vehicle, post = rig(), box((4, 4.2), (3, 3.2), (0, 1))
    for step in range(60):
        vehicle.look(0.05 * step, boxes=[post], error=Transform.from_euler((0, 0.03 * max(step - 15, 0), 0)))
    assert vehicle.highest(3.8, 4.1, 4.4, 4.6) > 0.8


def test_dust_and_reflections_leave_no_spikes(rig):
    vehicle = rig()
    for x in np.arange(0, 3, 0.5):
        around = vehicle.random.uniform(4, 12, 40) * np.exp(1j * vehicle.random.uniform(0, 7, 40))
        heights = np.r_[vehicle.random.uniform(0.5, 1.8, 30), vehicle.random.uniform(-3, -0.6, 10)]
        vehicle.look(x, extra=np.column_stack([around.real, around.imag, heights - MAST]))
    assert np.nanmax(np.abs(vehicle.region(-15, -15, 15, 15).height)) < 0.05


def test_the_vehicles_own_body_is_ignored(rig):
    vehicle = rig()
    for x in np.r_[np.arange(0, 10, 0.4), [10] * 20]:
        vehicle.look(x, boxes=[box((x + 1.2, x + 2.4), (-0.8, 0.8), (0.3, 0.9))])
    assert vehicle.highest(3, -2, 14, 2) < 0.05


def test_drift_in_altitude_and_tilt_is_taken_out_of_each_frame(rig):
    roughness = {}
    for corrected in (True, False):
        vehicle = rig(settings={"fusion.drift_correction": corrected})
        for step in range(40):
            error = Transform.from_euler((0, 0, 0.12 * np.sin(step / 3)), *vehicle.random.normal(0, 0.004, 2))
            vehicle.look(0.3 * step, error=error if step else None)
        roughness[corrected] = np.nanstd(vehicle.region(0, -10, 12, 10).height)
    assert roughness[True] < 0.015 < roughness[False] / 3


def test_the_map_comes_back_to_the_navigations_altitude(rig):
    vehicle = rig(settings={"position.correction": "never"})
    vehicle.directions = beams(360, 24, elevations=(-0.6, -0.08))
    for step in range(200):
        vehicle.look(0.8 * step, error=Transform.from_euler((0, 0, min(step / 20, 1.0))))
    assert np.nanmedian(vehicle.region(150, -2, 155, 2).height) == pytest.approx(1.0, abs=0.1)


def test_a_sweep_is_deskewed_by_its_points_times(rig):
    vehicle, wall = rig(), box((8.05, 9), (-5, 5), (0, 1.5))
    directions = beams(400, 16, view=0.5, elevations=(-0.15, -0.03))
    times = np.tile(np.repeat(np.linspace(0, 0.099, 20), 20), 16)
    points = np.empty((len(times), 3), np.float32)
    for time in np.unique(times):
        sensor = Transform.from_euler((8 * time, 0, MAST), yaw=0.5 * time)
        points[times == time] = scan(sensor, directions[times == time], [wall])
    vehicle.move()
    vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", points, times.astype(np.float32)))
    vehicle.move(0.8, yaw=0.05)
    vehicle.finish()
    region = vehicle.region(6, -3, 10, 3)
    assert set(np.round(region.centers()[0][(region.height > 0.3).any(axis=0)], 2)) == {8.05}


def test_a_scan_taken_during_a_jolt_counts_less_than_a_steady_one(rig):
    vehicle = rig(settings={"position.correction": "never", "fusion.drift_correction": False})
    patch = np.mgrid[9.5:10.5:0.05, -0.5:0.5:0.05, -MAST:0:9].reshape(3, -1).T.astype(np.float32)
    times = np.resize(np.float32([0.0, 0.2]), len(patch))
    for pitch, error in [(0.0, 0.0), (0.03, -0.06)]:
        vehicle.move()
        vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", patch + np.float32([0, 0, error]), times))
        vehicle.move(error=Transform.from_euler((0, 0, 0), pitch=pitch))
        vehicle.move()
    assert vehicle.finish()["fused"] == 2
    assert vehicle.heights((10, 0))[0] == pytest.approx(0, abs=0.005)


def test_a_point_at_1e9_is_ignored_and_an_empty_cloud_is_counted(rig):
    vehicle = rig()
    vehicle.look(extra=[(1e9, 0, 0), (np.inf, 0, 0), (0, 0, -1e9)], times=2)
    vehicle.move()
    vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", np.zeros((0, 3), np.float32)))
    assert vehicle.finish()["dropped"] == {"empty": 1}
    assert max(map(abs, vehicle.pipeline.graph.bounds())) < 30
    assert np.nanmax(np.abs(vehicle.region(-9, -9, 9, 9).height)) < 0.05


def test_no_precision_is_lost_far_from_the_origin(rig):
    near, far = rig(), rig()
    east, north = 500_000.0, 5_500_000.0
    near.look(boxes=[ROCK], times=2)
    far.look(east, north, boxes=[np.add(ROCK, (east, north, 0))], times=2)
    there = far.region(east - 8, north - 8, east + 8, north + 8).height
    assert np.mean(~np.isclose(there, near.region(-8, -8, 8, 8).height, atol=1e-3, equal_nan=True)) < 0.002


def test_frames_of_several_sensors_fuse_in_stamp_order(rig):
    vehicle = rig(type(LIDAR)(LIDAR.pose, clouds=("/points", "/slow")))
    points = scan(Transform.from_euler((0, 0, MAST)), beams(90, 8))
    for _ in range(10):
        vehicle.move()
        vehicle.feed("/points", Cloud(vehicle.stamp, "lidar", points))
        vehicle.feed("/slow", Cloud(vehicle.stamp - SECOND // 20, "lidar", points))
    assert vehicle.finish()["fused"] == 20
    stamps = [pose.stamp for pose in vehicle.pipeline.trajectory]
    assert stamps == sorted(stamps)
