"""A second drive joins a map only where that erases nothing by a guess."""

import dataclasses
import functools
import shutil

import numpy as np
import pytest
from made_maps import make_map
from scenes import box
from tracking import weave
from visits import DAY, FIELD, HERE, RATE, ROCK, WALLS, build, sheds, visit

from terrain_recon import TerrainError, open_map
from terrain_recon.geometry.transform import Transform
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Leg, Scenario

WORLDS = {"field": FIELD, "walls": [*WALLS, ROCK], "one rock": [ROCK], "yard": [*sheds(1), ROCK]}


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    @functools.cache
    def of(name):
        build(path := tmp_path_factory.mktemp("monday") / "site.terrain", visit(WORLDS[name]))
        return path

    return of


def joined_both_ways(first, messages, folder):
    """Return the map after a resumed build, and after a merge."""
    messages = list(messages)
    build(resumed := shutil.copy(first, folder / "resumed.terrain"), messages, resume=True)
    build(second := folder / "second.terrain", messages)
    try:
        merge_maps([first, second], merged := folder / "merged.terrain", pytest.fail)
    except TerrainError as error:
        assert "--place" in str(error)
        merged = first
    return resumed, merged


def errors_of_second_drive(path, start):
    with open_map(path) as terrain:
        found = terrain.trajectory()[6 * RATE :, 1:3]
    true = [(start @ weave(frame / RATE)).translation[:2] for frame in range(len(found))]
    return np.linalg.norm(found - np.reshape(true, (-1, 2)), axis=1)


def rock_height(path):
    with open_map(path) as terrain:
        return np.nanmax(terrain.region((15, 2, 16, 3)).height)


@pytest.mark.parametrize(
    ("world", "x", "y", "yaw"),
    [("field", 4, -2, 0), ("walls", 6, 0, 0), ("walls", -1.8, 0, 0), ("one rock", 0, -3, 0.1)],
)
def test_restarted_odometry_is_placed_right_or_left_out(monday, tmp_path, world, x, y, yaw):
    start = Transform.from_euler((x, y, 0), yaw=yaw)
    for path in joined_both_ways(monday(world), visit(WORLDS[world], day=1, start=start), tmp_path):
        assert errors_of_second_drive(path, start).max(initial=0) < 0.3
        assert rock_height(path) > 0.6


@pytest.mark.parametrize(
    ("world", "now"),
    [
        ("walls", [*WALLS, ROCK, box((-99, 99), (-4.9, -2), (0, 0.6))]),  # A long bank has come, which erases nothing.
        ("one rock", [ROCK]),
        ("yard", sheds(1)),  # The rock has gone, but the sheds fix the pose.
    ],
)
def test_right_poses_stay_where_they_are(monday, tmp_path, world, now):
    for path in joined_both_ways(monday(world), visit(now, day=1), tmp_path):
        errors = errors_of_second_drive(path, HERE)
        assert len(errors) == 6 * RATE
        assert errors.max() < 0.1


@pytest.mark.parametrize(("world", "is_confirmed"), [("one rock", False), ("yard", True)])
def test_a_drive_that_is_placed_by_its_poses_alone_is_warned_of(monday, cli, tmp_path, world, is_confirmed):
    messages = list(visit(WORLDS[world], day=1))
    report, warnings = build(shutil.copy(monday(world), tmp_path / "resumed.terrain"), messages, resume=True)
    build(second := tmp_path / "second.terrain", messages)
    merged = cli("merge", monday(world), second, "-o", tmp_path / "merged.terrain")
    assert report.get("placement_unverified", False) != is_confirmed
    assert any("placed by its poses alone" in text for text in warnings) != is_confirmed
    assert ("second.terrain is placed by its poses alone" in merged.stderr) != is_confirmed


def test_two_good_drives_make_no_good_map_if_nothing_confirms_how_they_lie(tmp_path):
    messages = list(visit(WORLDS["yard"], day=1))
    good, _ = build(yard := tmp_path / "yard.terrain", messages)
    assert good["quality"]["verdict"] == "good"
    meta = {"frame_id": "odom", "report": good}
    bare = make_map(tmp_path / "bare.terrain", lambda x, y: 0 * x, (-10, -15, 35, 15), meta=meta)
    merge_maps([bare, yard], merged := tmp_path / "merged.terrain", pytest.fail)
    build(bare, messages, resume=True)
    for path in (merged, bare):
        with open_map(path) as terrain:
            assert terrain.reader.meta["report"]["quality"]["verdict"] == "fair"


def test_a_map_with_no_keyframe_clouds_is_searched_to_its_far_end(tmp_path):
    """The map covers 13 hectares, and the yard lies at the other end from where the drive's poses begin."""
    start = Transform.from_euler((330, 335, 0))

    def height(x, y):
        east, north = x - 330, y - 335
        inside = (((a <= east) & (east < d) & (b <= north) & (north < e)) * top for (a, b, _), (d, e, top) in sheds(1))
        return functools.reduce(np.maximum, inside)

    site = make_map(tmp_path / "site.terrain", height, (0, 0, 368, 352), resolution=0.25)
    report, warnings = build(site, visit(sheds(1), day=1), {"resolution": 0.25}, resume=True)
    assert "lost_in_map" not in report
    assert "are being computed" in warnings[0]
    with open_map(site) as terrain:
        assert terrain.trajectory()[-1, 1:3] == pytest.approx((start @ weave(5.8)).translation[:2], abs=0.3)


def test_the_traffic_of_a_bare_street_contradicts_nothing(tmp_path):
    def street(day, traffic):
        scenario = Scenario("street", "lidar", (Leg(6, 5),), rate=5, points=8000, traffic=traffic, seed=day)
        for raw in Drive(dataclasses.replace(scenario, errors=WHEELS)):
            message = None if raw.topic == "/tf_static" else decode(raw)
            yield encode(raw.topic, dataclasses.replace(message, stamp=message.stamp + day * DAY)) if message else raw

    mount = {"mounts.lidar": [0.3, 0.0, 1.8, 0.0, 0.0, 0.0]}
    build(path := tmp_path / "street.terrain", street(0, traffic=True), mount)
    for day, traffic in ((1, False), (2, True)):
        report, _ = build(path, street(day, traffic), mount, resume=True)
        assert "lost_in_map" not in report


def test_a_drive_that_is_left_out_can_be_placed_by_hand(monday, cli, tmp_path):
    start = Transform.from_euler((6, 0, 0))
    site = shutil.copy(monday("walls"), tmp_path / "site.terrain")
    report, warnings = build(site, visit(WALLS, day=1, start=start), resume=True)
    assert report["lost_in_map"]
    assert any("merge --place" in text for text in warnings)
    unplaced, both = tmp_path / "site.unplaced.terrain", tmp_path / "both.terrain"
    for wrong, cause in ((f"{site}=6,0,0", "after the first"), (f"{unplaced}=6,0", "heading"), ("6,0,0", "must name")):
        assert cause in cli("merge", site, unplaced, "-o", both, "--place", wrong, ok=False).stderr
    cli("merge", site, unplaced, "-o", both, "--place", f"{unplaced}=6, 0, {np.degrees(weave(0).yaw)}")
    errors = errors_of_second_drive(both, start)
    assert len(errors) == 6 * RATE
    assert errors.max() < 0.1
