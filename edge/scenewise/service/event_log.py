"""Converts the pipeline's event updates to stored events, images and messages."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from scenewise.analysis.events.lifecycle import EventUpdate, ObjectObservation
from scenewise.analysis.events.scene_event import SceneEvent
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.config.settings import Settings
from scenewise.core.frame import Frame
from scenewise.learning.model.crops import encode_object_crop
from scenewise.mqtt.message import (
    EventMessage,
    LineCrossing,
    SceneMessage,
    pack_message,
    unpack_message,
)
from scenewise.recording.clips import ClipRecorder
from scenewise.recording.event_images import BestView, EventImages, create_best_view
from scenewise.recording.images import encode_event_image
from scenewise.service.arming import get_arming_state
from scenewise.sources.base import can_copy_stream
from scenewise.storage.database import Statement
from scenewise.storage.events import (
    MAX_CROPS,
    EventStore,
    StoredEvent,
    build_upsert_statements,
    make_crop_name,
)
from scenewise.storage.outbox import QueuedMessage

log = logging.getLogger(__name__)

MAX_OUTBOX_BACKLOG = 100  # with more queued messages, non-urgent updates are skipped
MAX_LINKABLE_VISITS = 256  # the newest object events, to which a scene event can refer
LOST_UPDATES = 1000  # added to `seq` after a reboot; exceeds the updates a power cut can lose


class UpdateBatch(NamedTuple):
    updates: list[EventUpdate]
    running_time: float
    frame: Frame | None = None
    high_resolution_frame: Frame | None = None
    improved_views: Sequence[ObjectObservation] = ()  # better than earlier views of their events


class LogEntry(NamedTuple):
    message: EventMessage
    image: bytes | None


@dataclass
class _OpenEvent:
    event: StoredEvent
    start_time: float  # running time
    last_message: EventMessage | None = None
    crop_count: int = 0
    view: BestView | None = None
    clip: str | None = None  # set once the file exists


class EventLog:
    """Not thread-safe. Times count from an event's start, so clock steps keep its duration."""

    def __init__(self, settings: Settings, store: EventStore, clips: ClipRecorder) -> None:
        self.settings, self._store, self._clips = settings, store, clips
        self.images = EventImages(store)
        self._ended: list[_OpenEvent] = []  # their images are not yet final
        self._open: dict[int, _OpenEvent] = {}
        self._visit_ids: dict[int, str] = {}  # stored id by the pipeline's id
        self._clip: tuple[str | None, float] = None, 0.0  # the latest clip's name and start time

    def recover(self) -> list[LogEntry]:
        """End the events that a kill or power cut left open, and return their messages."""
        statements: list[Statement] = []
        entries, sequence_gap = [], LOST_UPDATES if self._store.clock.has_rebooted else 0
        for event_id, body in dict(self._store.database.read("SELECT * FROM open")).items():
            if last_message := unpack_message(body):
                end = replace(
                    last_message,
                    type="end",
                    seq=last_message.seq + 1 + sequence_gap,
                    entered=(),
                    crossed=(),
                )
                entries.append(LogEntry(replace(end, late=True), None))
                if event := self._store.get_event(event_id):
                    statements += build_upsert_statements(replace(event, duration=end.duration))
        self._commit(
            entries, [*statements, ("DELETE FROM open", ())], self._store.clock.get_running_time()
        )
        return entries

    def record(self, batch: UpdateBatch) -> list[LogEntry]:
        """Store the updates of `batch`, and return their messages."""
        entries: list[LogEntry] = []
        statements: list[Statement] = []
        for update in batch.updates:
            pipeline_id = update.observation.event_id
            if pipeline_id not in self._open:
                if update.type != "new" or not self.settings.alerts:
                    continue
                self._open[pipeline_id] = self._begin_event(update, batch.running_time)
                self._visit_ids[pipeline_id] = self._open[pipeline_id].event.id
                if len(self._visit_ids) > MAX_LINKABLE_VISITS:
                    del self._visit_ids[next(iter(self._visit_ids))]
            elif not update.is_urgent and len(self._store.outbox) > MAX_OUTBOX_BACKLOG:
                continue
            opened = (
                self._open.pop(pipeline_id) if update.type == "end" else self._open[pipeline_id]
            )
            image = self._create_image(opened, update, batch)
            self._resolve_clip(opened)
            entries.append(LogEntry(self._build_message(opened, update, batch.running_time), image))
            statements += self._apply_message(opened, entries[-1].message)
        self._commit(entries, statements, batch.running_time)
        return entries

    def record_scene_event(self, change: SceneEvent, running_time: float) -> list[LogEntry]:
        """Store `change`, which occurred at `running_time` (seconds), and return its message."""
        if not self.settings.alerts:
            return []
        start = round(self._store.clock.to_unix_time(running_time), 3)
        event = StoredEvent(
            _make_event_id(start), start, change.label, change.kind, score=1.0, duration=0.0,
            box=change.box.to_xywh(), frame_size=(change.frame.width, change.frame.height),
            zones=(change.area,), announced_label=change.label, armed=self._is_armed(start),
            text=change.text,
        )  # fmt: skip
        event.visit = None if change.visit is None else self._visit_ids.get(change.visit)

        def encode_image(frame: Frame) -> bytes:
            return encode_event_image(apply_masks(frame, self.images.masks), change.box, frame)

        image = encode_image(change.frame)
        event.picture = self._write_image(f"{event.id}.jpg", image, running_time)
        if event.picture and change.frame_before:
            event.picture_before = self._write_image(
                f"{event.id}.before.jpg", encode_image(change.frame_before), running_time
            )
        message = SceneMessage(
            "change", event.id, 0, self.settings.name, event.label, event.score, event.box,
            event.frame_size, change.frame.number, start, event.kind, zones=event.zones,
            entered_zones=event.zones, picture=event.picture, armed=event.armed, text=event.text,
            notify=change.notify, picture_before=event.picture_before, visit=event.visit,
        )  # fmt: skip
        entries = [LogEntry(message, image)]
        self._commit(entries, build_upsert_statements(event), running_time)
        return entries

    def save_images(self, batch: UpdateBatch) -> None:
        """Write the crops and improved images of `batch`, which must not delay its alerts."""
        if frame := batch.frame:
            self._save_crops(batch.updates, frame)
            for observation in batch.improved_views:
                if opened := self._open.get(observation.event_id):
                    opened.view = create_best_view(
                        opened.event, batch.running_time - opened.start_time, frame, observation.box
                    )
                    jpeg = encode_event_image(
                        batch.high_resolution_frame or frame, observation.box, frame
                    )
                    self.images.replace(opened.event, opened.view, jpeg)
        has_main_stream = bool(self.settings.record_source) and can_copy_stream(self.settings)
        while self._ended:
            if (ended := self._ended.pop(0)).view:
                self.images.finish(ended.event, ended.view, has_main_stream)

    def end_all(self, running_time: float) -> list[LogEntry]:
        """End all open events at `running_time` (seconds), and return their messages."""
        entries: list[LogEntry] = []
        statements: list[Statement] = []
        for opened in self._open.values():
            if last_message := opened.last_message:
                duration = round(running_time - opened.start_time, 3)
                end = replace(
                    last_message, type="end", seq=last_message.seq + 1, entered=(), crossed=()
                )
                end = replace(end, duration=duration, time=round(opened.event.start + duration, 3))
                entries.append(LogEntry(end, None))
                statements += self._apply_message(opened, end)
        self._open.clear()
        self._commit(entries, statements, running_time)
        return entries

    def handle_clock_step(self) -> bool:
        """Shift this boot's event times after a clock step, except for alerts already sent.

        Return whether the clock has stepped.
        """
        store = self._store
        if not (step := store.clock.detect_step()):
            return False
        log.info("the clock has stepped by %+.0f s", step)
        unsent: set[str] = set()

        def shift_message_time(queued: QueuedMessage) -> bytes:
            message = unpack_message(queued.body)
            if message and message.is_first and store.clock.is_this_boot(queued.running_time):
                unsent.add(message.id)
            if not message or message.id not in unsent:
                return queued.body
            return pack_message(replace(message, time=round(message.time + step, 3)))

        store.shift_times(step)
        store.outbox.rewrite(shift_message_time)
        for opened in self._open.values():
            if opened.event.id in unsent and opened.last_message:
                opened.event.start += step
                opened.last_message = replace(
                    opened.last_message, time=round(opened.last_message.time + step, 3)
                )
                store.database.write([_build_open_statement(opened.last_message, is_first=False)])
        store.clock.save()
        return True

    def _begin_event(self, update: EventUpdate, running_time: float) -> _OpenEvent:
        observation, start = (
            update.observation,
            round(self._store.clock.to_unix_time(running_time), 3),
        )
        event_id = _make_event_id(start)
        event = StoredEvent(
            event_id,
            start,
            observation.label,
            observation.object_class,
            announced_label=observation.label,
        )
        event.box, event.frame_size = observation.box.to_xywh(), update.frame_size
        event.armed = self._is_armed(start)
        if self.settings.media_days and self.settings.clips:
            event.clip = self._clips.begin(event_id)
            if event.clip != self._clip[0]:
                self._clip = event.clip, running_time
            event.clip_offset = round(running_time - self._clip[1], 1)
        return _OpenEvent(event, running_time)

    def _is_armed(self, unix_time: float) -> bool:
        return get_arming_state(self.settings, unix_time) == "armed"

    def _create_image(
        self, opened: _OpenEvent, update: EventUpdate, batch: UpdateBatch
    ) -> bytes | None:
        if not (batch.frame and (update.type == "new" or update.entered or update.crossed)):
            return None
        image = encode_event_image(
            batch.high_resolution_frame or batch.frame, update.observation.box, batch.frame
        )
        if update.type == "new":
            opened.view = create_best_view(opened.event, 0.0, batch.frame, update.observation.box)
            opened.event.picture = self._write_image(
                f"{opened.event.id}.jpg", image, batch.running_time
            )
        return image

    def _write_image(self, file_name: str, jpeg: bytes, running_time: float) -> str | None:
        """Return the media name of the saved `jpeg`, or None if it is not saved."""
        if not self.settings.media_days:
            return None
        name = self._store.media.make_name(running_time, file_name)
        return name if self._store.media.write(name, jpeg, is_durable=True) else None

    def _resolve_clip(self, opened: _OpenEvent) -> None:
        """Set `opened.clip` once its file exists, so that no message names a missing file."""
        if opened.event.clip and not opened.clip:
            if not opened.last_message:
                self._clips.wait_for_start()
            opened.clip = (
                opened.event.clip if self._store.media.find_path(opened.event.clip) else None
            )

    def _save_crops(self, updates: list[EventUpdate], frame: Frame) -> None:
        for update in updates:
            opened = self._open.get(update.observation.event_id)
            if opened and opened.event.picture and opened.crop_count < MAX_CROPS:
                name = make_crop_name(opened.event.picture, opened.crop_count)
                self._store.media.write(name, encode_object_crop(frame, update.observation.box))
                opened.crop_count += 1

    def _build_message(
        self, opened: _OpenEvent, update: EventUpdate, running_time: float
    ) -> EventMessage:
        observation, event, duration = (
            update.observation,
            opened.event,
            round(running_time - opened.start_time, 3),
        )
        return EventMessage(
            update.type,
            event.id,
            opened.last_message.seq + 1 if opened.last_message else 0,
            self.settings.name,
            observation.label,
            round(observation.score, 3),
            observation.box.to_xywh(),
            update.frame_size,
            update.frame_number,
            round(event.start + duration, 3),
            observation.object_class,
            duration,
            False,
            observation.zones,
            observation.entered_zones,
            update.entered,
            tuple(LineCrossing(*crossing) for crossing in update.crossed),
            event.picture,
            opened.clip,
            self._is_armed(event.start + duration),
        )

    def _apply_message(self, opened: _OpenEvent, message: EventMessage) -> list[Statement]:
        opened.last_message, event = message, opened.event
        event.score, event.zones = max(event.score, message.score), message.entered_zones
        crossed = [(crossing.line, crossing.direction) for crossing in message.crossed]
        event.crossed = tuple(dict.fromkeys([*event.crossed, *crossed]))
        if message.type == "end":
            event.duration = message.duration
            self._clips.end(event.id)
            self._ended.append(opened)
            return [*build_upsert_statements(event), ("DELETE FROM open WHERE id = ?", (event.id,))]
        return [
            *(build_upsert_statements(event) if message.is_urgent else []),
            _build_open_statement(message, not message.seq),
        ]

    def _commit(
        self, entries: list[LogEntry], statements: list[Statement], running_time: float
    ) -> None:
        if not entries:
            return
        bodies = [pack_message(entry.message) for entry in entries]
        is_durable = any(entry.message.is_urgent for entry in entries)
        self._store.outbox.add(
            bodies if self.settings.broker else [], running_time, statements, is_durable
        )


def _make_event_id(unix_time: float) -> str:
    return f"{max(unix_time, 0):.0f}-{secrets.token_hex(4)}"


def _build_open_statement(message: EventMessage, is_first: bool) -> Statement:
    if is_first:
        return "INSERT INTO open VALUES (?, ?)", (message.id, pack_message(message))
    return "UPDATE open SET body = ? WHERE id = ?", (pack_message(message), message.id)
