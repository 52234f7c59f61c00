"""Reduces the detector's budget under CPU load, and restores it afterwards."""

MAX_LOAD = 0.6  # fraction of wall time in analysis above which the budget is reduced
LOAD_SECONDS = 2.0
MIN_BUDGET = 2.0  # detector runs per second
MAX_GROWTH = 1.25  # factor per LOAD_SECONDS


class Governor:
    def __init__(self, max_budget: float, now: float) -> None:
        self._max_budget = self._budget = max_budget
        self._window_start, self._busy_seconds = now, 0.0

    def set_max_budget(self, max_budget: float) -> None:
        """Set the configured budget, in runs a second. Only a reduction for load carries over."""
        is_throttled = self._budget < self._max_budget
        self._budget = min(self._budget, max_budget) if is_throttled else max_budget
        self._max_budget = max_budget

    def update_budget(self, start_time: float, end_time: float) -> float:
        """Record an analysis from `start_time` to `end_time` (seconds), and return the budget."""
        self._busy_seconds += end_time - start_time
        if end_time - self._window_start >= LOAD_SECONDS:
            factor = MAX_LOAD * (end_time - self._window_start) / max(self._busy_seconds, 1e-9)
            self._budget = min(
                max(self._budget * min(factor, MAX_GROWTH), MIN_BUDGET), self._max_budget
            )
            self._window_start, self._busy_seconds = end_time, 0.0
        return self._budget
