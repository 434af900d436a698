"""What subscribers see when the map moves: a loop closes, a stored map is entered, or GNSS comes late."""

import dataclasses
import time

import numpy as np
import pytest
from nav_msgs.msg import Odometry, Path
from ros_rig import wait_for
from scipy.spatial import KDTree

from terrain_recon.geometry.transform import Transform
from terrain_recon.map.region import heights_at, read_structure
from terrain_recon.map.terrain_map import open_map
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND
from terrain_recon.ros.wire import message_class
from terrain_recon.simulation import aiding
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Gnss, Leg, Scenario

TF_MESSAGE = message_class("tf2_msgs/msg/TFMessage")
SETTINGS = {"node.max_delay": 600, "heading.correction": "never"}
STREET = Scenario("town", "lidar", (Leg(10, 5),), rate=3, points=5200, reach=25, errors=WHEELS, traffic=False)
pytestmark = pytest.mark.skipif(not TF_MESSAGE, reason="tf2_msgs was not generated")


class Watcher:
    def __init__(self, rig):
        self.mesh, self.graph, self.vehicle = (rig.watch(f"/terrain/{name}") for name in ("mesh", "graph", "vehicle"))
        self._paths, self._rig = rig.record(Path, "/terrain/path"), rig

    def play(self, messages):
        fused = self._rig.figure("frames.fused") + sum(raw.topic == "/points" for raw in messages)
        self._rig.advertise(messages, qos=1000)
        self._rig.wait_for_subscribers()
        self._rig.play(messages, rate=5)
        wait_for(lambda: self._rig.figure("frames.fused") == fused)

    @property
    def path(self):
        places = [stamped.pose.position for stamped in self._paths[-1].poses] if self._paths else []
        return np.reshape([(place.x, place.y, place.z) for place in places], (-1, 3))

    def vertices(self, namespace):
        shown = [at.position + at.points for (name, _), at in self.mesh.markers.items() if name == namespace]
        return np.concatenate([np.empty((0, 3)), *shown])

    def off_the_walls(self, drive, truth_from_shown):
        """Of the structure's vertices within 3 m of a building and 12 m of the vehicle, how far each is from a face."""
        points = self.vertices("structure")
        points = points[np.linalg.norm(points - self.vehicle.markers["vehicle", 0].position, axis=1) < 12]
        points, apart, is_near = truth_from_shown.apply(points), np.inf, False
        for box in drive.world.boxes:
            bounds = np.array([box.x, box.y, box.z])
            distance = np.abs((np.abs(points - bounds.mean(axis=1)) - np.ptp(bounds, axis=1) / 2).max(axis=1))
            apart, is_near = np.minimum(apart, distance), is_near | ((distance < 3) & (box.name == "building"))
        return apart[is_near]

    def wait_for_single_walls(self, drive, truth_from_shown):
        wait_for(lambda: len(off := self.off_the_walls(drive, truth_from_shown)) > 300 and off.max() < 0.4)


def start_of(drive):
    """The true pose of the odometry's origin, which has no tilt."""
    first = drive.pose(drive.stamps[0])
    return Transform.from_euler(first.translation, yaw=first.yaw)


def test_a_closed_loop_moves_the_markers_and_the_path_and_leaves_nothing_behind(rig, tmp_path):
    errors = dataclasses.replace(WHEELS, turn_drift=0.1)
    drive = Drive(dataclasses.replace(STREET, legs=(Leg(20, 8),), rate=4, errors=errors, loop=120, reach=16))
    seconds = {raw: (raw.received - drive.stamps[0]) / SECOND for raw in drive}
    lap = [raw for raw, at in seconds.items() if at < 13 and not (raw.topic == "/points" and 6 < at < 9.75)]
    mapper = rig.start("terrain_mapper", SETTINGS | {"node.output": tmp_path / "a.terrain"}).wait_for_log("Ready")
    watcher = Watcher(rig)
    watcher.play(lap)
    wait_for(lambda: len(watcher.path) >= 36 and len(watcher.vertices("structure")))
    time.sleep(1)
    path_before, walls_before = watcher.path, watcher.vertices("structure")
    assert not rig.figure("loops")

    watcher.play([raw for raw, at in seconds.items() if at >= 13])
    wait_for(lambda: ("closures", 0) in watcher.graph.markers)
    time.sleep(4)  # a pause in the input ends with a last look for loops
    assert rig.trigger("/terrain_mapper/save").success
    with open_map(tmp_path / "a.terrain") as terrain:
        saved = terrain.trajectory()[:, 1:4]
        structure = read_structure(terrain.graph, -400, -400, 1000, 1000)
        voxels = structure.points + np.array([*structure.origin, 0])
        ground = heights_at(terrain.graph, voxels[:, :2], "ground")
    # The mesh draws the foot of a wall down into the ground, though no voxel is there.
    feet = np.column_stack([voxels[:, :2], ground])[~np.isnan(ground)]
    voxels = KDTree(np.concatenate([voxels, feet]))
    assert np.abs(path_before - saved[: len(path_before)]).max() > 1
    assert voxels.query(walls_before)[0].max() > 2.0
    wait_for(lambda: voxels.query(watcher.vertices("structure"))[0].max() < 1.0)
    wait_for(lambda: watcher.path.shape == saved.shape and np.allclose(watcher.path, saved, atol=0.05))
    assert "Traceback" not in mapper.log


