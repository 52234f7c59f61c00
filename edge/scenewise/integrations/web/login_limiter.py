"""Rate limiting of login attempts."""

from collections import deque
from typing import NamedTuple

WINDOW_SECONDS = 300.0  # seconds
MAX_ATTEMPTS_PER_ADDRESS = 5
MAX_ATTEMPTS_TOTAL = 30


class _Attempt(NamedTuple):
    time: float
    address: str


class LoginLimiter:
    """Counts each attempt before verification, so concurrent requests cannot exceed the limit."""

    def __init__(self) -> None:
        self._attempts: deque[_Attempt] = deque()

    def register_attempt(self, address: str, now: float) -> float:
        """Record an attempt by `address` at `now` and return 0, or return the seconds to wait."""
        while self._attempts and self._attempts[0].time <= now - WINDOW_SECONDS:
            self._attempts.popleft()
        address_attempts = [attempt for attempt in self._attempts if attempt.address == address]
        if len(address_attempts) >= MAX_ATTEMPTS_PER_ADDRESS:
            return address_attempts[0].time + WINDOW_SECONDS - now
        if len(self._attempts) >= MAX_ATTEMPTS_TOTAL:
            return self._attempts[0].time + WINDOW_SECONDS - now
        self._attempts.append(_Attempt(now, address))
        return 0.0

    def clear_attempts(self, address: str) -> None:
        """Remove the recorded attempts of `address`."""
        self._attempts = deque(attempt for attempt in self._attempts if attempt.address != address)
