"""Unpacks as much of a compressed block as is there."""

import bz2
import contextlib
import io
from collections.abc import Iterator

import lz4.frame
import zstandard

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_BLOCK = 1 << 30  # bytes of one chunk or message
_PIECE = 1 << 20


def unpack(data: bytes | memoryview, compression: str) -> bytes | memoryview:
    """What `data` holds, up to where it is cut off or damaged; nothing if it is over MAX_BLOCK."""
    if compression in ("", "none"):
        return data
    pieces, size = [], 0
    with contextlib.suppress(zstandard.ZstdError, OSError, EOFError, RuntimeError):
        for piece in _pieces(data, compression):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BLOCK:
                return b""
    return b"".join(pieces)


def _pieces(data: bytes | memoryview, compression: str) -> Iterator[bytes]:
    if compression == "zstd":
        yield from zstandard.ZstdDecompressor().read_to_iter(io.BytesIO(data), write_size=_PIECE)
    elif compression in ("lz4", "bz2"):
        unpacker = lz4.frame.LZ4FrameDecompressor() if compression == "lz4" else bz2.BZ2Decompressor()
        yield unpacker.decompress(bytes(data), _PIECE)
        while not (unpacker.eof or unpacker.needs_input):
            yield unpacker.decompress(b"", _PIECE)


def unpack_message(data: bytes) -> bytes:
    """rosbag2 can compress each message alone. CDR never starts as zstd does, so no metadata is needed."""
    return bytes(unpack(data, "zstd")) if data.startswith(ZSTD_MAGIC) else data
