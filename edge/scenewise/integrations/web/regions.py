"""Routes that report and teach the states of regions."""

import asyncio

from aiohttp import web
from msgspec import Struct

from scenewise.integrations.web.route_helpers import (
    get_service,
    make_json_response,
    parse_body,
    run_command,
)
from scenewise.service import protocol

routes = web.RouteTableDef()


class StateRequest(Struct, forbid_unknown_fields=True):
    region: str
    state: str


@routes.get("/api/regions")
async def get_regions(request: web.Request) -> web.Response:
    """Return the state of each region, by name."""
    handle_request = get_service(request).handle_request
    return make_json_response(await asyncio.to_thread(handle_request, protocol.GetRegions()))


@routes.post("/api/regions")
async def set_region_state(request: web.Request) -> web.Response:
    """Teach that the `region` in the body of `request` is now in `state`."""
    body = await parse_body(request, StateRequest)
    return make_json_response(
        await run_command(request, "set_region_state", region=body.region, state=body.state)
    )
