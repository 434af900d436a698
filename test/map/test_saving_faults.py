"""A map is saved, or an error says that it is not, whatever happens to its disk and its file."""

import contextlib
import fcntl
import os
import resource
import shutil
import sqlite3
import struct

import numpy as np
import pytest
from made_maps import make_map
from scenes import HEIGHT_MAPS, rolling

from terrain_recon import TerrainError, open_map
from terrain_recon.mapping.merge import merge_maps

AREA = (0, 0, 19.2, 19.2)
PATIENT = {"store.save_period": 3600}


@contextlib.contextmanager
def full_disk(size):
    """No file of this process may grow past `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def drive(vehicle, steps):
    for step in steps:
        vehicle.show(*vehicle.height_pair(1.0 * step))
    vehicle.pipeline.finish()
    return vehicle.pipeline


def assert_holds_the_drive(path, steps):
    with open_map(path) as terrain:
        xs = np.array(steps) + 0.05
        assert terrain.heights_at(np.c_[xs, xs * 0 + 0.05]) == pytest.approx(rolling(xs, 0.05), abs=0.03)
        assert len(terrain.trajectory()) == len(steps)
        assert terrain.damage_warning() is None


def test_an_old_map_stays_until_the_new_one_has_a_save(rig, tmp_path):
    before = make_map(path := tmp_path / "a.terrain", rolling, AREA).read_bytes()
    pipeline = drive(rig(HEIGHT_MAPS, PATIENT, output=path, overwrite=True), range(20))
    with full_disk(70_000), pytest.raises(TerrainError, match=r"disk is full.*try again"):
        pipeline.save()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    assert_holds_the_drive(pipeline.save(), range(20))


@pytest.mark.parametrize("saved_steps", [0, 5])
def test_a_copy_rescues_a_map_whose_own_file_cannot_be_written(rig, tmp_path, saved_steps):
    vehicle = rig(HEIGHT_MAPS, PATIENT, output=(own := tmp_path / "own.terrain"))
    if saved_steps:
        drive(vehicle, range(saved_steps)).save()
        own.unlink()
    drive(vehicle, range(saved_steps, 10))
    own.write_text("not ours")
    with pytest.raises(TerrainError, match=r"own\.terrain"):
        vehicle.pipeline.save()
    assert_holds_the_drive(vehicle.pipeline.save(tmp_path / "rescued.terrain"), range(10))
    drive(vehicle, range(10, 15)).close()
    assert_holds_the_drive(tmp_path / "rescued.terrain", range(15))
    assert own.read_text() == "not ours"


def test_mapping_goes_on_in_memory_while_saves_fail(rig, tmp_path):
    vehicle = rig(HEIGHT_MAPS, PATIENT, output=tmp_path / "a.terrain")
    pipeline = drive(vehicle, range(10))
    with full_disk(20_000), pytest.raises(TerrainError, match="disk is full"):
        pipeline.save()
    feed = pipeline.feed

    def feed_and_fail(raw):
        with pytest.raises(TerrainError, match="disk is full"):
            feed(raw)

    pipeline.feed = feed_and_fail
    assert_holds_the_drive(drive(vehicle, range(10, 20)).save(), range(20))


def test_a_map_whose_folder_is_deleted_is_saved_again(rig, tmp_path):
    vehicle = rig(HEIGHT_MAPS, PATIENT, output=(path := tmp_path / "out" / "a.terrain"))
    drive(vehicle, range(30)).save()
    shutil.rmtree(path.parent)
    drive(vehicle, range(30, 35)).close()
    assert_holds_the_drive(path, range(35))
    assert list(path.parent.iterdir()) == [path]


def test_a_reader_keeps_the_map_that_it_opened_while_another_replaces_it(rig, tmp_path):
    with open_map(path := make_map(tmp_path / "a.terrain", lambda x, y: 7.0, AREA)) as old:
        vehicle = rig(HEIGHT_MAPS, PATIENT, output=path, overwrite=True)
        for steps in (range(5), range(5, 10)):
            drive(vehicle, steps).save()
        np.testing.assert_allclose(old.region(AREA).height, 7.0, atol=0.01)
        assert old.damage_warning() is None
    drive(vehicle, range(10, 15)).close()
    assert_holds_the_drive(path, range(15))


def test_a_map_is_written_where_flock_locks_the_whole_file_as_on_nfs(rig, tmp_path, monkeypatch):
    whole = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    monkeypatch.setattr(fcntl, "flock", lambda descriptor, _: fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole))
    drive(rig(HEIGHT_MAPS, output=tmp_path / "a.terrain"), range(5)).close()
    assert_holds_the_drive(tmp_path / "a.terrain", range(5))


def test_damaged_tiles_that_a_resume_meets_are_reported_then_and_later(rig, tmp_path):
    drive(rig(HEIGHT_MAPS, output=(path := tmp_path / "a.terrain")), range(10)).close()
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE patches SET data = x'00' WHERE x = 1 AND y = 0")
    vehicle = rig(HEIGHT_MAPS, output=path, resume=True)
    vehicle.stamp += 10**11
    drive(vehicle, range(10, 13)).close()
    assert any("are damaged" in text for text in vehicle.warnings)
    with open_map(path) as terrain:
        terrain.region()
        assert terrain.damage_warning().startswith("1 of the")


@pytest.mark.parametrize("cut", [1, 5000, 30_000])
def test_what_is_whole_of_a_file_cut_short_is_read_merged_and_resumed(rig, tmp_path, cut):
    poses = [(10**9 * step, step / 100, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0) for step in range(2000)]
    path = make_map(tmp_path / "a.terrain", rolling, AREA, trajectory=poses)
    os.truncate(path, path.stat().st_size - cut)
    merge_maps([path], merged := tmp_path / "merged.terrain", print)
    vehicle = rig(HEIGHT_MAPS, output=shutil.copy(path, resumed := tmp_path / "resumed.terrain"), resume=True)
    vehicle.show(*vehicle.height_pair(10, 10))
    vehicle.pipeline.close()
    for each in (path, merged, resumed):
        with open_map(each) as terrain:
            assert terrain.region().measured.sum() == 9 * 64 * 64
            rows = terrain.trajectory()[: -1 if each == resumed else None]
            assert len(rows) > 1000
            np.testing.assert_allclose(rows[:, 1:], [poses[round(stamp)][1:] for stamp in rows[:, 0]])
            assert each == merged or len(rows) == 2000 or "poses could not be read" in terrain.damage_warning()
    with contextlib.closing(sqlite3.connect(resumed)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
