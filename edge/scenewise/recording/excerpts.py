"""Excerpts: one event's part of a clip, as a standard MP4 file."""

import errno
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scenewise.config.schedule import to_local_time
from scenewise.core.child_process import ChildProcess
from scenewise.core.errors import InputError
from scenewise.recording import clip_cutter
from scenewise.storage.events import EventStore, StoredEvent, make_excerpt_name
from scenewise.storage.media import has_clip_space

REUSE_SECONDS = 15.0  # for a growing clip, since players send several range requests
LOCK_TIMEOUT_SECONDS = 600.0
FAILURE_MESSAGE = "the clip could not be cut"

_cutter_lock = threading.Lock()  # one child process at a time limits memory use


class ExcerptFileError(InputError):
    """The excerpt's file was not created. `stream_excerpt` may still succeed."""


def create_excerpt(store: EventStore, event: StoredEvent, h264: bool = False) -> Path:
    """Create the excerpt of `event` in `store`, blocking, and return its path.

    With `h264`, other codecs are transcoded.
    """
    clip = _find_clip(store, event)
    variant = "-h264" * h264 + "-open" * (event.duration is None)
    target = clip.with_name(Path(make_excerpt_name(event, variant)).name)
    if _is_current(target, clip):
        return target
    with _lock_cutting():
        try:
            if not _is_current(target, clip):
                _write_excerpt(clip, target, event, h264)
        except OSError as error:
            raise ExcerptFileError(f"{FAILURE_MESSAGE}: {error.strerror}") from None
        except InputError as error:
            raise ExcerptFileError(str(error)) from None
    return target


def stream_excerpt(
    store: EventStore, event: StoredEvent, h264: bool, write: Callable[[bytes], object]
) -> None:
    """As `create_excerpt`, but pass chunks of a fragmented MP4 to `write`, and create no file."""
    clip = _find_clip(store, event)
    with _lock_cutting():
        _start_cutting(clip, clip_cutter.STDOUT, event, h264).stream_output(FAILURE_MESSAGE, write)


def make_download_name(camera: str, event: StoredEvent, time_zone: str | None = None) -> str:
    """Return a file name from `camera` and the start of `event` in `time_zone`."""
    slug = re.sub(r"\W+", "-", camera).strip("-") or "camera"
    return f"{slug}-{to_local_time(event.start, time_zone):%Y-%m-%d-%H%M%S}.mp4"


def _find_clip(store: EventStore, event: StoredEvent) -> Path:
    if not (clip := store.media.find_path(event.clip)):
        raise InputError("the event has no clip, or has it no longer")
    return clip


@contextmanager
def _lock_cutting() -> Iterator[None]:
    if not _cutter_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
        raise InputError("another clip is still being converted; try again later")
    try:
        yield
    finally:
        _cutter_lock.release()


def _start_cutting(clip: Path, target: str, event: StoredEvent, h264: bool) -> ChildProcess:
    seconds = "inf" if event.duration is None else event.duration
    arguments = (clip.absolute(), target, event.clip_offset, seconds, int(h264))
    return ChildProcess(clip_cutter.__name__, *map(str, arguments))


def _is_current(target: Path, clip: Path) -> bool:
    with suppress(OSError):
        target_stat = target.stat()
        is_recent = 0 <= time.time() - target_stat.st_ctime < REUSE_SECONDS
        return is_recent or target_stat.st_mtime_ns == clip.stat().st_mtime_ns
    return False


def _write_excerpt(clip: Path, target: Path, event: StoredEvent, h264: bool) -> None:
    temporary_path, clip_mtime_ns = target.with_suffix(".draft.mp4"), clip.stat().st_mtime_ns
    if not has_clip_space(clip.parent, clip.stat().st_size):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    temporary_path.touch()  # fails at once on a read-only disk
    try:
        _start_cutting(clip, str(temporary_path.absolute()), event, h264).read_output(
            FAILURE_MESSAGE
        )
        # So that it expires with its clip.
        os.utime(temporary_path, ns=(clip_mtime_ns, clip_mtime_ns))
        temporary_path.replace(target)  # fails if the event was deleted meanwhile
    finally:
        temporary_path.unlink(missing_ok=True)
