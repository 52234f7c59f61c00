"""Edits individual keys of the settings file, preserving everything else."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from scenewise.core.errors import InputError
from scenewise.core.files import read_text, write_atomically

MAX_FILE_BYTES = 1_000_000


def edit_config(path: Path, changes: Mapping[str, Any]) -> None:
    """Set each key of `changes` in the file at `path`, or remove it if its value is None.

    Comments, key spelling, layout, encoding, line endings, owner and mode are preserved. A new file
    has mode 0600, because it may contain passwords.
    """
    try:
        with _lock_directory(path.parent):
            _rewrite_file(path, msgspec.json.decode(msgspec.json.encode(changes)))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _rewrite_file(path: Path, changes: dict[str, Any]) -> None:
    import tomlkit  # imported lazily to save memory: most services never edit their settings

    from scenewise.config.toml_document import TomlDocument

    original_stat = path.stat() if path.exists() else None
    text = read_text(path, MAX_FILE_BYTES) if original_stat else ""
    encoding = json.detect_encoding(path.read_bytes()) if original_stat else "utf-8"
    try:
        document = TomlDocument(text.replace("\r\n", "\n"), normalise_key)
        for key, value in changes.items():
            document.set(normalise_key(key), value)
        tomlkit.parse(edited := str(document))
    except (tomlkit.exceptions.TOMLKitError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML, so it was left alone: {error}") from None
    edited = edited.replace("\n", "\r\n" if "\r\n" in text else "\n")
    if edited == text:
        return
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(edited.encode(encoding))
        if original_stat:
            temporary_path.chmod(original_stat.st_mode)
        if os.geteuid() == 0:  # the service must still be able to read what root has edited
            owner = original_stat or path.parent.stat()
            os.chown(temporary_path, owner.st_uid, owner.st_gid)


def normalise_key(key: str) -> str:
    """Return `key` in lower case, with underscores for hyphens."""
    return key.casefold().replace("-", "_")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialise concurrent edits. Locking `directory` itself needs no lock file in it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
