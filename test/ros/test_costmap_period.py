"""The costmap keeps coming while a loop closure or a save takes as long as the test likes."""

import shutil
import sys

import numpy as np
import pytest
from follower import stamp_of
from nav_msgs.msg import OccupancyGrid
from ros_rig import wait_for
from std_srvs.srv import Trigger
from visits import RATE, SETTINGS, sheds, stamp_on, visit

from terrain_recon.geometry.transform import Transform
from terrain_recon.ros.environment import parameter_file
from terrain_recon.ros.wire import latched

# The real node, but the search for a loop and the file's writer each stand still while a file of their name exists.
HELD_MAPPER = """
import pathlib, sys, time
from terrain_recon.backend.place_recognition import PlaceRecognition
from terrain_recon.map.map_file import MapFile
from terrain_recon.ros.main import terrain_mapper

def hold(owner, name):
    method, gate = getattr(owner, name), pathlib.Path(sys.argv[1], name)
    def held(*arguments):
        if gate.exists():
            print("Holding", name, flush=True)
        while gate.exists():
            time.sleep(0.02)
        return method(*arguments)
    setattr(owner, name, held)

hold(PlaceRecognition, "find")
hold(MapFile, "write")
terrain_mapper()
"""


def there_and_back(time):
    return Transform.from_euler((40 * np.sin(np.pi * time / 30), 0, 0))


@pytest.fixture
def gates(rig, tmp_path):
    """A folder for the files that hold the mapper. They go before the rig stops it."""
    (folder := tmp_path / "gates").mkdir()
    yield folder
    shutil.rmtree(folder)


def test_each_scan_gets_its_costmap_through_a_loop_closure_and_a_long_save(rig, tmp_path, gates):
    settings = {"node.output": tmp_path / "a.terrain", "node.window": 8, "node.window_period": 0.05}
    settings |= SETTINGS | {"node.max_delay": 600, "laser.max_range": 12, "resolution": 0.2, "store.save_period": 600}
    (gates / "find").touch()
    mapper = rig.run(sys.executable, "-c", HELD_MAPPER, gates, "--ros-args", "--params-file", parameter_file(settings))
    mapper.wait_for_log("Ready")
    costmaps = rig.record(OccupancyGrid, "/terrain/costmap", latched(100))
    messages = list(visit(sheds(1), 30, path=there_and_back))
    rig.advertise(messages)
    rig.wait_for_subscribers()
    frames = iter(range(len(messages) // 2))

    def scan_gets_its_costmap():
        number = next(frames)
        rig.play(messages[2 * number : 2 * number + 2])
        if number > RATE:  # The first scans come before the mapper has chosen its topics.
            wait_for(lambda: costmaps and stamp_of(costmaps[-1]) == stamp_on(0, number / RATE), 120)

    while "Holding find" not in mapper.log:
        scan_gets_its_costmap()
    for _ in range(RATE + 1):  # An offline build would wait for the closure after one second.
        scan_gets_its_costmap()
    assert not rig.figure("loops")
    (gates / "find").unlink()

    (gates / "write").touch()
    client = rig.node.create_client(Trigger, "/terrain_mapper/save")
    wait_for(client.service_is_ready)
    saving = client.call_async(Trigger.Request())
    mapper.wait_for_log("Holding write")
    for _ in range(2 * RATE):
        scan_gets_its_costmap()
    wait_for(lambda: rig.figure("loops"))
    assert not saving.done()
    (gates / "write").unlink()
    assert wait_for(saving.result).success
