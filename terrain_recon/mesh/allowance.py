"""The bytes that a mesh may send."""

_BURST = 0.2  # s of bandwidth that may be saved up
_LONGEST_STEP = 0.6  # s; steps that come more rarely than bursts may each spend what they earned, up to this
_REPEAT_SHARE = 0.1  # of the bandwidth


class Allowance:
    def __init__(self) -> None:
        self.for_repeats = 0.0  # bytes, which count against the rest too
        self.unused = 0.0  # bytes of the last earnings for which there was no room
        self._gift = self._bytes = self._burst = 0.0
        self._earned_at: float | None = None

    def earn(self, megabytes_a_second: float, now: float) -> None:
        elapsed = _BURST if self._earned_at is None else now - self._earned_at
        rate, self._earned_at = megabytes_a_second * 1e6, now
        self._burst = rate * _BURST
        most = max(self._burst, rate * min(elapsed, _LONGEST_STEP))
        self.unused = min(max(self._bytes + rate * elapsed - most, 0), rate * elapsed, most)
        self._bytes, self._gift = min(self._bytes + rate * elapsed, most) + self._gift, 0.0
        self.for_repeats = min(self.for_repeats + rate * _REPEAT_SHARE * elapsed, _REPEAT_SHARE * most)

    def take_unused(self, other: "Allowance") -> None:
        """It adds to the next earnings."""
        self._gift = other.unused

    def spend(self, size: int) -> None:
        self._bytes -= size

    def covers(self, size: int, reserve: float) -> bool:
        """Whether more than `reserve` bursts would be left."""
        return self._bytes - size > reserve * self._burst
