"""Erases state directory files that may contain images: drafts, damaged files, old states."""

import re
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scenewise.core.errors import InputError
from scenewise.core.files import remove_path, write_atomically
from scenewise.learning.serialisation import strip_images
from scenewise.storage.archive import load_archive, save_archive
from scenewise.storage.database import DATABASE_NAME
from scenewise.storage.state_directory import LEARNED_FILES, LESSON_FILES, StateSnapshot

SCRATCH_PREFIX = ".scratch-"  # of the temporary directories of `restore`
PRE_RESTORE_PREFIX = "before-restore"  # of the archive of the state that `restore` replaced
_WITHOUT_CROPS = b"without crops"


def erase_drafts(state_directory: Path) -> None:
    """Erase temporary files left by a kill. The caller must have locked `state_directory`."""
    patterns = (f"{SCRATCH_PREFIX}*", ".draft-*.npz", ".new-*.npz", f".draft-{PRE_RESTORE_PREFIX}*")
    for path in [
        *_find_paths(state_directory, *patterns),
        *filter(_is_old_scratch, state_directory.glob(".*")),
    ]:
        remove_path(path)


def erase_quarantined_files(state_directory: Path) -> None:
    """Erase the damaged files and pre-restore archives in `state_directory`."""
    for path in _find_paths(state_directory, "*.damaged-*", f"{PRE_RESTORE_PREFIX}*.zip"):
        remove_path(path)


def erase_damaged_lessons(state_directory: Path) -> None:
    """Erase the damaged lesson files that were set aside in `state_directory`."""
    for path in _find_paths(
        state_directory, *(f"{Path(name).stem}.damaged-*" for name in LESSON_FILES)
    ):
        remove_path(path)


def erase_pre_restore_crops(state_directory: Path) -> None:
    """Strip the crops from pre-restore archives in `state_directory`, where they never expire."""
    for path in _find_paths(state_directory, f"{PRE_RESTORE_PREFIX}*.zip"):
        with suppress(zipfile.BadZipFile, KeyError, InputError), zipfile.ZipFile(path) as old:
            if old.getinfo(LEARNED_FILES[0]).comment != _WITHOUT_CROPS:
                with write_atomically(path) as draft:
                    _copy_without_crops(old, draft)


def _copy_without_crops(old: zipfile.ZipFile, target: Path) -> None:
    target.touch(0o600)
    with (
        tempfile.TemporaryDirectory(
            prefix=SCRATCH_PREFIX, dir=target.parent
        ) as temporary_directory,
        zipfile.ZipFile(target, "w") as new,
    ):
        new.comment = old.comment
        for entry in old.infolist():
            path = Path(old.extract(entry, temporary_directory))
            if entry.filename == LEARNED_FILES[0]:
                save_archive(path, *strip_images(StateSnapshot(*load_archive(path))))
            new.write(path, entry.filename, entry.compress_type)
            path.unlink()
        new.getinfo(LEARNED_FILES[0]).comment = _WITHOUT_CROPS


def expire_damaged(state_directory: Path, media_days: float) -> None:
    """Erase damaged state files older than `media_days`, because their crops are recoverable."""
    for path in _find_paths(
        state_directory, *(f"{Path(name).stem}.damaged-*" for name in LEARNED_FILES)
    ):
        with suppress(OSError):
            if abs(time.time() - path.stat().st_ctime) >= media_days * 86400:
                path.unlink()


def _find_paths(state_directory: Path, *patterns: str) -> Iterator[Path]:
    for pattern in patterns:
        yield from list(state_directory.glob(pattern))


def _is_old_scratch(path: Path) -> bool:
    """Release 0.3.0 named temporary directories with a dot and eight random characters."""
    has_matching_name = re.fullmatch(r"\.[a-z0-9_]{8}", path.name) is not None
    return has_matching_name and any(
        (path / name).exists() for name in (LEARNED_FILES[0], DATABASE_NAME)
    )
