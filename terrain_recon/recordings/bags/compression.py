"""Unpacks as much of a compressed block as is there."""

import bz2
import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import lz4.frame
import zstandard

from terrain_recon.recordings.source import Warn

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_BLOCK = 1 << 30  # bytes of one chunk or message
_TAKEN_ON_TRUST = 1 << 26  # bytes; a larger one is measured before it is kept
_PIECE = 1 << 20


class OversizeError(Exception):
    """A chunk or a message is over MAX_BLOCK."""


def check_size(size: int) -> None:
    if size > MAX_BLOCK:
        raise OversizeError


def unpack(data: bytes | memoryview, compression: str, stated: int = 0) -> bytes | memoryview:
    """Return what `data` holds, up to where it is cut off or damaged. `stated` is its size, if the file gives one."""
    check_size(stated)
    if compression in ("", "none"):
        return data
    unpacked = io.BytesIO()
    for piece in _sound_pieces(data, compression):
        if unpacked.tell() < _TAKEN_ON_TRUST <= unpacked.tell() + len(piece):
            for size in itertools.accumulate(map(len, _sound_pieces(data, compression))):
                check_size(size)
        unpacked.write(piece)
    return unpacked.getvalue()


def _sound_pieces(data: bytes | memoryview, compression: str) -> Iterator[bytes]:
    """Yield the unpacked pieces that come before any damage."""
    with contextlib.suppress(zstandard.ZstdError, OSError, EOFError, RuntimeError):
        yield from _pieces(data, compression)


def _pieces(data: bytes | memoryview, compression: str) -> Iterator[bytes]:
    if compression == "zstd":
        yield from zstandard.ZstdDecompressor().read_to_iter(io.BytesIO(data), write_size=_PIECE)
    elif compression in ("lz4", "bz2"):
        unpacker = lz4.frame.LZ4FrameDecompressor() if compression == "lz4" else bz2.BZ2Decompressor()
        yield unpacker.decompress(bytes(data), _PIECE)
        while not (unpacker.eof or unpacker.needs_input):
            yield unpacker.decompress(b"", _PIECE)


def unpack_message(data: bytes, report_oversize: Callable[[], None]) -> bytes:
    """Unpack a message if rosbag2 compressed it on its own. That shows, since CDR never starts as zstd does."""
    try:
        return bytes(unpack(data, "zstd")) if data.startswith(ZSTD_MAGIC) else data
    except OversizeError:
        report_oversize()
        return b""


def oversize_reporter(path: Path, warn: Warn) -> Callable[[], None]:
    """Return a function that warns of an oversized block, only the first time that it is called."""
    text = f"{path.name} has a message or chunk of more than the limit of {MAX_BLOCK:,} bytes, which is skipped."
    return functools.cache(lambda: warn(text))
