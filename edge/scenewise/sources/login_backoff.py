"""Retry delays after a 401 or 403 response, so that the camera does not block this client."""

import threading
import time

from scenewise.config.credentials import Credentials, resolve_credentials
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError

# Seconds before the first retry, and between later ones. Hikvision and Dahua cameras block a client
# for 30 minutes after 5 to 7 failed logins; both streams together cause 4 in that time.
RETRY_DELAYS = (60.0, 35 * 60.0)
POLL_SECONDS = 1.0


class LoginBackoff:
    """The backoff state of one stream reader. Changed settings get a new reader and a new state."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        self._failure_count, self._login = 0, self._read_login()
        self.is_waiting = False

    def get_delay(self) -> float:
        """Return the timeout of the next `wait_for_retry` call, in seconds."""
        return RETRY_DELAYS[min(self._failure_count, len(RETRY_DELAYS) - 1)]

    def reset(self) -> None:
        """Clear the failure count and end a wait in progress. Any thread may call this."""
        self._failure_count, self.is_waiting = 0, False

    def wait_for_retry(self) -> None:
        """Count one rejected login, and block until the next attempt is due.

        Return early on `reset`, on the stop event, or if `source_password_file` changes.
        """
        deadline = time.monotonic() + self.get_delay()
        self._failure_count, self.is_waiting = self._failure_count + 1, True
        while self.is_waiting and time.monotonic() < deadline and not self._stop.wait(POLL_SECONDS):
            if (login := self._read_login()) not in (None, self._login):
                self._login = login
                self.reset()
        self.is_waiting = False

    def _read_login(self) -> Credentials | None:
        settings = self._settings
        try:
            return resolve_credentials(
                "", None, settings.source_password, settings.source_password_file
            )
        except InputError:
            return None
