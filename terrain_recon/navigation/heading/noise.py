"""A running measure of noise that manoeuvres and glitches do not disturb."""

from dataclasses import dataclass, field

_LENGTH = 81


@dataclass
class Jitter:
    """The median size of the last few values."""

    sizes: list[float] = field(default_factory=list)
    median: float = 0.0

    def add(self, value: float) -> None:
        self.sizes.append(abs(value))
        del self.sizes[:-_LENGTH]
        self.median = sorted(self.sizes)[(len(self.sizes) - 1) // 2]
