"""The mapper's services lose no map, and hold up nothing else."""

import contextlib
import sqlite3

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from made_maps import make_map
from nav_msgs.msg import OccupancyGrid
from ros_rig import wait_for
from std_srvs.srv import Trigger

from terrain_recon import MapBuilder
from terrain_recon.ros.wire import latched


def test_diagnostics_and_parameters_go_on_during_a_long_load_and_a_clearing_keeps_the_map(rig, tmp_path):
    path = make_map(tmp_path / "site.terrain", lambda x, y: 0.0, (0, 0, 6, 6))
    before = path.read_bytes()
    rig.start("terrain_mapper", {"node.folder": tmp_path, "node.file": "site"}).wait_for_log("Ready")
    client = rig.node.create_client(Trigger, "/terrain_mapper/load")
    wait_for(client.service_is_ready)
    diagnostics = rig.record(DiagnosticArray, "/diagnostics")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("BEGIN EXCLUSIVE")  # The load waits for this.
        loading = client.call_async(Trigger.Request())
        seen = len(diagnostics)
        wait_for(lambda: len(diagnostics) >= seen + 3, 20)
        assert "at most 200 m" in rig.set_parameter("node.window", 1000).reason
        assert rig.set_parameter("node.polygon", "-9,-9 9,-9 9,9 -9,9").successful
        assert not loading.done()
    assert wait_for(loading.result).success

    assert "holds the whole map" in rig.trigger("/terrain_mapper/clear").message
    assert path.read_bytes() == before
    assert rig.set_parameter("node.polygon", "1,1 3,1 3,3").successful
    assert "kept as" in rig.trigger("/terrain_mapper/clear").message
    assert (tmp_path / "site.1.terrain").exists()


def test_the_costmap_of_a_loaded_map_has_its_zones_even_without_their_file(rig, tmp_path):
    (zone := tmp_path / "zone.geojson").write_text(
        '{"type": "Polygon", "coordinates": [[[2,-1], [3,-1], [3,1], [2,1]]]}'
    )
    with MapBuilder(tmp_path / "site.terrain", {"vehicle.keep_out": zone}) as builder:
        builder.add_pose(100, (0, 0, 0))
        builder.add_height_map(100, np.zeros((80, 80)))
    zone.unlink()
    rig.start("terrain_mapper", {"node.folder": tmp_path, "node.file": "site"}).wait_for_log("Ready")
    assert rig.trigger("/terrain_mapper/load").success
    grid = wait_for(rig.record(OccupancyGrid, "/terrain/costmap", latched()).copy)[0]
    costs = np.reshape(grid.data, (grid.info.height, grid.info.width))
    origin = grid.info.origin.position
    along_x = costs[int(-origin.y / 0.1)]
    assert [along_x[int((x - origin.x) / 0.1)] for x in (-2.5, 2.5)] == [0, 100]
