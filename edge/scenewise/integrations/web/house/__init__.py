"""The page for all cameras. The camera that serves it is the *hub*, and the others are *members*.

This module holds only the route table. The handlers are imported at their first request, so a
camera that is used alone never loads them.
"""

from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any

from aiohttp import web

from scenewise.integrations.web.route_helpers import Handler

# Objects that the handlers create on demand, and the stack that closes them.
RESOURCES = web.AppKey("house_resources", dict[str, Any])
EXIT_STACK = web.AppKey("house_exit_stack", AsyncExitStack)
MEMBER_PREFIX = "/cameras/{camera}"
ROUTES = (
    ("GET", "/api/house", "membership.list_cameras"),
    ("POST", "/api/house/cameras", "membership.pair_camera"),
    ("POST", "/api/house/instances", "membership.add_local_camera"),
    ("DELETE", "/api/house/cameras/{camera}", "membership.remove_camera"),
    ("GET", "/api/house/live", "streams.stream_live_views"),
    ("GET", "/api/house/events", "streams.stream_event_pages"),
    ("POST", "/api/house/arming", "arming.set_arming"),
    ("*", MEMBER_PREFIX + "/api/{path:.+}", "proxy.forward_request"),
)


def add_routes(app: web.Application) -> None:
    """Add ROUTES to `app`."""
    app[RESOURCES], app[EXIT_STACK] = {}, AsyncExitStack()
    app.on_cleanup.append(lambda _: app[EXIT_STACK].aclose())
    for method, path, handler_name in ROUTES:
        app.router.add_route(method, path, _create_lazy_handler(handler_name))


def _create_lazy_handler(handler_name: str) -> Handler:
    module_name, function_name = handler_name.split(".")

    async def handle_request(request: web.Request) -> web.StreamResponse:
        return await getattr(import_module(f"{__name__}.{module_name}"), function_name)(request)

    return handle_request
