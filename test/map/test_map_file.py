"""The map file outlives crashes, full disks, damage and later releases."""

import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from made_maps import make_map
from scenes import HEIGHT_MAPS, patchy, rolling

from terrain_recon import TerrainError, open_map

TESTS = Path(__file__).parents[1]
ENDLESS_DRIVE = """
import itertools, pathlib, sys, time
from scenes import HEIGHT_MAPS, Rig
from terrain_recon import TerrainError
settings = {"store.save_period": sys.argv[2], "store.memory_mb": 1}
vehicle = Rig(HEIGHT_MAPS, settings, output=pathlib.Path(sys.argv[1]), resume=True)
vehicle.stamp += int(float(sys.argv[3])) * 10**10  # a run elsewhere is later too, or its first pose is a glitch
try:
    for step in itertools.count():
        vehicle.show(*vehicle.height_pair(0.5 * step, float(sys.argv[3])))
        print(time.time(), 0.5 * step, flush=True)
except TerrainError as error:
    sys.exit(str(error))
"""


def start_mapper(path, period, y=0.0, **options):
    command = [sys.executable, "-c", ENDLESS_DRIVE, str(path), str(period), str(y)]
    return subprocess.Popen(
        command, cwd=TESTS / "support", stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def assert_whole(path):
    with open_map(path) as terrain:
        for node in terrain.tiles():
            region = terrain.region(node.bounds)
            assert np.nanmax(np.abs(region.height - rolling(*np.meshgrid(*region.centers())))) < 0.05
        assert terrain.damage_warning() is None
        return len(terrain.graph)


@pytest.fixture
def stored(tmp_path):
    return make_map(tmp_path / "hills.terrain", rolling, (0, 0, 19.2, 19.2))


def test_the_map_opens_after_every_kill_and_goes_on(tmp_path):
    path, dice, tiles = tmp_path / "killed.terrain", random.Random(0), 0
    for run in range(6):
        with start_mapper(path, period=0.05, y=20 * run) as mapper:
            mapper.stdout.readline(), mapper.stdout.readline(), mapper.stdout.readline()
            while not path.exists():
                time.sleep(0.01)
            time.sleep(dice.uniform(0, 0.5))
            mapper.kill()
        before, tiles = tiles, assert_whole(path)
        assert tiles >= before
    assert tiles > 10


def test_a_map_is_saved_while_idle_read_while_written_and_refused_to_a_second_writer(rig, tmp_path):
    path = tmp_path / "live.terrain"
    vehicle = rig(HEIGHT_MAPS, {"store.save_period": 0.05}, output=path)
    for step in range(5):
        vehicle.show(*vehicle.height_pair(0.5 * step))
    deadline = time.monotonic() + 60
    while not (path.exists() and assert_whole(path)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert assert_whole(path) >= 4
    for options in ({"resume": True}, {"overwrite": True}):
        with pytest.raises(TerrainError, match="Another process is writing"):
            rig(HEIGHT_MAPS, output=path, **options)
    vehicle.pipeline.close()
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_a_full_disk_is_named_and_leaves_the_file_valid(rig, tmp_path):
    rig(HEIGHT_MAPS).pipeline.warm_up()  # the kernels' cache must not be what fills the disk

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    with start_mapper(tmp_path / "full.terrain", period=0.05, preexec_fn=limit_file_size) as mapper:
        _, errors = mapper.communicate(timeout=300)
    assert "disk is full" in errors
    assert "Traceback" not in errors
    assert assert_whole(tmp_path / "full.terrain") > 0


def test_a_newer_format_is_named(stored):
    with sqlite3.connect(stored) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(TerrainError, match=r"version 99.*upgrade"):
        open_map(stored)


@pytest.mark.parametrize("kind", ["text", "empty", "other database"])
def test_a_file_that_is_no_map_is_named_and_left_alone(rig, tmp_path, kind):
    path = tmp_path / "other.terrain"
    path.write_text("some notes\n" * 99 if kind == "text" else "")
    if kind == "other database":
        with sqlite3.connect(path) as database:
            database.execute("CREATE TABLE notes (text)")
    before = path.read_bytes()
    for attempt in (lambda: open_map(path), lambda: rig(output=path, resume=True)):
        with pytest.raises(TerrainError, match="not a terrain map"):
            attempt()
    assert path.read_bytes() == before


@pytest.mark.parametrize("blob", ["x'00'", "'text'", "substr(data, 1, 100)", "zeroblob(length(data))"])
def test_a_damaged_tile_is_named_and_the_rest_is_read(stored, blob):
    with sqlite3.connect(stored) as database:
        database.execute(f"UPDATE patches SET data = {blob} WHERE x = 1 AND y = 1")
    with open_map(stored) as terrain:
        assert terrain.region().measured.sum() == 8 * 64 * 64
        assert terrain.damage_warning().startswith("1 of the 9 tiles")


@pytest.mark.parametrize("harm", ["cut short", "overwritten"])
def test_most_of_a_file_with_damaged_pages_is_read(stored, harm):
    data = stored.read_bytes()
    late = len(data) * 3 // 4 // 4096 * 4096
    stored.write_bytes(data[:late] if harm == "cut short" else data[:late] + b"\xaa" * 8192 + data[late + 8192 :])
    with open_map(stored) as terrain:
        assert terrain.region().measured.sum() >= 4 * 64 * 64
        assert "damaged" in terrain.damage_warning()


def test_damaged_state_is_named_on_resuming_and_the_terrain_is_added_to(rig, stored):
    with sqlite3.connect(stored) as database:
        database.execute("""INSERT INTO meta VALUES ('state', '{"mapper": {}}')""")
    vehicle = rig(HEIGHT_MAPS, output=stored, resume=True)
    for step in range(5):
        vehicle.show(*vehicle.height_pair(18 + step, 10))
    vehicle.pipeline.close()
    assert "settings and state could not be read" in vehicle.warnings[-1]
    with open_map(stored) as terrain:
        assert terrain.heights_at([(1.05, 1.05), (22.05, 10.05)]) == pytest.approx(
            [rolling(1.05, 1.05), rolling(22.05, 10.05)], abs=0.05
        )


def test_a_map_of_format_1_opens_whole_and_resumes(rig, tmp_path):
    path = Path(shutil.copy(TESTS / "fixtures" / "format-1.terrain", tmp_path))
    assert assert_whole(path) == 4
    with open_map(path) as terrain:
        assert (terrain.resolution, terrain.frame_id, terrain.crs) == (0.1, "map", None)
        assert terrain.trajectory()[:, 1] == pytest.approx(np.arange(5) * 0.3)
        region = terrain.region()
        assert region.measured.sum() == 52 * 40
        assert np.abs(region.color.astype(int) - patchy(*np.meshgrid(*region.centers())))[region.measured].max() <= 2
    vehicle = rig(HEIGHT_MAPS, output=path, resume=True)
    vehicle.stamp += 10**11
    for step in range(5):
        vehicle.show(*vehicle.height_pair(3 + 0.3 * step))
    vehicle.pipeline.close()
    assert assert_whole(path) == 6
