"""Reports a node's state as a DiagnosticStatus."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from terrain_recon.mapping.verdict import describe_verdict
from terrain_recon.messages.inputs import Inputs

_RECENT = 5.0  # s for which a drop or an error colours the status
_WAITING = "Waiting for the first messages."
_LOST = (
    "The vehicle is lost: it has not been found in the stored map. The costmap holds only what it sees now, "
    "and is blocked everywhere if there are keep-out zones."
)


class Health:
    """Tracks whether a node is making progress, and why not. One thread updates it and another reads it."""

    def __init__(self) -> None:
        self.used = 0
        self._report: dict[str, Any] = {}
        self._explanation = ""
        self._error = ""
        self._logged = ""
        self._used_at = time.monotonic()
        self._updated_at = self._used_at
        self._troubled_at = -_RECENT
        self._failed_at = -_RECENT

    @property
    def idle_time(self) -> float:
        """The seconds from the last used frame to the last update. No update comes while a backlog is worked off."""
        return self._updated_at - self._used_at

    def begin(self) -> None:
        """Start afresh with new inputs, so that earlier trouble no longer counts."""
        self._used_at = time.monotonic()
        self._explanation = ""

    def update(self, used: int, report: dict[str, Any], explanation: str) -> None:
        """Record how many frames were used so far, the report, and a sentence on why any were dropped."""
        now = time.monotonic()
        self._updated_at = now
        self._used_at = now if used != self.used else self._used_at
        self._troubled_at = now if explanation and explanation != self._explanation else self._troubled_at
        self.used = used
        self._report = report
        self._explanation = explanation

    def fail(self, error: str) -> None:
        """Record an error, which sets the status for the next few seconds."""
        self._error = error
        self._failed_at = time.monotonic()

    def is_worth_logging(self, message: str) -> bool:
        """Return whether a message names a cause, and differs from the last one in more than its numbers."""
        if message == _WAITING:
            return False
        gist = re.sub(r"[\d.]+ ", "", message)
        is_new = gist != self._logged
        self._logged = gist
        return is_new

    def status(self, name: str, silence: str, inputs: Inputs | None, delay: float) -> DiagnosticStatus:
        """Return the status to publish. `silence` says why inputs do not arrive, if they do not."""
        now = time.monotonic()
        is_troubled = inputs and (not self.used or self._report.get("causes") or now - self._troubled_at < _RECENT)
        is_poor = self.used and self._report.get("quality", {}).get("verdict") == "poor"
        verdict = describe_verdict(self._report).replace("\n", " ") if is_poor else ""
        lost = _LOST if self.used and self._report.get("lost_in_map") else ""
        trouble = " ".join(filter(None, (silence, lost, self._explanation if is_troubled else "", verdict)))
        if now - self._failed_at < _RECENT:
            level = DiagnosticStatus.ERROR
            message = self._error
        elif trouble or not self.used:
            level = DiagnosticStatus.WARN
            message = trouble or _WAITING
        else:
            level = DiagnosticStatus.OK
            message = "Running." if self.idle_time < _RECENT else "The input has paused."
        figures = self._report | {"delay_s": round(delay, 3), "topics": " ".join(inputs.topics if inputs else ())}
        values = [KeyValue(key=key, value=str(value)) for key, value in _flattened(figures)]
        return DiagnosticStatus(level=level, name=name, message=message, hardware_id="terrain_recon", values=values)


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, under keys that are joined by dots."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
