"""Measures noise in a way that manoeuvres and glitches do not disturb."""

from dataclasses import dataclass, field

_LENGTH = 81  # values in the window


@dataclass
class Jitter:
    """The running median of the latest absolute values, which is a robust estimate of their scale."""

    sizes: list[float] = field(default_factory=list)
    median: float = 0.0

    def add(self, value: float) -> None:
        self.sizes.append(abs(value))
        del self.sizes[:-_LENGTH]
        self.median = sorted(self.sizes)[(len(self.sizes) - 1) // 2]
