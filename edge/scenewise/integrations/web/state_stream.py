"""The service's current state, pushed to clients as server-sent events."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from scenewise.integrations.web.configuration import build_settings_view
from scenewise.integrations.web.endpoint import Endpoint
from scenewise.integrations.web.middleware import is_signed_in
from scenewise.integrations.web.route_helpers import get_context

routes = web.RouteTableDef()

HEARTBEAT_SECONDS = 2.0  # clients treat several missed heartbeats as a hung service
MIN_INTERVAL_SECONDS = 0.1  # coalesces a burst of changes into one message
HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


@routes.get("/api/state", allow_head=False)
async def stream_state(request: web.Request) -> web.StreamResponse:
    """Stream the state until the session of `request` ends or the endpoint changes."""
    context, response = get_context(request), web.StreamResponse(headers=HEADERS)
    await response.prepare(request)
    with context.relay.new_state.subscribe() as changed, suppress(ConnectionError):
        while is_signed_in(request) and context.endpoint == Endpoint.from_settings(
            context.service.settings
        ):
            changed.clear()
            message = {
                "event_changes": context.relay.event_changes,
                "health": await asyncio.to_thread(context.service.get_health),
                "is_stalled": context.relay.is_stalled,
                "settings": build_settings_view(context),
            }
            await response.write(b"data: %b\n\n" % msgspec.json.encode(message))
            await asyncio.sleep(MIN_INTERVAL_SECONDS)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(changed.wait(), HEARTBEAT_SECONDS)
    return response
