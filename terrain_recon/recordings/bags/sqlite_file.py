"""Reads a rosbag2 SQLite file of any release. Message definitions are not needed, so Humble's will do."""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.messages.types import RawMessage
from terrain_recon.recordings.bags.compression import oversize_reporter, unpack_message
from terrain_recon.recordings.source import Contents, Warn, damage_reporter, topic_name

MAGIC = b"SQLite format 3\0"
_TIMED = "typeof(timestamp) = 'integer'"

Row = tuple[int, int, int]  # record time, id, topic id


class SqliteFile:
    def __init__(self, path: Path, warn: Warn) -> None:
        self.path = path
        self._report_damage = damage_reporter(path, warn)
        self._report_oversize = oversize_reporter(path, warn)
        try:
            with self._connect() as database:
                rows = database.execute("SELECT id, name, type FROM topics").fetchall()
        except sqlite3.Error as error:
            raise InputError(f"{path} is no ROS 2 bag, or is damaged beyond reading ({error}).") from error
        self._topics = {key: (topic_name(str(name)), str(type)) for key, name, type in rows}

    def contents(self) -> Contents:
        contents = Contents()
        counts: Counter[int] = Counter()
        with self._connect() as database:
            for key, count, first, last in self._tallies(database):
                counts[key] += count
                contents.cover(first, last)
        for key, (topic, type) in self._topics.items():
            contents.add(topic, type, counts[key])
        return contents

    def read(self, topics: Collection[str], start: int, end: int) -> Iterator[RawMessage]:
        wanted = {int(key) for key, (topic, _) in self._topics.items() if topic in topics}
        if not wanted:
            return
        with self._connect() as database:
            for received, row, key in self._ordered_rows(database, wanted, start, end):
                try:
                    data = database.execute("SELECT data FROM messages WHERE id = ?", (row,)).fetchone()[0]
                except (sqlite3.Error, TypeError):
                    self._report_damage()
                    continue
                cdr = unpack_message(data, self._report_oversize) if isinstance(data, bytes) else b""
                yield RawMessage(*self._topics[key], cdr, received)

    def _tallies(self, database: sqlite3.Connection) -> Iterable[tuple[int, int, int, int]]:
        """Return rows of a topic id, a count of messages, and their first and last record time."""
        try:
            return database.execute(
                f"SELECT topic_id, count(*), min(timestamp), max(timestamp) FROM messages WHERE {_TIMED} GROUP BY 1"
            ).fetchall()
        except sqlite3.Error:
            return ((key, 1, received, received) for received, _, key in self._readable_rows(database))

    def _ordered_rows(self, database: sqlite3.Connection, wanted: set[int], start: int, end: int) -> Iterator[Row]:
        last = (start, -1, -1)
        try:
            for last in database.execute(
                "SELECT timestamp, id, topic_id FROM messages WHERE timestamp >= ? AND timestamp < ? "
                f"AND {_TIMED} AND topic_id IN ({', '.join(map(str, wanted))}) ORDER BY timestamp, id",
                (start, end),
            ):
                yield last
        except sqlite3.Error:
            self._report_damage()
            rest = (row for row in self._readable_rows(database) if row > last and row[0] < end and row[2] in wanted)
            yield from sorted(rest)

    def _readable_rows(self, database: sqlite3.Connection) -> Iterator[Row]:
        """Yield the rows before any damage, in the order of writing, which needs no index."""
        try:
            yield from database.execute(f"SELECT timestamp, id, topic_id FROM messages NOT INDEXED WHERE {_TIMED}")
        except sqlite3.Error:
            self._report_damage()

    def _connect(self) -> "contextlib.closing[sqlite3.Connection]":
        # A recorder that died leaves its last messages in the log. Otherwise nothing is written beside the bag.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # tolerates a file that was cut short
        return contextlib.closing(database)
