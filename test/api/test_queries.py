import numpy as np
import pytest
from made_site import EAST, HOLE, NORTH, PAINT, make_site

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.config.exports import LAYERS
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import Leg, Scenario

CORNER = np.array([EAST, NORTH])
MOUNT = {"mounts.lidar": [0, 0, 1.5, 0, 0, 0]}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with open_map(make_site(tmp_path_factory.mktemp("site") / "site.terrain")) as terrain:
        yield terrain


def test_every_layer_is_an_array_on_the_cells_of_the_region(site):
    bounds = (EAST + 14, NORTH + 14, EAST + 26, NORTH + 19)
    layers = {name: site.layer(name, bounds) for name in LAYERS}
    assert {values.shape[:2] for values in layers.values()} == {site.region(bounds).height.shape} == {(50, 120)}
    assert (layers["photo"][20, 10].tolist(), layers["slope"][20, 10]) == ([*PAINT, 255], pytest.approx(2.86, abs=0.05))
    hole = (HOLE[1] - 14) * 10, (HOLE[0] - 14) * 10
    assert np.isnan(layers["height"][hole])
    assert site.layer("height", bounds, fill_size=4)[hole] == pytest.approx(101.1, abs=0.01)


def test_check_takes_arrays_and_another_vehicle(site):
    assert site.check(path=CORNER + np.array([(14, 12), (28, 12)]))["verdict"] == "free"
    assert site.check(path=CORNER + np.array([(22, 1), (22, 10)]))["verdict"] == "blocked"
    triangle = CORNER + np.array([(14, 12), (16, 12), (16, 14)])
    assert site.check(triangle, vehicle={"max_slope": 2})["obstacles"][0]["cause"] == "slope"


def test_a_builder_takes_matrices_and_intensity_and_answers_while_it_builds(tmp_path):
    floor = np.mgrid[-5:5:0.08, -5:5:0.08, -1.5:-1:1].reshape(3, -1).T
    with MapBuilder(tmp_path / "m.terrain", MOUNT) as builder:
        for step in range(10):
            builder.add_pose(100 + step / 10, [[0, -1, 0, 20], [1, 0, 0, 0], [0, 0, 1, 7], [0, 0, 0, 1]])
            builder.add_points(100 + step / 10, np.c_[floor, np.where(floor[:, 0] > 0, 0.8, 0.2)], frame="lidar")
        assert builder.heights_at([(22, 2)], "ground") == pytest.approx([7], abs=0.01)
        assert builder.check([(21, 1), (23, 1), (23, 3)])["verdict"] == "free"
        behind, ahead = np.nanmedian(builder.layer("intensity", (22, -2, 23, 2)).reshape(2, -1), axis=1)
        assert ahead > 2 * behind
        with pytest.raises(TerrainError, match="last row"):
            builder.add_pose(102, np.ones((4, 4)))
        for latest in (102.0, 1.5, -1.5):
            with pytest.raises(TerrainError, match="from the scan's stamp, within 1 s"):
                builder.add_points(102, floor, times=np.linspace(0, latest, len(floor)))
        builder.add_points(102, floor, times=np.linspace(0, 1, len(floor)))  # shares of the sweep
    with pytest.raises(TerrainError, match="open_map"):
        builder.region()


def test_scans_with_point_times_and_no_poses_make_a_map(tmp_path):
    drive = Drive(Scenario("town", "lidar", (Leg(0.4, 0), Leg(2, 2)), points=12_000, traffic=False))
    with MapBuilder(tmp_path / "m.terrain") as builder:
        for cloud in map(drive.cloud, range(len(drive.stamps))):
            builder.add_points(cloud.stamp / 1e9, cloud.points, times=cloud.times)
        assert builder.region().measured.sum() > 10_000
    resumed = MapBuilder(tmp_path / "m.terrain", {"topics.pose": "none"}, resume=True)
    with resumed, pytest.raises(TerrainError, match="without poses"):
        resumed.add_pose(0, (0, 0, 0))
    with open_map(tmp_path / "m.terrain") as terrain:
        track = terrain.trajectory()
    start, end = (drive.pose(drive.stamps[index]).translation for index in (0, -1))
    assert np.linalg.norm(track[-1, 1:4] - track[0, 1:4]) == pytest.approx(np.linalg.norm(end - start), abs=0.15)


def test_a_late_first_pose_still_sets_the_frame_of_a_new_map_and_of_a_resumed_one(tmp_path):
    floor = np.mgrid[-3:3:0.08, -3:3:0.08, -1.5:-1:1].reshape(3, -1).T
    for start, east, resume in ((100, 500, False), (200, 520, True)):
        with MapBuilder(tmp_path / "m.terrain", MOUNT | {"position.loops": False}, resume=resume) as builder:
            for second in range(0, 16, 4):
                builder.add_points(start + second, floor, frame="lidar")
            for stamp in start + 20 + np.arange(10) / 10:
                builder.add_pose(stamp, (east, 0, 7))
                builder.add_points(stamp, floor, frame="lidar")
        assert [builder.report()["frames"][key] for key in ("fused", "dropped")] == [10, {"no_pose": 4}]
    with open_map(tmp_path / "m.terrain") as terrain, open_map(tmp_path / "m.1.terrain") as before_poses:
        assert terrain.heights_at([(502, 2), (522, 2), (2, 2)]) == pytest.approx([7, 7, np.nan], abs=0.01, nan_ok=True)
        assert before_poses.heights_at([(2, 2)]) == pytest.approx([0], abs=0.01)
