"""The record of external media roots, so that files in a former `media_dir` still expire.

A camera writes a new random token to its state directory and to its current root at each start.
It uses a former root only while the tokens match: another camera may have taken that root over.
"""

import errno
import secrets
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from scenewise.core.files import remove_path
from scenewise.storage.disk import Disk
from scenewise.storage.json_file import JsonFile

T = TypeVar("T")

FILE_NAME = ".media-roots.json"  # backups omit hidden files, and the paths are host-specific
MARKER_PREFIX = ".owner-"  # of an empty directory, which can be created on a full disk
MAX_ROOT_COUNT = 8


class _Record(msgspec.Struct):
    tokens: dict[str, str] = {}  # by absolute path, oldest first


class FormerDisk(Disk):
    """A former root. No new media are written to it."""

    def __init__(self, root: Path, token: str) -> None:
        super().__init__(root, may_hang=True)
        self._marker = root / f"{MARKER_PREFIX}{token}"

    def run(self, operation: Callable[[Path], T], timeout: float | None = None) -> T:
        """As `Disk.run`, but raise OSError if the root is missing or has another owner."""

        def run_if_owned(root: Path) -> T:
            if not self._marker.exists():
                raise OSError(errno.ENOENT, "it is not mounted, or another camera uses it")
            return operation(root)

        return super().run(run_if_owned, timeout)


class MediaRoots:
    """Thread-safe."""

    def __init__(self, state_directory: Path, current: Path | None) -> None:
        """`current` is the root in the present `media_dir`, if that is set."""
        consequence = "pictures and clips in a former media_dir will not expire"
        self._file = JsonFile(state_directory / FILE_NAME, _Record, consequence)
        self._record, self._lock = self._file.load() or _Record(), threading.Lock()
        self._token = secrets.token_hex(8)
        self.former_disks = [
            FormerDisk(Path(root), token)
            for root, token in self._record.tokens.items()
            if not current or Path(root) != current.absolute()
        ]

    def claim_root(self, disk: Disk) -> None:
        """Record this camera as the owner of `disk.root`, which must exist. Idempotent."""
        disk.run(partial(_write_marker, self._token))
        with self._lock:
            root, tokens = str(disk.root.absolute()), self._record.tokens
            others = [item for item in tokens.items() if item[0] != root]
            self._record.tokens = dict([*others, (root, self._token)][-MAX_ROOT_COUNT:])
            self._file.save(self._record)


def _write_marker(token: str, root: Path) -> None:
    marker = root / f"{MARKER_PREFIX}{token}"
    if not marker.exists():
        stale_markers = list(root.glob(f"{MARKER_PREFIX}*"))
        marker.mkdir()
        for stale_marker in stale_markers:
            remove_path(stale_marker)
