"""Reads an MCAP file, with ROS 2 or ROS 1 messages."""

import io
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mcap import records as mcap_records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader

from terrain_recon.recordings.bags.chunked import ChunkedFile, DamagedBagError, Span, StoredMessage
from terrain_recon.recordings.bags.compression import unpack
from terrain_recon.recordings.source import Warn

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time
_CHUNK = struct.Struct("<QQQII")  # start, end, unpacked size, CRC, length of the compression's name


class McapFile(ChunkedFile):
    first_record = len(MAGIC)

    def __init__(self, path: Path, warn: Warn) -> None:
        self._schemas: dict[int, str] = {}
        super().__init__(path, warn)

    def _read_index(self) -> None:
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.seek(size - len(MAGIC))
            if file.read() != MAGIC:
                raise DamagedBagError
            file.seek(0)
            summary = SeekingReader(file, record_size_limit=size).get_summary()
        if not (summary and summary.statistics and summary.chunk_indexes and summary.channels and summary.schemas):
            raise DamagedBagError  # each part of the summary is optional
        self._schemas = {key: schema.name for key, schema in summary.schemas.items()}
        for channel in summary.channels.values():
            self._note(channel)
        self._counts = Counter(summary.statistics.channel_message_counts)
        if not self._counts:
            raise DamagedBagError
        if any(chunk.chunk_start_offset + chunk.chunk_length > size for chunk in summary.chunk_indexes):
            raise DamagedBagError
        for chunk in summary.chunk_indexes:
            if chunk.message_index_offsets or chunk.message_end_time:
                times = chunk.message_start_time, chunk.message_end_time
                channels = set(chunk.message_index_offsets or summary.channels)
                self._spans.append(Span(chunk.chunk_start_offset, chunk.chunk_length, *times, channels))

    def _record_length(self, file: BinaryIO) -> int | None:
        opcode, length = _RECORD.unpack(file.read(_RECORD.size))
        if opcode == 0:  # a power loss can leave zeros
            raise DamagedBagError
        return None if opcode == Opcode.FOOTER else _RECORD.size + length

    def _entries(self, records: memoryview, in_chunk: bool = False) -> Iterator[StoredMessage]:
        while records:
            opcode, length = _RECORD.unpack_from(records)
            body = records[_RECORD.size : _RECORD.size + length]
            records = records[_RECORD.size + length :]
            if opcode == Opcode.CHUNK and not in_chunk:
                yield from self._chunk_entries(body, len(body) == length)
            if len(body) < length or opcode == 0:
                raise DamagedBagError
            if opcode == Opcode.MESSAGE:
                channel, _, received, _ = _MESSAGE.unpack_from(body)
                yield channel, received, body[_MESSAGE.size :]
            elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                self._read_definition(opcode, ReadDataStream(io.BytesIO(body)))

    def _chunk_entries(self, body: memoryview, is_whole: bool) -> Iterator[StoredMessage]:
        _, _, size, crc, name_length = _CHUNK.unpack_from(body)
        name_end = _CHUNK.size + name_length
        (packed_size,) = struct.unpack_from("<Q", body, name_end)
        records = unpack(body[name_end + 8 :][:packed_size], str(body[_CHUNK.size : name_end], "ascii"), size)
        if is_whole and (len(records) != size or (crc and zlib.crc32(records) != crc)):
            raise DamagedBagError
        yield from self._entries(memoryview(records), in_chunk=True)

    def _read_definition(self, opcode: int, stream: ReadDataStream) -> None:
        try:
            if opcode == Opcode.CHANNEL:
                self._note(mcap_records.Channel.read(stream))
            else:
                schema = mcap_records.Schema.read(stream)
                self._schemas[schema.id] = schema.name
        except McapError as error:
            raise DamagedBagError from error

    def _note(self, channel: mcap_records.Channel) -> None:
        type = self._schemas.get(channel.schema_id, "unknown")
        encoding = channel.message_encoding
        if encoding not in ("cdr", "ros1", ""):
            type = f"{type} as {encoding}"
        self._add_channel(channel.id, channel.topic, type, is_ros1=encoding == "ros1")
