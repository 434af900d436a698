"""A node's state as a DiagnosticStatus."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from terrain_recon.messages.inputs import Inputs

_RECENT = 5.0  # s for which a drop or an error colours the status
_WAITING = "Waiting for the first messages."


class Health:
    """One thread updates it and another reads it."""

    def __init__(self) -> None:
        self.used = 0
        self._report: dict[str, Any] = {}
        self._explanation = self._error = self._logged = ""
        self._used_at = self._updated_at = time.monotonic()
        self._troubled_at = self._failed_at = -_RECENT

    @property
    def idle_time(self) -> float:
        """As of the last update, since none comes while a backlog of frames is being used."""
        return self._updated_at - self._used_at

    def begin(self) -> None:
        """What was wrong before these inputs no longer counts."""
        self._used_at, self._explanation = time.monotonic(), ""

    def update(self, used: int, report: dict[str, Any], explanation: str) -> None:
        now = self._updated_at = time.monotonic()
        self._used_at = now if used != self.used else self._used_at
        self._troubled_at = now if explanation and explanation != self._explanation else self._troubled_at
        self.used, self._report, self._explanation = used, report, explanation

    def fail(self, error: str) -> None:
        self._error, self._failed_at = error, time.monotonic()

    def is_news(self, message: str) -> bool:
        """Whether it names a cause, and differs from the last one asked about in more than its numbers."""
        if message == _WAITING:
            return False
        gist = re.sub(r"[\d.]+ ", "", message)
        news, self._logged = gist != self._logged, gist
        return news

    def status(self, name: str, silence: str, inputs: Inputs | None, delay: float) -> DiagnosticStatus:
        """`silence` says why inputs do not arrive."""
        now = time.monotonic()
        is_troubled = inputs and (not self.used or self._report.get("causes") or now - self._troubled_at < _RECENT)
        trouble = " ".join(filter(None, (silence, self._explanation if is_troubled else "")))
        if now - self._failed_at < _RECENT:
            level, message = DiagnosticStatus.ERROR, self._error
        elif trouble or not self.used:
            level, message = DiagnosticStatus.WARN, trouble or _WAITING
        else:
            level, message = DiagnosticStatus.OK, "Running." if self.idle_time < _RECENT else "The input has paused."
        figures = self._report | {"delay_s": round(delay, 3), "topics": " ".join(inputs.topics if inputs else ())}
        values = [KeyValue(key=key, value=str(value)) for key, value in _flattened(figures)]
        return DiagnosticStatus(level=level, name=name, message=message, hardware_id="terrain_recon", values=values)


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
