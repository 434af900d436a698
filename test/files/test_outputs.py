"""No command replaces what it reads, a recording or a map, and none leaves litter."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from made_maps import make_submaps, store_submaps
from made_messages import short_drive, write_ros2

from terrain_recon.cli.main import make_app
from terrain_recon.errors import TerrainError
from terrain_recon.files.writing import drafted, write_text
from terrain_recon.recordings.recording import open_recording


def run(*words):
    make_app()(list(map(str, words)), standalone_mode=False)


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_ros2(folder / "bag", short_drive(5)).rename(folder / "other.mcap")
    write_ros2(folder / "drive", short_drive(5))
    (folder / "site.yaml").write_text("resolution: 0.2\n")
    (folder / "poses.tum").write_text("1 0 0 0 0 0 0 1\n")
    (folder / "zones.json").write_text('{"type": "Point", "coordinates": [0, 0]}')
    (folder / "link.json").symlink_to("site.yaml")
    os.link(folder / "site.yaml", folder / "twin.json")
    run("build", folder / "drive", "-o", folder / "map.terrain")
    return folder


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("build drive -o new.terrain --report drive/metadata.yaml", "part of the input"),
        ("build other.mcap -o new.terrain --report other.mcap", "replace the input"),
        ("build drive -o new.terrain --report new.terrain", "two outputs"),
        ("build drive -o new.terrain --report map.terrain", "is a map"),
        ("build drive -o other.mcap --overwrite", "is a recording"),
        ("build drive -o site.yaml --overwrite --config site.yaml", "replace the input"),
        ("build drive -o new.terrain --config site.yaml --report link.json", "replace the input"),
        ("build drive -o new.terrain --config site.yaml --report twin.json", "replace the input"),
        ("build drive -o new.terrain --set vehicle.keep_out=zones.json --report zones.json", "replace the input"),
        ("build drive -o poses.tum --overwrite --trajectory poses.tum", "replace the input"),
        ("build drive -o new.terrain --report site.yaml/report.json", "site.yaml is a file"),
        ("build drive -o new.terrain --report drive", "replace the input"),
        ("poses drive -o poses.tum --set pose.trajectory=poses.tum", "replace the input"),
        ("poses drive -o other.mcap --overwrite", "is a recording"),
        ("info drive --write-config drive/metadata.yaml --overwrite", "part of the input"),
        ("export map.terrain site.pgm --config site.yaml", "replace the input"),
        ("convert drive -o . --overwrite", "replace the input"),
        ("convert drive -o map.terrain --overwrite", "is a map"),
        ("merge map.terrain map.terrain -o other.mcap --overwrite", "is a recording"),
    ],
)
def test_an_output_that_would_cost_a_file_is_refused_and_nothing_changes(site, monkeypatch, command, words):
    monkeypatch.chdir(site)
    before = contents(site)
    with pytest.raises(TerrainError, match=words):
        run(*command.split())
    assert contents(site) == before


def test_results_may_be_written_again_in_the_recordings_own_folder(tmp_path):
    bag = write_ros2(tmp_path / "bag", short_drive(5)).parent
    for _ in range(2):
        run("build", bag, "-o", bag / "map.terrain", "--report", bag / "report.json", "--overwrite")
    assert json.loads((bag / "report.json").read_text())["frames"]["fused"] == 5


def test_a_link_is_written_through_and_the_mode_is_kept(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / ("l" * 255)).symlink_to(real)
    write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_a_pipe_is_written_as_it_is():
    reading, writing = os.pipe()
    write_text(Path(f"/dev/fd/{writing}"), "through")
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == "through"


def test_one_refused_file_keeps_all_of_a_draft_back(site):
    before = contents(site)
    with pytest.raises(TerrainError, match="is a recording"), drafted(site / "a.obj") as draft:
        draft.write_text("mesh")
        draft.with_name("other.mcap").write_text("material")
    assert contents(site) == before


def test_a_full_disk_is_reported_under_the_users_own_name(tmp_path):
    with pytest.raises(OSError, match=r"'.*/a\.txt'") as caught, drafted(tmp_path / "a.txt") as draft:
        raise OSError(errno.ENOSPC, "No space left on device", str(draft))
    assert (caught.value.filename, contents(tmp_path)) == (str(tmp_path / "a.txt"), {})


def test_the_draft_of_a_killed_run_is_removed_and_that_of_a_live_one_is_not(tmp_path):
    (tmp_path / ".a.txt-draft-killed").mkdir()
    with drafted(tmp_path / "a.txt") as draft:
        draft.write_text("slow")
        write_text(tmp_path / "a.txt", "quick")
    assert contents(tmp_path) == {tmp_path / "a.txt": b"slow"}


@pytest.mark.parametrize("name", ["run#2/c.db3", "what?/c?%41.db3", "run#2/c#.mcap", "run#2/bag?"])
def test_a_bag_is_converted_to_any_name(site, tmp_path, name):
    for _ in range(2):
        run("convert", site / "drive", "-o", tmp_path / name, "--overwrite")
    assert list(tmp_path.glob("*/*")) == [tmp_path / name]
    assert len(list(tmp_path.iterdir())) == 1
    with open_recording(tmp_path / name, print) as copy, open_recording(site / "drive", print) as original:
        assert sum(topic.count for topic in copy.topics) == sum(topic.count for topic in original.topics)


def test_a_db3_that_does_not_fit_gives_a_sentence_and_no_litter(cli, site, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    result = cli("convert", site / "drive", "-o", tmp_path / "c.db3", ok=False, preexec_fn=limit)
    assert f"Cannot write {tmp_path / 'c.db3'}" in result.stderr
    assert contents(tmp_path) == {}


def test_sigterm_gives_a_sentence_and_no_litter(tmp_path):
    command = [sys.executable, "-m", "terrain_recon", "simulate", tmp_path / "a.mcap", "--duration", "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.rglob("*.mcap")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().endswith("error: Stopped by SIGTERM; unfinished files were removed.\n")
    assert (process.returncode, contents(tmp_path)) == (143, {})


@pytest.mark.parametrize(
    ("named", "companion"),
    [("site.pgm", "site.yaml"), ("site.yaml", "site.pgm"), ("site.obj", "site_obj.mtl"), ("site.png", "site.png.json")],
)
def test_an_export_replaces_its_own_companion_file_and_no_other(site, tmp_path, named, companion):
    options = ["--layer", "height"] if named.endswith(".png") else []
    (tmp_path / companion).write_text("resolution: 0.2\n")
    before = contents(tmp_path)
    with pytest.raises(TerrainError, match=f"would also replace .*{companion}"):
        run("export", site / "map.terrain", tmp_path / named, *options)
    assert contents(tmp_path) == before
    (tmp_path / companion).unlink()
    run("export", site / "map.terrain", tmp_path / named, *options)
    run("export", site / "map.terrain", tmp_path / named, *options, "--crop", "0,0 3,0 3,3")


def test_a_map_that_is_too_long_for_nav2_is_refused(tmp_path):
    ends = [submap for x in (0, 3300) for submap in make_submaps(lambda x, y: 0.0, (x, 0, x + 2, 2))]
    store_submaps(tmp_path / "long.terrain", ends)
    with pytest.raises(TerrainError, match="Nav2, which takes 32,767"):
        run("export", tmp_path / "long.terrain", tmp_path / "long.yaml")


def test_a_nav2_map_spares_an_unrelated_yaml_even_beside_an_earlier_image(site, tmp_path):
    run("export", site / "map.terrain", tmp_path / "site.pgm")
    (tmp_path / "site.yaml").write_text("resolution: 0.2\n")
    with pytest.raises(TerrainError, match="would also replace"):
        run("export", site / "map.terrain", tmp_path / "site.pgm")
