"""What differs between ROS distributions, and what a mapper needs before it starts."""

import os
import re

import pytest
from made_maps import make_map
from nav_msgs.msg import OccupancyGrid
from ros_rig import wait_for

from terrain_recon.config.settings import Settings
from terrain_recon.ros.display.checks import KeepOut
from terrain_recon.ros.environment import config_file, stay_on_this_machine


@pytest.mark.parametrize(("distro", "localhost_only"), [("humble", "1"), ("jazzy", None), ("kilted", None)])
def test_a_sourced_ros_does_not_open_a_replay_to_the_network(monkeypatch, distro, localhost_only):
    sourced = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET", "ROS_LOCALHOST_ONLY": "0", "ROS_STATIC_PEERS": "robot"}
    monkeypatch.setattr(os, "environ", sourced | {"ROS_DISTRO": distro})
    stay_on_this_machine()
    assert [os.environ.get(name) for name in sourced] == ["LOCALHOST", localhost_only, None]


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, ""),
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp", "CYCLONEDDS_URI": "robot.xml"}, "CYCLONEDDS_URI"),
        ({"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"}, "Zenoh"),
    ],
)
def test_a_middleware_that_may_not_stay_on_this_machine_is_named(monkeypatch, environment, words):
    monkeypatch.setattr(os, "environ", dict(environment))
    warning = stay_on_this_machine()
    assert words in warning
    assert bool(warning) == bool(words)


def test_the_lossy_link_profiles_differ_in_their_spelling_alone():
    old, new = (config_file(f"fastdds{version}_lossy_link.xml").read_text() for version in ("", 3))
    old, new = (text[re.search("<participant", text).start() :] for text in (old, new))
    assert old != new == old.replace("heartbeatPeriod", "heartbeat_period")


def test_a_missing_keep_out_file_is_named_and_the_costmap_waits_for_it(rig, tmp_path):
    zones, stored = tmp_path / "zones.geojson", make_map(tmp_path / "a.terrain", lambda x, y: 0.0, (0, 0, 6, 6))
    mapper = rig.start("terrain_mapper", {"vehicle.keep_out": zones, "node.output": stored, "node.resume": True})
    assert re.search(r"vehicle\.keep_out: Cannot read .*zones\.geojson", mapper.wait_for_log("Ready").log)
    costmaps = rig.record(OccupancyGrid, "/terrain/costmap")
    wait_for(lambda: "zones.geojson" in getattr(rig.statuses.get("/terrain_mapper"), "message", ""))
    assert not costmaps
    zones.write_text('{"type": "Polygon", "coordinates": [[[1, 1], [2, 1], [2, 2], [1, 1]]]}')
    assert max(wait_for(costmaps.copy)[0].data) == 100


def test_a_keep_out_file_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults = []
    KeepOut(Settings().updated({"vehicle.keep_out": "~fence.geojson"}).vehicle, faults.append)
    assert f"Cannot read {tmp_path}/~fence.geojson" in faults[0]
    (tmp_path / "~fence.geojson").write_text('{"type": "Polygon", "coordinates": [[[1, 1], [2, 1], [2, 2], [1, 1]]]}')
    KeepOut(Settings().updated({"vehicle.keep_out": "~fence.geojson"}).vehicle, pytest.fail)
