"""Reads text files however an editor saved them."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from terrain_recon.errors import InputError

# Ranked, as rows of numbers give the library no language to go by.
_ENCODINGS = {"utf_16": 0, "utf_8": 1, "cp1252": 2, "latin_1": 3, "utf_16_le": 4, "utf_16_be": 4}


def read_text(path: Path) -> str:
    """The file's text, whatever its byte-order mark, code page and line ends."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_text(data: bytes) -> str:
    readings = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=0.9)
    text = str(min(readings, key=lambda reading: _ENCODINGS[reading.encoding], default=""))
    return re.sub("\r\n?", "\n", text).replace("\u00a0", " ").rstrip("\x1a")
