"""Kept media whose event is not in the database, after a restore or database damage."""

import logging
from contextlib import suppress
from pathlib import Path

import av

from scenewise.recording.clip_metadata import PREROLL_SECONDS, ClipMetadata
from scenewise.storage.events import EventStore, StoredEvent

log = logging.getLogger(__name__)

UNKNOWN_LABEL = "unknown"


def recreate_orphaned_events(store: EventStore) -> int:
    """Add an event for each keep marker that has files but no event. Return their count.

    Kept files never expire, so without an event the owner could neither see nor delete them.
    """
    events = []
    for event_id, clip_name in store.media.list_kept().items():
        start = event_id.partition("-")[0]
        if not start.isdecimal() or store.get_event(event_id):
            continue
        event = StoredEvent(event_id, float(start), UNKNOWN_LABEL, announced_label=UNKNOWN_LABEL)
        event.picture = store.media.find_name(f"{event_id}.jpg")
        event.clip = store.media.find_name(clip_name) if clip_name else None
        event.duration = _read_duration(store.media.find_path(event.clip))
        if event.picture or event.clip:
            events.append(event)
    if not events or store.database.error_message:  # a failed read looks like a missing event
        return 0
    store.add(events)
    log.warning("recreated %d kept events with the label %r", len(events), UNKNOWN_LABEL)
    return len(events)


def _read_duration(clip: Path | None) -> float:
    """Return the seconds from the first event of `clip` to its end, or 0 if it is unreadable."""
    if clip:
        with suppress(av.error.FFmpegError, ValueError), av.open(f"file:{clip}") as container:
            lead = ClipMetadata.from_container(container).lead or PREROLL_SECONDS
            return max(0.0, round((container.duration or 0) / av.time_base - lead, 1))
    return 0.0
