"""One scan's split into ground and the rest, and what its rays prove."""

import numpy as np
import pytest
from scenes import MAST, beams, box, ranges, scan

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import Cloud
from terrain_recon.sensors.frames import PointFrame, PosedFrame, RangeModel
from terrain_recon.sensors.points.labels import GROUND, NON_GROUND, REFLECTION
from terrain_recon.sensors.points.placement import place_cloud
from terrain_recon.sensors.points.range_image import ranges_towards
from terrain_recon.sensors.points.scan import ScanPreprocessor

SENSOR = Transform.from_euler((0, 0, MAST))
CAR = box((5, 9), (-0.9, 0.9), (0.2, 1.4))


def split(points, sensor=SENSOR):
    frame = PointFrame(Cloud(0, "lidar", np.asarray(points, "f4")), RangeModel(0.5, 30.0, 0.02, 0.0))
    found = (
        ScanPreprocessor((-0.5, 0.5, -0.35, 0.35), 0.1)
        .begin(frame, PosedFrame(None, sensor, Transform.identity(), None))
        .finish()
    )
    return found, found.xyz.T + found.viewpoint


def look(boxes=(), slope=0.0, directions=None):
    return split(scan(SENSOR, beams() if directions is None else directions, boxes, slope, np.random.default_rng(0)))


def free_beyond(found, places):
    xs, ys, zs = np.ascontiguousarray((np.reshape(places, (-1, 3)) - found.viewpoint).T, "f4")
    reached = np.empty(len(xs), "f4")
    ranges_towards(found.free_space.ranges, found.free_space.first_row, xs, ys, zs, np.zeros(3, "f4"), 0.0, reached)
    return reached - np.sqrt(xs * xs + ys * ys + zs * zs)


@pytest.mark.parametrize("directions", [beams(), beams(900, 16, elevations=(-0.26, 0.26)), beams(120, 24)])
def test_the_road_and_a_pavement_are_ground_and_a_car_a_wall_and_a_ceiling_are_not(directions):
    boxes = [CAR, box((-30, 30), (4, 9), (0, 0.15)), box((-30, 30), (-7, -6), (0, 3)), box((-9, -3), (-6, 9), (2.5, 3))]
    found, points = look(boxes, directions=directions)
    mapped = found.labels <= GROUND
    bare = mapped & (points[:, 1] > -5.5) & (points[:, 2] < 0.18)
    assert np.mean(found.labels[bare] == GROUND) > 0.97
    assert np.mean(found.labels[mapped & (points[:, 2] > 0.4)] == NON_GROUND) > 0.995
    assert found.ground_altitude == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("degrees", [10, 30, 50])
def test_a_hillside_is_ground_above_the_sensor_too(degrees):
    found, points = look(slope=np.tan(np.radians(degrees)))
    above = (found.labels <= GROUND) & (points[:, 2] > MAST) & (np.abs(points[:, 1]) < 5)
    assert np.mean(found.labels[above] == GROUND) > 0.9


def test_returns_from_under_a_puddle_are_reflections_and_prove_nothing():
    directions = beams()
    distance = ranges(SENSOR.translation, directions)
    with np.errstate(invalid="ignore"):
        wet = np.hypot(*(directions[:, :2] * distance[:, None] - (5, 0)).T) < 0.7
        returned = distance < np.inf
        found, _ = split((directions * np.where(wet, distance + 4, distance)[:, None])[returned])
    wet = wet[returned]
    assert np.mean(found.labels[wet] == REFLECTION) > 0.95
    assert not (found.labels[~wet] == REFLECTION).any()
    assert free_beyond(found, (5, 0, 0))[0] < 0.25


def test_rays_prove_empty_only_what_they_passed_through():
    found, _ = look([CAR], directions=beams(view=1.0))
    assert free_beyond(found, (3, 0, 1))[0] > 1.5
    hidden, out_of_view, grazed, sky = (10, 0, 0.5), (-3, 0, 1), (12, 6, 0), (3, 2, 2.5)
    assert (free_beyond(found, [hidden, out_of_view, grazed, sky]) < 0.25).all()


def test_a_cloud_that_was_moved_to_the_vehicles_frame_has_ground_but_no_rays():
    found, points = split(SENSOR.apply(scan(SENSOR, beams(), [CAR])), Transform.identity())
    assert found.free_space is None
    assert np.mean(found.labels[np.hypot(*points[:, :2].T) < 4.5] == GROUND) > 0.99
    assert np.mean(found.labels[points[:, 2] > 0.4] == NON_GROUND) > 0.99


def test_returns_that_crowd_along_a_ring_are_thinned_but_a_post_and_the_rays_are_kept():
    post = box((6, 6.04), (0, 0.04), (0, 3))
    directions = beams(azimuths=2200, rings=32)
    found, points = look([post], directions=directions)
    reach = ranges(SENSOR.translation, directions, [post])
    assert 0.4 < len(points) / (reach < 100).sum() < 0.7
    on_post = (reach < ranges(SENSOR.translation, directions)).sum()
    assert ((np.hypot(points[:, 0] - 6, points[:, 1]) < 0.1) & (points[:, 2] > 0.05)).sum() >= on_post / 2 > 5
    around = np.linspace(0.1, 6.2, 500)
    assert (free_beyond(found, np.c_[3 * np.cos(around), 3 * np.sin(around), 0 * around + 0.9]) > 0.5).all()


def test_beams_are_raised_by_the_error_that_odometry_found():
    points = np.float32([[10, 0, -1.635], [0, -20, -1.67], [3, 4, -1.6175]])
    cloud = Cloud(0, "lidar", points)
    xyz, _ = place_cloud(cloud, {0.0: Transform.identity()}, np.zeros(3), 0.5, 0.05, elevation=0.0035)
    assert xyz[2] == pytest.approx(-1.6, abs=1e-4)
