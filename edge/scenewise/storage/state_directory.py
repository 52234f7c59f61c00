"""The state directory: a camera's learned state, saved safely against power loss."""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from scenewise.core.errors import InputError
from scenewise.core.files import sync_path
from scenewise.core.frame import Array
from scenewise.storage.archive import DamagedFileError, save_archive
from scenewise.storage.state_deltas import list_delta_files, load_with_deltas

log = logging.getLogger(__name__)

# Each pair is the current file and its fallback.
LEARNED_FILES = ("learned.npz", "previous.npz")
LESSON_FILES = ("taught.npz", "taught-previous.npz")
LOCK_NAME = "lock"
PUSHED_STARTER_DIRECTORY = "starter"


class StateSnapshot(NamedTuple):
    metadata: dict[str, Any]
    arrays: dict[str, Array]


@contextmanager
def lock_state_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its exclusive lock, or raise InputError."""
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds crops of people
            # An existing lock file does not prove write access.
            tempfile.TemporaryFile(dir=directory).close()
            descriptor = os.open(
                directory / LOCK_NAME, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644
            )
            stack.callback(os.close, descriptor)
            # Every release takes flock(2) on this file, so different releases exclude each other.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork shares the descriptor
        except BlockingIOError:
            raise InputError(
                f"another Scenewise is using the state directory {directory}"
            ) from None
        except FileExistsError:
            raise InputError(f"the state directory {directory} is a file") from None
        except OSError as error:
            raise InputError(
                f"cannot write to the state directory {directory}: {error.strerror}"
            ) from None
        yield


def read_state(
    directory: Path, is_owner: bool = False, names: tuple[str, str] = LEARNED_FILES
) -> StateSnapshot | None:
    """Return the first valid snapshot among the files `names` in `directory`, or None.

    With `is_owner`, a damaged file is renamed.
    """
    for path in (directory / name for name in names):
        try:
            return StateSnapshot(*load_with_deltas(path))
        except FileNotFoundError:
            continue
        except DamagedFileError as error:
            damaged_path = path.with_suffix(f".damaged-{int(time.time())}")
            rename_note = f" and is now {path.rename(damaged_path).name}" if is_owner else ""
            log.warning("%s%s; continuing from the last valid state", error, rename_note)
    return None


def write_state(
    directory: Path, snapshot: StateSnapshot, names: tuple[str, str] = LEARNED_FILES
) -> None:
    """Write `snapshot` to `names[0]` in `directory`, renaming the last one to `names[1]`.

    Renaming instead of copying halves the SD card writes.
    """
    current, previous = (directory / name for name in names)
    new_path = current.with_name(f".new-{current.name}")
    save_archive(new_path, snapshot.metadata, snapshot.arrays)
    if current.exists():
        current.replace(previous)
    new_path.replace(current)
    for delta_path in list_delta_files(current):
        delta_path.unlink()
    sync_path(directory)
