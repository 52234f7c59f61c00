"""Images and clips, in one directory per hour of running time."""

import errno
import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.files import remove_path, sync_path
from scenewise.storage.disk import IO_TIMEOUT_SECONDS, Disk
from scenewise.storage.media_roots import FormerDisk, MediaRoots

log = logging.getLogger(__name__)

MEDIA_DIRECTORY = "media"
# Holds an empty marker file, EVENT_ID+CLIP_NAME, for each kept event.
KEPT_DIRECTORY = f"{MEDIA_DIRECTORY}/kept"
SECONDS_PER_HOUR = 3600
MIN_FREE_BYTES = 500_000_000  # or a tenth of a smaller disk
CLIP_RESERVE = 0.1  # of MIN_FREE_BYTES; reserved for the database and images
STAT_TIMEOUT_SECONDS = 0.02  # per file, on a network share
LONG_IO_TIMEOUT_SECONDS = 30.0  # for I/O that delays no alert
BULK_IO_TIMEOUT_SECONDS = 600.0  # to delete or copy many megabytes


def get_external_root(settings: Settings) -> Path | None:
    """Return this camera's subdirectory of `settings.media_dir`, or None if unset."""
    return Path(settings.media_dir, settings.name) if settings.media_dir else None


def list_hour_directories(root: Path) -> list[Path]:
    """Return the hour directories under `root`, oldest first."""
    return sorted(path for path in root.glob(f"{MEDIA_DIRECTORY}/*") if path.name.isdecimal())


def get_free_space_ratio(root: Path, added_bytes: int = 0) -> float:
    """Return the free space of `root` after `added_bytes`, divided by the required minimum."""
    total, _, free = shutil.disk_usage(root)
    return (free - added_bytes) / max(1, min(MIN_FREE_BYTES, total / 10))


def has_clip_space(directory: Path, byte_count: int = 0) -> bool:
    """Whether `byte_count` bytes of video fit in `directory` without using `CLIP_RESERVE`."""
    return get_free_space_ratio(directory, byte_count) >= CLIP_RESERVE


