"""Handlers that multiplex all cameras into one response of newline-delimited JSON.

Each camera has its own task, and its lines are sent as they arrive, so a slow camera delays no
other. One response also stays within a browser's limit of six connections.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from aiohttp import web

from scenewise.integrations.web.history import PageQuery
from scenewise.integrations.web.house.client import (
    CameraError,
    HouseClient,
    decode_json,
    get_client,
    read_body,
)
from scenewise.integrations.web.house.registry import Member
from scenewise.integrations.web.middleware import is_signed_in
from scenewise.integrations.web.route_helpers import parse_query

Messages = AsyncGenerator[dict[str, Any], None]

HEADERS = {"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"}
FRAME_INTERVAL_SECONDS = 1.0
RETRY_SECONDS = 2.0
TILE_SIDE = 480  # pixels


class LiveQuery(msgspec.Struct, forbid_unknown_fields=True):
    pictures: bool = False


class EventsQuery(PageQuery):
    camera: str | None = None  # ids, separated by commas


class _State(msgspec.Struct):
    event_changes: int
    health: dict[str, Any]
    is_stalled: bool
    settings: dict[str, Any]


class _EventPage(msgspec.Struct):
    events: list[msgspec.Raw]
    next: str | None
    labels: list[str]


async def stream_live_views(request: web.Request) -> web.StreamResponse:
    """Stream each camera's state, and its frames if the query of `request` sets `pictures`."""
    client, query = get_client(request), parse_query(request, LiveQuery)
    generators = (_watch_state, _poll_frames) if query.pictures else (_watch_state,)
    return await _multiplex_messages(
        request,
        [(m, generate(client, m)) for m in client.list_members() for generate in generators],
    )


async def stream_event_pages(request: web.Request) -> web.StreamResponse:
    """Stream one page of events, or one problem, for each camera in the query of `request`."""
    client, query = get_client(request), parse_query(request, EventsQuery)
    members = client.list_members()
    if query.camera:
        members = [client.get_member(key) for key in dict.fromkeys(query.camera.split(","))]
    filters = {key: value for key, value in request.query.items() if key != "camera"}
    return await _multiplex_messages(
        request, [(member, _fetch_events(client, member, filters)) for member in members]
    )


async def _multiplex_messages(
    request: web.Request, sources: Iterable[tuple[Member, Messages]]
) -> web.StreamResponse:
    """Send the messages of `sources` until they end, the session ends or the members change."""
    client, response = get_client(request), web.StreamResponse(headers=HEADERS)
    members, write_lock = client.registry.members, asyncio.Lock()

    async def send_messages(member: Member, messages: Messages) -> None:
        async with aclosing(messages):
            async for message in messages:
                if not is_signed_in(request) or client.registry.members is not members:
                    raise ConnectionAbortedError
                async with write_lock:
                    await response.write(
                        msgspec.json.encode({"camera": member.id, **message}) + b"\n"
                    )

    await response.prepare(request)
    tasks = [asyncio.create_task(send_messages(*source)) for source in sources]
    try:
        with suppress(ConnectionError):
            await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return response


async def _fetch_events(client: HouseClient, member: Member, filters: dict[str, str]) -> Messages:
    try:
        page = await client.request_json(member, "GET", "events", _EventPage, params=filters)
    except CameraError as error:
        yield {"problem": str(error)}
    else:
        yield msgspec.structs.asdict(page)


async def _watch_state(client: HouseClient, member: Member) -> Messages:
    while True:
        try:
            async with client.open_response(member, "GET", "state") as response:
                if response.status != 200:
                    await read_body(response)
                async for line in response.content:
                    if line.startswith(b"data:"):
                        yield {"state": decode_json(line.removeprefix(b"data:"), _State)}
            raise CameraError("the camera does not answer")
        except (CameraError, ValueError) as error:  # ValueError: a line exceeds MAX_LINE_BYTES
            yield {"problem": str(error)}
        await asyncio.sleep(RETRY_SECONDS)


async def _poll_frames(client: HouseClient, member: Member) -> Messages:
    while True:
        try:
            async with client.open_response(
                member, "GET", "live.jpg", params={"side": TILE_SIDE}
            ) as response:
                jpeg = await read_body(response) if response.status == 200 else None
        except CameraError:  # _watch_state reports the cause
            jpeg = None
        yield {"jpeg": jpeg}
        await asyncio.sleep(FRAME_INTERVAL_SECONDS if jpeg else RETRY_SECONDS)
