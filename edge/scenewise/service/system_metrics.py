"""Process and device metrics for the health report."""

import mmap
import time
from contextlib import suppress
from pathlib import Path

TEMPERATURE_PATH = Path("/sys/class/thermal/thermal_zone0/temp")
WINDOW_SECONDS = 10.0


class RateMeter:
    """Rates over the last complete window, or since the start during the first window."""

    def __init__(self, now: float) -> None:
        self.start_time = now
        self.frame_rate = self.analysis_rate = self.cpu_load = 0.0
        self._window_start, self._start_totals, self._is_first_window = (
            now,
            (0, 0, time.process_time()),
            True,
        )

    def update(self, now: float, frame_count: int, analysed_count: int) -> None:
        """Record the totals `frame_count` and `analysed_count` at `now` (monotonic seconds)."""
        seconds = now - self._window_start
        if seconds >= (1 if self._is_first_window else WINDOW_SECONDS):
            totals = frame_count, analysed_count, time.process_time()
            self.frame_rate, self.analysis_rate, self.cpu_load = (
                (total - start_total) / seconds
                for total, start_total in zip(totals, self._start_totals, strict=True)
            )
            if seconds >= WINDOW_SECONDS:
                self._window_start, self._start_totals, self._is_first_window = now, totals, False


def read_resident_mib() -> float:
    """Return the resident set size of this process, in MiB."""
    return round(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20, 1)


def read_temperature() -> float | None:
    """Return the CPU temperature in degrees Celsius, or None without a sensor."""
    with suppress(OSError, ValueError, TypeError):  # a sleeping sensor reads as None
        return round(int(TEMPERATURE_PATH.read_bytes()) / 1000, 1)
    return None
