"""Persistent web state: the port, sessions and pairings, and whether setup is complete."""

import logging
import secrets
import threading
import time
from pathlib import Path

import msgspec

from scenewise.core.errors import InputError
from scenewise.integrations.web.passwords import generate_token, hash_secret
from scenewise.storage.json_file import JsonFile

log = logging.getLogger(__name__)

SESSION_SECONDS = 30 * 86_400
MAX_SESSIONS = 50
MAX_PAIRINGS = 16


class _Stored(msgspec.Struct):
    # Cookies are shared across the ports of a host, so each instance uses a unique name.
    cookie: str = msgspec.field(default_factory=lambda: f"scenewise-{secrets.token_hex(4)}")
    port: int | None = None
    sessions: dict[str, float] = {}  # start time by hash of key and scope
    login: str = ""  # hash of the password and scheme that the sessions belong to
    is_set_up: bool = False
    pairings: list[str] = []  # token hashes, oldest first


class WebState:
    def __init__(self, state_directory: Path) -> None:
        self._file = JsonFile(
            state_directory / "web.json", _Stored, "every browser must sign in again"
        )
        self._lock = threading.Lock()
        try:
            self._stored = self._file.load() or _Stored()
        except InputError as error:
            log.warning("%s. Every browser must sign in again.", error)
            self._stored = _Stored()
        self.cookie = self._stored.cookie

    @property
    def port(self) -> int | None:
        return self._stored.port

    @property
    def is_set_up(self) -> bool:
        return self._stored.is_set_up

    @property
    def pairing_count(self) -> int:
        return len(self._stored.pairings)

    def remember_port(self, port: int) -> None:
        """Save `port` as the preferred port for the next start."""
        with self._lock:
            self._stored.port = port
            self._file.save(self._stored)

    def finish_set_up(self) -> None:
        """Save that setup is complete."""
        with self._lock:
            self._stored.is_set_up = True
            self._file.save(self._stored)

    def use_login(self, login: str) -> bool:
        """Store a hash of `login`. If it changed, end all sessions and pairings.

        Return whether it changed.
        """
        hashed = hash_secret(self.cookie + login)
        if hashed == self._stored.login:  # lock-free, because the frame loop calls this
            return False
        with self._lock:
            previous_hash, self._stored.login = self._stored.login, hashed
            if is_new := previous_hash not in ("", hashed):
                self._stored.sessions, self._stored.pairings = {}, []
            if previous_hash:
                self._file.save(self._stored)
        return is_new

    def create_pairing(self) -> str:
        """Return a new pairing token. At MAX_PAIRINGS, evict the oldest."""
        token, token_hash = generate_token()
        with self._lock:
            self._stored.pairings = [*self._stored.pairings[1 - MAX_PAIRINGS :], token_hash]
            self._file.save(self._stored)
        return token

    def has_pairing(self, token: str) -> bool:
        """Return whether `token` is that of a current pairing."""
        return hash_secret(token) in self._stored.pairings

    def revoke_pairings(self, token: str | None) -> None:
        """Delete the pairing with `token`, or all pairings if it is None."""
        with self._lock:
            self._stored.pairings = [
                token_hash
                for token_hash in self._stored.pairings
                if token is not None and token_hash != hash_secret(token)
            ]
            self._file.save(self._stored)

    def begin_session(self, scope: str) -> str:
        """Create a session for `scope` and return its key. At MAX_SESSIONS, evict the oldest."""
        key, _ = generate_token()
        with self._lock:
            recent_sessions = list(self._stored.sessions.items())[1 - MAX_SESSIONS :]
            self._stored.sessions = dict(
                [*recent_sessions, (hash_secret(key + scope), time.time())]
            )
            self._file.save(self._stored)
        return key

    def has_session(self, key: str, scope: str) -> bool:
        """Return whether `key` identifies an unexpired session for `scope`."""
        start_time = self._stored.sessions.get(hash_secret(key + scope))
        return start_time is not None and abs(time.time() - start_time) < SESSION_SECONDS

    def end_session(self, key: str, scope: str) -> None:
        """Delete the session with `key` and `scope`, if it exists."""
        with self._lock:
            self._stored.sessions.pop(hash_secret(key + scope), None)
            self._file.save(self._stored)
