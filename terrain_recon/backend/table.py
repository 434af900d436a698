"""Rows with named fields that are kept in the map's records, so that they are saved and undone with it."""

import io
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terrain_recon.map.blobs import Blobs
from terrain_recon.map.codec import packed, unpacked

Rows = NDArray[Any]

_PAGE = 32  # rows in one record


class Table:
    def __init__(self, records: Blobs, name: str, kind: np.dtype) -> None:
        self._records, self._name = records, f"loops/{name}"
        blobs = itertools.takewhile(bool, (records.get(f"{self._name}/{page}") for page in itertools.count()))
        pages = (np.load(io.BytesIO(unpacked(blob or b""))) for blob in blobs)
        self.rows: Rows = np.concatenate([np.zeros(0, kind), *pages])
        self._room = self.rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, field: str) -> Rows:
        return self.rows[field]

    def append(self, **fields: Any) -> int:
        row = np.zeros(1, self.rows.dtype)
        for field, value in fields.items():
            row[field] = value
        self.extend(row)
        return len(self) - 1

    def extend(self, rows: Rows) -> None:
        first, end = len(self), len(self) + len(rows)
        if end > len(self._room):
            self._room = np.concatenate([self.rows, np.zeros(end, self.rows.dtype)])
        self.rows = self._room[:end]
        self.rows[first:] = rows
        self._write(np.arange(first, end))

    def update(self, which: Any, **fields: Any) -> None:
        for field, value in fields.items():
            self.rows[field][which] = value
        self._write(np.arange(len(self))[which])

    def _write(self, rows: Rows) -> None:
        for page in np.unique(rows // _PAGE).tolist():
            np.save(blob := io.BytesIO(), self.rows[page * _PAGE : (page + 1) * _PAGE])
            self._records.put(f"{self._name}/{page}", packed(blob.getbuffer()))
