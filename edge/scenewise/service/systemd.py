"""Sends readiness and watchdog notifications to systemd."""

import os
import socket
from contextlib import suppress


class SystemdNotifier:
    """Does nothing unless systemd started this process."""

    def __init__(self) -> None:
        # Removed from the environment, so that child processes cannot send notifications.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._period = int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6
        self._next_time = 0.0

    def notify(self, text: str) -> None:
        """Send the sd_notify message `text` without blocking."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)

    def feed_watchdog(self, now: float) -> None:
        """Send WATCHDOG=1 if it is due at `now` (monotonic seconds)."""
        if self._period and now >= self._next_time:
            self._next_time = now + self._period
            self.notify("WATCHDOG=1")
