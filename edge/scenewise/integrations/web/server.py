"""The HTTP server. It runs from the first connection until the endpoint changes or closes."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from scenewise.core.errors import InputError
from scenewise.integrations.web import (
    access,
    configuration,
    connections,
    history,
    house,
    lessons,
    live,
    metrics,
    pairings,
    regions,
    state_stream,
)
from scenewise.integrations.web.certificate import load_tls_context
from scenewise.integrations.web.context import WebContext
from scenewise.integrations.web.middleware import add_headers, check_request
from scenewise.integrations.web.route_helpers import (
    CONTEXT,
    MAX_REQUEST_BYTES,
    WORKER,
    allow_anonymous,
)

log = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
MAX_CONNECTIONS = 48  # reserves file descriptors and memory for alerting
WORKERS = 2
TLS_HANDSHAKE = b"\x16"  # the first byte
ROUTE_MODULES = (
    access,
    configuration,
    connections,
    history,
    lessons,
    live,
    metrics,
    pairings,
    regions,
    state_stream,
)


def serve(
    context: WebContext,
    listener: socket.socket,
    wakeups: socket.socket,
    should_restart: Callable[[], bool],
) -> None:
    """Serve `context` on `listener` until `should_restart` returns True.

    It is called whenever `wakeups` is readable.
    """
    # aiohttp logs malformed requests, whose bytes may contain a password.
    logging.getLogger("aiohttp.server").disabled = True

    async def serve_until_restart() -> None:
        loop, restart_event = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(wakeups, lambda: restart_event.set() if should_restart() else None)
        await _serve(context, listener, restart_event)

    asyncio.run(serve_until_restart())


async def _serve(
    context: WebContext, listener: socket.socket, restart_event: asyncio.Event
) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(WORKERS, "web"))
    app = _create_application(context)
    app[WORKER] = ThreadPoolExecutor(1, "web-worker")
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=75,
        shutdown_timeout=1,
    )
    await runner.setup()
    assert runner.server
    accept_task = loop.create_task(_accept(context, listener, runner.server))
    await restart_event.wait()
    accept_task.cancel()
    await runner.cleanup()
    app[WORKER].shutdown(cancel_futures=True)


def _create_application(context: WebContext) -> web.Application:
    app = web.Application(middlewares=[check_request], client_max_size=MAX_REQUEST_BYTES)
    app[CONTEXT] = context
    app[connections.TEST_LOCK], app[configuration.EDIT_LOCK] = asyncio.Lock(), asyncio.Lock()
    app.on_response_prepare.append(add_headers)
    # A member's page uses the hub's files and session, and proxies only the other API routes.
    for prefix in ("", house.MEMBER_PREFIX):
        app.router.add_get(prefix + "/", _get_static_file)
        app.router.add_get(prefix + r"/static/{name:[a-z-]+\.[a-z]+}", _get_static_file)
    app.router.add_get(house.MEMBER_PREFIX + "/api/session", access.get_session)
    app.router.add_post(house.MEMBER_PREFIX + "/api/session", access.sign_in)
    app.router.add_delete(house.MEMBER_PREFIX + "/api/session", access.sign_out)
    house.add_routes(app)
    for module in ROUTE_MODULES:
        app.add_routes(module.routes)
    return app


@allow_anonymous
async def _get_static_file(request: web.Request) -> web.FileResponse:
    path = STATIC / request.match_info.get("name", "index.html")
    return web.FileResponse(path, headers={"Cache-Control": "no-cache"})


async def _accept(context: WebContext, listener: socket.socket, server: web.Server) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    addresses: dict[socket.socket, str] = {}
    connecting: set[asyncio.Task[None]] = set()
    while True:
        try:
            connection, (address, *_) = await loop.sock_accept(listener)
        except OSError:  # out of file descriptors, or the client has disconnected
            await asyncio.sleep(0.2)
            continue
        addresses = {client: peer for client, peer in addresses.items() if client.fileno() >= 0}
        addresses[connection] = address
        if len(addresses) > MAX_CONNECTIONS:
            _close_oldest_of_busiest(addresses)
        connecting.add(task := loop.create_task(_connect(context, connection, server)))
        task.add_done_callback(connecting.discard)
        await asyncio.sleep(0)


def _close_oldest_of_busiest(addresses: dict[socket.socket, str]) -> None:
    [(busiest, _)] = Counter(addresses.values()).most_common(1)
    oldest = next(client for client, peer in addresses.items() if peer == busiest)
    del addresses[oldest]
    with suppress(OSError):
        oldest.shutdown(socket.SHUT_RDWR)


async def _connect(context: WebContext, connection: socket.socket, server: web.Server) -> None:
    try:
        tls = load_tls_context(context.endpoint, context.service.state_directory)
        if tls and await _peek_first_byte(connection) != TLS_HANDSHAKE:
            tls = None  # the middleware redirects or rejects plain HTTP
        await asyncio.get_running_loop().connect_accepted_socket(server, connection, ssl=tls)
    except InputError as error:
        log.warning("Cannot accept a web connection: %s", error)
        connection.close()
    except OSError:  # browsers abort the handshake on an untrusted certificate
        connection.close()


async def _peek_first_byte(connection: socket.socket) -> bytes:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, arrived.set)
    try:
        await arrived.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)
