"""Accuracy figures, and how each is compared with its baseline."""

import enum
import math
from dataclasses import dataclass

Value = float | str | None  # None stands for a figure that could not be measured

_DIGITS = 4
_ERROR_TOLERANCE = 0.1  # the share by which an error may grow, where that is more than its own tolerance


class Change(enum.Enum):
    """What has become of a figure since the baseline."""

    SAME = "same"
    MOVED = "moved"  # within its tolerance
    BETTER = "better"
    WORSE = "WORSE"
    NEW = "new"


@dataclass(frozen=True)
class Figure:
    """A measured value that is shown when it changes, but is never judged."""

    measured: Value

    @property
    def value(self) -> Value:
        """The value as the baseline stores it: a number is rounded, and is None if it is not finite."""
        if self.measured is None or isinstance(self.measured, str):
            return self.measured
        return float(f"{self.measured:.{_DIGITS}g}") if math.isfinite(self.measured) else None

    def change_from(self, baseline: Value) -> Change:
        return Change.SAME if self.value == baseline else Change.MOVED


@dataclass(frozen=True)
class Score(Figure):
    """A number that is better when it is higher. It may fall by `tolerance`, in its own unit."""

    tolerance: float

    def change_from(self, baseline: Value) -> Change:
        if self.value == baseline:
            return Change.SAME
        if self.value is None:
            return Change.WORSE
        if baseline is None:
            return Change.BETTER
        gain = self._gain(float(self.value), float(baseline))
        if abs(gain) <= self._allowed(float(baseline)):
            return Change.MOVED
        return Change.BETTER if gain > 0 else Change.WORSE

    def _gain(self, value: float, baseline: float) -> float:
        return value - baseline

    def _allowed(self, baseline: float) -> float:
        return self.tolerance


@dataclass(frozen=True)
class Error(Score):
    """A number that is better when it is nearer to zero. It may grow by `tolerance` or a tenth, whichever is more."""

    def _gain(self, value: float, baseline: float) -> float:
        return abs(baseline) - abs(value)

    def _allowed(self, baseline: float) -> float:
        return max(self.tolerance, _ERROR_TOLERANCE * abs(baseline))


@dataclass(frozen=True)
class Rank(Figure):
    """One of the words in `order`, which lists the best first."""

    order: tuple[str, ...]

    def change_from(self, baseline: Value) -> Change:
        if self.value == baseline:
            return Change.SAME
        worst_last: list[Value] = [*self.order, None]
        return Change.BETTER if worst_last.index(self.value) < worst_last.index(baseline) else Change.WORSE


Figures = dict[str, Figure]
