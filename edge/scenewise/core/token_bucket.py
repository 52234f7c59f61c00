"""A token bucket: work is dropped when it is empty, and never queued."""

import math


class TokenBucket:
    def __init__(self, burst_seconds: float) -> None:
        self._burst_seconds, self._time = burst_seconds, -math.inf
        self.tokens = self.capacity = 0.0

    def refill(self, rate: float, time: float) -> None:
        """Add `rate` tokens per second up to `time` (seconds).

        The bucket starts full. Tokens that a caller added above `capacity` are not discarded.
        """
        self.capacity = max(rate * self._burst_seconds, 1.0)
        self.tokens = max(self.tokens, min(self.tokens + rate * (time - self._time), self.capacity))
        self._time = time
