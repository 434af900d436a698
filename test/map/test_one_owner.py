"""A map file has one writer, its readers never write, and a run that is refused or fails leaves it as it was."""

import contextlib
import os
import shutil
import sqlite3
import threading
from pathlib import Path

import numpy as np
import pytest
import shapely
from made_maps import make_map
from made_messages import short_drive, write_ros2
from map_checks import all_rows
from scenes import HEIGHT_MAPS, rolling

from terrain_recon import MapBuilder, TerrainError, open_map
from terrain_recon.config.settings import Settings
from terrain_recon.map.database import ReadOnlyDatabase
from terrain_recon.mapping.merge import merge_maps
from terrain_recon.pipeline.cluster import Cluster, build_many
from terrain_recon.pipeline.editing import clear_stored
from terrain_recon.pipeline.offline import Job, build_map
from terrain_recon.pipeline.pipeline import Pipeline

AREA = (0, 0, 19.2, 19.2)
PATIENT = {"store.save_period": 3600}
FIXTURES = Path(__file__).parents[1] / "fixtures"


def drive(vehicle, steps, y=0.0):
    for step in steps:
        vehicle.show(*vehicle.height_pair(1.0 * step, y))
    vehicle.pipeline.finish()
    return vehicle.pipeline


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def poses_in(path):
    with open_map(path) as terrain:
        return len(terrain.trajectory())


@pytest.fixture
def stored(tmp_path):
    return make_map(tmp_path / "a.terrain", rolling, AREA)


@pytest.fixture
def live_map_with_a_log(rig, tmp_path):
    """The files of a mapper that is running, whose last save lies in the log alone."""
    vehicle = rig(HEIGHT_MAPS, PATIENT, output=(path := tmp_path / "live" / "a.terrain"))
    drive(vehicle, range(3)).save()
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM meta").fetchall()  # An open read keeps the next save out of the main file.
        drive(vehicle, range(3, 6)).save()
        return path


@pytest.mark.parametrize("suffixes", [("", "-wal", "-shm"), ("", "-wal"), ("",)])
def test_a_reader_that_cannot_see_the_writers_locks_changes_no_file(live_map_with_a_log, tmp_path, suffixes):
    """Copies of the files are what a reader finds over sshfs, and after a crash."""
    (folder := tmp_path / "elsewhere").mkdir()
    for suffix in suffixes:
        shutil.copy(f"{live_map_with_a_log}{suffix}", folder)
    before = contents(folder)
    with open_map(folder / "a.terrain") as terrain:
        assert len(terrain.trajectory()) == (6 if "-wal" in suffixes else 3)
        assert terrain.region().measured.any()
        assert terrain.damage_warning() is None
    assert contents(folder) == before


@pytest.mark.parametrize("length", [0, 16, 32, 33, 100])
def test_a_map_is_read_after_a_kill_that_left_only_the_beginning_of_its_log(live_map_with_a_log, tmp_path, length):
    (folder := tmp_path / "killed").mkdir()
    for suffix in ("", "-wal", "-shm"):
        shutil.copy(f"{live_map_with_a_log}{suffix}", folder)
    with (folder / "a.terrain-wal").open("r+b") as log:
        log.truncate(length)
    before = contents(folder)
    with open_map(folder / "a.terrain") as terrain:
        assert len(terrain.trajectory()) == 3
    assert contents(folder) == before


def test_a_reader_outlasts_a_writer_that_leaves_no_log(stored):
    with open_map(stored) as terrain:
        with contextlib.closing(sqlite3.connect(stored)) as database:
            database.execute("PRAGMA journal_mode = WAL")
        assert terrain.region().measured.sum() == 9 * 64 * 64