class MediaStore:
    """Thread-safe media files, each named by its path relative to `directory` or `external`.

    New files go to `external` while it is writable.
    """

    def __init__(self, directory: Path, external: Path | None = None) -> None:
        self._state_directory = directory
        self._roots = MediaRoots(directory, external)
        self._writable_disks = [
            *([Disk(external, may_hang=True)] if external else []),
            Disk(directory),
        ]
        self.disks = [*reversed(self._writable_disks), *self._roots.former_disks]
        self._write_errors: dict[Disk, str] = {}
        self._space_errors: dict[Disk, str] = {}

    @property
    def error_message(self) -> str:
        return "; ".join(list((self._space_errors | self._write_errors).values()))

    def make_name(self, running_time: float, file_name: str) -> str:
        """Return the media name of `file_name` in the hour of `running_time` (seconds)."""
        return f"{MEDIA_DIRECTORY}/{int(running_time // SECONDS_PER_HOUR):06}/{file_name}"

    def find_path(self, name: str | None) -> Path | None:
        """Return the path of `name`, or None if it is missing or empty after a power loss."""
        disk = self._find_disk(name) if name else None
        return disk.root / name if disk and name else None

    def find_name(self, file_name: str) -> str | None:
        """Search all hour directories for `file_name`, and return that file's name."""

        def search_root(root: Path) -> str | None:
            paths = (directory / file_name for directory in list_hour_directories(root))
            return next((str(path.relative_to(root)) for path in paths if path.exists()), None)

        for disk in self.disks:
            with suppress(OSError):
                if name := disk.run(search_root, LONG_IO_TIMEOUT_SECONDS):
                    return name
        return None

    def filter_existing(self, names: Collection[str]) -> set[str]:
        """Return the `names` whose files are not empty, with one operation per disk."""

        def has_content(path: Path) -> bool:
            with suppress(OSError):
                return path.stat().st_size > 0
            return False

        existing: set[str] = set()
        for disk in self.disks:
            with suppress(OSError):
                existing |= disk.run(
                    lambda root: {name for name in names if has_content(root / name)},
                    IO_TIMEOUT_SECONDS + len(names) * STAT_TIMEOUT_SECONDS,
                )
        return existing

    def read(self, name: str | None) -> bytes | None:
        """Return the content of `name`, or None if it cannot be read."""
        with suppress(OSError):
            if name and (disk := self._find_disk(name)):
                return disk.run(lambda root: (root / name).read_bytes())
        return None

    def write(self, name: str, content: bytes, is_durable: bool = False) -> bool:
        """Save `content` as `name`, synced if `is_durable`. Return whether it succeeded."""
        return (
            self._write_to_first_disk(partial(_write_file, name, content, is_durable)) is not None
        )

    def replace(self, name: str, content: bytes) -> bool:
        """Overwrite `name` with `content` only if it exists. Return whether it did."""
        with suppress(OSError):
            if disk := self._find_disk(name):
                disk.run(partial(_write_file, name, content, False))
                return True
        return False

    def create(self, name: str) -> "AppendOnlyFile":
        """Create the empty clip file `name`, or raise OSError if no disk has space."""
        for disk in self.find_clip_disks():
            if self._try_operation(disk, partial(_write_file, name, b"", False)):
                return AppendOnlyFile(self, disk, name)
        raise OSError(errno.ENOSPC, self.error_message)

    def probe(self, disk: Disk) -> bool:
        """Check `disk` before an event needs it. Return False if it must not be swept."""
        if isinstance(disk, FormerDisk):
            with suppress(OSError):
                return disk.run(Path.is_dir, LONG_IO_TIMEOUT_SECONDS)
            return False
        if disk in self._write_errors:  # only a successful write clears the error
            self._try_operation(disk, _write_probe)
        elif disk.may_hang:
            self._try_operation(disk, _create_media_directory)
        if disk.may_hang:
            with suppress(OSError):
                self._roots.claim_root(disk)
        return True

    def has_space_for_clips(self) -> bool:
        """Whether any disk has space for a clip. It updates `error_message`."""
        return any(self.find_clip_disks())

    def find_clip_disks(self, byte_count: int = 0) -> Iterator[Disk]:
        """Yield the disks with space for `byte_count` bytes of video, `external` first.

        A disk without space is logged once, and stays in `error_message` until it has space.
        """
        for disk in self._writable_disks:
            try:
                has_space = disk.run(partial(_prepare_and_check_space, byte_count))
            except OSError:
                self._try_operation(disk, _write_probe)  # records the cause
                continue
            if has_space:
                if self._space_errors.pop(disk, None):
                    log.info("%s has space for clips again", _describe_disk(disk))
                for fallback in self._writable_disks[self._writable_disks.index(disk) + 1 :]:
                    self._space_errors.pop(fallback, None)
                yield disk
            elif disk not in self._space_errors:
                message = f"clips cannot be saved in {_describe_disk(disk)}: the disk is full"
                self._space_errors[disk] = message
                log.warning("%s", message)

    def get_newest_hour(self) -> float:
        """Return the running time, in seconds, of the newest hour directory."""
        directories: list[Path] = []
        for disk in self.disks:
            with suppress(OSError):
                directories += disk.run(list_hour_directories)
        return max((int(directory.name) * SECONDS_PER_HOUR for directory in directories), default=0)

    def list_kept(self) -> dict[str, str]:
        """Return each kept event's clip file name by event id, without using the database."""
        try:
            markers = [
                path.name.partition("+")
                for path in (self._state_directory / KEPT_DIRECTORY).iterdir()
            ]
        except FileNotFoundError:
            return {}
        return {event_id: clip for event_id, _, clip in markers}

    def set_kept(self, event_id: str, clip: str | None, is_kept: bool) -> None:
        """Create or, unless `is_kept`, delete the keep marker of `event_id` and its `clip`."""
        name = f"{KEPT_DIRECTORY}/{event_id}+{Path(clip).name if clip else ''}"
        if is_kept:
            _create_media_directory(self._state_directory)
            (self._state_directory / KEPT_DIRECTORY).mkdir(exist_ok=True)
            (self._state_directory / name).touch()
            sync_path(self._state_directory / KEPT_DIRECTORY)
        else:
            (self._state_directory / name).unlink(missing_ok=True)

    def erase(self, patterns: Iterable[str]) -> int:
        """Delete the files that match the glob `patterns` on all disks. Return their count."""

        def erase_matches(root: Path) -> int:
            files = {path for pattern in patterns for path in root.glob(pattern)}
            for path in files:
                remove_path(path)
            return len(files)

        return self._run_on_all_roots(erase_matches)

    def erase_all(self) -> int:
        """Delete all media, including kept media. Return the file count."""

        def erase_root(root: Path) -> int:
            count = 0
            for directory in list_hour_directories(root):
                with suppress(FileNotFoundError):  # it has just expired
                    count += sum(1 for _ in directory.iterdir())
                    remove_path(directory)
            remove_path(root / KEPT_DIRECTORY)
            return count

        return self._run_on_all_roots(erase_root)

    def _run_on_all_roots(self, operation: Callable[[Path], int]) -> int:
        count = operation(self._state_directory)
        for former_disk in self._roots.former_disks:
            with suppress(OSError):  # if it is mounted again, its files expire
                count += former_disk.run(operation, BULK_IO_TIMEOUT_SECONDS)
        for disk in self._writable_disks[:-1]:
            try:
                disk.run(lambda root: root.parent.stat(), LONG_IO_TIMEOUT_SECONDS)
                count += disk.run(operation, BULK_IO_TIMEOUT_SECONDS)
            except OSError as error:
                raise InputError(
                    f"what is in media_dir {disk.root.parent} was not erased: {error.strerror}"
                ) from None
        return count

    def _find_disk(self, name: str) -> Disk | None:
        for disk in self.disks:
            with suppress(OSError):
                if disk.run(lambda root: (root / name).stat().st_size):
                    return disk
        return None

    def _write_to_first_disk(self, write: Callable[[Path], None]) -> Disk | None:
        return next(
            (disk for disk in self._writable_disks if self._try_operation(disk, write)), None
        )

    def _try_operation(self, disk: Disk, operation: Callable[[Path], None]) -> bool:
        location = _describe_disk(disk)
        try:
            disk.run(operation)
        except OSError as error:
            message = f"pictures and clips cannot be saved in {location}: {error.strerror}"
            if self._write_errors.get(disk) != message:
                log.warning("%s", message)
            self._write_errors[disk] = message
            return False
        if self._write_errors.pop(disk, None):
            log.info("pictures and clips are being saved in %s again", location)
        return True


