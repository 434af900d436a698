"""Simulated drives agree with their own truth."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest
import rasterio

from terrain_recon.config.settings import Settings
from terrain_recon.errors import BadMessageError, InputError
from terrain_recon.messages.decode import decode
from terrain_recon.messages.types import SECOND
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs
from terrain_recon.recordings.tum import read_tum
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.instruments import CAMERA_MOUNT, LIDAR_MOUNT, NO_DATA
from terrain_recon.simulation.scenario import FAULT_KINDS, Leg, NavigationErrors, Scenario


def height_errors(drive, index):
    """How far each pixel lies above the truth, with its range and the error of its colour."""
    height, color = drive.height_pair(index)
    rows, columns = np.nonzero(height.pixels != NO_DATA)
    local = np.column_stack(((149.5 - rows) / 10, (149.5 - columns) / 10, height.pixels[rows, columns] / 100))
    x, y, z = drive.pose(height.stamp).apply(local).T
    color_errors = np.abs(color.pixels[rows, columns] - drive.world.color(x, y))
    return z - drive.world.height(x, y), np.hypot(*local[:, :2].T), color_errors


def swept_points(drive, index):
    cloud = drive.cloud(index)
    points = np.empty(cloud.points.shape)
    for time in np.unique(cloud.times):
        now = cloud.times == time
        points[now] = (drive.pose(cloud.stamp + round(time * SECOND)) @ LIDAR_MOUNT).apply(cloud.points[now])
    return points


def test_a_height_map_tilts_with_the_vehicle_and_its_noise_grows_with_range():
    drive = Drive(Scenario())
    errors, ranges, color_errors = height_errors(drive, 70)
    assert np.abs(drive.pose(drive.stamps[70]).euler[:2]).max() > 0.02
    assert errors[ranges < 1].std() == pytest.approx(0.006, abs=0.002)
    assert errors[ranges > 14.7].std() == pytest.approx(0.09, abs=0.006)
    assert abs(errors.mean()) < 0.002 and color_errors.mean() < 0.5


def test_the_hills_go_on_for_forty_kilometres():
    drive = Drive(Scenario(legs=(Leg(2000, 20),), errors=NavigationErrors(rate=2)))
    assert np.linalg.norm(drive.pose(drive.stamps[-1]).translation) > 30_000
    errors, _, _ = height_errors(drive, 19_999)
    assert len(errors) > 70_000 and np.abs(errors).mean() < 0.05


def test_lidar_points_lie_on_the_ground_once_their_times_are_used():
    drive = Drive(Scenario(sensor="lidar", points=4000, noise=0, legs=(Leg(5, 12),)))
    x, y, z = swept_points(drive, 20).T
    assert len(z) > 2000 and np.percentile(np.abs(z - drive.world.height(x, y)), 95) < 0.02


def test_the_street_has_its_obstacles_and_its_truth_leaves_out_traffic_and_overhangs():
    drive = Drive(Scenario("street", "lidar", points=8000, noise=0))
    assert drive.world.height([20.5, 5, 34, 56, 11, 20], [-2.7, -5, 0, 0, 0, 8.2]) == pytest.approx(
        [0.4, 0.15, 0, 0, 0, 1.5]
    )
    x, y, z = swept_points(drive, 44).T
    assert (z[drive.world.box("canopy").covers(x, y, 0.01)] > 2.9).any()
    assert (z[drive.world.box("leading car").covers(x - 22.25, y, 0.01)] > 1).any()


def test_dust_and_the_bonnet_add_false_returns():
    def off_ground(**options):
        x, y, z = swept_points(drive := Drive(Scenario(sensor="lidar", points=4000, **options)), 0).T
        return np.sum(np.abs(z - drive.world.height(x, y)) > 0.2)

    assert off_ground() == 0
    assert 100 < off_ground(dust=0.05) <= 200
    assert off_ground(own_body=True) > 10


def test_the_camera_shows_the_rock_where_its_calibration_says():
    drive = Drive(Scenario("street", "lidar", (Leg(3.1, 5),), rate=1, points=100, camera=True, traffic=False))
    messages = [decode(raw) for raw in drive if raw.topic.startswith("/camera")]
    calibration, picture = messages[-2:]
    point = calibration.intrinsics @ (drive.pose(picture.stamp) @ CAMERA_MOUNT).inverse().apply([20, -2.7, 0.2])
    column, row = (point[:2] / point[2]).round().astype(int)
    assert picture.pixels[row, column] == pytest.approx(drive.world.color(20.01, -2.7), abs=8)


def test_a_drive_gives_the_same_bytes_every_time_in_record_order():
    drive = Drive(Scenario(legs=(Leg(3, 5),), size=40, faults=0.5))
    first, second = ([(raw.received, bytes(raw.data)) for raw in drive] for _ in range(2))
    assert first == second
    assert [received for received, _ in first] == sorted(received for received, _ in first)
    assert set(drive.faults.values()) == set(FAULT_KINDS) and len(drive.faults) == 15


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_a_fault_spoils_its_own_frame_and_no_other(kind):
    scenario = Scenario(legs=(Leg(2, 5),), size=40)
    drive = Drive(dataclasses.replace(scenario, faults=0.05, fault_kinds=(kind,)))
    (index,) = drive.faults
    good, spoilt = ({(raw.received, bytes(raw.data)): raw for raw in each} for each in (Drive(scenario), drive))
    changed = good.keys() ^ spoilt.keys()
    assert changed and all(abs(received - drive.stamps[index]) < SECOND / 20 for received, _ in changed)
    if kind == "short_buffer":
        with pytest.raises(BadMessageError):
            decode(spoilt[(spoilt.keys() - good.keys()).pop()])


def test_altitude_drift_is_in_the_poses_alone():
    drive = Drive(Scenario(sensor="none", errors=NavigationErrors(altitude_drift=0.5)))
    drift = [pose.position[2] - drive.pose(pose.stamp).translation[2] for pose in drive.readings()]
    assert max(drift) == pytest.approx(0.5, abs=1e-3)


def write_slope(path, northward, crs=None, hole=False):
    x, y = np.meshgrid(1000 + 2 * np.arange(60) + 1.0, 5000 + 2 * np.arange(50) + 1.0)
    heights = (0.2 * (x - 1000) + 0.1 * (y - 5000)).astype("f4")
    heights[:, 25:35] = -9999 if hole else heights[:, 25:35]
    corner = rasterio.Affine(2, 0, 1000, 0, 2, 5000) if northward else rasterio.Affine(2, 0, 1000, 0, -2, 5100)
    layout = {"width": 60, "height": 50, "count": 1, "dtype": "float32", "nodata": -9999}
    with rasterio.open(path, "w", driver="GTiff", transform=corner, crs=crs, **layout) as raster:
        raster.write(heights if northward else heights[::-1], 1)
    return path


@pytest.mark.parametrize(("northward", "crs"), [(True, None), (False, "EPSG:32633")])
def test_a_geotiff_is_driven_in_its_own_coordinates(tmp_path, northward, crs):
    drive = Drive(Scenario(write_slope(tmp_path / "slope.tif", northward, crs), legs=(Leg(100, 5),)))
    x, y, z = np.array([stamped.pose.translation for stamped in drive.true_poses()]).T
    assert z == pytest.approx(0.2 * (x - 1000) + 0.1 * (y - 5000), abs=1e-4)
    assert np.abs(height_errors(drive, 5)[0]).mean() < 0.05


def test_a_geotiff_that_cannot_be_driven_says_why(tmp_path):
    (tmp_path / "text.tif").write_text("no raster")
    for path, words in [
        (tmp_path / "absent.tif", "corridor, plain or a GeoTIFF"),
        (tmp_path / "text.tif", "cannot be read"),
        (write_slope(tmp_path / "degrees.tif", False, "EPSG:4326"), "not in metres"),
        (write_slope(tmp_path / "hole.tif", False, hole=True), "no height"),
    ]:
        with pytest.raises(InputError, match=words):
            Drive(Scenario(path))


@pytest.mark.parametrize("name", ["slovenia/TM1_564_146.tif", "carrizo/carrizo.tif"])
def test_a_real_elevation_model_is_the_truth(shared_data, name):
    drive = Drive(Scenario(shared_data / "dem" / name, legs=(Leg(300, 5),), errors=NavigationErrors(rate=1)))
    with rasterio.open(shared_data / "dem" / name) as raster:
        assert drive.world.height(*raster.xy(200, 300)) == pytest.approx(raster.read(1)[200, 300], abs=1e-3)


@pytest.mark.parametrize("sensor", ["height_map", "lidar"])
def test_simulate_writes_a_bag_whose_topics_are_found_and_its_truth(cli, tmp_path, sensor):
    cli("simulate", tmp_path / "bag", "--duration", 2, "--sensor", sensor, "--points", 1000, "--truth", tmp_path)
    with open_recording(tmp_path / "bag", pytest.fail) as recording:
        inputs = select_inputs(recording.topics, Settings())
        counts = Counter(raw.topic for raw in recording.messages(inputs.topics))
    expected = Drive(Scenario(sensor=sensor, camera=True)).inputs
    assert (inputs.frame_topics, inputs.color_map, inputs.pose) == (
        expected.frame_topics,
        expected.color_map,
        expected.pose,
    )
    assert counts[inputs.frame_topics[0]] == 20
    assert len(json.loads((tmp_path / "faults.json").read_text())) == (sensor == "height_map")
    x, y, z = read_tum(tmp_path / "poses.tum")[0].pose.translation
    with rasterio.open(tmp_path / "height.tif") as raster:
        assert next(raster.sample([(x, y)]))[0] == pytest.approx(z, abs=0.05)


def test_simulate_refuses_an_unknown_fault(cli, tmp_path):
    assert "wrong_color" in cli("simulate", tmp_path / "bag", "--fault", "smoke", ok=False).stderr
    assert not list(tmp_path.iterdir())
