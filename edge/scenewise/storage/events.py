"""The event history, with access to each event's images and clip."""

import json
import logging
import math
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from scenewise.config.areas import normalise_name
from scenewise.core.errors import InputError
from scenewise.storage.clock import Clock
from scenewise.storage.database import Database, Statement
from scenewise.storage.line_counts import LineCounts
from scenewise.storage.media import MediaStore
from scenewise.storage.outbox import Outbox

log = logging.getLogger(__name__)

MAX_EVENTS = 200_000
MAX_SHIFTED_EVENTS = 5000  # the newest, redated after a wall clock step
MAX_CROPS = 6
MAX_KEPT = 1000
MAX_PAGE_SIZE = 1000
INDEXED_AT_START = 20_000  # events; housekeeping or the first filter indexes the rest
CLIP_SHARING_SECONDS = 120.0  # after the start of a clip, during which new events may share it

_NUMBERS_OF_IDS = "(SELECT number FROM events WHERE id IN (SELECT value FROM json_each(?)))"


class StoredEvent(msgspec.Struct, array_like=True):
    """Stored as an array: add fields at the end only, with defaults."""

    id: str
    start: float  # Unix seconds
    label: str  # including the owner's correction
    kind: str = ""
    score: float = 0.0  # the highest
    duration: float | None = None  # seconds; None while the event is open
    box: tuple[int, int, int, int] = (0, 0, 0, 0)  # x, y, width and height within `frame_size`
    frame_size: tuple[int, int] = (0, 0)
    zones: tuple[str, ...] = ()  # entered during the event
    crossed: tuple[tuple[str, str], ...] = ()  # lines, each with its direction
    picture: str | None = None  # media name, like `clip`; the file may have been deleted
    clip: str | None = None
    announced_label: str = ""
    armed: bool = True
    clip_offset: float = 0.0  # seconds from the first event of its clip
    picture_version: int = 0  # incremented when a better view replaces the image
    text: str = ""  # only a scene event has it and the following fields
    picture_before: str | None = None
    visit: str | None = None  # id of the object event that caused it


_decode_event = msgspec.msgpack.Decoder(StoredEvent).decode


