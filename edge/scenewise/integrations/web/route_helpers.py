"""Helpers for routes: JSON parsing and responses, and running service commands."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.integrations.web.context import WebContext
from scenewise.service.runtime import Service

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
T = TypeVar("T")

CONTEXT = web.AppKey("context", WebContext)
MAX_REQUEST_BYTES = 4_000_000
MAX_LESSON_BYTES = 16_000_000
WORKER = web.AppKey("worker", ThreadPoolExecutor)
PUBLIC_HANDLERS: set[Handler] = set()


class HttpError(Exception):
    """An error response with a specific status. InputError produces status 400."""

    code: str | None = None  # identifies the cause for programs

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class EditConflictError(HttpError):
    """Another client has changed what the request was about to replace."""

    code = "edit_conflict"

    def __init__(self, message: str) -> None:
        super().__init__(409, message)


def allow_anonymous(handler: Handler) -> Handler:
    """Exempt `handler` from authentication."""
    PUBLIC_HANDLERS.add(handler)
    return handler


def get_context(request: web.Request) -> WebContext:
    """Return the shared state of the application that received `request`."""
    return request.app[CONTEXT]


def get_service(request: web.Request) -> Service:
    """Return the service of the application that received `request`."""
    return get_context(request).service


def get_client_address(request: web.Request) -> str:
    """Return the peer IP address of `request`, without an IPv4-mapped prefix."""
    return (request.remote or "").removeprefix("::ffff:")


def make_json_response(result: object, status: int = 200) -> web.Response:
    """Return a response with `result` as its JSON body and the HTTP `status`."""
    body = msgspec.json.encode(result)
    return web.Response(body=body, status=status, content_type="application/json")


async def parse_body(request: web.Request, schema: type[T]) -> T:
    """Decode the JSON body of `request` as `schema`, or raise InputError."""
    content = (await request.read()).removeprefix(b"\xef\xbb\xbf")
    try:
        return msgspec.json.decode(content or b"{}", type=schema)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _create_input_error(error) from None


def parse_query(request: web.Request, schema: type[T]) -> T:
    """Convert the non-empty query parameters of `request` to `schema`, or raise InputError."""
    try:
        parameters = {key: value for key, value in request.query.items() if value}
        return msgspec.convert(parameters, schema, strict=False)
    except msgspec.ValidationError as error:
        raise _create_input_error(error) from None


async def run_command(request: web.Request, name: str, /, **arguments: Any) -> dict[str, Any]:
    """Run the service command `name` with `arguments`, logging the client of `request`."""
    origin = f"web {get_client_address(request)}"
    return await run_in_thread(get_service(request).run_command, name, origin, **arguments)


async def run_in_thread(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Call `function` with `arguments` and `keywords` in a daemon thread.

    Use this for slow calls, because a pool thread would block interpreter exit.
    """
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(function(*arguments, **keywords))
        except Exception as error:
            result.set_exception(error)

    SupervisedThread(run, "web-command", restart=False).start()
    return await asyncio.wrap_future(result)


async def run_in_worker(request: web.Request, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` with `arguments` on the single worker thread.

    This limits all clients together to one core and one image's memory.
    """
    return await asyncio.wrap_future(request.app[WORKER].submit(function, *arguments))


def _create_input_error(error: Exception) -> InputError:
    return InputError(str(error).replace("`", "").replace(" - at $.", " for "))
