"""Localising in a stored map, and the costmap of a vehicle that is found, lost or paused."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pyproj
import pytest
import shapely
from scenes import LIDAR, box
from tracking import drifting, straight, weave
from visits import HERE, RATE, ROCK, SETTINGS, WALLS, build, sheds, stamp_on, visit

from terrain_recon import TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.driving.collision import Zone
from terrain_recon.driving.live_check import check_live
from terrain_recon.driving.local_costmap import LocalCostmap
from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Fix
from terrain_recon.pipeline.localization import Localization
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation.robot import SimulatedRobot

CARS = [box((x, x + 4), (-4.4, -2.6), (0, 1.5)) for x in (8, 14, 20)]
YARD = [*sheds(1, end=55), ROCK, *CARS]
TWINS = [*sheds(3, end=20), *(shed + np.array([90, 0, 0]) for shed in sheds(3, end=20))]
WORLDS = {"yard": YARD, "walls": [*WALLS, ROCK]}
ELSEWHERE = Transform.from_euler((30, 0.5, 0), yaw=np.pi)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    @functools.cache
    def of(name):
        build(path := tmp_path_factory.mktemp("site") / "site.terrain", visit(WORLDS[name], seconds=10))
        return path

    return of


class Run:
    """A localisation, with its poses by the second of the day's drive."""

    def __init__(self, path, settings=None, inputs=LIDAR):
        self.poses, self.warnings = {}, []
        settings = Settings().updated(SETTINGS | (settings or {}))
        self.localization = Localization(settings, path, self.warnings.append, is_shown=True, on_pose=self._note)
        self.localization.use_inputs(inputs)

    def feed(self, messages):
        for raw in messages:
            self.localization.feed(raw)
        self.localization.finish()
        return self

    def errors(self, truth):
        return np.array([np.linalg.norm(pose.translation - truth(at).translation) for at, pose in self.poses.items()])

    def _note(self, stamped):
        self.poses[round((stamped.stamp - stamp_on(1, 0)) / SECOND, 3)] = stamped.pose


def costs_at(snapshot, places, start=HERE, zones=()):
    """Return the highest cost within 0.3 m of each true place, for odometry that began at `start`."""
    correction = snapshot.vehicle.pose @ snapshot.uncorrected_pose.inverse()
    costmap = LocalCostmap()
    costmap.follow(snapshot, correction)
    local = costmap.read(snapshot, snapshot.vehicle.pose, correction, 300, Settings().vehicle, zones)
    cells = start.inverse().apply([(*place, 0) for place in places])[:, :2] // 0.1 - (local.window.ix, local.window.iy)
    return [local.costs[y - 3 : y + 4, x - 3 : x + 4].max() for x, y in cells.astype(int)]


def test_the_command_finds_a_drive_with_no_hint_and_leaves_the_map_alone(site, cli, tmp_path):
    path = shutil.copy(site("yard"), tmp_path / "site.terrain")
    before = path.read_bytes()
    for name, world in (("here", YARD), ("away", sheds(2))):
        with BagWriter(tmp_path / name) as bag:
            for raw in visit(world, seconds=5, day=1, start=ELSEWHERE, told=drifting):
                bag.write(raw)
    options = ("--set", "mounts.lidar=[0,0,1.5,0,0,0]", "--report", tmp_path / "report.json")
    cli("localize", path, tmp_path / "here", "-o", tmp_path / "here.tum", *options)
    rows = np.loadtxt(tmp_path / "here.tum")
    true = [(ELSEWHERE @ weave(stamp - stamp_on(1, 0) / SECOND)).translation for stamp in rows[:, 0]]
    assert np.abs(rows[:, 1:4] - true).max() < 0.1
    assert json.loads((tmp_path / "report.json").read_text())["localization"]["frames"] == len(rows) > 3 * RATE

    refused = cli("localize", path, tmp_path / "away", "-o", tmp_path / "away.tum", *options, ok=False)
    assert "was not found in" in refused.stderr
    cli("localize", path, tmp_path / "here", "-o", path, *options, ok=False)
    assert path.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["away", "here", "here.tum", "report.json", path.name]


