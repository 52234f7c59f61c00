"""A monotonic, persistent clock for devices whose wall clock may step by years."""

import time
from pathlib import Path

from scenewise.storage.database import Database

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
MIN_STEP_SECONDS = 2.0
MAX_READING_SECONDS = 0.01
REBOOT_SECONDS = 60.0  # the running time assumed for each power-off period


def get_uptime() -> float:
    """Return the seconds since boot, including suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def clear_boot_id(database: Database) -> None:
    """Clear the boot id in `database`, a copy, so that its idle period is not running time."""
    database.write([("DELETE FROM facts WHERE name = 'boot'", ())])


class Clock:
    """Provides *running time*: the seconds that the device has been on, over all boots.

    Each boot counts from when the store was first opened in it, because the store may have been
    restored or recreated since the boot.
    """

    def __init__(self, database: Database, min_running_time: float, next_event_number: int) -> None:
        self._database = database
        state = dict(
            database.read("SELECT * FROM facts WHERE name = 'boot' OR value BETWEEN -1e12 AND 1e12")
        )
        self._boot_id = BOOT_ID.read_text().strip()
        self.has_rebooted = any(name not in state for name in ("base", "offset", "first_event"))
        self.has_rebooted |= state.get("boot") != self._boot_id
        if self.has_rebooted or state["base"] + get_uptime() < min_running_time:
            state["began"] = max(state.get("running", 0.0), min_running_time) + REBOOT_SECONDS
            state["base"] = state["began"] - get_uptime()
            state["offset"], state["first_event"] = time.time() - get_uptime(), next_event_number
        self._boot_start: float = state.get("began", state["base"])
        self._base: float = state["base"]
        self._offset: float = state["offset"]
        self.first_event: int = state["first_event"]  # the number of this boot's first event

    @property
    def boot_number(self) -> int:
        """Identifies this boot: the running time at which it began, in whole seconds."""
        return int(self._boot_start)

    def get_running_time(self) -> float:
        return self._base + get_uptime()

    def is_this_boot(self, running_time: float) -> bool:
        """Return whether `running_time` (seconds) belongs to the current boot."""
        return running_time >= self._boot_start

    def to_unix_time(self, running_time: float) -> float:
        """Convert `running_time` (seconds), of the current boot, to Unix time."""
        return running_time - self._base + self._offset

    def detect_step(self) -> float:
        """Return the wall clock's step in seconds since the last call, or 0."""
        before, now, after = get_uptime(), time.time(), get_uptime()
        if after - before > MAX_READING_SECONDS:  # preempted between the readings
            return 0.0
        step = now - after - self._offset
        self._offset += step
        return step if abs(step) >= MIN_STEP_SECONDS else 0.0

    def save(self) -> None:
        """Store the clock's state in the `facts` table."""
        state = {"boot": self._boot_id, "base": self._base, "offset": self._offset}
        state |= {
            "began": self._boot_start,
            "first_event": self.first_event,
            "running": self.get_running_time(),
        }
        self._database.write(("REPLACE INTO facts VALUES (?, ?)", item) for item in state.items())
