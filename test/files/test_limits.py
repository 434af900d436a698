"""docs/limits.md gives the limits that the code has, and files past them are refused in little memory."""

import dataclasses
import importlib
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from made_messages import short_drive, write_ros2
from memory_cap import capped

from terrain_recon.config.parameter_file import load_settings
from terrain_recon.driving.geojson import read_zones
from terrain_recon.driving.routes import read_polygon, read_route
from terrain_recon.errors import TerrainError
from terrain_recon.geometry.polygon import footprint_polygon, make_polygon, swept_area
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.tum import read_tum

CONSTANTS = {
    "Points in a cloud": "messages.clouds.MAX_POINTS",
    "Bytes of a scan file": "recordings.scans.readers.MAX_FILE_BYTES",
    "Pixels in an image": "messages.images.MAX_PIXELS",
    "Bytes of a message": "recordings.bags.compression.MAX_BLOCK",
    "Frames in TF": "navigation.tf.tree.MAX_FRAMES",
    "Cells in a sensor's range": "pipeline.limits.MAX_REACH_CELLS",
    "Layers of your own": "config.layers.MAX_LAYERS",
    "Bytes of a parameter file": "config.parameter_file.MAX_FILE_BYTES",
    "Values in a parameter file": "config.parameter_file.MAX_VALUES",
    "Bytes of a trajectory": "files.table.MAX_TABLE_BYTES",
    "Rows of a table": "files.table.MAX_ROWS",
    "Characters in a row": "files.table.MAX_LINE",
    "Bytes of a GeoJSON file": "driving.geojson.MAX_GEOJSON_BYTES",
    "Corners of a polygon": "geometry.polygon.MAX_CORNERS",
    "Steps of a checked path": "geometry.polygon.MAX_STEPS",
    "Metres of a coordinate": "geometry.polygon.MAX_COORDINATE",
    "Bytes of an ASE file": "files.text.MAX_TEXT_BYTES",
    "Depth of blocks": "export.ase.syntax.MAX_NESTING",
    "Parents of an ASE object": "export.ase.reader.MAX_GENERATIONS",
    "Cells along a side": "export.rasters.cutout.MAX_SIDE",
    "Cells of a Nav2 map": "export.rasters.nav2.MAX_CELLS",
    "Cells along a side of a Nav2": "driving.global_costmap.MOST_NAV2_SIDE",
    "Cells of a 16-bit": "export.rasters.height_png.MAX_CELLS",
    "Cells across a hole": "export.rasters.layers._WIDEST_HOLE",
    "Bytes of a web page": "export.web.page.BUDGET",
    "Cells of one `region()`": "map.terrain_map.MAX_REGION_CELLS",
}


def test_the_table_gives_the_limits_that_the_code_has():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"(?m)^\| (.*?) \| ([\d,]+) \|", page)
    for (what, limit), (label, constant) in zip(rows, CONSTANTS.items(), strict=True):
        module, _, name = constant.rpartition(".")
        assert what.startswith(label)
        assert int(limit.replace(",", "")) == getattr(importlib.import_module(f"terrain_recon.{module}"), name), what


ALIASES = "a0: &a0 {}\n" + "".join(f"a{i + 1}: &a{i + 1} {{x: *a{i}, y: *a{i}, z: *a{i}}}\n" for i in range(40))
READERS = {
    "trajectory": read_tum,
    "path": lambda path: read_route(str(path), None),
    "polygon": lambda path: read_polygon(str(path), None),
    "zones": lambda path: read_zones(path, None),
    "parameters": load_settings,
}


@pytest.mark.parametrize(
    ("reader", "piece", "times", "words"),
    [
        ("trajectory", "1\n", 3_100_000, "3,000,000 rows"),
        ("trajectory", "1\r", 3_100_000, "3,000,000 rows"),
        ("parameters", "[", 400_000, "not valid YAML"),
        ("path", "1,", 60_000, "100,000 characters"),
        ("polygon", "1,2\n", 510_000, "500,000 rows"),
        ("zones", "[1,2],", 510_000, "500,000 corners"),
        ("zones", "/* ", 300_000, "is empty"),
        ("zones", '"\\', 300_000, "JSON"),
        ("parameters", "# padding\n", 60_000, "0.5 MB"),
        ("parameters", ALIASES, 1, "100,000 values"),
    ],
    ids=range(10),
)
def test_a_file_past_a_limit_is_refused_with_the_limit(tmp_path, reader, piece, times, words):
    (tmp_path / "file").write_text(piece * times)
    with pytest.raises(TerrainError, match=words):
        READERS[reader](tmp_path / "file")


def test_shapes_past_a_limit_are_refused_with_the_limit():
    with pytest.raises(TerrainError, match="500,000 corners"):
        make_polygon(np.zeros((500_001, 2)))
    with pytest.raises(TerrainError, match="limit of 600,000"):
        swept_area(footprint_polygon((-3, 3, -1, 1)), np.tile([(0, 0), (1, 0)], (2000, 1)))


def test_a_bag_given_as_text_is_named_as_one(tmp_path):
    with pytest.raises(TerrainError, match="is a recording, where a text file is wanted"):
        read_tum(write_ros2(tmp_path / "bag", short_drive(1)))


@pytest.mark.parametrize(
    ("storage", "compression"), [("MCAP", "STORAGE"), ("MCAP", "MESSAGE"), ("SQLITE3", "MESSAGE"), ("MCAP", "NONE")]
)
def test_a_message_past_the_limit_is_skipped_unkept_and_named(tmp_path, monkeypatch, storage, compression):
    monkeypatch.setattr("terrain_recon.recordings.bags.compression.MAX_BLOCK", 30_000_000)
    monkeypatch.setattr("terrain_recon.recordings.bags.compression._TAKEN_ON_TRUST", 1_000_000)
    giant, *rest = short_drive(5)
    giant = dataclasses.replace(giant, data=bytes(40_000_000))
    bag, warnings = write_ros2(tmp_path / "bag", [giant, *rest], storage, compression).parent, []
    tracemalloc.start()
    with open_recording(bag, warnings.append) as recording:
        read = [raw for raw in recording.messages(["/tf_static", "/odom", "/points"]) if len(raw.data)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(read), peak < 15_000_000) == (len(rest), True)
    assert ["limit of 30,000,000 bytes" in warning for warning in warnings] == [True]


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge").open("wb") as file:
        file.truncate(5_000_000_000)
    code = f"import pathlib, terrain_recon.recordings.tum as tum; tum.read_tum(pathlib.Path({str(path)!r}))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False, **capped(250))
    assert "larger than the limit of 300 MB" in result.stderr
