"""A small versioned JSON file, replaced atomically and readable only by its owner."""

import logging
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from scenewise.core.errors import InputError
from scenewise.core.files import write_atomically

log = logging.getLogger(__name__)

T = TypeVar("T", bound=msgspec.Struct)


class _Header(msgspec.Struct):
    format: int


class JsonFile(Generic[T]):
    """Stores a `struct_type`. `consequence` completes the warning "PATH cannot be read, so".

    With `is_essential`, I/O errors are raised. Otherwise they are logged, so that alerts and the
    web page continue.
    """

    def __init__(
        self,
        path: Path,
        struct_type: type[T],
        consequence: str,
        version: int = 1,
        is_essential: bool = False,
    ) -> None:
        self._path, self._struct_type, self._consequence = path, struct_type, consequence
        self._version, self._is_essential = version, is_essential
        self._saved_content, self._is_failing = b"", False

    def load(self) -> T | None:
        """Return the value, or None if missing or corrupt. A newer format raises InputError."""
        try:
            self._saved_content = self._path.read_bytes()
            if msgspec.json.decode(self._saved_content, type=_Header).format > self._version:
                raise InputError(f"{self._path} was written by a newer Scenewise; upgrade")
            return msgspec.json.decode(self._saved_content, type=self._struct_type)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            if self._is_essential and isinstance(error, OSError):
                raise
            log.warning("%s cannot be read, so %s", self._path, self._consequence)
            return None

    def save(self, value: T) -> None:
        """Write `value`, unless it equals the file's content."""
        content = msgspec.json.encode({"format": self._version, **msgspec.to_builtins(value)})
        if content == self._saved_content:
            return
        try:
            with write_atomically(self._path) as temporary_path:
                temporary_path.touch(0o600)
                temporary_path.write_bytes(content)
        except (OSError, InputError) as error:
            if self._is_essential:
                raise
            if not self._is_failing:
                log.warning("%s cannot be written: %s", self._path, error)
            self._is_failing = True
        else:
            self._saved_content, self._is_failing = content, False