class EventStore:
    """The database, media, outbox and line counts of one camera. Thread-safe."""

    def __init__(self, directory: Path, external: Path | None = None) -> None:
        """Open the store in `directory`. Media go to `external`, if it is given."""
        self.database, self.media = Database(directory), MediaStore(directory, external)
        self.outbox = Outbox(self.database)
        min_running_time = max(self.outbox.last_running_time, self.media.get_newest_hour())
        self.clock = Clock(self.database, min_running_time, self._get_last_number() + 1)
        self.line_counts = LineCounts(self.database, self.clock.boot_number)
        self._index_lock = threading.Lock()
        self.index_older_events(INDEXED_AT_START)

    @property
    def error_message(self) -> str:
        """Why events or media cannot be saved; empty if they can."""
        return "; ".join(filter(None, (self.database.error_message, self.media.error_message)))

    def close(self) -> None:
        self.outbox.flush_acknowledgements()
        self.database.close()

    def query_events(
        self,
        label: str | None = None,
        zone: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        limit: int = 50,
        **filters: Any,
    ) -> list[StoredEvent]:
        """Return up to `limit` events with `label` and `zone`, newest first.

        `since` and `until` are Unix seconds. `before` is the id of the previous page's last event.
        `filters` may be `kind`, `line` and `kept`.
        """
        rows, values = self._build_filter(label, zone, since, until, before, **filters)
        order = "ORDER BY start DESC, number DESC"
        page = f"SELECT number FROM {rows} {order} LIMIT ?"
        row_count = min(max(limit, 0), MAX_PAGE_SIZE)
        return self._select_events(f"number IN ({page}) {order}", *values, row_count)

    def count_events(self, **filters: Any) -> list[tuple[int, int]]:
        """Return (Unix start, count) of each 15 minutes with events matching `filters`.

        These intervals align with the hours and days of every time zone.
        """
        rows, values = self._build_filter(**filters)
        query = f"SELECT CAST(start / 900 AS INTEGER) * 900, count(*) FROM {rows} GROUP BY 1"
        return self.database.read(f"{query} ORDER BY 1", *values)

    def get_event(self, event_id: str) -> StoredEvent | None:
        """Return the event with `event_id`, or None."""
        return next(iter(self._select_events("id = ?", event_id)), None)

    def list_labels(self) -> list[str]:
        """Return the distinct labels of the stored events."""
        return self._select_distinct("label", "events")

    def list_object_classes(self) -> list[str]:
        return self._select_distinct("kind", "events")

    def list_zones(self) -> list[str]:
        return self._list_area_names("zone")

    def list_lines(self) -> list[str]:
        return self._list_area_names("line")

    def get_image_path(self, event_id: str) -> Path | None:
        """Return the image file of `event_id`, or None."""
        event = self.get_event(event_id)
        return self.media.find_path(event.picture if event else None)

    def get_clip_path(self, event_id: str) -> Path | None:
        """Return the clip file of `event_id`, or None."""
        event = self.get_event(event_id)
        return self.media.find_path(event.clip if event else None)

    def read_crops(self, event_id: str) -> list[bytes]:
        """Return the JPEG crops of `event_id`."""
        event = self.get_event(event_id)
        if not (event and event.picture):
            return []
        names = (make_crop_name(event.picture, number) for number in range(MAX_CROPS))
        return list(filter(None, map(self.media.read, names)))

    def add(self, events: Iterable[StoredEvent]) -> None:
        """Insert or update `events` in one transaction."""
        self.database.write(
            statement for event in events for statement in build_upsert_statements(event)
        )

    def update(self, event: StoredEvent) -> None:
        """Store `event` only if it still exists."""
        body = msgspec.msgpack.encode(event)
        self.database.write([("UPDATE events SET body = ? WHERE id = ?", (body, event.id))])

    def relabel(self, event_ids: Iterable[str], label: str) -> None:
        """Set the `label` of the events with `event_ids`."""
        statements: list[Statement] = []
        for event in filter(None, map(self.get_event, event_ids)):
            statements.append(("UPDATE events SET label = ? WHERE id = ?", (label, event.id)))
            statements += _build_area_statements(event)
        self.database.write(statements, is_durable=True)

    def set_kept(self, event: StoredEvent, is_kept: bool) -> None:
        """With `is_kept`, exempt `event` and its media from expiry and low-space deletion."""
        if is_kept and len(self.media.list_kept().keys() | {event.id}) > MAX_KEPT:
            raise InputError(f"at most {MAX_KEPT} events can be kept; let an older one go first")
        self.media.set_kept(event.id, event.clip, is_kept)

    def list_events_sharing_clip(self, event: StoredEvent) -> list[StoredEvent]:
        """Return the other events that use the clip of `event`, newest first."""
        window = 2 * CLIP_SHARING_SECONDS  # an event's start precedes the request for its clip
        others = self._select_events(
            "start BETWEEN ? AND ? AND id != ? ORDER BY start DESC, number DESC",
            event.start - window,
            event.start + window,
            event.id,
        )
        return [other for other in others if event.clip and other.clip == event.clip]

    def delete(self, event: StoredEvent) -> int:
        """Delete `event` and its files, except a shared clip. Return the file count."""
        patterns = [f"{event.picture.removesuffix('.jpg')}.*jpg*"] if event.picture else []
        if event.clip:
            patterns.append(make_excerpt_name(event, "*"))
            if not self.list_events_sharing_clip(event):
                patterns += [event.clip, make_fallback_clip_name(event.clip)]
        files = self.media.erase(patterns)
        self.set_kept(event, False)
        condition = "(start, number) = (SELECT start, number FROM events WHERE id = ?)"
        statements: list[Statement] = [
            (f"DELETE FROM places WHERE place = ? AND {condition}", (area_key, event.id))
            for area_key in _get_event_areas(event)
        ]
        statements.append(("DELETE FROM events WHERE id = ?", (event.id,)))
        self.database.write(statements, is_durable=True)
        return files

    def shift_times(self, step: float) -> None:
        """Add `step` seconds to the times of this boot's events, after a wall clock step."""
        first = max(self.clock.first_event, self._get_last_number() - MAX_SHIFTED_EVENTS)
        update_query = "UPDATE {} SET start = start + ? WHERE number >= ?"
        self.database.write((update_query.format(t), (step, first)) for t in ("events", "places"))
        self.line_counts.shift_times(step)

    def trim(self) -> None:
        """Delete the oldest events beyond `MAX_EVENTS`, except kept ones."""
        oldest = self._get_last_number() - MAX_EVENTS
        is_old, kept = f"number <= ? AND number NOT IN {_NUMBERS_OF_IDS}", self._encode_kept_ids()
        if self.database.read(f"SELECT 1 FROM events WHERE {is_old} LIMIT 1", oldest - 100, kept):
            log.info("erasing the oldest events, since only %d are stored", MAX_EVENTS)
            tables = ("places", "events")
            self.database.write((f"DELETE FROM {t} WHERE {is_old}", (oldest, kept)) for t in tables)

    def index_older_events(self, count: int) -> None:
        """Index up to `count` events from an earlier format or a damaged file, newest first.

        It returns at once if another thread is indexing, so that no alert waits for that.
        """
        if self._index_lock.acquire(blocking=False):
            try:
                self._index_events(count)
            finally:
                self._index_lock.release()

    def _index_events(self, count: float) -> None:
        """The caller holds `_index_lock`. Each batch is one transaction, with the progress."""
        while count > 0 and not self.database.error_message:
            if not (
                results := self.database.read("SELECT value FROM facts WHERE name = 'unindexed'")
            ):
                return
            last = results[0][0] if isinstance(results[0][0], int) else 0
            # The highest number that exists, since deleted events leave gaps.
            rows = self.database.read("SELECT max(number) FROM events WHERE number <= ?", last)
            last = (rows[0][0] or 0) if rows else last
            first = max(0, last - int(min(count, MAX_PAGE_SIZE)))
            statements: list[Statement] = []
            for event in self._select_events("number > ? AND number <= ?", first, last):
                statements += self._build_index_statements(event)
            if first:
                statements.append(("UPDATE facts SET value = ? WHERE name = 'unindexed'", (first,)))
            else:
                statements.append(("DELETE FROM facts WHERE name = 'unindexed'", ()))
            if not self.database.write(statements):
                return
            count -= last - first

    def _build_index_statements(self, event: StoredEvent) -> list[Statement]:
        """They only update, so an `event` that is deleted meanwhile stays deleted."""
        statements: list[Statement] = [
            ("UPDATE events SET kind = ? WHERE id = ?", (event.kind, event.id))
        ]
        first_event_id = Path(event.clip).stem if event.clip else event.id
        # Format 1 derived it from the clip name.
        if first_event_id != event.id and not event.clip_offset:
            first_event = self.get_event(first_event_id) or event
            event.clip_offset = max(0.0, round(event.start - first_event.start, 1))
            body = msgspec.msgpack.encode(event)
            statements.append(("UPDATE events SET body = ? WHERE id = ?", (body, event.id)))
        return statements + _build_area_statements(event)

    def _build_filter(
        self,
        label: str | None = None,
        zone: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        *,
        kind: str | None = None,
        line: str | None = None,
        kept: bool | None = None,
    ) -> tuple[str, list[Any]]:
        """Return "TABLE WHERE CONDITIONS" and the values to bind."""
        if (kind, zone, line) != (None, None, None):  # these filters need a complete index
            with self._index_lock:
                self._index_events(math.inf)
        area_names = {"zone": zone, "line": line}
        area_keys = [
            _make_area_key(area_type, name)
            for area_type, name in area_names.items()
            if name is not None
        ]
        conditions = {
            "place = ?": area_keys[0] if area_keys else None,
            "EXISTS (SELECT 1 FROM places WHERE (place, start, number) = (?, t.start, t.number))": (
                area_keys[1] if len(area_keys) > 1 else None
            ),
            "label = ?": label,
            "kind = ?": kind,
            "start >= ?": since,
            "start < ?": until,
            "(start, number) < (SELECT start, number FROM events WHERE id = ?)": before,
            f"number {'IN' if kept else 'NOT IN'} {_NUMBERS_OF_IDS}": (
                None if kept is None else self._encode_kept_ids()
            ),
        }
        active = {clause: value for clause, value in conditions.items() if value is not None}
        table = "places" if area_keys else "events"
        return f"{table} t WHERE {' AND '.join(active) or 1}", list(active.values())

    def _encode_kept_ids(self) -> str:
        return json.dumps(list(self.media.list_kept()))

    def _list_area_names(self, area_type: str) -> list[str]:
        """Return the names of the areas of `area_type`, in their latest spelling."""
        query = "SELECT name FROM places WHERE place = ? ORDER BY start DESC LIMIT 1"
        area_keys = [
            key for key in self._select_distinct("place", "places") if key.startswith(area_type)
        ]
        return [name for area_key in area_keys for (name,) in self.database.read(query, area_key)]

    def _select_events(self, where: str, *values: Any) -> list[StoredEvent]:
        query, events = f"SELECT start, label, body FROM events WHERE {where}", []
        for start, label, body in self.database.read(query, *values):
            try:
                events.append(
                    msgspec.structs.replace(_decode_event(body), start=start, label=label)
                )
            except (ValueError, TypeError):  # corruption that SQLite cannot detect
                continue
        return events

    def _select_distinct(self, column: str, table: str) -> list[str]:
        """Use one index seek per value, because DISTINCT would scan the whole index."""
        results, query = [""], f"SELECT {column} FROM {table} WHERE {column} > ? ORDER BY 1 LIMIT 1"
        while rows := self.database.read(query, results[-1]):
            results.append(rows[0][0])
        return results[1:]

    def _get_last_number(self) -> int:
        rows = self.database.read("SELECT max(number) FROM events")
        return (rows[0][0] or 0) if rows else 0


