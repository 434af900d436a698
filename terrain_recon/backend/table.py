"""Keeps the back end's tables and clouds in the map's records, so that they are saved with the map."""

import io
import itertools
from typing import Any

import numpy as np

from terrain_recon.backend.arrays import Rows
from terrain_recon.map.blobs import Blobs
from terrain_recon.map.codec import packed, unpacked

_ROWS_A_PAGE = 32  # A changed row rewrites only its own page.


class StagedRecords:
    """The map's records, with the back end's changes held apart until `commit`.

    A save that comes while the back end works on its own thread thus stores none of its unfinished work.
    """

    def __init__(self, records: Blobs) -> None:
        self._records = records
        self._staged: dict[str, bytes | None] = {}

    def get(self, name: str) -> bytes | None:
        return self._staged[name] if name in self._staged else self._records.get(name)

    def put(self, name: str, data: bytes | None) -> None:
        """Set a record, or remove it by giving None."""
        self._staged[name] = data

    def commit(self) -> None:
        for name, data in self._staged.items():
            self._records.put(name, data)
        self._staged = {}


class RecordTable:
    """A growing structured array. Change it only through its methods, which also write the records."""

    def __init__(self, records: StagedRecords, name: str, row_type: np.dtype) -> None:
        self._records = records
        self._name = f"loops/{name}"
        pages = [np.zeros(0, row_type)]
        for page in itertools.count():
            if not (blob := records.get(f"{self._name}/{page}")):
                break
            # `astype` matches the columns by position, whatever their stored names are.
            pages.append(np.load(io.BytesIO(unpacked(blob))).astype(row_type))
        self.rows: Rows = np.concatenate(pages)
        self._buffer = self.rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Rows:
        return self.rows[column]

    def append(self, **columns: Any) -> int:
        """Add a row whose other columns are zero, and return its number."""
        row = np.zeros(1, self.rows.dtype)
        for column, value in columns.items():
            row[column] = value
        self.extend(row)
        return len(self) - 1

    def extend(self, rows: Rows) -> None:
        first = len(self)
        end = first + len(rows)
        if end > len(self._buffer):
            self._buffer = np.concatenate([self.rows, np.zeros(end, self.rows.dtype)])
        self.rows = self._buffer[:end]
        self.rows[first:] = rows
        self._write_pages_of(np.arange(first, end))

    def update(self, which: Any, **columns: Any) -> None:
        """Set these columns in the rows that `which` selects, which may be any numpy index."""
        for column, value in columns.items():
            self.rows[column][which] = value
        self._write_pages_of(np.arange(len(self))[which])

    def _write_pages_of(self, numbers: Rows) -> None:
        for page in np.unique(numbers // _ROWS_A_PAGE).tolist():
            blob = io.BytesIO()
            np.save(blob, self.rows[page * _ROWS_A_PAGE : (page + 1) * _ROWS_A_PAGE])
            self._records.put(f"{self._name}/{page}", packed(blob.getbuffer()))
