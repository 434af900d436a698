"""Reads a ROS 1 bag of format 2.0."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from rosbags.rosbag1 import Reader

from terrain_recon.recordings.bags.chunked import ChunkedFile, DamagedBagError, Span, StoredMessage
from terrain_recon.recordings.bags.compression import unpack

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE = b"\x02"
_CHUNK = b"\x05"
_CONNECTION = b"\x07"
_MAX_HEADER = 1 << 20


class Ros1File(ChunkedFile):
    first_record = len(MAGIC)

    def _read_index(self) -> None:
        with Reader(self.path) as reader:
            for connection in reader.connections:
                self._add_channel(connection.id, connection.topic, connection.msgtype, is_ros1=True)
                self._counts[connection.id] = connection.msgcount
            for info in reader.chunk_infos:
                chunk = reader.chunks[info.pos]
                length = chunk.datapos + chunk.datasize - info.pos
                self._spans.append(
                    Span(info.pos, length, info.start_time, info.end_time - 1, {*info.connection_counts})
                )

    def _record_length(self, file: BinaryIO) -> int:
        (header_size,) = struct.unpack("<I", file.read(4))
        if not 0 < header_size < _MAX_HEADER:
            raise DamagedBagError
        header = _fields(memoryview(file.read(header_size)))
        (data_size,) = struct.unpack("<I", file.read(4))
        if _is_unfinished(header, data_size):
            data_size = os.fstat(file.fileno()).st_size
        return int(8 + header_size + data_size)

    def _entries(self, records: memoryview, in_chunk: bool = False) -> Iterator[StoredMessage]:
        while records:
            header_bytes, records = _take(records)
            header = _fields(header_bytes)
            (size,) = struct.unpack_from("<I", records)
            size = len(records) - 4 if _is_unfinished(header, size) else size
            data = records[4 : 4 + size]
            records = records[4 + size :]
            if header["op"] == _CHUNK and not in_chunk:
                stated = int.from_bytes(header["size"], "little")
                unpacked = unpack(data, header["compression"].decode(), stated)
                yield from self._entries(memoryview(unpacked), in_chunk=True)
                if len(unpacked) != stated:
                    raise DamagedBagError
            if len(data) < size:
                raise DamagedBagError
            key = int.from_bytes(header.get("conn", b""), "little")
            if header["op"] == _MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header["time"])
                yield key, seconds * 1_000_000_000 + nanoseconds, data
            elif header["op"] == _CONNECTION:
                self._add_channel(key, header["topic"].decode(), _fields(data)["type"].decode(), is_ros1=True)


def _is_unfinished(header: dict[str, bytes], data_size: int) -> bool:
    """Whether this is the chunk that a recorder was writing. Its size is filled in only once it is full."""
    return header["op"] == _CHUNK and data_size == 0 and header["size"] == bytes(4)


def _take(data: memoryview) -> tuple[memoryview, memoryview]:
    """Return the length-prefixed bytes at the start of `data`, and the rest."""
    (size,) = struct.unpack_from("<I", data)
    if not 0 < size <= len(data) - 4:
        raise DamagedBagError
    return data[4 : 4 + size], data[4 + size :]


def _fields(data: memoryview) -> dict[str, bytes]:
    fields = {}
    while data:
        field, data = _take(data)
        name, _, value = bytes(field).partition(b"=")
        fields[name.decode()] = value
    return fields
