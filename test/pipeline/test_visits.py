"""Loops, second visits and merging, from messages to the stored map."""

import dataclasses
import functools
import shutil

import numpy as np
import pytest
from map_checks import all_rows
from scenes import HEIGHT_MAPS

from terrain_recon import TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.driving.keep_out import keep_out_zones
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, PoseReading
from terrain_recon.pipeline.pipeline import Pipeline
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation import aiding
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Gnss, Leg, Scenario

SETTINGS = {"resolution": 0.25, "laser.max_range": 20, "heading.correction": "never"}
FIRST = Scenario("town", "lidar", (Leg(10, 5),), rate=3, points=5200, reach=25, errors=WHEELS, gnss=Gnss(wander=0.1))
SECOND_VISIT = dataclasses.replace(FIRST, loop_start=22, legs=(Leg(8, 5),))
drive_of = functools.cache(Drive)


def build(path, scenario, frame="odom", later=0, settings=None, **options):
    drive, warnings = drive_of(scenario), []
    inputs = dataclasses.replace(drive.inputs, gnss=(settings or {}).get("topics.gnss"))
    pipeline = Pipeline(Settings().updated(SETTINGS | (settings or {})), inputs, path, warn=warnings.append, **options)
    for raw in drive:
        if raw.topic == "/tf_static":
            pipeline.feed(raw)
        elif raw.topic in inputs.topics:
            message = decode(raw)
            changes = {"frame": frame} if isinstance(message, PoseReading) else {}
            pipeline.feed(
                encode(raw.topic, dataclasses.replace(message, stamp=message.stamp + later * SECOND, **changes))
            )
    pipeline.close()
    return pipeline.report(), warnings


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    build(path := tmp_path_factory.mktemp("visits") / "first.terrain", FIRST)
    return path


def assert_joined(path):
    """Each pose of the second visit lies as far from the nearest of the first as it truly did."""
    with open_map(path) as terrain:
        found = terrain.trajectory()[:, 1:4]
    true = np.array(
        [drive.pose(at).translation for drive in map(drive_of, (FIRST, SECOND_VISIT)) for at in drive.stamps]
    )
    assert len(found) == len(true)
    distances = (np.linalg.norm(each[30:] - each[20], axis=1) for each in (found, true))
    assert np.abs(np.subtract(*distances)).max() < 0.15


@pytest.mark.parametrize("frame", ["odom", "another"])
def test_a_second_visit_is_found_although_its_odometry_starts_anew(first, tmp_path, frame):
    report, _ = build(path := shutil.copy(first, tmp_path / "a.terrain"), SECOND_VISIT, frame, 1000, resume=True)
    assert report["loops"]
    assert report["largest_correction_m"] == pytest.approx(22, abs=1)
    assert "lost_in_map" not in report
    assert_joined(path)


def test_maps_are_merged_from_another_frame_also_where_one_kept_no_places(first, tmp_path):
    (zone := tmp_path / "start.geojson").write_text('{"type": "Point", "coordinates": [0, 0]}')
    settings = {"position.loops": False, "vehicle.keep_out": zone}
    build(other := tmp_path / "b.terrain", SECOND_VISIT, "another", 1000, settings=settings)
    result = merge_maps([first, other], tmp_path / "all.terrain", pytest.fail)
    assert result["moves"][str(other)]["across_m"] == pytest.approx(22, abs=1)
    assert_joined(tmp_path / "all.terrain")
    with open_map(tmp_path / "all.terrain") as terrain:  # The zone has moved with its map.
        (moved,) = keep_out_zones(terrain.vehicle, None)
        assert moved.shape.coords[0] == pytest.approx(terrain.trajectory()[30, 1:3], abs=0.1)


def test_another_place_in_the_same_frame_is_named_and_never_overlaid(first, tmp_path):
    elsewhere = dataclasses.replace(FIRST, loop_start=215, legs=(Leg(5, 5),))
    report, warnings = build(path := shutil.copy(first, tmp_path / "a.terrain"), elsewhere, later=1000, resume=True)
    assert report["lost_in_map"]
    assert "not found in the stored map" in warnings[-2]
    assert "a.unplaced.terrain" in warnings[-1]
    assert all_rows(path) == all_rows(first)
    build(other := tmp_path / "other.terrain", elsewhere)
    with open_map(other) as alone, open_map(tmp_path / "a.unplaced.terrain") as rescued:
        np.testing.assert_allclose(rescued.trajectory()[:, 1:], alone.trajectory()[:, 1:], atol=0.05)
        assert rescued.region().measured.sum() == pytest.approx(alone.region().measured.sum(), rel=0.02)
    with pytest.raises(TerrainError, match=r"other\.terrain cannot be placed.*contradicts"):
        merge_maps([first, other], tmp_path / "all.terrain", pytest.fail)


def test_one_look_alike_does_not_move_a_visit_on_new_ground(rig, tmp_path):
    """These hills nearly repeat after 59 m."""
    resumed, first, second, merged = (tmp_path / f"{name}.terrain" for name in "abcd")
    for path, y in ((resumed, 40), (resumed, 100), (first, 40), (second, 100)):
        vehicle = rig(HEIGHT_MAPS, output=path, resume=True)
        vehicle.stamp += y * 10 * SECOND
        vehicle.show(*vehicle.height_pair(0, y))
        vehicle.pipeline.close()
    merge_maps([first, second], merged, pytest.fail)
    for path in (resumed, merged):
        with open_map(path) as terrain:
            assert terrain.trajectory()[:, 2] == pytest.approx((40, 100), abs=0.05)


def test_info_suggests_the_fixes(cli, tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for raw in Drive(dataclasses.replace(FIRST, legs=(Leg(1, 5),))):
            bag.write(raw)
    assert "--set topics.gnss=/fix" in cli("info", tmp_path / "bag").stdout


@pytest.mark.parametrize("origin", ["source", "first_pose"])
def test_an_origin_that_the_fixes_overrule_is_warned_of(origin):
    warnings = []
    Pipeline(Settings().updated({"topics.gnss": "/fix", "origin": origin}), None, None, warn=warnings.append).close()
    assert any("origin=first_pose" in text and "UTM" in text for text in warnings) == (origin == "first_pose")


def test_fixes_put_the_stored_map_in_utm(tmp_path):
    report, _ = build(path := tmp_path / "a.terrain", FIRST, settings={"topics.gnss": "/fix"})
    assert report["gnss"]["georeferenced"]
    drive = drive_of(FIRST)
    true = np.array([drive.pose(stamp).translation for stamp in drive.stamps]) + aiding.UTM_ORIGIN
    with open_map(path) as terrain:
        assert (terrain.crs, terrain.frame_id) == ("EPSG:32632", "utm")
        assert terrain.trajectory()[:, 1:4] == pytest.approx(true, abs=0.4)
        assert terrain.heights_at(true[10:20, :2]) == pytest.approx(true[10:20, 2], abs=0.4)
