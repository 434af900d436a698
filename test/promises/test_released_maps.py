"""Maps that earlier releases stored open whole, and resume.

Release ba8dea3 wrote format-1-lidar.terrain and release 78e9c57 the format-2 files, from the simulated drives below.
released-maps.json holds what 78e9c57 read from each. Never write these fixtures again with later code.
"""

import contextlib
import dataclasses
import json
import shutil
import sqlite3
import zlib
from pathlib import Path

import numpy as np
import pytest

from terrain_recon import open_map
from terrain_recon.config.settings import Settings
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.recordings.bag_writer import BagWriter
from terrain_recon.simulation import aiding
from terrain_recon.simulation.drive import Drive
from terrain_recon.simulation.scenario import WHEELS, Gnss, Leg, NavigationErrors, Scenario

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "released-maps.json").read_text())

STREET = Scenario(
    "street", "lidar", (Leg(12, 5),), rate=3, points=5200, reach=15, traffic=False, errors=NavigationErrors(bias=3.0)
)
HILLS = Scenario(legs=(Leg(12, 5),), size=40, sight=2, errors=NavigationErrors(bias=8.0))
# The first session drove 24 s of this loop, and the second, 1000 s later, 8 s from 30 m along it.
TOWN = Scenario("town", "lidar", rate=2, points=5200, reach=20, errors=WHEELS, gnss=Gnss(0.1), loop=100, traffic=False)
TOWN_SETTINGS = {"resolution": 0.4, "laser.max_range": 20, "topics.gnss": "/fix"}


def record(path, drive, later=0):
    with BagWriter(path) as bag:
        for raw in drive:
            if later and raw.topic != "/tf_static":
                message = decode(raw)
                moved = encode(raw.topic, dataclasses.replace(message, stamp=message.stamp + later * SECOND))
                bag.write(moved)
            else:
                bag.write(dataclasses.replace(raw, received=raw.received + later * SECOND))
    return path


def true_positions(drive):
    return np.array([drive.pose(stamp).translation for stamp in drive.stamps])


def assert_holds_what_was_released(path, name, metres=1e-3):
    """`metres` is how far the stored poses may have moved."""
    released = RELEASED[name]
    poses = np.array(released["trajectory"])
    ground = np.array(released["ground"])
    with open_map(path) as terrain:
        assert (terrain.frame_id, terrain.crs) == (released["frame_id"], released["crs"])
        assert terrain.resolution == released["resolution"]
        np.testing.assert_allclose(terrain.trajectory()[: len(poses), :4], poses, atol=metres, rtol=0)
        assert terrain.region().measured.sum() > 0.97 * released["measured_cells"]
        errors = np.abs(terrain.heights_at(ground[:, :2], "ground") - ground[:, 2])
        assert np.mean(errors < 0.03 + metres) > 0.9
        assert terrain.damage_warning() is None


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_map_opens_whole_and_is_not_written(name, tmp_path):
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    assert_holds_what_was_released(path, name)
    with open_map(path) as terrain:
        assert len(terrain.trajectory()) == len(RELEASED[name]["trajectory"])
        assert len(terrain.atlas) == RELEASED[name]["submaps"]
    merge_maps([path], tmp_path / "merged.terrain", pytest.fail)
    assert_holds_what_was_released(tmp_path / "merged.terrain", name)
    assert path.read_bytes() == (FIXTURES / name).read_bytes()


def recognise_recording(path, drive):
    """A map knows its recording by a checksum of the first frame, whose bytes a later simulator may change."""
    first = next(raw for raw in drive if raw.topic in drive.inputs.frame_topics)
    update = "UPDATE meta SET value = json_set(value, '$.recording[2]', ?) WHERE key = 'progress'"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(update, (zlib.crc32(first.data),))


@pytest.mark.parametrize(
    ("name", "scenario", "start"),
    [
        ("format-1-lidar.terrain", STREET, 7.0),
        ("format-1-lidar.terrain", STREET, 0.0),
        ("format-2-stopped-lidar.terrain", STREET, 0.0),
        ("format-2-stopped-height-maps.terrain", HILLS, 0.0),
    ],
)
def test_a_run_that_a_release_stopped_goes_on_to_the_end_of_its_drive(name, scenario, start, tmp_path):
    drive = Drive(scenario)
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    recognise_recording(path, drive)
    settings = Settings().updated({"resolution": RELEASED[name]["resolution"]})
    report = build_map(Job(record(tmp_path / "bag.mcap", drive), settings, start), path, print, resume=True)
    assert report["heading_bias_deg"] == pytest.approx(scenario.errors.bias, abs=0.3)
    assert_holds_what_was_released(path, name, metres=0.05)
    true = true_positions(drive)
    with open_map(path) as terrain:
        np.testing.assert_allclose(terrain.trajectory()[:, 1:4], true, atol=0.1, rtol=0)
        np.testing.assert_allclose(terrain.heights_at(true[5:-5, :2], "ground"), true[5:-5, 2], atol=0.1, rtol=0)


def test_a_third_session_joins_a_released_map_with_loop_closures_and_gnss(tmp_path):
    name = "format-2-two-sessions.terrain"
    drive = Drive(dataclasses.replace(TOWN, loop_start=55, legs=(Leg(8, 5),)))
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    job = Job(record(tmp_path / "bag.mcap", drive, later=2000), Settings().updated(TOWN_SETTINGS))
    report = build_map(job, path, print, resume=True)
    assert report["loops"] > 4  # the file holds four
    assert report["gnss"]["georeferenced"]
    assert_holds_what_was_released(path, name, metres=0.15)
    with open_map(path) as terrain:
        added = terrain.trajectory()[len(RELEASED[name]["trajectory"]) :, 1:4]
    np.testing.assert_allclose(added, true_positions(drive) + aiding.UTM_ORIGIN, atol=0.4, rtol=0)
