"""Signing in and out, and changing the password and the token."""

import asyncio
import logging
import math
import time

from aiohttp import web
from msgspec import Struct

from scenewise.config.listener import uses_https
from scenewise.integrations.web import passwords
from scenewise.integrations.web.configuration import prepare_certificate
from scenewise.integrations.web.middleware import (
    SECURE_COOKIE_PREFIX,
    get_session_keys,
    get_session_scope,
    is_signed_in,
)
from scenewise.integrations.web.persistence import SESSION_SECONDS
from scenewise.integrations.web.route_helpers import (
    HttpError,
    allow_anonymous,
    get_client_address,
    get_context,
    get_service,
    make_json_response,
    parse_body,
    run_command,
    run_in_worker,
)

log = logging.getLogger(__name__)
routes = web.RouteTableDef()

MAX_LOGIN_BYTES = 4096


class Login(Struct, forbid_unknown_fields=True):
    password: str


class NewPassword(Login):
    current: str = ""


@routes.get("/api/session")
@allow_anonymous
async def get_session(request: web.Request) -> web.Response:
    """Report whether `request` is authenticated."""
    return make_json_response({"is_signed_in": is_signed_in(request)})


@routes.post("/api/session")
@allow_anonymous
async def sign_in(request: web.Request) -> web.Response:
    """Verify the password in `request` and set a session cookie."""
    return await _create_session_response(request, await authenticate_login(request))


@routes.delete("/api/session")
async def sign_out(request: web.Request) -> web.Response:
    """End the sessions in the cookies of `request`."""
    web_state, password_hash = (
        get_context(request).web_state,
        get_service(request).settings.web_password,
    )
    for key in get_session_keys(request):
        await asyncio.to_thread(
            web_state.end_session, key, get_session_scope(request, password_hash or "")
        )
    return make_json_response({"is_signed_in": False})


@routes.post("/api/password")
async def set_password(request: web.Request) -> web.Response:
    """Replace the password, if `request` includes the current one."""
    body = await parse_body(request, NewPassword)
    await _authenticate(request, body.current, 403)
    password_hash = await run_in_worker(request, passwords.hash_password, body.password)
    service, changes = get_service(request), {"web_password": password_hash}
    await prepare_certificate(service, changes)
    await run_command(request, "configure", changes=changes)
    if uses_https(service.settings) and not request.secure:  # a session is valid for one scheme
        return make_json_response({"is_signed_in": False})
    return await _create_session_response(request, password_hash)


@routes.post("/api/token")
async def create_token(request: web.Request) -> web.Response:
    """Replace the API token, and return it. Only its hash is stored."""
    token, password_hash = passwords.generate_token()
    await run_command(request, "configure", changes={"web_token": password_hash})
    return make_json_response({"token": token})


@routes.delete("/api/token")
async def revoke_token(request: web.Request) -> web.Response:
    """Remove the API token."""
    await run_command(request, "configure", changes={"web_token": None})
    return make_json_response({})


async def authenticate_login(request: web.Request) -> str:
    """Return the stored hash if the password in the body of `request` matches it."""
    if not 0 < (request.content_length or 0) <= MAX_LOGIN_BYTES:
        raise HttpError(400, f"send the password in at most {MAX_LOGIN_BYTES} bytes")
    return await _authenticate(request, (await parse_body(request, Login)).password, 401)


async def _authenticate(request: web.Request, password: str, status: int) -> str:
    """Return the stored hash if `password` matches it, or raise HttpError with `status`."""
    limiter, address = get_context(request).login_limiter, get_client_address(request)
    password_hash = get_service(request).settings.web_password
    if not password_hash:
        return ""
    if retry_seconds := math.ceil(limiter.register_attempt(address, time.monotonic())):
        message = f"too many wrong passwords: try again in {math.ceil(retry_seconds / 60)} min"
        raise HttpError(429, message, {"Retry-After": str(retry_seconds)})
    if not await run_in_worker(request, passwords.verify_password, password, password_hash):
        log.warning("A wrong password from %s", address)
        raise HttpError(status, "that is not the password")
    limiter.clear_attempts(address)
    return password_hash


async def _create_session_response(request: web.Request, password_hash: str) -> web.Response:
    web_state, response = get_context(request).web_state, make_json_response({"is_signed_in": True})
    is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")  # a proxy
    response.set_cookie(
        SECURE_COOKIE_PREFIX + web_state.cookie if is_secure else web_state.cookie,
        await asyncio.to_thread(web_state.begin_session, get_session_scope(request, password_hash)),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="Strict",
        secure=is_secure,
    )
    return response
