"""The SQLite file. Transactions that a full disk rejects are queued in memory and retried."""

import logging
import shutil
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically
from scenewise.storage import schema

log = logging.getLogger(__name__)

DATABASE_NAME = "events.db"
WAL_NAME = f"{DATABASE_NAME}-wal"
RETRY_SECONDS = 5.0
MAX_UNSAVED = 20_000  # statements
PAGE_BYTES = 512
# Small pages, and no shared-memory file, because each write wears the SD card.
PRAGMAS = (
    *("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"),
    *("wal_autocheckpoint = 4000", "journal_size_limit = 4000000", "cache_size = -256"),
    "temp_store = MEMORY",
)
# UnicodeDecodeError: a corrupt schema.
DATABASE_ERRORS = (sqlite3.DatabaseError, OSError, UnicodeDecodeError)
# Error messages, since Python 3.10 does not expose SQLite's error codes.
STORAGE_ERRORS = (
    *("database or disk is full", "disk I/O error", "attempt to write a readonly", "locking "),
    *("database is locked", "unable to open", "access permission", "Cannot operate on a closed"),
)
CORRUPTION_ERRORS = ("Could not decode", "unsupported")

Statement = tuple[str, Sequence[Any]]


class Database:
    """One connection shared by all threads. Queries block writes, so must be short."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / DATABASE_NAME
        self._lock = threading.RLock()
        self._pending: deque[list[Statement]] = deque()  # transactions, oldest first
        self._pending_statement_count = self._dropped_count = 0
        self._retry_at = 0.0
        self._connection: sqlite3.Connection | None = None
        self._error_message = ""
        self._migration: list[str] = []  # pending until the disk has room for the new format
        self.read("SELECT 1 FROM facts")
        self.write([])

    @property
    def error_message(self) -> str:
        """Why writes are failing; empty if they succeed."""
        return self._error_message + ("; new events are being lost" if self._dropped_count else "")

    def close(self) -> None:
        """Retry the queued transactions once, then close the connection."""
        with self._lock:
            self._retry_at = 0.0
            if not self.write([]):
                lost_count = len(self._pending) + self._dropped_count
                log.error(
                    "%d database writes are lost at shutdown: %s", lost_count, self.error_message
                )
            if self._connection:
                self._connection.close()

    def read(self, query: str, *values: Any) -> list[Any]:
        """Return the rows of `query` with `values` bound, or none if the disk cannot be read.

        An invalid `query` raises `sqlite3.Error`.
        """
        with self._lock:
            for _ in range(2):
                try:
                    return self._get_connection().execute(query, values).fetchall()
                except DATABASE_ERRORS as error:
                    if self._migration and self.error_message:
                        break
                    if self._is_statement_error(error):
                        raise
                    self._recover(error)
            return []

    def write(self, statements: Iterable[Statement], is_durable: bool = False) -> bool:
        """Run `statements` as one transaction. Return whether it and all earlier ones are saved.

        A saved transaction survives a kill, and with `is_durable` a power cut. One that the disk
        rejects is queued. Once MAX_UNSAVED statements are queued, new transactions are dropped,
        unless they only delete rows. An invalid transaction is logged and dropped.
        """
        with self._lock:
            transaction = list(statements)
            is_queue_full = self._pending_statement_count >= MAX_UNSAVED
            if transaction:
                self._pending.append(transaction)
                self._pending_statement_count += len(transaction)
            is_saved = self._flush(is_durable)
            is_deletion = all(query.startswith("DELETE") for query, _ in transaction)
            if is_queue_full and self._pending_statement_count > MAX_UNSAVED and not is_deletion:
                self._drop_newest()
            return is_saved

    def check(self) -> None:
        """Check the whole file, and replace it with its readable rows if it is corrupt."""
        if self.read("PRAGMA quick_check") != [("ok",)]:
            with self._lock:
                self._recover(sqlite3.DatabaseError())

    def _flush(self, is_durable: bool) -> bool:
        """Commit the queued transactions in order. Return whether all of them were saved."""
        is_valid, attempt_count = True, 2 if time.monotonic() >= self._retry_at else 0
        while attempt_count and (self._pending or self._migration):
            try:
                self._commit_oldest(is_durable and len(self._pending) <= 1)
            except DATABASE_ERRORS as error:
                if self._is_statement_error(error):
                    log.exception("dropping an invalid database write")
                    self._pending_statement_count -= len(self._pending.popleft())
                    is_valid = False
                else:
                    self._recover(error)
                    attempt_count -= 1
        return is_valid and not self._pending

    def _commit_oldest(self, is_durable: bool) -> None:
        """Run a due migration, or else the oldest queued transaction."""
        connection = self._get_connection()
        connection.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
        if self._migration:
            _run_transaction(connection, [(step, ()) for step in self._migration])
            self._migration = []
        elif self._pending:
            _run_transaction(connection, self._pending[0])
            self._pending_statement_count -= len(self._pending.popleft())
        if self._pending:
            return
        if self._dropped_count:
            log.warning("events are being saved again; %d writes were lost", self._dropped_count)
        elif self.error_message:
            log.info("events are being saved again")
        self._error_message, self._retry_at, self._dropped_count = "", 0.0, 0

    def _drop_newest(self) -> None:
        self._pending_statement_count -= len(self._pending.pop())
        if not self._dropped_count:
            log.error("%d statements are queued in memory; new events are being lost", MAX_UNSAVED)
        self._dropped_count += 1

    def _get_connection(self) -> sqlite3.Connection:
        if not self._connection:
            self._connection, version = _connect(self._path)
            self._migration = schema.MIGRATIONS.get(version, [])
        return self._connection

    def _is_statement_error(self, error: Exception) -> bool:
        """Return whether `error` comes from the SQL statement, with the file and disk intact.

        A corrupt schema raises the same errors as a misspelt column, so the file is verified.
        """
        if _is_storage_error(error) or _is_corruption(error) or not self._connection:
            return False
        try:
            return schema.is_current(self._connection) and (
                self._connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]
            )
        except DATABASE_ERRORS:
            return False

    def _recover(self, error: Exception) -> None:
        """Replace a corrupt file, or schedule a retry. `error` is not a statement error."""
        if _is_corruption(error) or (self._connection and not _is_storage_error(error)):
            with suppress(OSError, sqlite3.Error):
                return self._replace_corrupt_file()
        if not self._error_message:
            log.warning("events cannot be saved (%s); alerts continue from memory", error)
        self._error_message = f"events cannot be saved: {error}"
        self._retry_at = time.monotonic() + RETRY_SECONDS
        return None

    def _replace_corrupt_file(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        corrupt_path = self._path.rename(self._path.with_suffix(f".damaged-{int(time.time())}"))
        with suppress(FileNotFoundError):
            Path(f"{self._path}-wal").rename(f"{corrupt_path}-wal")
        if corrupt_path.stat().st_size < PAGE_BYTES:
            log.warning("%s is damaged: it was empty, so the event list is reset", DATABASE_NAME)
            return
        log.warning(
            "%s is damaged and is now %s; recovering the readable rows",
            DATABASE_NAME,
            corrupt_path.name,
        )
        with (
            closing(sqlite3.connect(corrupt_path)) as source,
            self._get_connection() as destination,
        ):
            source.execute("PRAGMA writable_schema = ON")  # allows reading a truncated file
            for table in schema.TABLES.keys() - {"places"}:
                column_count = len(destination.execute(f"SELECT * FROM {table}").description)
                insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * column_count)})"
                for order in ("ASC", "DESC"):  # read from both ends up to the corruption
                    with suppress(*DATABASE_ERRORS):
                        for row in source.execute(f"SELECT * FROM {table} ORDER BY 1 {order}"):
                            # Format 1 has no kind.
                            destination.execute(insert, (*row, None)[:column_count])
            destination.execute(schema.MARK_UNINDEXED)


def copy_database(directory: Path, target_directory: Path) -> None:
    """Copy the database from `directory` to `target_directory` while a service may write.

    It needs no free space in `directory`. SQLite only appends to the WAL until it resets it, which
    changes the header. With an unchanged header, the WAL covers every page that changed in the main
    file during the copy.
    """

    def read_wal_header() -> bytes:
        with suppress(FileNotFoundError), (directory / WAL_NAME).open("rb") as file:
            return file.read(32)
        return b""

    for _ in range(10):
        wal_header = read_wal_header()
        for name in (DATABASE_NAME, WAL_NAME):
            (target_directory / name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(directory / name, target_directory / name)
        if read_wal_header() == wal_header:
            return
    raise InputError("events.db changed during each of 10 copy attempts; try again")


def _run_transaction(connection: sqlite3.Connection, statements: Iterable[Statement]) -> None:
    with connection:
        connection.execute("BEGIN")
        for statement in statements:
            connection.execute(*statement)


def _is_storage_error(error: Exception) -> bool:
    return isinstance(error, OSError) or str(error).startswith(STORAGE_ERRORS)


def _is_corruption(error: Exception) -> bool:
    is_corruption_type = type(error) in (sqlite3.DatabaseError, UnicodeDecodeError)
    return is_corruption_type or str(error).startswith(CORRUPTION_ERRORS)


def _create_database(path: Path) -> None:
    """Create `path` atomically, so that an empty file always indicates corruption."""
    path.with_name(WAL_NAME).unlink(missing_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.unlink(missing_ok=True)
        with closing(sqlite3.connect(temporary_path)) as destination:
            destination.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = OFF")
            destination.executescript(f"BEGIN; {'; '.join(schema.CREATE_STATEMENTS)}; COMMIT")


def _connect(path: Path) -> tuple[sqlite3.Connection, int]:
    """Open or create `path`. Return the connection and the file's format version."""
    if not path.exists():
        _create_database(path)
    if path.stat().st_size < PAGE_BYTES:  # SQLite would treat it as a new database
        raise sqlite3.DatabaseError
    connection = sqlite3.connect(path, timeout=1, check_same_thread=False)
    try:
        for pragma in PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        [(version,)] = connection.execute("PRAGMA user_version")
        if not 0 < version < 1000:
            raise sqlite3.DatabaseError
        if version > schema.FORMAT:
            raise InputError(f"{path} is from a newer Scenewise (format {version}); upgrade")
    except BaseException:
        connection.close()
        raise
    return connection, version
