"""Comparisons of stored maps."""

import contextlib
import sqlite3

import numpy as np

from terrain_recon.map.terrain_map import open_map


def assert_same_map(path, other, tolerance=1e-3):
    with open_map(path) as a, open_map(other) as b:
        assert (a.frame_id, a.crs, a.bounds) == (b.frame_id, b.crs, b.bounds)
        first, second = a.region(), b.region()
    assert first.measured.sum() > 1000
    assert np.array_equal(first.measured, second.measured)
    assert np.nanmax(np.abs(first.height - second.height)) <= tolerance
    assert np.array_equal(first.color, second.color)


def all_rows(path):
    """Every row of every table, whatever the order of the file's pages."""
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: set(database.execute(f"SELECT * FROM {table}")) for table in tables}
