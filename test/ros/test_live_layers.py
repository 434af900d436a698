"""A segmentation topic reaches the live costmap, the grid map and the mesh."""

import dataclasses
import itertools
import time

import numpy as np
from nav_msgs.msg import OccupancyGrid
from ros_rig import wait_for
from sensor_msgs.msg import PointCloud2

from benchmarks import meadow
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND
from terrain_recon.ros.wire import latched, message_class


def test_the_live_costmap_leads_over_the_meadow_though_the_network_starts_late(rig, meadow_drive):
    colors = {"mesh.color": "cover", "layers.cover.colors": ["water=blue"]}
    mapper = rig.start("terrain_mapper", meadow.FROM_IMAGE | colors | {"node.max_delay": 600})
    mapper.wait_for_log("Ready", timeout=900)
    costmaps = rig.record(OccupancyGrid, "/terrain/costmap", latched())
    obstacles = rig.record(PointCloud2, "/terrain/obstacles")
    screen = rig.watch()
    first = [raw for raw in meadow_drive[:9] if "labels" not in raw.topic]
    rig.advertise(first)
    rig.wait_for_subscribers()
    rig.play(first)
    wait_for(lambda: rig.figure("frames.fused") > 0)

    rig.advertise(meadow_drive)
    image = next(raw for raw in meadow_drive if "labels" in raw.topic)
    wait_for(lambda: rig.play([image]) and "camera_info" in mapper.log.rpartition("Using")[2], 120)
    rig.wait_for_subscribers()
    rig.play(meadow_drive[9:], rate=0.5)
    scans = sum(raw.topic == "/points" for raw in meadow_drive)
    wait_for(lambda: rig.figure("frames.fused") == scans, 300)

    def leads_over_the_meadow():
        info = costmaps[-1].info
        costs = np.reshape(costmaps[-1].data, (info.height, info.width))
        found = meadow.judge(costs, (info.origin.position.x, info.origin.position.y))
        return found.has_way and min(found.from_rock, found.from_pond) > 0.25 and found.blocked_rock > 0.9

    wait_for(lambda: costmaps and leads_over_the_meadow(), 120)
    wait_for(lambda: any((shown.colors[:, :3] @ (-1, -1, 1) > 0.8).any() for shown in screen.markers.values()), 120)
    # A last scan from the same place finds the rock in the way, but little of the grass that the camera has seen.
    again = [raw for raw in meadow_drive if raw.topic in ("/odom", "/points")][-2:]
    stamps = itertools.count(again[0].received + SECOND // 10, SECOND // 10)

    def finds_only_the_rock():
        stamp = next(stamps)
        rig.play([encode(raw.topic, dataclasses.replace(decode(raw), stamp=stamp)) for raw in again])
        time.sleep(0.3)
        xy = np.frombuffer(obstacles[-1].data, np.float32).reshape(-1, 3)[:, :2] + decode(again[0]).position[:2]
        on_rock = np.linalg.norm(xy - meadow.ROCK_AT, axis=1) < meadow.ROCK_RADIUS
        return on_rock.any() and np.sum((np.abs(xy[:, 1]) < 4) & ~on_rock) < 20

    wait_for(finds_only_the_rock, 120)
    if grid_map := message_class("grid_map_msgs/msg/GridMap"):
        grids = rig.record(grid_map, "/terrain/grid_map", latched())
        grid = wait_for(lambda: grids)[-1]
        assert {meadow.GRASS, meadow.WATER, meadow.ROCK} <= set(grid.data[grid.layers.index("cover")].data)
    assert "cover, not 'covr'" in rig.set_parameter("mesh.color", "covr").reason
    assert mapper.stop() == 0
    assert "Traceback" not in mapper.log
