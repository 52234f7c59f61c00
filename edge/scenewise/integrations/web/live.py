"""The live view. Clients poll for each frame, so a slow client only lowers its own frame rate."""

import asyncio
from contextlib import suppress
from operator import itemgetter
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from scenewise.analysis.classification.explanation import Explanation
from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.core.frame import Frame
from scenewise.integrations.web import images
from scenewise.integrations.web.relay import Snapshot
from scenewise.integrations.web.route_helpers import (
    HttpError,
    get_context,
    get_service,
    make_json_response,
    parse_query,
    run_in_worker,
)

routes = web.RouteTableDef()

FRAME_TIMEOUT_SECONDS = 2.0  # after this, the response reports that there is no new frame


class Query(Struct, forbid_unknown_fields=True):
    after: int = 0
    debug: bool = False


class ImageQuery(Struct):
    side: Annotated[int, Meta(ge=32, le=images.MAX_LIVE_SIDE)] | None = None  # maximum, in pixels


@routes.get("/api/live")
async def get_live_view(request: web.Request) -> web.Response:
    """Return the next frame after serial `after` in `request`, with its objects and counts."""
    service, query = get_service(request), parse_query(request, Query)
    view: dict[str, Any] = {"camera": service.camera_state}
    if not (snapshot := await _wait_for_snapshot(request, query)):
        return make_json_response(view | {"problem": _get_camera_error(request)})
    frame = snapshot.result.frame
    view |= {
        "serial": snapshot.serial,
        "frame_size": (frame.width, frame.height),
        "sightings": [
            _serialise_object(observation, frame) | {"zones": observation.zones}
            for observation in snapshot.result.observations
        ],
        "counts": service.get_counts(),
        "event_changes": get_context(request).relay.event_changes,
        "jpeg": await run_in_worker(request, snapshot.get_jpeg),
    }
    if query.debug and (overlay := snapshot.debug_overlay):
        view["explanations"] = [
            _serialise_object(item, frame)
            | {"is_alerting": item.is_alerting, "reason": item.reason}
            for item in overlay.explanations
        ]
        if not service.settings.alerts:
            for entry in filter(itemgetter("is_alerting"), view["explanations"]):
                entry |= {"is_alerting": False, "reason": "it would alert, but alerts are off"}
        view["motion"] = images.encode_motion_overlay(overlay.changed, overlay.moving)
    return make_json_response(view)


@routes.get("/api/live.jpg")
async def get_live_image(request: web.Request) -> web.Response:
    """Serve the latest frame as a JPEG, scaled down to the `side` in the query of `request`."""
    side = parse_query(request, ImageQuery).side
    if not (snapshot := await _wait_for_snapshot(request, Query())):
        raise HttpError(503, _get_camera_error(request))
    if side:
        jpeg = await run_in_worker(request, images.encode_live_image, snapshot.result.frame, side)
    else:
        jpeg = await run_in_worker(request, snapshot.get_jpeg)
    return web.Response(body=jpeg, content_type="image/jpeg")


async def _wait_for_snapshot(request: web.Request, query: Query) -> Snapshot | None:
    relay = get_context(request).relay

    async def wait_for_frame(arrived: asyncio.Event) -> Snapshot:
        while True:
            latest = relay.latest
            if (
                latest
                and latest.serial != query.after
                and (latest.debug_overlay or not query.debug)
            ):
                return latest
            await arrived.wait()
            arrived.clear()

    get_service(request).camera_input.keep_awake()
    if query.debug:
        relay.request_debug_overlay()
    with relay.new_frame.subscribe() as arrived, suppress(asyncio.TimeoutError):
        return await asyncio.wait_for(wait_for_frame(arrived), FRAME_TIMEOUT_SECONDS)
    return None


def _serialise_object(item: ObjectObservation | Explanation, frame: Frame) -> dict[str, Any]:
    box = item.box.clip(frame.bounds).to_xywh()
    return {"label": item.label, "box": box, "score": round(float(item.score), 3)}


def _get_camera_error(request: web.Request) -> str:
    return get_service(request).get_health()["camera_problem"] or "waiting for a picture"
