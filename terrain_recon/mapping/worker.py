"""Does jobs in the order given: at once, or on a second core while the caller goes on."""

import time
from collections import deque
from collections.abc import Callable
from concurrent import futures

_MOST_WAITING = 8  # jobs


class Worker:
    """One thread gives it jobs. What a job raises comes out of a later `run` or `wait`."""

    def __init__(self, threaded: bool) -> None:
        self.seconds = 0.0  # that the last job took
        self.held = 0.0  # s that the caller has spent in `run` and `wait`
        self._thread = futures.ThreadPoolExecutor(1, "fusing") if threaded else None
        self._waiting: deque[futures.Future[None]] = deque()

    @property
    def is_behind(self) -> bool:
        """Whether the caller had better do what either of the two may do."""
        return sum(not job.done() for job in self._waiting) > _MOST_WAITING // 2

    def run(self, job: Callable[..., None], *arguments: object) -> None:
        if self._thread:
            self._waiting.append(self._thread.submit(self._timed, job, arguments))
            self.wait(_MOST_WAITING)
        else:
            self._timed(job, arguments)
            self.held += self.seconds

    def wait(self, but_for: int = 0) -> None:
        began = time.perf_counter()
        while len(self._waiting) > but_for:
            self._waiting.popleft().result()
        self.held += time.perf_counter() - began

    def settle(self) -> None:
        """As `wait`, for any thread, while no more jobs are given. It raises nothing."""
        futures.wait(list(self._waiting))

    def _timed(self, job: Callable[..., None], arguments: tuple[object, ...]) -> None:
        began = time.perf_counter()
        job(*arguments)
        self.seconds = time.perf_counter() - began
