"""The outbox: messages in order, each kept until the broker has acknowledged it."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from scenewise.storage.database import Database, Statement

log = logging.getLogger(__name__)

MAX_STORED = 250_000  # a week of one object every 5 s
MAX_IN_MEMORY = 5000  # while the disk is full
UNCONFIRMED_FACT = "outbox_last_unconfirmed"  # a message number in `facts`; 0 or absent for none


class QueuedMessage(NamedTuple):
    number: int
    running_time: float  # seconds
    body: bytes


class Outbox:
    """Messages up to `_delivered` may be deleted. Later ones up to `_sent` are unconfirmed: a
    broker acknowledged them, but may have dropped them. The rest are queued, and `len` counts them.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.RLock()
        self._unsaved: deque[QueuedMessage] = deque(maxlen=MAX_IN_MEMORY)
        first = database.read("SELECT number FROM outbox ORDER BY number LIMIT 1")
        last = database.read(
            "SELECT number, ifnull(at + 0, 0) FROM outbox ORDER BY number DESC LIMIT 1"
        )
        self._last_number: int = last[0][0] if last else 0
        self.last_running_time: float = last[0][1] if last else 0.0
        self._delivered = self._erased = first[0][0] - 1 if first else 0
        stored = database.read("SELECT value | 0 FROM facts WHERE name = ?", UNCONFIRMED_FACT)
        self._stored_unconfirmed: int = (stored[0][0] or 0) if stored else 0
        self._sent = max(self._delivered, min(self._stored_unconfirmed, self._last_number))
        self._is_overflowing = False

    def __len__(self) -> int:
        return self._last_number - self._sent

    def __iter__(self) -> Iterator[QueuedMessage]:
        after = 0
        while batch := self.read_oldest(200, after):
            yield from batch
            after = batch[-1].number

    def add(
        self,
        bodies: list[bytes],
        running_time: float,
        extra_statements: list[Statement],
        is_durable: bool,
    ) -> None:
        """Queue `bodies`, dated `running_time`, in one transaction with `extra_statements`.

        With `is_durable`, the transaction survives power loss.
        """
        with self._lock:
            batch = [
                QueuedMessage(self._last_number + 1 + i, running_time, body)
                for i, body in enumerate(bodies)
            ]
            self._last_number += len(batch)
            is_overflowing = self._last_number - self._delivered > MAX_STORED
            if is_overflowing and not self._is_overflowing:
                log.warning("the outbox is full; its oldest messages are being dropped")
            self._is_overflowing = is_overflowing
            self._delivered = max(self._delivered, self._last_number - MAX_STORED)
            self._sent = max(self._sent, self._delivered)
            statements = extra_statements + self._take_progress_statements()
            statements += [("REPLACE INTO outbox VALUES (?, ?, ?)", message) for message in batch]
            if not self._database.write(statements, is_durable):
                self._unsaved.extend(batch)

    def read_oldest(self, max_count: int, after: int = 0) -> list[QueuedMessage]:
        """Return up to `max_count` queued messages with a number above `after`."""
        with self._lock:
            return self._read_messages(max_count, max(after, self._sent))

    def read_oldest_unconfirmed(self) -> QueuedMessage | None:
        """Return the oldest unconfirmed message, or None if there is none."""
        with self._lock:
            if self._sent == self._delivered:
                return None
            messages = self._read_messages(1, self._delivered)
            return next((queued for queued in messages if queued.number <= self._sent), None)

    def acknowledge(self, queued: QueuedMessage) -> None:
        """Mark the messages up to `queued` as delivered."""
        with self._lock:
            self._delivered = max(self._delivered, queued.number)
            self._sent = max(self._sent, self._delivered)
            while self._unsaved and self._unsaved[0].number <= queued.number:
                self._unsaved.popleft()

    def mark_unconfirmed(self, queued: QueuedMessage) -> None:
        """Take the messages up to `queued` off the queue, but keep them stored."""
        with self._lock:
            self._sent = max(self._sent, queued.number)

    def requeue_unconfirmed(self) -> None:
        """Put the unconfirmed messages back at the head of the queue."""
        with self._lock:
            self._sent = self._delivered

    def flush_acknowledgements(self, more_than: int = 0) -> None:
        """Store the acknowledgements if there are over `more_than`.

        Messages whose acknowledgement is not stored are resent after a kill.
        """
        with self._lock:
            newly_sent_count = self._sent - max(self._erased, self._stored_unconfirmed)
            if max(self._delivered - self._erased, newly_sent_count) > more_than:
                self._database.write(self._take_progress_statements())

    def rewrite(self, revise_body: Callable[[QueuedMessage], bytes]) -> None:
        """Replace the body of each queued message with `revise_body(message)`."""
        with self._lock:
            statements: list[Statement] = []
            for queued in self:
                if (body := revise_body(queued)) != queued.body:
                    update_query = "UPDATE outbox SET body = ? WHERE number = ?"
                    statements.append((update_query, (body, queued.number)))
            for index, queued in enumerate(list(self._unsaved)):
                self._unsaved[index] = queued._replace(body=revise_body(queued))
            self._database.write(statements, is_durable=True)

    def _read_messages(self, max_count: int, after: int) -> list[QueuedMessage]:
        if after >= self._last_number:
            return []
        query = (
            # `+ 0` converts a corrupt value.
            "SELECT number, ifnull(at + 0, 0), body FROM outbox "
            "WHERE number > ? ORDER BY number LIMIT ?"
        )
        messages = {
            row[0]: QueuedMessage(*row) for row in self._database.read(query, after, max_count)
        }
        messages |= {queued.number: queued for queued in self._unsaved if queued.number > after}
        return sorted(messages.values())[:max_count]

    def _take_progress_statements(self) -> list[Statement]:
        """Return the statements that store `_delivered` and `_sent`. The caller must write them."""
        statements: list[Statement] = []
        if self._delivered > self._erased:
            statements.append(("DELETE FROM outbox WHERE number <= ?", (self._delivered,)))
        unconfirmed = self._sent if self._sent > self._delivered else 0
        if unconfirmed != self._stored_unconfirmed:
            statements.append(("REPLACE INTO facts VALUES (?, ?)", (UNCONFIRMED_FACT, unconfirmed)))
        self._erased, self._stored_unconfirmed = self._delivered, unconfirmed
        return statements
