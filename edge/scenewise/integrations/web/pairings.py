"""Routes with which another camera's page obtains a token for this camera, and its revocation."""

import asyncio

from aiohttp import web

from scenewise.integrations.web.access import authenticate_login
from scenewise.integrations.web.certificate import read_fingerprint
from scenewise.integrations.web.middleware import get_bearer_token
from scenewise.integrations.web.route_helpers import (
    allow_anonymous,
    get_context,
    make_json_response,
)

routes = web.RouteTableDef()


@routes.post("/api/pairings")
@allow_anonymous
async def create_pairing(request: web.Request) -> web.Response:
    """Verify the password in `request`, and return a new pairing token and the camera's name."""
    await authenticate_login(request)
    context = get_context(request)
    token = await asyncio.to_thread(context.web_state.create_pairing)
    return make_json_response({"token": token, "name": context.service.settings.name})


@routes.get("/api/pairings")
async def get_pairings(request: web.Request) -> web.Response:
    """Return the number of pairings, and the fingerprint of the public key that they pin."""
    context = get_context(request)
    fingerprint = await asyncio.to_thread(
        read_fingerprint, context.endpoint, context.service.state_directory
    )
    return make_json_response(
        {"count": context.web_state.pairing_count, "fingerprint": fingerprint}
    )


@routes.delete("/api/pairings")
async def revoke_pairings(request: web.Request) -> web.Response:
    """Revoke the pairing whose token authenticates `request`, or otherwise all pairings."""
    context, token = get_context(request), get_bearer_token(request)
    own_token = token if context.is_pairing_token(token) else None
    await asyncio.to_thread(context.web_state.revoke_pairings, own_token)
    return make_json_response({})
