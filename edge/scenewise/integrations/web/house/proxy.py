"""A reverse proxy to a member's API, so that the hub's login opens that member's whole page."""

from urllib.parse import quote

from aiohttp import ClientResponse, web

from scenewise.integrations.web.house.client import CameraError, get_client
from scenewise.integrations.web.middleware import is_signed_in
from scenewise.integrations.web.route_helpers import HttpError

SLOW_READ_TIMEOUT_SECONDS = 300.0  # for exports, lessons and clip conversion
FAST_PATH_SUFFIXES = (".jpg", "state", "live", "settings")  # these use the default timeout
REQUEST_HEADERS = ("Content-Length", "Content-Type", "If-Range", "Range")
RESPONSE_HEADERS = (
    *("Accept-Ranges", "Cache-Control", "Content-Disposition", "Content-Length", "Content-Range"),
    *("ETag", "Last-Modified", "Retry-After", "X-Accel-Buffering"),
)
# Any other type is sent as binary data, so that a member cannot run script in the hub's origin.
CONTENT_TYPES = ("application/json", "image/jpeg", "text/event-stream", "video/mp4")


async def forward_request(request: web.Request) -> web.StreamResponse:
    """Send `request` to the camera in its path, with the hub's token, and stream the response."""
    client, path = get_client(request), request.match_info["path"]
    member = client.get_member(request.match_info["camera"])
    if {".", ".."} & set(path.split("/")):
        raise HttpError(404, "not found")
    response, is_fast = web.StreamResponse(), path.endswith(FAST_PATH_SUFFIXES)
    try:
        async with client.open_response(
            member,
            request.method,
            quote(path),
            params=request.query,
            headers={
                key: request.headers[key] for key in REQUEST_HEADERS if key in request.headers
            },
            data=request.content if request.body_exists else None,
            read_timeout=None if is_fast else SLOW_READ_TIMEOUT_SECONDS,
        ) as upstream:
            _copy_headers(upstream, response)
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                if not is_signed_in(request) or member not in client.list_members():
                    raise CameraError("access to the camera has ended")
                await response.write(chunk)
    except (CameraError, ConnectionError):
        if not response.prepared:
            raise
        if request.transport:  # without the final chunk, the browser reports a failed download
            request.transport.abort()
    return response


def _copy_headers(upstream: ClientResponse, response: web.StreamResponse) -> None:
    response.set_status(upstream.status)
    response.headers.update(
        {key: upstream.headers[key] for key in RESPONSE_HEADERS if key in upstream.headers}
    )
    is_allowed = upstream.content_type in CONTENT_TYPES
    response.content_type = upstream.content_type if is_allowed else "application/octet-stream"