class AppendOnlyFile:
    """A growing clip file. It holds no descriptor, since close() can block on a share."""

    def __init__(self, media: MediaStore, disk: Disk, name: str) -> None:
        self._media, self._disk, self._name, self._size = media, disk, name, 0

    def append(self, content: bytes, is_durable: bool) -> None:
        """Append `content`. If the disk is full, move the file to one with space first."""

        def write(root: Path) -> None:
            with (root / self._name).open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(content)
            if is_durable:
                sync_path(root / self._name)

        if not self._disk.run(
            partial(has_clip_space, byte_count=len(content)), LONG_IO_TIMEOUT_SECONDS
        ):
            self._move_to_free_disk(self._size + len(content))
        self._disk.run(write, LONG_IO_TIMEOUT_SECONDS)
        self._size += len(content)

    def _move_to_free_disk(self, byte_count: int) -> None:
        source, disks = self._disk.root / self._name, self._media.find_clip_disks(byte_count)
        if not (target := next((disk for disk in disks if disk is not self._disk), None)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        external = self._disk if self._disk.may_hang else target
        external.run(
            lambda _: _write_file(self._name, source, True, target.root), BULK_IO_TIMEOUT_SECONDS
        )
        self.erase()
        self._disk = target

    def replace(self, other: "AppendOnlyFile") -> None:
        """Rename this file over `other`."""
        old, new = self._name, other._name
        self._disk.run(lambda root: (root / old).replace(root / new), LONG_IO_TIMEOUT_SECONDS)
        self._name = new
        if other._disk is not self._disk:
            other.erase()

    def erase(self) -> None:
        self._disk.run(lambda root: remove_path(root / self._name), LONG_IO_TIMEOUT_SECONDS)


def _describe_disk(disk: Disk) -> str:
    return f"media_dir {disk.root.parent}" if disk.may_hang else "the state directory"


def _create_media_directory(root: Path) -> None:
    """Never creates `media_dir` itself: if that is missing, its disk is not mounted."""
    for directory in (root, root / MEDIA_DIRECTORY):
        directory.mkdir(mode=0o700, exist_ok=True)


def _prepare_and_check_space(byte_count: int, root: Path) -> bool:
    _create_media_directory(root)
    return has_clip_space(root, byte_count)


def _write_probe(root: Path) -> None:
    _write_file(f"{MEDIA_DIRECTORY}/probe", b"?", False, root)
    remove_path(root / MEDIA_DIRECTORY / "probe")


def _write_file(name: str, content: bytes | Path, is_durable: bool, root: Path) -> None:
    """Write `name` atomically. `content` is bytes, or the path of a file to copy."""
    path, temporary_path = root / name, root / f"{name}.draft"
    _create_media_directory(root)
    path.parent.mkdir(exist_ok=True)
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, temporary_path)
        else:
            temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    for location in (path, path.parent, path.parent.parent) if is_durable else ():
        sync_path(location)