def test_a_reader_follows_a_writer_that_makes_its_log_in_the_middle_of_a_read(stored):
    with contextlib.closing(ReadOnlyDatabase(stored)) as reader, contextlib.closing(sqlite3.connect(stored)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")  # As yet there is no -shm file, so the next read fails.
        failures = []

        def read(connection):
            try:
                return connection.execute("SELECT data FROM records WHERE name = 'new'").fetchall()
            except sqlite3.OperationalError as error:
                failures.append(str(error))
                with writer:
                    writer.execute("INSERT INTO records (name, data) VALUES ('new', x'01')")
                raise

        assert reader.transaction(read) == [(b"\1",)]  # That row lies in the log alone.
        assert failures == ["unable to open database file"]


def test_a_reader_gives_up_on_a_log_that_it_can_never_open(stored):
    with contextlib.closing(ReadOnlyDatabase(stored)) as reader:
        Path(f"{stored}-shm").touch()

        def read(connection):
            raise sqlite3.OperationalError("unable to open database file")

        with pytest.raises(TerrainError, match=r"a\.terrain"):
            reader.transaction(read)


@pytest.mark.parametrize("suffixes", [("", "-wal"), ("",)])
def test_a_map_that_was_copied_without_all_its_logs_is_resumed_and_read(live_map_with_a_log, rig, tmp_path, suffixes):
    for suffix in suffixes:
        shutil.copy(f"{live_map_with_a_log}{suffix}", tmp_path)
    with open_map(path := tmp_path / "a.terrain") as earlier:
        stored = len(earlier.trajectory())
        vehicle = rig(HEIGHT_MAPS, PATIENT | {"store.memory_mb": 1}, output=path, resume=True)
        vehicle.stamp += 10**9
        drive(vehicle, range(6, 50)).save()  # What has retired is now read from the file.
        xs = np.arange(6, 50) + 0.05
        assert vehicle.heights(*np.c_[xs, 0 * xs + 0.05]) == pytest.approx(rolling(xs, 0.05), abs=0.03)
        assert all(vehicle.pipeline.atlas.submap(number) for number in vehicle.pipeline.atlas.rows)
        assert earlier.region().measured.any()
        assert earlier.damage_warning() is None
    vehicle.pipeline.close()
    assert poses_in(path) == stored + 44


def test_a_killed_runs_map_resumes_while_the_same_process_reads_it(live_map_with_a_log, rig, tmp_path):
    path = shutil.copytree(live_map_with_a_log.parent, tmp_path / "killed") / "a.terrain"
    with open_map(path) as terrain:
        vehicle = rig(HEIGHT_MAPS, output=path, resume=True)
        vehicle.stamp += 10**9
        drive(vehicle, range(6, 9)).close()
        assert len(terrain.trajectory()) >= 6
    assert poses_in(path) == 9
    assert list(path.parent.iterdir()) == [path]


def test_a_resume_is_refused_while_a_merge_or_an_edit_of_that_map_runs_and_the_other_way_round(rig, stored):
    def try_to_resume(_):
        with pytest.raises(TerrainError, match="Another process is writing"):
            rig(HEIGHT_MAPS, output=stored, resume=True)
        return shapely.box(0, 0, 1, 1)

    merge_maps([stored, stored], stored, pytest.fail, try_to_resume, overwrite=True)
    clear_stored(stored, try_to_resume, False, None, False, pytest.fail)
    rig(HEIGHT_MAPS, output=stored, resume=True)
    with pytest.raises(TerrainError, match="Another process is writing"):
        merge_maps([stored], stored, pytest.fail, overwrite=True)


def test_a_map_that_appears_during_a_merge_is_not_replaced(rig, stored, tmp_path):
    def build_meanwhile(_):
        if not output.exists():
            drive(rig(HEIGHT_MAPS, output=output), range(3)).close()

    with pytest.raises(TerrainError, match="Another file has taken the place"):
        merge_maps([stored], output := tmp_path / "new.terrain", pytest.fail, build_meanwhile, overwrite=True)
    assert poses_in(output) == 3


def test_a_merge_keeps_its_output_if_that_was_left_out(stored, tmp_path):
    site = make_map(tmp_path / "site.terrain", rolling, (0, 0, 6, 6), crs="EPSG:32632")
    before = site.read_bytes()
    warnings = []
    merge_maps([stored, stored, site], site, warnings.append, overwrite=True)
    assert (tmp_path / "site.1.terrain").read_bytes() == before
    assert "kept as" in warnings[-1]


@pytest.mark.parametrize("how", ["overwrite", "resume"])
def test_an_exception_in_a_builder_leaves_the_map_as_it_was_and_keeps_its_own_frames(stored, tmp_path, how):
    before = all_rows(stored)
    with pytest.raises(ZeroDivisionError), MapBuilder(stored, **{how: True}) as builder:
        builder.add_pose(100, (100, 0, 0))
        builder.add_height_map(100, np.zeros((20, 20)))
        raise ZeroDivisionError
    assert all_rows(stored) == before
    assert poses_in(tmp_path / "a.1.terrain") == 1


def test_an_overwritten_map_goes_only_when_the_run_has_finished(stored, tmp_path):
    def stop(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    job = Job(write_ros2(tmp_path / "bag", short_drive(10)), Settings())
    before = stored.read_bytes()
    warnings = []
    with pytest.raises(KeyboardInterrupt):
        build_map(job, stored, warnings.append, stop, overwrite=True)
    assert "a.1.terrain" in warnings[-1]
    build_map(job, stored, print, overwrite=True)
    assert contents(tmp_path).keys() == {"a.terrain", "a.1.terrain"}
    assert (tmp_path / "a.1.terrain").read_bytes() == before


@pytest.mark.parametrize("kind", ["format 1", "cut short"])
def test_a_refused_resume_does_not_convert_or_repair_the_map(rig, stored, tmp_path, kind):
    if kind == "format 1":
        shutil.copy(FIXTURES / "format-1.terrain", stored)
    else:
        os.truncate(stored, stored.stat().st_size - 5000)
    before = contents(tmp_path)
    with pytest.raises(TerrainError, match="resolution"):
        rig(HEIGHT_MAPS, {"resolution": 0.2}, output=stored, resume=True)
    rig(HEIGHT_MAPS, output=stored, resume=True).pipeline.close()
    assert contents(tmp_path) == before
    with MapBuilder(stored, {"origin": "source"}, resume=True):
        pass
    job = Job(write_ros2(tmp_path / "bag", short_drive(5)), Settings())  # Its poses are in another frame.
    with pytest.raises(TerrainError, match="cannot be placed"):
        build_map(job, stored, print, resume=True)
    assert stored.read_bytes() == before["a.terrain"]


def test_a_stopped_overwrite_of_several_recordings_does_not_make_another_resume_replace_the_map(tmp_path):
    def stop(fraction):
        if fraction >= 0.9:
            raise KeyboardInterrupt

    old, a, b, c = (Job(write_ros2(tmp_path / f"bag{count}", short_drive(count)), Settings()) for count in (3, 4, 5, 6))
    build_map(old, output := tmp_path / "all.terrain", print)
    with pytest.raises(KeyboardInterrupt):
        build_many([a, b], output, Cluster(workers=1), print, stop, overwrite=True)
    build_many([a, c], output, Cluster(workers=1), print, lambda _: None, resume=True)
    assert poses_in(output) == 3 + 4 + 6


def test_a_misspelt_recording_stops_a_build_of_several_before_it_touches_the_map(stored, tmp_path):
    jobs = [Job(path, Settings()) for path in (write_ros2(tmp_path / "bag", short_drive(3)), tmp_path / "firday")]
    before = contents(tmp_path)
    with pytest.raises(TerrainError, match="firday does not exist"):
        build_many(jobs, stored, Cluster(workers=1), print, lambda _: None, overwrite=True)
    assert contents(tmp_path) == before


def test_an_unexpected_error_in_the_saver_is_raised_at_once_and_the_terrain_is_saved(rig, tmp_path, monkeypatch):
    failed = threading.Event()

    def report(_):
        failed.set()
        raise ZeroDivisionError("a fault of ours")

    vehicle = rig(HEIGHT_MAPS, {"store.save_period": 0.05}, output=(path := tmp_path / "a.terrain"))
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "report", report)
        with pytest.raises(TerrainError, match=r"unexpected error.*a fault of ours.*terrain is saved"):
            for step in range(10_000):
                drive(vehicle, [step % 5])
                failed.wait(0.01)
        assert poses_in(path)
    failed.clear()
    vehicle.pipeline.save()
    vehicle.pipeline.check_saving()


def flip_a_bit(path, table, column, where, share):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        (value,) = database.execute(f"SELECT CAST({column} AS BLOB) FROM {table} WHERE {where}").fetchone()
        data = bytearray(value)
        data[int(share * len(data))] ^= 1
        stored = data.decode() if table == "meta" else data
        database.execute(f"UPDATE {table} SET {column} = ? WHERE {where}", (stored,))


@pytest.mark.parametrize(
    "place",
    [
        ("meta", "value", "key = 'state'"),
        ("meta", "value", "key = 'progress'"),
        ("records", "data", "name = 'arrays'"),
        ("records", "data", "name = 'loops/nodes/0'"),
    ],
)
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_map_with_one_flipped_bit_is_merged_and_resumed_and_the_loss_is_named(tmp_path, place, share):
    bag = write_ros2(tmp_path / "bag", short_drive(20))
    settings = Settings().updated({"heading.correction": "never"})
    build_map(Job(bag, settings, end=1.0), path := tmp_path / "a.terrain", print)
    first = poses_in(path)
    flip_a_bit(path, *place, share)
    for run in (
        lambda warn: merge_maps([path], tmp_path / "merged.terrain", warn),
        lambda warn: build_map(Job(bag, settings, start=1.0), path, warn, resume=True),
    ):
        warnings = []
        run(warnings.append)
        assert "could not be read" in " ".join(warnings)
    assert (poses_in(tmp_path / "merged.terrain"), poses_in(path)) == (first, 20)


@pytest.mark.parametrize("harm", ["a table's definition", "the list of free pages"])
def test_a_map_whose_structure_is_damaged_is_added_to(rig, stored, harm):
    data = stored.read_bytes()
    if harm == "the list of free pages":  # Only a writer follows it.
        stored.write_bytes(data[:32] + (9999).to_bytes(4, "big") + (1).to_bytes(4, "big") + data[40:])
    else:
        stored.write_bytes(data.replace(b"CREATE TABLE records", b"CREATE TABLD records"))
    drive(rig(HEIGHT_MAPS, output=stored, resume=True), range(20, 23)).close()
    with open_map(stored) as terrain:
        assert len(terrain.trajectory()) == 3
        assert terrain.region(AREA).measured.all()


def test_a_map_that_lost_its_end_is_edited_and_the_loss_is_named(cli, tmp_path):
    poses = [(10**9 * step, step / 100, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0) for step in range(2000)]
    path = make_map(tmp_path / "a.terrain", rolling, AREA, trajectory=poses)
    os.truncate(path, path.stat().st_size - 5000)
    assert "poses could not be read" in cli("edit", path, "--clear", "0,0 2,0 2,2 0,2").stderr
    with open_map(path) as terrain:
        assert terrain.region().measured.sum() == 9 * 64 * 64 - 20 * 20


def test_an_unreadable_map_is_not_counted_as_merged(cli, stored, tmp_path):
    broken = shutil.copy(stored, tmp_path / "broken.terrain")
    with contextlib.closing(sqlite3.connect(broken)) as database, database:
        database.execute("UPDATE patches SET data = x'00'")
    result = cli("merge", stored, broken, "-o", tmp_path / "all.terrain")
    assert "Merged 1 map " in result.stdout
    assert "broken.terrain is left out" in result.stderr