def test_a_loaded_map_is_entered_although_the_odometry_starts_anew(cli, rig, tmp_path, write_bag):
    first, second = Drive(STREET), Drive(dataclasses.replace(STREET, loop_start=22, legs=(Leg(8, 5),)))
    cli("build", write_bag(first), "-o", tmp_path / "stored.terrain", "--set", "heading.correction=never")
    settings = SETTINGS | {"node.folder": tmp_path, "node.file": "stored"}
    rig.start("terrain_mapper", settings).wait_for_log("Ready")
    watcher = Watcher(rig)
    assert rig.trigger("/terrain_mapper/load").success
    wait_for(lambda: len(watcher.path) == len(first.stamps))

    def later(raw):
        if raw.topic == "/tf_static":
            return raw
        message = dataclasses.replace(message := decode(raw), stamp=message.stamp + 1000 * SECOND)
        return dataclasses.replace(encode(raw.topic, message), received=raw.received)

    watcher.play(list(map(later, second)))
    end = start_of(first).inverse().apply(second.true_poses()[-1].pose.translation)
    # There is no arrow while the vehicle is lost.
    wait_for(lambda: any(np.allclose(arrow.position, end, atol=0.3) for arrow in watcher.vehicle.markers.values()))
    watcher.wait_for_single_walls(first, start_of(first))


def test_a_late_georeference_carries_all_that_is_shown_and_the_view_outlasts_a_clock_that_goes_back(rig):
    drive = Drive(dataclasses.replace(STREET, gnss=Gnss(wander=0.1, start=4)))
    early = [raw for raw in drive if raw.received < drive.stamps[11]]
    rig.advertise(drive, qos=1000)
    rig.start("terrain_mapper", SETTINGS | {"topics.gnss": "/fix"}).wait_for_log("Ready")
    watcher, poses, links = Watcher(rig), rig.record(Odometry, "/terrain/pose"), rig.record(TF_MESSAGE, "/tf")
    watcher.play(early)
    wait_for(lambda: len(watcher.vertices("structure")) and poses[-1].header.frame_id == "odom")

    watcher.play(list(drive)[len(early) :])
    wait_for(lambda: poses[-1].header.frame_id == "utm")
    time.sleep(1)
    place, end = poses[-1].pose.pose.position, drive.true_poses()[-1].pose.translation
    assert (place.x, place.y, place.z) == pytest.approx(end + aiding.UTM_ORIGIN, abs=0.5)
    truth_from_shown = Transform(np.eye(3), end - watcher.vehicle.markers["vehicle", 0].position)
    watcher.wait_for_single_walls(drive, truth_from_shown)
    assert np.abs(watcher.vertices("terrain")[:, :2]).max() < 200
    true = np.array([drive.pose(stamp).translation for stamp in drive.stamps])
    wait_for(
        lambda: len(watcher.path) == len(true) and np.allclose(truth_from_shown.apply(watcher.path), true, atol=0.4)
    )

    def stamps_of(frame):
        heard = (link for message in list(links) for link in message.transforms if link.child_frame_id == frame)
        return [link.header.stamp.sec + link.header.stamp.nanosec / SECOND for link in heard]

    rig.play(early, rate=5)
    wait_for(lambda: stamps_of("terrain_vehicle")[-1] < max(stamps_of("terrain_vehicle")) - 5)
    assert np.diff(stamps_of("terrain_view")).min() > 0
