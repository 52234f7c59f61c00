"""Saves and exports the learned state while the service runs."""

import errno
import logging
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scenewise.analysis.pipeline import Pipeline
from scenewise.config.settings import Settings
from scenewise.core.child_process import ChildProcess
from scenewise.core.errors import InputError
from scenewise.core.files import sync_path
from scenewise.core.threads import SupervisedThread
from scenewise.learning.serialisation import snapshot_learner
from scenewise.service import pipeline_commands
from scenewise.service.cleanup import expire_damaged
from scenewise.service.pipeline_owner import PipelineOwner
from scenewise.storage.model_exports import (
    DETECTOR_EXPORT_NAME,
    delete_detector_export,
    get_detector_export_path,
    get_export_path,
)
from scenewise.storage.state_deltas import list_delta_files, save_delta
from scenewise.storage.state_directory import LEARNED_FILES, StateSnapshot, write_state

log = logging.getLogger(__name__)

# Minimum and maximum save interval. It grows, because the model changes fastest at first.
SAVE_SECONDS = (300.0, 3600.0)
EXPIRY_SECONDS = 60.0
TMPFS_DIRECTORY = "/dev/shm"
EXPORT_MODULE = f"{__package__}.model_export"  # not imported: the service must not load onnx


def rewrite_state(state_directory: Path, state: StateSnapshot, names: tuple[str, str]) -> None:
    """Write `state` to `names[0]` in `state_directory`, even on a full disk. Erase older copies."""
    current, previous = (state_directory / name for name in names)
    try:
        write_state(state_directory, state, names)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # The state has shrunk, so it fits in the blocks of the file that it replaces.
        with (
            tempfile.TemporaryDirectory(dir=TMPFS_DIRECTORY) as temporary_directory,
            current.open("r+b") as file,
        ):
            write_state(Path(temporary_directory), state, names)
            content = Path(temporary_directory, current.name).read_bytes()
            os.posix_fallocate(file.fileno(), 0, len(content))
            file.write(content)
            file.truncate()
        sync_path(current)
    for path in (previous, *list_delta_files(current)):
        path.unlink(missing_ok=True)


def _get_stored_progress(pipeline: Pipeline) -> object:
    learner = pipeline.learner
    return learner.progress if learner.matches_stored_state else None


