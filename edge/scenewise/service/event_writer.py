"""The thread that stores events, so that the frame loop never waits for the disk."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from scenewise.analysis.events.lifecycle import EventUpdate, ObjectObservation
from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.analysis.events.trajectory import Crossing
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.config.settings import Settings
from scenewise.core.callbacks import Callbacks
from scenewise.core.frame import Frame
from scenewise.core.threads import SupervisedThread
from scenewise.mqtt.message import EventMessage, encode_message
from scenewise.mqtt.publisher import Publisher
from scenewise.recording.clips import ClipRecorder
from scenewise.service.event_log import EventLog, LogEntry, UpdateBatch
from scenewise.service.storage_maintenance import StorageMaintenance
from scenewise.storage.events import EventStore

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
MAX_QUEUED_FRAMES = 20  # with more queued tasks, events are stored without images


class EventWriter:
    def __init__(
        self, settings: Settings, store: EventStore, clips: ClipRecorder, publisher: Publisher
    ) -> None:
        self.stored_callbacks = Callbacks[[EventMessage, bytes | None]]()
        self.erased_callbacks, self.count_callbacks = Callbacks[[]](), Callbacks[[]]()
        self.erased_callbacks.add(publisher.wake)
        self._store, self._publisher = store, publisher
        self._event_log = EventLog(settings, store, clips)
        self.image_callbacks = self._event_log.images.image_callbacks
        self.image_callbacks.add(self._publish_final_image)
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._maintenance = StorageMaintenance(store, self.erased_callbacks)
        self._thread = SupervisedThread(self._run_worker, "event writer")

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """End the events that the previous run left open, and start the thread."""
        self._store.line_counts.apply_settings(self._event_log.settings)
        self._event_log.handle_clock_step()
        self._dispatch_entries(self._event_log.recover())
        self._thread.start()

    def close(self, timeout: float) -> None:
        """Stop after the queued tasks, waiting at most `timeout` seconds."""
        self._tasks.put(None)
        if self.is_alive:
            self._thread.join(timeout)

    def submit(
        self,
        updates: list[EventUpdate],
        frame: Frame | None = None,
        high_resolution_frame: Frame | None = None,
        improved_views: Sequence[ObjectObservation] = (),
    ) -> None:
        """Queue `updates` and `improved_views`, with the frames to take their images from."""
        if self._tasks.qsize() >= MAX_QUEUED_FRAMES:
            if not updates:
                return
            frame = high_resolution_frame = None
        batch = UpdateBatch(
            updates,
            self._store.clock.get_running_time(),
            frame,
            high_resolution_frame,
            improved_views,
        )
        self._tasks.put(partial(self._record_batch, batch))

    def submit_scene_event(self, change: SceneEvent) -> None:
        """Queue `change`, to be stored with its images and published."""
        running_time = self._store.clock.get_running_time()
        self._tasks.put(
            lambda: self._dispatch_entries(self._event_log.record_scene_event(change, running_time))
        )

    def count_crossings(self, crossings: Sequence[Crossing]) -> None:
        """Add `crossings` that belong to no event to the line counts."""
        self._tasks.put(
            partial(self._store_crossings, crossings, self._store.clock.get_running_time())
        )

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings` after the queued batches. Their masks apply to those batches too."""
        self._event_log.images.masks = settings.masks
        self._tasks.put(
            partial(self._apply_queued_settings, settings, self._store.clock.get_running_time())
        )

    def flush(self, timeout: float) -> None:
        """Wait for the queued tasks, then for a running sweep, up to `timeout` seconds each."""
        done = threading.Event()
        self._tasks.put(done.set)
        if self.is_alive:
            done.wait(timeout)
            self._maintenance.wait(timeout)

    def _run_worker(self) -> None:
        while True:
            with suppress(queue.Empty):
                if (task := self._tasks.get(timeout=POLL_SECONDS)) is None:
                    return
                self._handle_clock_step()
                task()
                del task  # releases its frame
            self._handle_clock_step()
            self._maintenance.run_due(self._event_log.settings.media_days)

    def _handle_clock_step(self) -> None:
        if self._event_log.handle_clock_step():
            self.count_callbacks()  # the step may have moved crossings into or out of today

    def _record_batch(self, batch: UpdateBatch) -> None:
        if (masks := self._event_log.images.masks) != self._event_log.settings.masks:
            frame, high_resolution_frame = (
                item and apply_masks(item, masks)
                for item in (batch.frame, batch.high_resolution_frame)
            )
            batch = batch._replace(frame=frame, high_resolution_frame=high_resolution_frame)
        if crossed := [item for update in batch.updates for item in update.crossed]:
            self._store_crossings(crossed, batch.running_time)
        self._dispatch_entries(self._event_log.record(batch))
        self._event_log.save_images(batch)

    def _store_crossings(self, crossings: Sequence[Crossing], running_time: float) -> None:
        self._store.line_counts.add(crossings, self._store.clock.to_unix_time(running_time))
        self.count_callbacks()

    def _apply_queued_settings(self, settings: Settings, running_time: float) -> None:
        self._event_log.settings = settings
        self._store.line_counts.apply_settings(settings)
        self.count_callbacks()
        if not settings.alerts:
            self._dispatch_entries(self._event_log.end_all(running_time))
            self._event_log.save_images(UpdateBatch([], running_time))

    def _publish_final_image(self, _event: str, _jpeg: bytes, is_final: bool) -> None:
        if is_final:
            self._publisher.republish_image()
            self._publisher.wake()

    def _dispatch_entries(self, entries: list[LogEntry]) -> None:
        self._publisher.wake()
        for message, image in entries:
            if message.type != "update":
                log.info("%s", encode_message(message).decode())
            self.stored_callbacks(message, image)