def test_parked_cars_that_have_moved_do_not_mislead_it_and_the_costmap_shows_today(site):
    today = [*sheds(1, end=55), *(car + np.array([0.9, 0, 0]) for car in CARS[:2]), box((18, 19), (3, 4), (0, 1))]
    run = Run(site("yard")).feed(visit(today, seconds=4, day=1, told=drifting))
    assert len(run.poses) > 2 * RATE
    assert run.errors(weave).max() < 0.12
    snapshot = run.localization.snapshot()
    start = weave(3.8) @ drifting(3.8).inverse()
    rock_that_left, new_box = costs_at(snapshot, [(15.5, 2.1), (18.1, 3.1)], start)
    assert (rock_that_left < 100, new_box) == (True, 100)
    zone = Zone("fence", pytest.importorskip("shapely").LineString([(16, -1), (16, 1)]))
    assert costs_at(snapshot, [(16, 0)], start, [zone]) == [100]


def test_a_path_check_meets_an_obstacle_that_has_come_since_the_map_was_made(site):
    start = Transform.from_euler((3, 0.5, 0), yaw=0.05)
    crate = box((20, 21), (2.5, 3.5), (0, 1))
    snapshot = Run(site("yard")).feed(visit([*YARD, crate], seconds=4, day=1, start=start)).localization.snapshot()
    over_crate, beside = (
        check_live(snapshot, shapely.box(18, y, 22, y + 1), 0.0, Settings().vehicle, ()) for y in (2.5, 0)
    )
    assert (over_crate.verdict, beside.verdict) == ("blocked", "free")
    assert (over_crate.obstacles[0].x, over_crate.obstacles[0].y) == pytest.approx((20.5, 3), abs=0.7)


def test_what_lies_under_the_lowest_beam_comes_from_the_map(site):
    start = Transform.from_euler((14, 1.2, 0))  # The rock's lower half is in the blind disc, and the wheels stand.
    run = Run(site("yard")).feed(visit([*sheds(1, end=55), *CARS], seconds=2, day=1, start=start, path=lambda _: HERE))
    assert costs_at(run.localization.snapshot(), [(15.1, 2.1), (14, 0.5)], start) == [100, pytest.approx(0, abs=30)]


def test_a_vehicle_that_is_carried_away_is_lost_and_found_again(site):
    def truth(time):
        return straight(time, 2) if time < 3 else ELSEWHERE @ straight(time - 3, 2)

    run = Run(site("yard")).feed(visit(YARD, seconds=9, day=1, path=truth, told=lambda time: straight(time, 2)))
    is_wrong = run.errors(truth) > 0.3
    assert all(3 <= time < 4.6 for time in np.array(list(run.poses))[is_wrong])
    assert max(run.poses) > 8 and not is_wrong[-1]
    assert any("sought again" in text for text in run.warnings)


def test_a_vehicle_may_leave_the_map_and_come_back(site):
    def truth(time):
        return Transform.from_euler((30 + 55 * np.sin(np.pi * time / 16) ** 2, 0, 0))

    def wheels(time):
        return Transform.from_euler((1.02 * (truth(time).translation[0] - 30), 0, 0))

    run = Run(site("yard")).feed(visit([*YARD, *sheds(5, end=110)[19:]], seconds=16, day=1, path=truth, told=wheels))
    assert {8.0, 15.0} <= run.poses.keys()
    assert run.errors(truth).max() < 0.5
    assert run.errors(truth)[-1] < 0.05


def test_between_plain_walls_only_a_hint_places_the_vehicle_and_a_wrong_one_does_not(site):
    start = Transform.from_euler((38, 0, 0))
    messages = list(visit(WORLDS["walls"], seconds=6, day=1, start=start, path=lambda _: HERE))
    run = Run(site("walls")).feed(messages[:20])
    snapshot = run.localization.snapshot()
    assert not run.poses and not snapshot.is_found and run.localization.report()["lost_in_map"]
    # The guess puts the vehicle at the map's origin, but the stored rock is not shown there.
    assert costs_at(snapshot, [(38, 5.1), (38 + 14.6, 2.2)], start) == [100, pytest.approx(0, abs=99)]

    run.localization.suggest(Transform.from_euler((38, 0, 0), yaw=np.pi / 2))
    assert not run.feed(messages[20:40]).poses
    run.localization.suggest(Transform.from_euler((38, 0.3, 0), yaw=0.02))
    x, y, _ = max(run.feed(messages[40:]).poses.items())[1].translation
    assert (x, y) == (pytest.approx(38, abs=0.6), pytest.approx(0, abs=0.05))
    along, across, *_ = run.localization.snapshot().pose_covariance.diagonal()
    assert along > 100 * across


