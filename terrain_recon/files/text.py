"""Reads text files however an editor saved them."""

import re
from pathlib import Path

from terrain_recon.errors import InputError
from terrain_recon.files.outputs import kind_of, note_input

MAX_TEXT_BYTES = 300_000_000
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # These are tried in turn on a file with no byte-order mark.


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a file in UTF-8, in Windows-1252, or with any byte-order mark. `limit` is in bytes."""
    return decode_text(read_undecoded(path, limit), path)


def read_undecoded(path: Path, limit: int) -> bytes:
    """Return a text file's bytes. A map, a recording or a file of more than `limit` bytes is refused."""
    note_input(path)
    if kind := kind_of(path):
        raise InputError(f"{path} is a {kind}, where a text file is wanted; check the order of the arguments.")
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            data = b"" if size > limit else file.read(size or limit + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if max(size, len(data)) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / 1e6:g} MB for a file of its kind.")
    return data


def decode_text(data: bytes, path: Path) -> str:
    """Return the text of a file's bytes, with Unix line ends and plain spaces. Raises InputError if they hold none."""
    from bs4 import UnicodeDammit  # It is slow to import.

    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise InputError(
            f"Line {line} of {path} is not plain text: it has zero bytes. The file is binary or damaged, or it is "
            "UTF-16 with no byte-order mark; save it as UTF-8."
        )
    return re.sub("\r\n?", "\n", text).replace("\u00a0", " ").rstrip("\x1a")


def printable(text: str) -> str:
    """Spell out control characters but tab and newline, so that a terminal shows them and obeys none."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)
