"""Routes for stored events, their images and clips, and daily line counts."""

import asyncio
from pathlib import Path
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct, structs

from scenewise.config.timestamps import parse_timestamp
from scenewise.core.errors import InputError
from scenewise.integrations.web import images
from scenewise.integrations.web.excerpt_response import send_excerpt
from scenewise.integrations.web.route_helpers import (
    HttpError,
    get_service,
    make_json_response,
    parse_body,
    parse_query,
    run_command,
    run_in_worker,
)
from scenewise.storage.events import MAX_PAGE_SIZE, EventStore, StoredEvent

routes = web.RouteTableDef()


class EventFilter(Struct, forbid_unknown_fields=True):
    label: str | None = None
    kind: str | None = None
    zone: str | None = None
    line: str | None = None
    kept: bool | None = None
    since: str | None = None
    until: str | None = None


class PageQuery(EventFilter):
    before: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = 48


class KeepRequest(Struct, forbid_unknown_fields=True):
    is_kept: bool


class DeletionOptions(Struct, forbid_unknown_fields=True):
    erase_lessons: bool = False
    erase_shared_clip: bool = False


class ClipQuery(Struct):
    part: bool = False
    codec: Literal["h264"] | None = None


class DaysQuery(Struct, forbid_unknown_fields=True):
    days: Annotated[int, Meta(ge=1, le=3660)] = 31


@routes.get("/api/events")
async def list_events(request: web.Request) -> web.Response:
    """Return one page of the events that match the query of `request`, newest first."""
    store, filters = get_service(request).store, _parse_filters(request, PageQuery)

    def query_page() -> dict[str, Any]:
        page_events = store.query_events(**filters)
        after: dict[str, Any] = {"before": page_events and page_events[-1].id, "limit": 1}
        has_more = len(page_events) == filters["limit"] and store.query_events(**filters | after)
        return {
            "events": _serialise_events(store, page_events),
            "next": page_events[-1].id if has_more else None,
            "labels": store.list_labels(),
            "kinds": store.list_object_classes(),
            "zones": store.list_zones(),
            "lines": store.list_lines(),
        }

    return make_json_response(await asyncio.to_thread(query_page))


@routes.get("/api/activity")
async def get_activity(request: web.Request) -> web.Response:
    """Count the events that match the query of `request`, per 15 minutes."""
    store, filters = get_service(request).store, _parse_filters(request, EventFilter)
    return make_json_response({"quarters": await asyncio.to_thread(store.count_events, **filters)})


@routes.get("/api/lines")
async def get_line_counts(request: web.Request) -> web.Response:
    """Return the daily crossing counts for the `days` in the query of `request`."""
    counts, filters = get_service(request).store.line_counts, parse_query(request, DaysQuery)
    return make_json_response(
        {"lines": await asyncio.to_thread(counts.get_daily_counts, filters.days)}
    )


@routes.get("/api/events/{id}")
async def get_event(request: web.Request) -> web.Response:
    """Return the event in the path of `request`."""
    store, event = get_service(request).store, await _load_event(request)
    return make_json_response((await asyncio.to_thread(_serialise_events, store, [event]))[0])


@routes.patch("/api/events/{id}")
async def set_event_kept(request: web.Request) -> web.StreamResponse:
    """Set whether the event in `request` is exempt from retention limits."""
    event, body = await _load_event(request), await parse_body(request, KeepRequest)
    await run_command(request, "keep_event", event=event.id, kept=body.is_kept)
    return await get_event(request)


@routes.get("/api/events/{id}/deletion")
async def preview_deletion(request: web.Request) -> web.Response:
    """List the lessons and events that share media with the event in `request`."""
    return make_json_response(
        await run_command(request, "preview_deletion", event=(await _load_event(request)).id)
    )


@routes.delete("/api/events/{id}")
async def delete_event(request: web.Request) -> web.Response:
    """Delete the event in `request`, with the DeletionOptions in its query."""
    event, options = (
        await _load_event(request),
        structs.asdict(parse_query(request, DeletionOptions)),
    )
    return make_json_response(await run_command(request, "delete_event", event=event.id, **options))


@routes.get("/api/events/{id}/picture.jpg")
async def get_event_image(request: web.Request) -> web.FileResponse:
    """Serve the JPEG of the event in `request`."""
    return web.FileResponse(await _find_media_path(request, (await _load_event(request)).picture))


@routes.get("/api/events/{id}/before.jpg")
async def get_image_before(request: web.Request) -> web.FileResponse:
    """Serve the JPEG from before the scene event in `request`."""
    event = await _load_event(request)
    return web.FileResponse(await _find_media_path(request, event.picture_before))


@routes.get("/api/events/{id}/clip.mp4")
async def get_event_clip(request: web.Request) -> web.StreamResponse:
    """Serve the clip of the event in `request`, or its excerpt if `part` or `codec` is set."""
    event, query = await _load_event(request), parse_query(request, ClipQuery)
    clip_path = await _find_media_path(request, event.clip)
    if not (query.part or query.codec):
        return web.FileResponse(clip_path)
    return await send_excerpt(request, event, h264=bool(query.codec))


@routes.get("/api/events/{id}/thumbnail.jpg")
async def get_event_thumbnail(request: web.Request) -> web.Response:
    """Serve a JPEG crop around the object of the event in `request`."""
    event = await _load_event(request)
    jpeg = await run_in_worker(
        request, images.create_thumbnail, await _find_media_path(request, event.picture), event
    )
    if not jpeg:
        raise HttpError(404, "that picture is damaged")
    # The image can be replaced, so only a versioned URL is cacheable.
    headers = {"Cache-Control": "private, max-age=3600"} if "version" in request.query else {}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=headers)


def _parse_filters(request: web.Request, schema: type[EventFilter]) -> dict[str, Any]:
    filters = structs.asdict(parse_query(request, schema))
    for key in ("since", "until"):
        try:
            filters[key] = filters[key] and parse_timestamp(
                filters[key], get_service(request).settings.time_zone
            )
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    return filters


async def _load_event(request: web.Request) -> StoredEvent:
    event = await asyncio.to_thread(get_service(request).store.get_event, request.match_info["id"])
    if not event:
        raise HttpError(404, "there is no such event")
    return event


async def _find_media_path(request: web.Request, name: str | None) -> Path:
    if not (path := await asyncio.to_thread(get_service(request).store.media.find_path, name)):
        raise HttpError(404, "the event has no such file, or has it no longer")
    return path


def _serialise_events(store: EventStore, events: list[StoredEvent]) -> list[dict[str, Any]]:
    names = {name for e in events for name in (e.picture, e.picture_before, e.clip) if name}
    kept, existing_names = store.media.list_kept(), store.media.filter_existing(names)
    return [
        {
            "id": event.id,
            "label": event.label,
            "kind": event.kind,
            "start": event.start,
            "duration": event.duration,
            "score": event.score,
            "box": event.box,
            "frame_size": event.frame_size,
            "zones": event.zones,
            "armed": event.armed,
            "picture_version": event.picture_version,
            "clip_offset": event.clip_offset,
            "crossed": [
                {"line": line, "direction": direction} for line, direction in event.crossed
            ],
            "is_kept": event.id in kept,
            "has_picture": event.picture in existing_names,
            "has_clip": event.clip in existing_names,
        }
        | (
            {
                "text": event.text,
                "visit": event.visit,
                "has_picture_before": event.picture_before in existing_names,
            }
            if event.text
            else {}
        )
        for event in events
    ]