def test_gnss_tells_two_places_apart_that_look_alike(tmp_path):
    east, north = 500_000, 5_500_000
    on_earth = Transform.from_euler((east, north, 0))
    for day, x in ((0, 0), (2, 90)):
        start = Transform.from_euler((x, 0, 0))
        drive = visit(TWINS, seconds=3, day=day, start=start, told=lambda time, at=on_earth @ start: at @ weave(time))
        build(path := tmp_path / "twins.terrain", drive, {"crs": "EPSG:32632"}, resume=True)
    start = Transform.from_euler((92, 0, 0))
    messages = list(visit(TWINS, seconds=2, day=1, start=start))
    assert not Run(path).feed(messages).poses
    longitude, latitude = pyproj.Proj("EPSG:32632")(east + 95, north + 2, inverse=True)
    fix = encode("/fix", Fix(stamp_on(1, 0), "base_link", latitude, longitude, 0.0, 0, 2.0))
    run = Run(path, {"topics.gnss": "/fix"}, dataclasses.replace(LIDAR, gnss="/fix")).feed([fix, *messages])
    assert run.poses
    assert run.errors(lambda time: on_earth @ start @ weave(time)).max() < 0.1


def test_each_scan_of_a_fast_lidar_gives_obstacles_though_the_scratch_map_fuses_fewer():
    settings = Settings().updated({"mounts.lidar": [0, 0, 0.8, 0, 0, 0], "laser.max_range": 10})
    pipeline = Pipeline(settings, LIDAR, is_shown=True)
    robot = SimulatedRobot(10**18, Transform.identity())

    def sees_a_person():
        for _ in range(2):
            robot.advance(robot.stamp + SECOND // 20)
            pipeline.feed(encode("/odom", robot.odometry()))
        pipeline.feed(encode("/points", robot.scan()))
        return bool((np.linalg.norm(pipeline.snapshot().current_obstacles()[:, :2], axis=1) < 2).any())

    assert not any(sees_a_person() for _ in range(10))
    pipeline.pause()
    assert not sees_a_person()  # This scan is fused, and so the next is not.
    robot.step_out()
    assert sees_a_person()
    pipeline.close()


def test_another_resolution_than_the_maps_is_refused(site):
    with pytest.raises(TerrainError, match="leave resolution unset"):
        Run(site("yard"), {"resolution": 0.2})


def test_a_resumed_map_stays_out_of_the_costmap_until_the_vehicle_is_found(site, tmp_path):
    path = shutil.copy(site("walls"), tmp_path / "site.terrain")
    pipeline = Pipeline(Settings().updated(SETTINGS), LIDAR, path, resume=True, warn=print, is_shown=True)
    assert not pipeline.snapshot().is_found
    start = Transform.from_euler((6, 0, 0))
    for raw in visit(WORLDS["walls"], seconds=4, day=1, start=start):
        pipeline.feed(raw)
    pipeline.finish()
    snapshot = pipeline.snapshot()
    assert not snapshot.is_found
    real_rock, stored_rock = costs_at(snapshot, [(15.5, 2.1), (21.5, 2.1)], start)
    assert (real_rock, stored_rock < 100) == (100, True)
    # By its poses the vehicle is 6 m farther from this zone than it is, so no place may count as outside the zone.
    zone = Zone("pond", shapely.box(19, -2, 21, 0))
    assert costs_at(snapshot, [(20, -1)], start) < [100]
    assert costs_at(snapshot, [(20, -1), (14, -1), (26, -1)], start, [zone]) == [100, 100, 100]
    pipeline.close()


def test_a_paused_mapper_tracks_and_sees_but_adds_nothing(tmp_path):
    pipeline = Pipeline(Settings().updated(SETTINGS), LIDAR, tmp_path / "a.terrain", warn=print)
    van = box((20, 23), (2, 3.5), (0, 1.5))
    messages = list(visit(lambda time: [*sheds(1), *([van] if 2.1 < time < 5.7 else [])], seconds=8, told=drifting))
    for number, raw in enumerate(messages):
        if number == 4 * RATE:
            pipeline.pause()
            tiles = pipeline.graph.snapshot()
        if number == 11 * RATE:
            assert costs_at(pipeline.snapshot(), [(21, 2.1)], weave(5.4) @ drifting(5.4).inverse()) == [100]
        if number == 12 * RATE:
            assert not pipeline.graph.snapshot().changes_since(tiles).flips_by_tile
            pipeline.pause(False)
        pipeline.feed(raw)
    pipeline.close()
    assert pipeline.report()["frames"]["dropped"] == {"paused": 4 * RATE}
    with open_map(tmp_path / "a.terrain") as terrain:
        assert len(terrain.trajectory()) == 4 * RATE
        assert terrain.trajectory()[-1, 1:4] == pytest.approx(weave(7.8).translation, abs=0.15)
        assert np.nanmax(terrain.region((20, 2, 23, 3.5)).height) < 0.2
