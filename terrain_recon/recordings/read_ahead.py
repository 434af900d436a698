"""Reads and decodes on a second core while the first maps. The messages and their order stay the same."""

import contextlib
import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

from terrain_recon.errors import BadMessageError
from terrain_recon.messages.decode import decode, peek_stamp, size_of
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Incoming

_BATCHES = 6  # that are read ahead
_BATCH_BYTES = 1 << 20
_BATCH_MESSAGES = 32
_NEAREST_IMAGE = 0.6  # of a camera's period, from a scan


def has_second_core() -> bool:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) > 1


def read_ahead(messages: Iterator[Incoming], inputs: Inputs) -> Generator[Incoming, None, None]:
    """Yield the messages, many of them already decoded. Close the result when leaving it early."""
    if not has_second_core():
        yield from messages
        return
    with contextlib.closing(_batches(messages, inputs)) as batches, ThreadPoolExecutor(1, "reading") as reader:
        pending = deque(reader.submit(next, batches, None) for _ in range(_BATCHES))
        try:
            while (batch := pending.popleft().result()) is not None:
                pending.append(reader.submit(next, batches, None))
                yield from batch
        finally:
            for future in pending:
                future.cancel()


def _batches(messages: Iterator[Incoming], inputs: Inputs) -> Generator[list[Incoming], None, None]:
    """Yield the messages in small batches, with the frames decoded, and the images that a scan will probably pick."""
    cameras = {camera.image for camera in inputs.color_cameras}
    wanted = set(inputs.topics) - {*inputs.navigation_topics, *inputs.calibration_topics}
    wanted -= {right.image for _, right in inputs.laser_pairs}  # Few of these are ever used.
    scans = next(iter(inputs.frame_topics), "")
    timing: dict[str, tuple[int, int]] = {}  # each topic's last stamp and period
    batch: list[Incoming] = []
    size = 0
    for raw in messages:
        if raw.topic in wanted:
            stamp = peek_stamp(raw) or 0
            timing[raw.topic] = stamp, abs(stamp - timing.get(raw.topic, (stamp, 0))[0])
            scanned, period = timing.get(scans, (0, 0))
            apart = min((stamp - scanned) % period, (scanned - stamp) % period) if period else 0
            if raw.topic not in cameras or apart <= _NEAREST_IMAGE * timing[raw.topic][1]:
                with contextlib.suppress(BadMessageError):  # it is counted when its turn comes
                    raw.ready.append(decode(raw))
        batch.append(raw)
        size += size_of(raw)
        if size > _BATCH_BYTES or raw.ready or len(batch) == _BATCH_MESSAGES:
            yield batch
            batch = []
            size = 0
    yield batch
