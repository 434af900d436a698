"""The launch files, where `ros2 launch` and a built workspace are at hand."""

import ast
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from follower import map_the_course, pose_of
from geometry_msgs.msg import PoseStamped
from map_checks import assert_same_map
from nav_msgs.msg import Odometry
from ros_rig import wait_for
from std_msgs.msg import String

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.config.settings import Settings
from terrain_recon.map.terrain_map import open_map
from terrain_recon.ros.environment import config_file

needs_launch = pytest.mark.skipif(
    not (shutil.which("ros2") and shutil.which("terrain_mapper") and importlib.util.find_spec("launch_ros")),
    reason="it needs `ros2 launch` and a sourced workspace",
)


def has_nav2():
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return any(Path(prefix, "share/nav2_bt_navigator").is_dir() for prefix in prefixes)


def launch(rig, name, **arguments):
    words = (f"{key}:={value}" for key, value in {"rviz": "false", **arguments}.items())
    return rig.run("ros2", "launch", "terrain_recon", f"{name}.launch.py", *words)


@needs_launch
def test_replay_gives_the_built_map_and_exits(cli, rig, tmp_path, write_bag, height_drive):
    bag, config = write_bag(height_drive), tmp_path / "settings.yaml"
    config.write_text("\ufeff/**:\r\n  ros__parameters:\r\n    resolution: 0.2\r\n    height_map.center: [0, 0.0]\r\n")
    arguments = {"bag": bag, "output": tmp_path / "launched.terrain", "config": config, "rate": 0, "namespace": "a"}
    run = launch(rig, "replay", **arguments)
    assert run.popen.wait(300) == 0, run.log
    cli("build", bag, "-o", tmp_path / "built.terrain", "--config", config)
    assert_same_map(tmp_path / "built.terrain", tmp_path / "launched.terrain")
    again = launch(rig, "replay", **arguments)
    assert again.popen.wait(120) == 1
    assert "already exists" in again.log


@needs_launch
def test_live_saves_when_it_is_stopped(rig, tmp_path, lidar_drive):
    run = launch(rig, "live", output=tmp_path / "live.terrain").wait_for_log("Ready")
    messages = [raw for raw in lidar_drive if raw.topic != "/tf_static"]
    rig.advertise(messages)
    rig.wait_for_subscribers()
    rig.play(messages)
    wait_for(lambda: rig.figure("frames.fused"))
    assert run.stop() == 0, run.log
    with open_map(tmp_path / "live.terrain") as terrain:
        assert len(terrain.graph)


@needs_launch
def test_localize_finds_the_robot_and_only_reads_the_map(rig, tmp_path):
    refused = launch(rig, "localize", map=tmp_path / "absent.terrain")
    assert refused.popen.wait(120) == 1
    assert "absent.terrain" in refused.log and "Traceback" not in refused.log

    course = map_the_course(tmp_path / "course.terrain")
    before = course.read_bytes()
    poses = rig.record(Odometry, "/terrain/pose")
    run = launch(rig, "localize", map=course).wait_for_log("Ready")
    rig.start("simulator", {"start": "9,-2,0", "rate": 0.5})
    assert pose_of(wait_for(poses.copy, 300)[0]).translation[:2] == pytest.approx((9, 0), abs=0.2)
    assert run.stop() == 0, run.log
    assert course.read_bytes() == before


@needs_launch
@pytest.mark.skipif(not has_nav2(), reason="it needs Nav2")
def test_the_simulated_robot_drives_to_a_goal_as_rviz_sends_it(rig):
    states = rig.record(String, "/simulator/state")
    goals = rig.node.create_publisher(PoseStamped, "/goal_pose", 1)
    run = launch(rig, "simulation").wait_for_log("Managed nodes are active")
    goal = PoseStamped()
    goal.header.frame_id = "terrain"
    goal.header.stamp = rig.node.get_clock().now().to_msg()
    goal.pose.position.x = 3.0
    wait_for(goals.get_subscription_count)
    goals.publish(goal)
    run.wait_for_log("Goal succeeded")
    assert json.loads(states[-1].data)["x"] == pytest.approx(3, abs=0.5)
    assert run.stop() == 0, run.log