def build_upsert_statements(event: StoredEvent) -> list[Statement]:
    """Return the statements that store `event`.

    An existing row keeps its start and label, which may have been corrected.
    """
    upsert = (
        "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET body = excluded.body, kind = excluded.kind"
    )
    values = (event.id, event.start, event.label, msgspec.msgpack.encode(event), event.kind)
    return [(upsert, values), *_build_area_statements(event)]


def make_crop_name(image_name: str, number: int) -> str:
    """Return the media name of crop `number` of the image `image_name`."""
    return f"{image_name.removesuffix('.jpg')}.{number}.jpg"


def make_fallback_clip_name(clip: str) -> str:
    """Return the name of the `source` recording that backs up the main-stream `clip`."""
    return f"{clip.removesuffix('.mp4')}.spare.mp4"


def make_excerpt_name(event: StoredEvent, variant: str) -> str:
    """Return the media name of the excerpt of `event` with the suffix `variant`."""
    return str(Path(event.clip or "").with_name(f"{event.id}.part{variant}.mp4"))


def _make_area_key(area_type: str, name: str) -> str:
    return f"{area_type} {normalise_name(name)}"


def _get_event_areas(event: StoredEvent) -> dict[str, str]:
    zones = {_make_area_key("zone", name): name for name in event.zones}
    return zones | {_make_area_key("line", name): name for name, _ in event.crossed}


def _build_area_statements(event: StoredEvent) -> list[Statement]:
    copy = "REPLACE INTO places SELECT ?, start, number, label, kind, ? FROM events WHERE id = ?"
    return [
        (copy, (area_key, name, event.id)) for area_key, name in _get_event_areas(event).items()
    ]
