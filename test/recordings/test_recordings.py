import contextlib
import shutil
import sqlite3
import struct

import mcap.reader
import mcap.writer
import numpy as np
import pytest
from made_messages import START, short_drive, write_ros1, write_ros2

from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError
from terrain_recon.messages.encode import encode
from terrain_recon.messages.types import SECOND, Calibration, RawMessage
from terrain_recon.recordings.playback import play
from terrain_recon.recordings.recording import open_recording
from terrain_recon.recordings.topics.selection import select_inputs

DRIVE = short_drive(60)


def read_all(path):
    warnings = []
    with open_recording(path, warnings.append) as recording:
        return list(recording.messages([topic.name for topic in recording.topics])), warnings


def write_mcap(path, messages, **options):
    """Through the mcap library, which can leave out what rosbag2 always writes."""
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, **({"chunk_size": 200_000} | options))
        writer.start("ros2")
        channels = {}
        for raw in messages:
            if raw.topic not in channels:
                schema = writer.register_schema(raw.type, "ros2msg", b"")
                channels[raw.topic] = writer.register_channel(raw.topic, "cdr", schema)
            writer.add_message(channels[raw.topic], raw.received, raw.data, raw.received)
        writer.finish()
    return path


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


WRITERS = {
    "mcap": lambda path: write_ros2(path, DRIVE),
    "mcap, chunks compressed": lambda path: write_ros2(path, DRIVE, "MCAP", "STORAGE"),
    "mcap, messages compressed": lambda path: write_ros2(path, DRIVE, "MCAP", "MESSAGE"),
    "mcap, file compressed": lambda path: write_ros2(path, DRIVE, "MCAP", "FILE"),
    "mcap, lz4": lambda path: write_mcap(path, DRIVE, compression=mcap.writer.CompressionType.LZ4),
    "mcap, one chunk": lambda path: write_mcap(path, DRIVE, chunk_size=10**9),
    "mcap, no chunks": lambda path: write_mcap(path, DRIVE, use_chunking=False),
    "mcap, no index": lambda path: write_mcap(path, DRIVE, index_types=mcap.writer.IndexType.NONE),
    "mcap, no message index": lambda path: write_mcap(path, DRIVE, index_types=mcap.writer.IndexType.CHUNK),
    "sqlite": lambda path: write_ros2(path, DRIVE, "SQLITE3"),
    "sqlite, messages compressed": lambda path: write_ros2(path, DRIVE, "SQLITE3", "MESSAGE"),
    "sqlite, file compressed": lambda path: write_ros2(path, DRIVE, "SQLITE3", "FILE"),
    "ros1": lambda path: write_ros1(path, DRIVE),
    "ros1, lz4": lambda path: write_ros1(path, DRIVE, "LZ4"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_container_gives_the_same_messages_whole_and_most_of_them_when_cut_off(tmp_path, kind):
    path = tmp_path / "поездка 山 #1%20?"
    if kind.startswith("sqlite"):  # the library that writes these cannot take such a name
        path = tmp_path / "поездка 山"
    file = WRITERS[kind](path)
    assert read_all(path) == read_all(file) == (DRIVE, [])
    with open_recording(path, pytest.fail) as recording:
        assert {topic.name: topic.count for topic in recording.topics} == {"/odom": 60, "/points": 60, "/tf_static": 1}
        assert (recording.start, recording.end) == (START, DRIVE[-1].received)
    cut(file, 0.6)
    messages, warnings = read_all(path)
    assert len(messages) > 0.5 * len(DRIVE)
    assert messages == DRIVE[: len(messages)]
    assert ["truncated" in warning for warning in warnings] == [True]


def test_zeros_where_a_power_loss_left_the_file_unwritten_end_it(tmp_path):
    file = write_ros2(tmp_path / "bag", DRIVE)
    size = file.stat().st_size
    file.write_bytes(file.read_bytes()[: size // 2].ljust(size, b"\0"))
    messages, warnings = read_all(file)
    assert messages[:50] == DRIVE[:50]
    assert len(warnings) == 1


def test_an_index_that_points_outside_the_file_is_passed_over(tmp_path):
    file = write_mcap(tmp_path / "bag.mcap", DRIVE)
    with file.open("rb") as stream:
        chunk = mcap.reader.make_reader(stream).get_summary().chunk_indexes[1]
    place = struct.pack("<QQ", chunk.chunk_start_offset, chunk.chunk_length)
    file.write_bytes(file.read_bytes().replace(place, b"\xff" * 16))
    assert read_all(file) == (DRIVE, [])


def test_a_damaged_chunk_costs_only_its_own_messages(tmp_path):
    file = write_mcap(tmp_path / "bag.mcap", DRIVE)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 0xFF
    file.write_bytes(data)
    messages, warnings = read_all(file)
    assert len(DRIVE) - 14 < len(messages) < len(DRIVE)
    assert all(raw in DRIVE for raw in messages)
    assert len(warnings) == 1


@pytest.mark.parametrize("kind", ["mcap, no chunks", "mcap, lz4", "sqlite", "ros1"])
def test_random_damage_gives_messages_or_a_clear_refusal(tmp_path, kind):
    file = WRITERS[kind](tmp_path / "bag")
    whole, random = file.read_bytes(), np.random.default_rng(0)
    survived = 0
    for _ in range(25):
        data = bytearray(whole)
        for position in (*random.integers(0, 13000, 3), *random.integers(len(data) - 3000, len(data), 3)):
            data[position] = random.integers(256)
        file.write_bytes(data)
        with contextlib.suppress(InputError):
            survived += len(read_all(file)[0]) > len(DRIVE) // 2
    assert survived > 12


@pytest.mark.parametrize("compression", ["NONE", "FILE"])
@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_split_files_without_metadata_are_read_in_order_past_an_empty_one(tmp_path, storage, compression):
    folder = tmp_path / "bag"
    folder.mkdir()
    for part in range(11):
        file = write_ros2(tmp_path / f"bag_{part}", DRIVE[11 * part : 11 * part + 11], storage, compression)
        shutil.move(file, folder)
    (folder / "bag_11.mcap").touch()
    messages, warnings = read_all(folder)
    assert messages == DRIVE
    assert "no metadata.yaml" in warnings[0]
    assert "bag_11.mcap is empty" in warnings[1]


@pytest.mark.parametrize("text", ["", "rosbag2_bagfile_information: {version", "- 1"])
def test_damaged_metadata_is_passed_over(tmp_path, text):
    write_ros2(tmp_path / "bag", DRIVE, "SQLITE3")
    (tmp_path / "bag" / "metadata.yaml").write_text(text)
    messages, warnings = read_all(tmp_path / "bag")
    assert messages == DRIVE
    assert "metadata.yaml is damaged" in warnings[0]


def test_a_humble_bag_with_unknown_types_gives_its_standard_ones(tmp_path):
    strange = RawMessage("/status", "acme_msgs/msg/Status", b"\0\1\0\0abc", START)
    file = write_ros2(tmp_path / "bag", [strange, *DRIVE], "SQLITE3")
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript("DROP TABLE message_definitions; ALTER TABLE topics DROP COLUMN type_description_hash")
    assert read_all(file) == (DRIVE, [])
    with open_recording(file, pytest.fail) as recording:
        assert ("/status", strange.type, 1) in [(topic.name, topic.type, topic.count) for topic in recording.topics]


def test_messages_left_in_the_log_of_a_recorder_that_died_are_read(tmp_path):
    file = write_ros2(tmp_path / "bag", DRIVE[:-1], "SQLITE3")
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        with database:
            database.execute("INSERT INTO messages VALUES (NULL, 3, ?, ?)", (DRIVE[-1].received, DRIVE[-1].data))
        shutil.copytree(file.parent, tmp_path / "died")
    assert read_all(tmp_path / "died")[0] == DRIVE


@pytest.mark.parametrize(
    "write", [write_mcap, write_ros1, lambda path, messages: write_ros2(path, messages, "SQLITE3")]
)
def test_messages_written_out_of_order_come_in_record_order(tmp_path, write):
    by_topic = sorted(DRIVE, key=lambda raw: raw.topic)
    messages, _ = read_all(write(tmp_path / "bag", by_topic))
    assert [raw.received for raw in messages] == [raw.received for raw in DRIVE]


def test_playing_a_stretch_brings_the_static_transforms_and_a_second_more_of_poses(tmp_path):
    with open_recording(write_ros2(tmp_path / "bag", DRIVE), pytest.fail) as recording:
        inputs = select_inputs(recording.topics, Settings())
        played = list(play(recording, inputs, 2.0, 3.0))
        for start, end in ((7, None), (3, 2)):
            with pytest.raises(InputError, match="--start"):
                play(recording, inputs, start, end)
    assert (played[0].topic, played[0].data) == ("/tf_static", DRIVE[0].data)
    tenths = {
        topic: [(raw.received - START) * 10 // SECOND for raw in played if raw.topic == topic]
        for topic in inputs.topics
    }
    assert tenths == {"/tf_static": [20], "/points": list(range(20, 30)), "/odom": list(range(20, 42))}


def test_a_calibration_recorded_once_is_delivered_after_a_late_start(tmp_path):
    camera = encode("/camera_info", Calibration(START, "c", 4, 3, np.eye(3), np.zeros(5), "", np.eye(3), np.eye(3, 4)))
    with open_recording(write_ros2(tmp_path / "bag", [camera, *DRIVE]), pytest.fail) as recording:
        assert [raw.data for raw in recording.messages(["/camera_info"], START + 5 * SECOND)] == [camera.data]


def test_what_is_no_recording_is_named(tmp_path):
    write_ros2(tmp_path / "day" / "run", DRIVE[:3])
    (tmp_path / "notes.mcap").write_text("not a bag at all")
    (tmp_path / "empty").mkdir()
    cases = {"absent": "no recording at", "notes.mcap": "not a recording", "empty": "holds no .mcap", "day": "day/run"}
    for name, words in cases.items():
        with pytest.raises(InputError, match=words):
            open_recording(tmp_path / name, pytest.fail)


@pytest.mark.parametrize("name", ["file_compression", "message_compression", "multiple_files"])
def test_rosbag2s_own_split_bags_hold_what_their_metadata_says(shared_data, tmp_path, name):
    original = shared_data / "bags" / "ros2_rosbag2_formats" / name
    for file in original.glob("*.db3*"):
        shutil.copy(file, tmp_path)
    with open_recording(original, pytest.fail) as described, open_recording(tmp_path, print) as counted:
        assert counted.topics == described.topics
        assert (counted.start, counted.end) == (described.start, described.end)