@needs_launch
def test_the_demo_maps_its_drive_and_is_quiet_while_it_simulates(rig, tmp_path):
    run = launch(rig, "demo", output=tmp_path / "demo.terrain", rate=0)
    assert run.popen.wait(600) == 0, run.log
    assert "no sensor topic" not in run.log
    assert "[WARN]" not in run.log.partition("Using /")[0]
    with open_map(tmp_path / "demo.terrain") as terrain:
        assert terrain.reader.meta["report"]["frames"]["fused"] > 300


@needs_launch
@pytest.mark.skipif(not shutil.which("rviz2"), reason="it needs rviz2")
def test_a_replay_outlasts_a_failed_rviz_and_says_that_it_keeps_no_map(rig, write_bag, height_drive):
    rig.environment |= {"DISPLAY": "none", "QT_QPA_PLATFORM": "none"}
    run = launch(rig, "replay", bag=write_bag(height_drive), rate=0, rviz="true")
    assert run.popen.wait(300) == 0, run.log
    assert "RViz failed" in run.log
    assert "Fused" in run.log
    assert "No map was kept; to keep one, launch with output:=" in run.log


@pytest.mark.skipif(not (shutil.which("ros2") and importlib.util.find_spec("ros2bag")), reason="it needs `ros2 bag`")
def test_two_laps_of_ros2_bag_play_are_fused_from_the_first_scan(rig, write_bag, lidar_drive):
    mapper = rig.start("terrain_mapper", {"node.max_delay": 600}).wait_for_log("Ready")
    rig.run("ros2", "bag", "play", write_bag(lidar_drive), "--loop", "--delay", 3)
    wait_for(lambda: rig.figure("frames.fused") >= 60, 120)
    assert rig.figure("frames.received") == rig.figure("frames.fused")
    assert not rig.figure("frames.missed")
    assert "No transform" not in mapper.log


def test_the_launch_files_import_nothing_that_pip_installs():
    """`ros2 launch` runs them under ROS's interpreter, which has the standard library, ROS and this package."""
    root = Path(__file__).parents[2]
    ours = set()
    pending = sorted((root / "launch").glob("*.py"))
    assert len(pending) >= 3
    of_ros = {"launch", "launch_ros", "ament_index_python"}
    for path in pending:
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        packages = {name.partition(".")[0] for name in names}
        assert packages <= {*sys.stdlib_module_names, *of_ros, "terrain_recon"}, path
        for name in names:
            if (file := root / f"{name.replace('.', '/')}.py").is_file() and file not in pending:
                pending.append(file)
                ours.add(name)
    # Without `site`, an interpreter has no installed package at all. That also covers each __init__.py on the way.
    without_ros = ours - {"terrain_recon.ros.launching"}
    assert "terrain_recon.ros.environment" in without_ros
    subprocess.run([sys.executable, "-S", "-E", "-c", f"import {', '.join(without_ros)}"], cwd=root, check=True)


def test_a_node_reads_the_parameter_file_that_a_launch_file_names(rig, tmp_path):
    config = tmp_path / "settings.yaml"
    config.write_text("\ufeffresolution: 0.2\r\nnode:\r\n  window: 900\r\n")
    command = (sys.executable, "-m", "terrain_recon.ros.main", "terrain_mapper", f"--config={config}")
    refused = rig.run(*command, "--ros-args", "-p", "resolution:=0.4")
    assert refused.popen.wait(120) == 1
    wait_for(lambda: "node.window may be at most 800 m" in refused.log)


def test_the_sample_parameter_file_holds_the_defaults():
    assert load_settings(config_file("terrain_mapper.yaml")) == Settings()


def test_ros_reads_the_shipped_files_and_the_layout_shows_topics_that_exist(rig):
    files = [
        word for name in ("terrain_mapper", "two_machines") for word in ("--params-file", config_file(f"{name}.yaml"))
    ]
    rig.run(sys.executable, "-m", "terrain_recon.ros.main", "terrain_mapper", "--ros-args", *files).wait_for_log(
        "Ready"
    )
    assert "height_map/compressed" in wait_for(lambda: rig.statuses.get("/terrain_mapper")).message
    layout = yaml.safe_load(config_file("terrain.rviz").read_text())["Visualization Manager"]
    assert layout["Global Options"]["Fixed Frame"] == Settings().node.display_frame
    for display in layout["Displays"]:
        wait_for(lambda display=display: rig.node.count_publishers(f"/{display['Topic']['Value']}"))
