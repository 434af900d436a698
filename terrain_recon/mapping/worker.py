"""Runs mapping and the back end on a second core, while odometry goes on with the next frames.

Only `measure` has a say in odometry: if it refuses a frame, `Odometry.commit` is not called. So it runs on the caller's
thread, and first waits for the worker if it reads the map. The queued calls return nothing and keep their order, so one
core makes the same map.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from dataclasses import dataclass

from terrain_recon.backend.backend import Backend, ReferenceFrame
from terrain_recon.mapping.fusion import Fusion
from terrain_recon.mapping.measurement import Measurement
from terrain_recon.odometry.estimate import OdometryEstimate
from terrain_recon.sensors.cameras.lens import View
from terrain_recon.sensors.frames import Drop, PosedFrame

_MOST_WAITING_JOBS = 16  # A frame makes four.


class Worker:
    """Does jobs in the order given, holding a lock: on a thread of its own if `threaded`, and otherwise at once.

    One thread gives it jobs. What a job raises comes out of a later `run` or `wait`.
    """

    def __init__(self, threaded: bool, lock: AbstractContextManager[object]) -> None:
        self.lock = lock
        self.job_seconds = 0.0  # The time that jobs have taken. Only a job may reset it.
        self.caller_seconds = 0.0  # The time that the caller has spent in `run` and `wait`. It may reset this.
        self._thread = futures.ThreadPoolExecutor(1, "fusing") if threaded else None
        self._waiting: deque[futures.Future[None]] = deque()

    @property
    def is_behind(self) -> bool:
        """Whether so many jobs wait that the caller had better do any work that either thread may do."""
        return len([job for job in self._waiting if not job.done()]) > _MOST_WAITING_JOBS // 2

    def run(self, job: Callable[..., None], *arguments: object) -> None:
        began = time.perf_counter()
        if self._thread:
            self._waiting.append(self._thread.submit(self._do, job, arguments))
            self._wait_until_at_most(_MOST_WAITING_JOBS)
        else:
            self._do(job, arguments)
        self.caller_seconds += time.perf_counter() - began

    def wait(self) -> None:
        """Wait until all jobs are done."""
        began = time.perf_counter()
        self._wait_until_at_most(0)
        self.caller_seconds += time.perf_counter() - began

    def settle(self) -> None:
        """Wait as `wait` does, but raise nothing. Any thread may call this, while no more jobs are given."""
        futures.wait(list(self._waiting))

    def _wait_until_at_most(self, jobs: int) -> None:
        while len(self._waiting) > jobs:
            self._waiting.popleft().result()

    def _do(self, job: Callable[..., None], arguments: tuple[object, ...]) -> None:
        began = time.perf_counter()
        with self.lock:
            job(*arguments)
        self.job_seconds += time.perf_counter() - began


@dataclass(frozen=True)
class QueuedMapping:
    """The mapping stage, with its changes to the map handed to a worker."""

    fusion: Fusion
    worker: Worker

    def measure(self, frame: PosedFrame) -> Measurement | Drop:
        if self.fusion.reads_map(frame):
            self.worker.wait()
            with self.worker.lock:
                return self.fusion.measure(frame)
        measurement = self.fusion.measure(frame)
        if isinstance(measurement, Measurement) and self.worker.is_behind:
            measurement.prepare()
        return measurement

    def fuse(self, measurement: Measurement, views: Sequence[View]) -> None:
        self.worker.run(self.fusion.fuse, measurement, views)


@dataclass(frozen=True)
class QueuedBackend:
    """The back end, with its calls handed to the same worker as mapping's."""

    backend: Backend
    worker: Worker

    def begin_frame(self, frame: PosedFrame, reference: ReferenceFrame) -> None:
        self.worker.run(self.backend.begin_frame, frame, reference)

    def add_frame(self, estimate: OdometryEstimate) -> None:
        self.worker.run(self.backend.add_frame, estimate)
