"""Deleting an event, with everything that the camera stored of its visit."""

from contextlib import suppress

from scenewise.analysis.parcels.monitor import EVENT_KIND as PARCEL_EVENT_KIND
from scenewise.core.errors import InputError
from scenewise.learning.custom_labels.lessons import read_lessons
from scenewise.learning.model.time_span import TimeSpan
from scenewise.service import CommandResult, pipeline_commands
from scenewise.service.cleanup import expire_damaged
from scenewise.service.lesson_commands import LessonCommands
from scenewise.service.runtime import Service
from scenewise.storage.events import StoredEvent, make_excerpt_name, make_fallback_clip_name

# Before and after an event, its object may have been in view under another track id.
MARGIN_SECONDS = 30.0
CLIP_TIMEOUT_SECONDS = 5.0


def preview_deletion(service: Service, event: StoredEvent) -> CommandResult:
    """Return the lessons and the other events' clip that also show the visit of `event`."""
    kept_ids = service.store.media.list_kept()
    return {
        "lessons": [
            {"lesson": lesson.number, "label": lesson.label}
            for lesson in read_lessons(service.state_directory).lessons
            if event.id in lesson.events
        ],
        "clip_shared_with": [
            {"id": other.id, "label": other.label, "is_kept": other.id in kept_ids}
            for other in _find_events_sharing_clip(service, event)
        ],
    }


def delete_event(
    service: Service, event: StoredEvent, erase_lessons: bool, erase_shared_clip: bool
) -> CommandResult:
    """Delete `event`, its files and its learning examples, and report what remains.

    With `erase_lessons`, also remove it from every lesson. With `erase_shared_clip`, erase its
    clip even if another event has it. The database row goes last, so that the command can be
    repeated after a kill.
    """
    if event.duration is None and service.is_running:
        raise InputError("that event is still going on; delete it once it has ended")
    version = service.snapshot.model_version
    with service.lessons_lock:
        LessonCommands(service).erase_event(event.id, erase_lessons)
        service.owner.execute(pipeline_commands.erase_examples, _get_visit_spans(event))
        if (event.kind, event.label) == (PARCEL_EVENT_KIND, "left"):  # a parcel has no event id
            service.parcels.erase_descriptors(service.owner)
        expire_damaged(service.state_directory, media_days=0)
        is_saved = False
        with suppress(OSError):  # on a full disk, retry once the media files have freed space
            service.saver.save_erasure()
            is_saved = True
        file_count = _delete_files_and_row(service, event, erase_shared_clip)
        service.event_writer.erased_callbacks()
        if not is_saved:
            service.saver.save_erasure()
        remainder = preview_deletion(service, event)
    if service.snapshot.model_version != version:  # the lessons changed, so the export is outdated
        service.saver.save_user_change()
    return {
        "files": file_count,
        "shared_clip": bool(remainder["clip_shared_with"]),
        "lessons": remainder["lessons"],
    }


def _delete_files_and_row(service: Service, event: StoredEvent, erase_shared_clip: bool) -> int:
    store, others, file_count = service.store, _find_events_sharing_clip(service, event), 0
    if erase_shared_clip or not store.list_events_sharing_clip(event):
        service.clips.finish(event.clip).wait(CLIP_TIMEOUT_SECONDS)
    if event.clip and others and erase_shared_clip:
        excerpts = [make_excerpt_name(other, "*") for other in others]
        file_count = store.media.erase([event.clip, make_fallback_clip_name(event.clip), *excerpts])
    return file_count + store.delete(event)


def _find_events_sharing_clip(service: Service, event: StoredEvent) -> list[StoredEvent]:
    """Return the other events that have the clip of `event`; none if its file is gone."""
    store = service.store
    return store.list_events_sharing_clip(event) if store.media.find_path(event.clip) else []


def _get_visit_spans(event: StoredEvent) -> list[TimeSpan]:
    """A clock step changes `event.start`, but the id begins with the start as first recorded."""
    prefix = event.id.partition("-")[0]
    starts = [event.start, *([float(prefix)] if prefix.isdecimal() else [])]
    duration = event.duration or 0.0
    return [TimeSpan(start - MARGIN_SECONDS, start + duration + MARGIN_SECONDS) for start in starts]
