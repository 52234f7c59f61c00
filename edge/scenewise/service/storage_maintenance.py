"""Keeps the event store within its age and size limits."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scenewise.core.threads import SupervisedThread
from scenewise.recording.orphans import recreate_orphaned_events
from scenewise.storage.disk import Disk
from scenewise.storage.events import EventStore
from scenewise.storage.media import get_free_space_ratio
from scenewise.storage.retention import expire_media, free_disk_space

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 1.0
EXPIRY_SECONDS = 60.0
CLOCK_SAVE_SECONDS = 1800.0
INDEX_BATCH_SIZE = 200  # events


class StorageMaintenance:
    """Each disk is swept on a separate thread, because it may be large, slow or hung."""

    def __init__(self, store: EventStore, on_erased: Callable[[], object]) -> None:
        self._store, self._on_erased, self._media_days = store, on_erased, math.nan
        self._check_at = self._expire_at = self._clock_at = -math.inf
        self._sweepers: dict[Disk, threading.Thread] = {}
        self._was_low = False
        self._searched_disks: set[Disk] = set()  # for orphans, which arise only at a restart

    def run_due(self, media_days: float) -> None:
        """Run the maintenance jobs that are due. Media expires after `media_days` days."""
        store, now = self._store, self._store.clock.get_running_time()
        if now < self._check_at and media_days == self._media_days:
            return
        self._check_at, state_disk = now + CHECK_INTERVAL_SECONDS, store.media.disks[0]
        is_low = _is_space_low(state_disk.root)
        if now >= self._expire_at or media_days != self._media_days:
            self._expire_at, self._media_days = now + EXPIRY_SECONDS, media_days
            for disk in store.media.disks:
                self._start_sweep(disk)
            store.outbox.flush_acknowledgements(more_than=5)
        elif is_low and not self._was_low:  # later sweeps follow EXPIRY_SECONDS
            self._start_sweep(state_disk)
        self._was_low = is_low
        if now >= self._clock_at:
            self._clock_at = now + CLOCK_SAVE_SECONDS
            store.clock.save()
            store.trim()
        store.index_older_events(INDEX_BATCH_SIZE)
        store.database.write([])  # retries the writes that failed on a full disk

    def wait(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the sweep of the state directory's disk."""
        if sweeper := self._sweepers.get(self._store.media.disks[0]):
            sweeper.join(timeout)

    def _start_sweep(self, disk: Disk) -> None:
        if not (disk in self._sweepers and self._sweepers[disk].is_alive()):
            sweeper = SupervisedThread(lambda: self._sweep_disk(disk), "sweep", restart=False)
            sweeper.start()
            self._sweepers[disk] = sweeper

    def _sweep_disk(self, disk: Disk) -> None:
        root, days, expired_count, evicted_count = disk.root, self._media_days, 0, 0
        if not self._store.media.probe(disk):
            return
        recreated_count = 0
        with suppress(OSError):  # a disk that has turned read-only must not stop the alerts
            kept_names = {name for pair in self._store.media.list_kept().items() for name in pair}
            if expired_count := expire_media(
                root, self._store.clock.get_running_time(), days * 86400, kept_names
            ):
                log.info(
                    "erased %d pictures and clips that were over %g days old", expired_count, days
                )
            if evicted_count := free_disk_space(root, kept_names):
                log.warning(
                    "%s is nearly full: erased %d pictures and clips early", root, evicted_count
                )
            if disk not in self._searched_disks:  # not reached while the disk is missing
                self._searched_disks.add(disk)
                recreated_count = recreate_orphaned_events(self._store)
        self._store.media.has_space_for_clips()  # so that health reports it before an event
        if expired_count or evicted_count or recreated_count:
            self._on_erased()


def _is_space_low(root: Path) -> bool:
    with suppress(OSError):
        return get_free_space_ratio(root) < 1
    return False
