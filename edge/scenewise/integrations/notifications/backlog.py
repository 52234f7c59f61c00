"""The persisted state: the cool-downs, and each address's undelivered notifications.

Nothing here is thread-safe. `now` is always running time in seconds (see storage/clock.py).
"""

import math
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

BURST_COUNT = 5  # notifications within BURST_SECONDS before the cool-down applies
BURST_SECONDS = 3600.0
MAX_QUEUE_LENGTH = 20  # per address; older entries are only counted


class Notification(Struct, frozen=True):
    text: str = field(name="text")
    event_id: str = field(name="event")
    # Relative to the state directory. Not a copy, so that deletion and expiry apply to it.
    image_name: str | None = field(name="picture")
    unix_time: float = field(name="time")
    running_time: float = field(name="running_time")
    suppressed_count: int = field(name="suppressed", default=0)  # earlier ones that it replaces

    def merge_older(self, older: "Notification") -> "Notification":
        """Return a copy that also counts `older`, and those that `older` replaced."""
        return replace(self, suppressed_count=self.suppressed_count + older.suppressed_count + 1)


class Cooldown(Struct):
    release_times: list[float] = field(name="released", default_factory=list)
    held: Notification | None = field(name="held", default=None)

    def get_end_time(self, now: float, cooldown_seconds: float) -> float:
        """Return when the next notification may go; `now` or earlier if it may go at `now`."""
        # A restore can move the running time backwards.
        times = [time for time in self.release_times if time <= now]
        if len(times) < BURST_COUNT:
            return now
        return min(times[-1] + cooldown_seconds, times[-BURST_COUNT] + BURST_SECONDS)


class Backlog(Struct):
    cooldowns: dict[str, Cooldown] = field(name="cooldowns", default_factory=dict)  # by group
    queues: dict[str, list[Notification]] = field(name="queues", default_factory=dict)

    def set_queue_keys(self, keys: Iterable[str]) -> None:
        """Keep one queue for each of `keys`, which identify the addresses, and drop the rest."""
        self.queues = {key: self.queues.get(key, []) for key in keys}
        if not self.queues:
            self.cooldowns = {}

    def add(self, notification: Notification, group: str, cooldown_seconds: float) -> None:
        """Queue `notification`, or hold it if `group` is within `cooldown_seconds` of its last."""
        cooldown = self.cooldowns.setdefault(group, Cooldown())
        cooldown.held = notification.merge_older(cooldown.held) if cooldown.held else notification
        self.release_due(notification.running_time, cooldown_seconds)

    def release_due(self, now: float, cooldown_seconds: float) -> float:
        """Queue the held notifications that are due at `now`, and return the next due time."""
        due_time = math.inf
        for cooldown in self.cooldowns.values():
            if not cooldown.held:
                continue
            if (end_time := cooldown.get_end_time(now, cooldown_seconds)) > now:
                due_time = min(due_time, end_time)
                continue
            for queue in self.queues.values():
                queue.append(cooldown.held)
                if len(queue) > MAX_QUEUE_LENGTH:  # index 0 may be in transmission
                    queue[1:3] = [queue[2].merge_older(queue[1])]
            cooldown.release_times = [*cooldown.release_times, now][-BURST_COUNT:]
            cooldown.held = None
        return due_time
