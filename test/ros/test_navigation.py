"""A robot that drives by the mapper's topics. `Follower` stands in for Nav2."""

import json
import math
import signal

import numpy as np
import pytest
import yaml
from follower import SETTINGS, Follower, cost_at, map_the_course, pose_of, stamp_of, way_to
from geometry_msgs.msg import Polygon, PoseWithCovarianceStamped, Twist
from nav_msgs.msg import OccupancyGrid, Odometry
from ros_rig import wait_for
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.types import SECOND
from terrain_recon.ros.environment import config_file
from terrain_recon.ros.wire import latched, message_class
from terrain_recon.simulation.robot import DITCH

TF_MESSAGE = message_class("tf2_msgs/msg/TFMessage")


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return map_the_course(tmp_path_factory.mktemp("course") / "course.terrain")


def in_course(pose):
    return pose.translation[:2] + np.array([0, -2])


def status(rig):
    return getattr(rig.statuses.get("/terrain_mapper"), "message", "")


def test_the_robot_passes_the_hazards_and_stops_for_a_person_a_dead_lidar_and_a_dead_mapper(rig):
    mapper = rig.start("terrain_mapper", SETTINGS).wait_for_log("Ready")
    follower = Follower(rig)
    robot = follower.robot
    mapper.wait_for_log("The costmap takes that as passable")
    wait_for(lambda: all(cost_at(follower.costmaps[-1], x, 0) == 0 for x in np.arange(-1.5, 1.5, 0.1)))

    follower.drive_to((23, 0), until=lambda: robot.pose.translation[0] > 1)
    assert robot.speeds[0] == pytest.approx(0.5)
    robot.step_out()
    assert follower.drive_to((23, 0), steps=30) is False
    assert follower.drive_to((23, 0), speed=0.8)
    assert math.dist(robot.pose.translation[:2], (23, 0)) < 1
    assert not robot.touched

    pose = follower.poses[-1]
    assert (pose.header.frame_id, pose.child_frame_id) == ("map", "base_link")
    assert pose.twist.twist.linear.x == pytest.approx(robot.speeds[0], abs=0.1)
    assert pose.pose.covariance[0] > 0 and pose.twist.covariance[0] > 0
    stamps = sorted({stamp_of(each) for each in follower.poses[-200:]})
    assert set(np.diff(stamps)) == {SECOND // 20}, "a pose goes out for each of the wheels'"

    for dead in ("lidar", "mapper"):
        follower.has_lidar = True
        follower.drive_to((60, 0), steps=15)
        assert robot.speeds[0] == pytest.approx(0.5)
        if dead == "mapper":
            mapper.stop(signal.SIGKILL)
        setattr(follower, f"has_{dead}", False)
        there, heard = robot.pose.translation, len(follower.obstacles)
        follower.drive_to((60, 0), steps=15)
        assert robot.speeds[0] == 0 and math.dist(robot.pose.translation, there) < 1
        if dead == "lidar":
            count = len(follower.costmaps)
            wait_for(lambda count=count: len(follower.costmaps) > count + 1)
            assert stamp_of(follower.costmaps[-1]) == follower.scans[-1], "an old costmap gets no new stamp"
        assert len(follower.obstacles) == heard


def test_the_shadow_of_a_ditch_is_lethal_from_rest(rig):
    rig.start("terrain_mapper", SETTINGS).wait_for_log("Ready")
    follower = Follower(rig, start=(DITCH.x[0] - 5, 2.5, 0))
    grid = wait_for(
        lambda: follower.costmaps and stamp_of(follower.costmaps[-1]) == follower.scans[-1] and follower.costmaps[-1]
    )
    for y in np.arange(-2, 2, 0.1):
        assert 100 in [cost_at(grid, x, y) for x in np.arange(4.5, 6.7, 0.1)]


def test_the_robot_is_found_in_a_saved_map_and_crosses_it(rig, course):
    before = course.read_bytes()
    settings = {key: value for key, value in SETTINGS.items() if key != "position.publish_tf"}
    mapper = rig.start("terrain_mapper", settings | {"node.map": course}).wait_for_log("Ready")
    whole = rig.record(OccupancyGrid, "/terrain/global_costmap", latched())
    links = rig.record(TF_MESSAGE, "/tf") if TF_MESSAGE else None
    follower = Follower(rig, start=(106, 0, np.pi), day=1)
    wait_for(lambda: follower.step() or follower.poses)
    wait_for(lambda: whole and cost_at(whole[-1], 6, 1.5) == 100)  # The rock, 100 m away.
    assert whole[-1].header.frame_id == "map"

    def pose_in_map():
        wait_for(lambda: stamp_of(follower.poses[-1]) == follower.robot.stamp)
        return pose_of(follower.poses[-1])

    goal = np.array([3.0, 2.0])
    way = way_to(whole[-1], pose_in_map().translation[:2], goal)
    for waypoint in [*way[40::40], goal]:
        odometry = follower.robot.odometry()
        odom_from_map = Transform.from_quaternion(odometry.position, odometry.quaternion) @ pose_in_map().inverse()
        assert follower.drive_to(odom_from_map.apply([*waypoint, 0])[:2], speed=1.6 if waypoint[0] > 28 else 0.8)
        bend = 0.005 * waypoint[0]  # of the map itself, from its origin
        assert math.dist(in_course(pose_in_map()), follower.robot.pose.translation[:2]) < 0.1 + bend
    assert not follower.robot.touched
    assert math.dist(follower.robot.pose.translation[:2], (3, 0)) < 0.7
    assert links is None or ("map", "odom") in {(t.header.frame_id, t.child_frame_id) for t in links[-1].transforms}

    for service in ("save", "reset", "pause"):
        assert "only reads" in rig.trigger(f"/terrain_mapper/{service}").message
    assert mapper.stop() == 0
    assert "Traceback" not in mapper.log
    assert course.read_bytes() == before


def test_a_lost_robot_gets_no_pose_until_it_is_told_where_it_is(rig, course):
    mapper = rig.start("terrain_mapper", SETTINGS | {"node.map": course}).wait_for_log("Ready")
    links = rig.record(TF_MESSAGE, "/tf") if TF_MESSAGE else []
    hints = rig.node.create_publisher(PoseWithCovarianceStamped, "/initialpose", 1)
    follower = Follower(rig, start=(10, 60, 0), day=1)  # There is nothing here but level ground.
    wait_for(lambda: follower.step() or "is lost" in status(rig))
    assert not follower.poses
    assert {t.child_frame_id for message in links for t in message.transforms} <= {"terrain_view", "terrain_vehicle"}
    assert all(max(grid.data) < 100 for grid in follower.costmaps if grid.header.frame_id == "odom")

    hint = PoseWithCovarianceStamped()
    hint.pose.pose.position.x, hint.pose.pose.position.y = 10.0, 62.0
    wait_for(hints.get_subscription_count)
    for frame in ("moon", "terrain"):
        hint.header.frame_id = frame
        hints.publish(hint)
        mapper.wait_for_log("initialpose is in the frame moon")
    wait_for(lambda: follower.step() or follower.poses)
    assert in_course(pose_of(follower.poses[-1])) == pytest.approx((10, 60), abs=0.05)
    wait_for(lambda: "is lost" not in status(rig))


def test_limits_zones_and_pausing_take_effect_at_run_time(rig, tmp_path):
    rig.start("terrain_mapper", SETTINGS).wait_for_log("Ready")
    footprints = rig.record(Polygon, "/terrain/footprint")
    follower = Follower(rig, start=(3, 0, 0))

    def rock_blocks():
        follower.step()
        x, y, _ = follower.last_obstacles().T
        costs = [cost_at(follower.costmaps[-1], at, 0) for at in (2.45, 2.55, 2.65)] if follower.costmaps else []
        return bool((np.hypot(x - 2.5, y) < 0.5).any()), 100 in costs

    wait_for(lambda: rock_blocks() == (True, True))
    assert {(abs(p.x), round(abs(p.y), 2)) for p in wait_for(footprints.copy)[0].points} == {(0.5, 0.35)}
    for key, value in {"max_step": 0.8, "max_slope": 80.0, "max_roughness": 1.0}.items():
        assert rig.set_parameter(f"vehicle.{key}", value).successful
    wait_for(lambda: rock_blocks() == (False, False))

    zones = tmp_path / "zones.geojson"
    assert "Cannot read" in rig.set_parameter("vehicle.keep_out", str(zones)).reason
    for x in (1.05, -1.05):  # Setting the same file again reads it again.
        zones.write_text(json.dumps({"type": "LineString", "coordinates": [[x, -1], [x, 1]]}))
        assert rig.set_parameter("vehicle.keep_out", str(zones)).successful
        wait_for(lambda x=x: [cost_at(follower.costmaps[-1], at, 0) for at in (x, -x)] == [100, 0])

    assert rig.trigger("/terrain_mapper/pause").success
    for _ in range(3):
        follower.step()
    assert rig.trigger("/terrain_mapper/unpause").success
    follower.step()
    wait_for(lambda: rig.figure("frames.dropped.paused") == 3)


def test_the_simulator_obeys_cmd_vel(rig):
    simulator = rig.start("simulator", {"start": "3,0,0"}).wait_for_log("Ready")
    states, wheels = rig.record(String, "/simulator/state"), rig.record(Odometry, "/odom")
    scans = rig.record(PointCloud2, "/points", 5)
    commands = rig.node.create_publisher(Twist, "/cmd_vel", 1)
    ahead = Twist()
    ahead.linear.x = 1.0
    wait_for(lambda: commands.publish(ahead) or (states and json.loads(states[-1].data)["touched"] == ["rock"]))
    wait_for(lambda: json.loads(states[-1].data)["speed"] == 0 and wheels[-1].twist.twist.linear.x == 0)
    assert wheels[-1].pose.pose.position.x == pytest.approx(json.loads(states[-1].data)["x"] - 3, rel=0.02)
    assert wait_for(scans.copy)[0].width > 5000
    assert rig.trigger("/simulator/stop_lidar").success
    assert simulator.stop() == 0


def test_the_nav2_parameters_name_topics_that_the_mapper_has(rig):
    rig.start("terrain_mapper")

    def topics(tree):
        for key, value in tree.items():
            yield from topics(value) if isinstance(value, dict) else [value] if key.endswith("topic") else []

    named = set(topics(yaml.safe_load(config_file("nav2.yaml").read_text())))
    assert len(named) == 5
    wait_for(lambda: all(map(rig.node.count_publishers, named)), 300)
