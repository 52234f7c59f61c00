"""Supervised threads: a failure is logged, shown in health, and followed by a restart."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)

RESTART_DELAY_SECONDS = 1.0
FAILURE_WINDOW_SECONDS = 300.0  # how long a failure is counted and reported
MAX_RESTARTS = 5  # within the window


class _Failure(NamedTuple):
    time: float  # monotonic seconds
    description: str
    is_fatal: bool


_failures: dict[str, _Failure] = {}  # the latest, by thread name


class SupervisedThread(threading.Thread):
    """A daemon thread that calls `target` again whenever it raises, up to MAX_RESTARTS times.

    Use `restart=False` for a single job that its creator repeats or abandons by itself.
    """

    def __init__(self, target: Callable[[], object], name: str, restart: bool = True) -> None:
        super().__init__(name=name, daemon=True)
        self._function, self._should_restart = target, restart

    def run(self) -> None:
        failure_times: list[float] = []
        while True:
            try:
                self._function()
                return
            except Exception as error:
                log.exception("the %s thread failed", self.name)
                now = time.monotonic()
                failure_times = [t for t in failure_times if now - t < FAILURE_WINDOW_SECONDS]
                failure_times.append(now)
                is_fatal = len(failure_times) > MAX_RESTARTS
                # Only the type, because health is published and the text may contain a password.
                description = f"the {self.name} thread failed ({type(error).__name__})"
                _failures[self.name] = _Failure(now, description, is_fatal)
            if is_fatal or not self._should_restart:
                return
            time.sleep(RESTART_DELAY_SECONDS)


def describe_thread_failures(since: float) -> str:
    """Describe the recent failures after `since` (monotonic seconds); empty if there are none."""
    since = max(since, time.monotonic() - FAILURE_WINDOW_SECONDS)
    return "; ".join(f.description for f in _failures.copy().values() if f.time >= since)


def check_threads(since: float) -> None:
    """Raise RuntimeError if a thread exceeded MAX_RESTARTS after `since` (monotonic seconds)."""
    for failure in _failures.copy().values():
        if failure.is_fatal and failure.time >= since:
            raise RuntimeError(f"{failure.description} after {MAX_RESTARTS} restarts")