class StateSaver:
    def __init__(
        self,
        settings: Settings,
        owner: PipelineOwner,
        get_running_time: Callable[[], float],
    ) -> None:
        """`get_running_time` is the clock, in seconds, by which images expire."""
        self._get_running_time, self._expire_at, self._is_erasure_pending = (
            get_running_time,
            -math.inf,
            False,
        )
        self.settings, self._owner = settings, owner
        self.state_directory = Path(settings.state or "").absolute()
        has_file = (self.state_directory / LEARNED_FILES[0]).exists()
        self._saved_progress = owner.execute(_get_stored_progress) if has_file else None
        self._save_interval, self._save_at, self._export_at = (
            SAVE_SECONDS[0] / 4,
            -math.inf,
            -math.inf,
        )
        self._save_lock, self._export_lock = threading.Lock(), threading.Lock()
        self._worker: threading.Thread | None = None
        self._child: ChildProcess | None = None
        self._is_running = self._is_finished = self._is_fast_shutdown = False

    def apply_settings(self, settings: Settings) -> None:
        """Use `settings`, and reschedule the export and the expiry if their settings changed."""
        if settings.export_minutes != self.settings.export_minutes:
            self._export_at = -math.inf
        if settings.media_days != self.settings.media_days:
            self._expire_at = -math.inf
        self.settings = settings

    def update(self, now: float) -> None:
        """Start a thread for the jobs that are due at `now` (monotonic seconds)."""
        self._is_running = True
        due = is_save_due, is_export_due, _ = [
            now >= due_time for due_time in (self._save_at, self._export_at, self._expire_at)
        ]
        if not any(due) or (self._worker and self._worker.is_alive()):
            return
        self._expire_at = now + EXPIRY_SECONDS
        if is_save_due:
            self._save_interval = min(4 * self._save_interval, SAVE_SECONDS[1])
            self._save_at = now + self._save_interval
        if is_export_due:
            self._export_at = now + (60 * self.settings.export_minutes or math.inf)
        self._worker = SupervisedThread(
            partial(self.run_pending, is_save_due, is_export_due), "saver", restart=False
        )
        self._worker.start()

    def run_pending(self, should_save: bool = False, should_export: bool = False) -> None:
        """Erase images older than `media_days`; then save and export as the flags request."""
        days = self.settings.media_days
        if self._owner.execute(
            pipeline_commands.expire_images, self._get_running_time(), days * 86400
        ):
            self._is_erasure_pending = True
        try:
            expire_damaged(self.state_directory, days)
            if self._is_erasure_pending:
                self.save_erasure()
            elif should_save:
                self.save(may_add=not self._is_finished)
            if should_export and self.settings.export_minutes:
                self.export()
                self.export_detector()
            elif should_save and self.settings.export_minutes and self._has_unexported_detector():
                self.export_detector()
        except (OSError, InputError) as error:  # a full disk must not stop the alerts
            log.warning("the learned state could not be saved: %s", error)

    def save_erasure(self) -> None:
        """Rewrite the state and remove earlier copies. After an OSError, `run_pending` retries."""
        try:
            self._is_erasure_pending = False
            self.save(is_erasing=True)
        except OSError:
            self._is_erasure_pending = True
            raise

    def finish(self, is_fast_shutdown: bool) -> None:
        """Save for the last time, and export unless `is_fast_shutdown`."""
        self._is_finished, self._is_fast_shutdown = True, is_fast_shutdown
        if self._child and is_fast_shutdown:
            self._child.stop()
        if self._is_running:
            self.run_pending(should_save=True, should_export=not is_fast_shutdown)

    def save_user_change(self) -> None:
        """Save a user's change immediately, and schedule an export that includes it."""
        self.save()
        self._export_at = -math.inf
        if not self._is_running and self.settings.export_minutes:
            self.export()
            self.export_detector()

    def save(self, is_erasing: bool = False, may_add: bool = False) -> int:
        """Write the state if it has changed, and return the model version.

        With `is_erasing`, always write and erase older copies. `may_add` allows a delta file.
        """
        with self._save_lock:
            version, progress, state = self._owner.execute(self._copy_state, is_erasing)
            if state is None:
                return version
            if is_erasing:
                rewrite_state(self.state_directory, state, LEARNED_FILES)
            elif not (may_add and save_delta(self.state_directory / LEARNED_FILES[0], state)):
                write_state(self.state_directory, state, LEARNED_FILES)
            self._saved_progress = progress
        return version

    def _copy_state(
        self, pipeline: Pipeline, is_forced: bool
    ) -> tuple[int, object, StateSnapshot | None]:
        """Return the version, progress and state. The state is None if it is already saved."""
        pipeline_commands.timestamp_history(pipeline)
        learner = pipeline.learner
        if learner.progress == self._saved_progress and not is_forced:
            return learner.version, learner.progress, None
        learner.timestamp_images(time.time(), self._get_running_time())
        return learner.version, learner.progress, snapshot_learner(self.settings, learner)

    def export(self) -> int:
        """Save the state, export it to ONNX in a child process, and return the model version."""
        with self._export_lock:
            version = self.save()
            self._run_export("classifier", get_export_path(self.state_directory, version))
        return version

    def export_detector(self) -> str | None:
        """Bring `detector.onnx` up to date, and return the detector's digest.

        If no cascade is trusted, delete the file and return None.
        """
        with self._export_lock:
            if digest := self._owner.execute(pipeline_commands.get_detector_digest):
                self.save()
                self._run_export("detector", get_detector_export_path(self.state_directory, digest))
            else:
                delete_detector_export(self.state_directory)
        return digest

    def _has_unexported_detector(self) -> bool:
        """The first detector export does not wait for `export_minutes`."""
        has_file = (self.state_directory / DETECTOR_EXPORT_NAME).exists()
        return not has_file and bool(self._owner.execute(pipeline_commands.get_detector_digest))

    def _run_export(self, kind: str, path: Path) -> None:
        if path.exists() or self._is_fast_shutdown:
            return
        self._child = ChildProcess(EXPORT_MODULE, kind, str(self.state_directory))
        try:
            self._child.read_output(f"the {kind} could not be exported")
        except InputError:
            if not self._is_fast_shutdown:
                raise
