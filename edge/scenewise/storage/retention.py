"""Deletion of images and clips: by age, and oldest first when the disk is full."""

import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from scenewise.storage.media import SECONDS_PER_HOUR, get_free_space_ratio, list_hour_directories

MIN_RETAINED_DISK_FRACTION = 0.1  # the newest media, retained even on a full disk


def expire_media(
    root: Path, running_time: float, max_age: float, kept_names: Collection[str]
) -> int:
    """Delete files in `root` older than `max_age` seconds, except `kept_names`.

    Return their count. Either clock may be wrong: the wall clock can step, and `running_time` can
    be lost or restored from a backup. So a file stays if either clock says that it is recent, or if
    both date it in the future.
    """
    erased_count = 0
    for directory in list_hour_directories(root):
        running_age = running_time - int(directory.name) * SECONDS_PER_HOUR
        if max_age and 0 <= running_age <= max_age + SECONDS_PER_HOUR:
            continue
        with suppress(OSError):  # `forget` may be deleting concurrently
            for file in _list_erasable_files(directory, kept_names):
                wall_clock_age = time.time() - file.stat().st_mtime
                is_recent = abs(wall_clock_age) <= max_age
                if not max_age or not (is_recent or max(running_age, wall_clock_age) < 0):
                    file.unlink()
                    erased_count += 1
            directory.rmdir()
    return erased_count


def free_disk_space(root: Path, kept_names: Collection[str]) -> int:
    """Delete the oldest files in `root`, except `kept_names`, while free space is low.

    Return their count.
    """
    if get_free_space_ratio(root) >= 1:
        return 0
    retained_bytes, candidates = MIN_RETAINED_DISK_FRACTION * shutil.disk_usage(root).total, []
    for directory in reversed(list_hour_directories(root)):
        with suppress(OSError):
            stats = {file: file.stat() for file in _list_erasable_files(directory, kept_names)}
            for file in sorted(stats, key=lambda path: (stats[path].st_mtime, path), reverse=True):
                if retained_bytes <= 0:
                    candidates.append(str(file))  # strings use less memory than Paths
                retained_bytes -= stats[file].st_size
    erased_count = 0
    while candidates and get_free_space_ratio(root) < 1:
        Path(candidates.pop()).unlink(missing_ok=True)
        erased_count += 1
    return erased_count


def _list_erasable_files(directory: Path, kept_names: Collection[str]) -> list[Path]:
    """`kept_names` holds event ids and the file names of their clips."""
    files = directory.iterdir()
    return [
        f for f in files if f.name not in kept_names and f.name.partition(".")[0] not in kept_names
    ]
