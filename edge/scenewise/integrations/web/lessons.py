"""Routes for lessons, model status, rollback and export."""

import asyncio
import time

from aiohttp import web
from msgspec import Struct, structs

from scenewise.integrations.web.route_helpers import (
    MAX_LESSON_BYTES,
    get_service,
    make_json_response,
    parse_body,
    run_command,
)
from scenewise.storage.events import EventStore
from scenewise.storage.model_exports import DETECTOR_EXPORT_NAME, LATEST_EXPORT_NAME

routes = web.RouteTableDef()

WEEK_SECONDS = 7 * 86_400


class Lesson(Struct, forbid_unknown_fields=True):
    label: str
    events: list[str] = []
    pictures: list[str] = []


class Rollback(Struct, forbid_unknown_fields=True):
    version: int | None = None


class ObjectName(Struct, forbid_unknown_fields=True):
    label: str
    lighting: str


@routes.get("/api/model")
async def get_model(request: web.Request) -> web.Response:
    """Return the model report, with alert and correction counts for the last 7 days."""
    report = await run_command(request, "model")
    lesson_event_ids = {event for lesson in report["lessons"] for event in lesson["events"]}
    week = await asyncio.to_thread(
        _summarise_last_week, get_service(request).store, lesson_event_ids
    )
    return make_json_response(report | {"last_week": week})


@routes.get("/api/examples")
async def list_examples(request: web.Request) -> web.Response:
    """Return the model's example crops."""
    return make_json_response(await run_command(request, "examples"))


@routes.post("/api/lessons")
async def create_lesson(request: web.Request) -> web.Response:
    """Teach a label from the events and images in the body of `request`."""
    lesson = await parse_body(request.clone(client_max_size=MAX_LESSON_BYTES), Lesson)
    return make_json_response(await run_command(request, "teach", **structs.asdict(lesson)))


@routes.delete(r"/api/lessons/{lesson:\d{1,18}}")
async def delete_lesson(request: web.Request) -> web.Response:
    """Undo the lesson in the path of `request`."""
    return make_json_response(
        await run_command(request, "unteach", lesson=int(request.match_info["lesson"]))
    )


@routes.post("/api/model/rollback")
async def roll_back_model(request: web.Request) -> web.Response:
    """Restore the model `version` in the body of `request`."""
    body = await parse_body(request, Rollback)
    return make_json_response(await run_command(request, "rollback", version=body.version))


@routes.post("/api/model/name")
async def name_objects(request: web.Request) -> web.Response:
    """Give the `label` in the body of `request` to the unnamed objects of its `lighting`."""
    body = await parse_body(request, ObjectName)
    return make_json_response(await run_command(request, "name_objects", **structs.asdict(body)))


@routes.post("/api/model/{name:reset|export}")
async def run_model_command(request: web.Request) -> web.Response:
    """Run `reset` or `export`, as named in the path of `request`."""
    return make_json_response(await run_command(request, request.match_info["name"]))


@routes.get("/api/model.onnx")
async def download_model(request: web.Request) -> web.FileResponse:
    """Export the model and serve the ONNX file."""
    await run_command(request, "export")
    return web.FileResponse(get_service(request).state_directory / LATEST_EXPORT_NAME)


@routes.post("/api/detector/export")
async def export_detector(request: web.Request) -> web.Response:
    """Export the scene detector ahead of a download."""
    return make_json_response(await run_command(request, "export", kind="detector"))


@routes.get("/api/detector.onnx")
async def download_detector(request: web.Request) -> web.FileResponse:
    """Export the scene detector and serve the ONNX file."""
    await run_command(request, "export", kind="detector")
    return web.FileResponse(get_service(request).state_directory / DETECTOR_EXPORT_NAME)


def _count_armed_events(store: EventStore, since: float) -> int:
    """Count the object events from `since` (Unix seconds) that began while the camera was armed."""
    count, before = 0, None
    while events := store.query_events(since=since, before=before, limit=1000):
        count += sum(event.armed and not event.text for event in events)  # a scene event has text
        before = events[-1].id
    return count


def _summarise_last_week(store: EventStore, lesson_event_ids: set[str]) -> dict[str, int]:
    """Count alerts and corrections. Only events in `lesson_event_ids` can have been corrected."""
    since = time.time() - WEEK_SECONDS
    recent = [
        event
        for event in filter(None, map(store.get_event, lesson_event_ids))
        if event.start >= since
    ]
    labels = [e.label for e in recent if e.label != (e.announced_label or e.kind)]
    return {
        "alerts": _count_armed_events(store, since),
        "corrected": len(labels),
        "marked_nothing": labels.count("clutter"),
    }
