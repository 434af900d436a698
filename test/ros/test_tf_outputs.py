"""What the live mapper puts on TF."""

import numpy as np
import pytest
from nav_msgs.msg import Odometry
from ros_rig import wait_for
from scenes import beams, scan
from tracking import YARD, drifting, stamp_at, weave

from terrain_recon.geometry.transform import Transform
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import Cloud, FrameLinks, PoseReading
from terrain_recon.ros.wire import message_class

TF_MESSAGE = message_class("tf2_msgs/msg/TFMessage")
SETTINGS = {"node.max_delay": 600, "heading.correction": "never", "mounts.lidar": [0.0, 0.0, 1.5, 0.0, 0.0, 0.0]}
pytestmark = pytest.mark.skipif(not TF_MESSAGE, reason="tf2_msgs was not generated")


def scans(frames, odometry=True):
    for time in np.divide(frames, 10):
        if odometry:
            pose = drifting(time)
            yield encode("/odom", PoseReading(stamp_at(time), "odom", "base_link", pose.translation, pose.quaternion))
        points = scan(weave(time) @ Transform.from_euler((0, 0, 1.5)), beams(200, 20, elevations=(-0.5, 0.2)), YARD)
        yield encode("/points", Cloud(stamp_at(time), "lidar", points))


def link(parent, child, time):
    reading = PoseReading(stamp_at(time), parent, child, np.zeros(3), np.array([0, 0, 0, 1.0]))
    return encode("/tf", FrameLinks((reading,), static=False))


def own_links(heard):
    """Of the mapper's last message, by parent and child."""
    own = [message for message in list(heard) if any(t.child_frame_id == "terrain_vehicle" for t in message.transforms)]
    links = {}
    for each in own[-1].transforms if own else ():
        p, q = each.transform.translation, each.transform.rotation
        pose = Transform.from_quaternion((p.x, p.y, p.z), (q.x, q.y, q.z, q.w))
        links[each.header.frame_id, each.child_frame_id] = pose
    return links


def test_the_terrain_frame_carries_the_correction_and_a_localiser_takes_over(rig):
    mapper = rig.start("terrain_mapper", SETTINGS | {"position.publish_tf": True}).wait_for_log("Ready")
    heard, poses, screen = rig.record(TF_MESSAGE, "/tf"), rig.record(Odometry, "/terrain/pose"), rig.watch()
    messages = list(scans(range(40)))
    rig.advertise(messages)
    rig.wait_for_subscribers()
    rig.play(messages, rate=2)
    wait_for(lambda: rig.figure("frames.fused") == 40)
    wait_for(
        lambda: screen.markers and np.abs(own_links(heard)["terrain", "terrain_vehicle"].translation[0] - 15.6) < 0.15
    )
    links = own_links(heard)
    vehicle = links["odom", "terrain"] @ links["terrain", "terrain_vehicle"]
    assert vehicle.translation == pytest.approx(drifting(3.9).translation, abs=1e-6)
    assert (links["map", "odom"] @ drifting(3.9)).translation == pytest.approx(weave(3.9).translation, abs=0.15)
    wait_for(lambda: poses[-1].pose.pose.position.y == pytest.approx(weave(3.9).translation[1], abs=0.15))
    assert 0 < poses[-1].pose.covariance[0] < 1
    assert {shown.frame for shown in screen.markers.values()} == {"terrain"}
    assert 0 < rig.figure("alignment_cm") < 3

    wait_for(lambda: rig.play([link("map", "odom", 4)]) and ("map", "odom") not in own_links(heard))
    mapper.wait_for_log("Another node gives odom a parent")


def test_with_no_poses_the_mapper_says_so_and_links_the_vehicle(rig):
    mapper = rig.start("terrain_mapper", SETTINGS).wait_for_log("Ready")
    heard, messages = rig.record(TF_MESSAGE, "/tf"), list(scans(range(20), odometry=False))
    rig.advertise(messages)
    rig.wait_for_subscribers()
    rig.play(messages)
    assert not rig.figure("frames.fused"), "the poses may merely be late"
    mapper.wait_for_log("the scans alone")
    wait_for(lambda: rig.figure("frames.fused") == 20)
    way = (weave(0).inverse() @ weave(1.9)).translation

    def odometry_links():
        return [each for message in list(heard) for each in message.transforms if each.child_frame_id == "base_link"]

    wait_for(
        lambda: odometry_links() and odometry_links()[-1].transform.translation.x == pytest.approx(way[0], abs=0.1)
    )
    assert {each.header.frame_id for each in odometry_links()} == {"odom"}
    assert wait_for(lambda: own_links(heard).get(("map", "odom"))).translation == pytest.approx((0, 0, 0))

    # Once another node places the vehicle in `odom`, the link from the map carries the whole motion.
    wait_for(lambda: rig.play([link("odom", "base_link", 2)]) and own_links(heard)["map", "odom"].translation[0] > 1)
    assert own_links(heard)["map", "odom"].translation == pytest.approx(way, abs=0.1)
