"""The interval during which a track existed, which links its examples to events."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class TimeSpan:
    """An interval in Unix seconds. It is empty until the first call of `extend`."""

    start: float = math.inf
    end: float = -math.inf

    @property
    def is_empty(self) -> bool:
        return self.start > self.end

    def extend(self, unix_time: float) -> None:
        """Include `unix_time`, which may precede `start` after a clock step."""
        self.start, self.end = min(self.start, unix_time), max(self.end, unix_time)

    def overlaps(self, other: "TimeSpan") -> bool:
        """Return whether this interval and `other` have a common instant."""
        return max(self.start, other.start) <= min(self.end, other.end)
