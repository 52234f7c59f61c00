"""Routes that test a source or broker connection and discover cameras."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from msgspec import Struct

from scenewise.config.listener import is_loopback
from scenewise.config.paths import list_other_cameras
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.core.memory import release_free_memory
from scenewise.integrations.web.configuration import parse_changes
from scenewise.integrations.web.route_helpers import (
    HttpError,
    get_client_address,
    get_service,
    make_json_response,
    parse_body,
    run_command,
    run_in_thread,
)
from scenewise.service.control import send_command
from scenewise.sources.discovery import find_cameras
from scenewise.sources.onvif_streams import choose_streams, list_streams

routes = web.RouteTableDef()

TEST_LOCK = web.AppKey("testing", asyncio.Lock)


class Device(Struct, forbid_unknown_fields=True):
    address: str
    user: str = ""
    password: str = ""


@routes.post("/api/test/{what:source|broker|notify}")
async def test_connection(request: web.Request) -> web.Response:
    """Test the source, broker or notifications with the unsaved settings changes in `request`."""
    name, changes = f"check_{request.match_info['what']}", await parse_changes(request)
    async with _lock_connection_tests(request):
        return make_json_response(await run_command(request, name, changes=changes))


@routes.post("/api/discovery/cameras")
async def discover_cameras(request: web.Request) -> web.Response:
    """List the ONVIF cameras on the local network."""
    async with _lock_connection_tests(request):
        return make_json_response({"cameras": await run_in_thread(find_cameras)})


@routes.post("/api/discovery/streams")
async def discover_streams(request: web.Request) -> web.Response:
    """List the streams of the ONVIF device in the body of `request`."""
    device = await parse_body(request, Device)
    async with _lock_connection_tests(request):
        streams = await run_in_thread(list_streams, device.address, device.user, device.password)
    return make_json_response({"streams": streams, "channels": choose_streams(streams)})


@routes.get("/api/cameras")
async def list_local_cameras(request: web.Request) -> web.Response:
    """List the other instances on this host whose web UI the client of `request` can reach."""
    is_local = is_loopback(get_client_address(request))
    return make_json_response(
        {
            "cameras": await run_in_thread(
                _list_camera_pages, get_service(request).state_directory, is_local
            )
        }
    )


def _list_camera_pages(state_directory: Path, is_local: bool) -> list[dict[str, Any]]:
    pages = []
    for other_directory in list_other_cameras(state_directory):
        with suppress(InputError, OSError):
            health = send_command(Settings(state=str(other_directory)), "health") or {}
            page = urlsplit(health.get("page") or "")
            if page.hostname and (is_local or not is_loopback(page.hostname)):
                pages.append({"name": health["name"], "scheme": page.scheme, "port": page.port})
    return pages


@asynccontextmanager
async def _lock_connection_tests(request: web.Request) -> AsyncIterator[None]:
    lock = request.app[TEST_LOCK]
    if lock.locked():  # each test allocates a decoder or starts a process
        raise HttpError(409, "another test or search is still running")
    async with lock:
        try:
            yield
        finally:
            release_free_memory()
