"""Text file decoding, and writes that are atomic across a power failure."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scenewise.core.errors import InputError

_INCOMING_DIRECTORY = ".restoring"  # entries that are still to be moved into its parent
_STALE_LIST_FILE = ".stale.json"  # in that directory: the names to delete first


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Return the text of the UTF-8 or UTF-16 file `path`, with or without a byte-order mark.

    Raise InputError if it is larger than `max_bytes`.
    """
    with path.open("rb") as file:
        content = file.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(content) > max_bytes:
        raise InputError(f"{path} is too large: it may have at most {max_bytes:,} bytes")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a directory" if path.is_dir() else f"there is no directory {path.parent}"
        raise InputError(f"cannot write {path}: {cause}")
    if path.exists() and not path.is_file():
        yield path  # a device or pipe, such as /dev/null, must not be replaced
        return
    path = path.resolve()
    temporary_path = path.with_name(f".draft-{path.name}")
    try:
        yield temporary_path
        sync_path(temporary_path)
        temporary_path.replace(path)
        sync_path(path.parent)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def replace_directory_contents(directory: Path, new: Path, stale: Iterable[str]) -> None:
    """Delete the `stale` names in `directory`, and move in the contents of its subdirectory `new`.

    One rename commits the change. After an interruption, `resume_directory_replacement` completes
    it.
    """
    (new / _STALE_LIST_FILE).write_text(json.dumps(list(stale)))
    os.sync()
    new.rename(directory / _INCOMING_DIRECTORY)
    sync_path(directory)
    resume_directory_replacement(directory)


def resume_directory_replacement(directory: Path) -> bool:
    """Complete an interrupted replacement in `directory`, and return whether there was one.

    Call this before reading a state directory.
    """
    incoming = directory / _INCOMING_DIRECTORY
    try:
        descriptor = os.open(incoming, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if (incoming / _STALE_LIST_FILE).exists():
            for name in json.loads((incoming / _STALE_LIST_FILE).read_text()):
                remove_path(directory / name)
            sync_path(directory)
            (incoming / _STALE_LIST_FILE).unlink()
            sync_path(incoming)
        if incoming.exists():
            _merge_directories(incoming, directory)
            os.sync()
    finally:
        os.close(descriptor)
    return True


def _merge_directories(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        if path.is_dir() and (target / path.name).is_dir():
            _merge_directories(path, target / path.name)
        else:
            shutil.move(path, target / path.name)
    source.rmdir()


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync_path(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
