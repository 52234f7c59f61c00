"""The HTTP response that serves an event's excerpt of its clip."""

import asyncio
from urllib.parse import quote

from aiohttp import web

from scenewise.core.errors import InputError
from scenewise.integrations.web.route_helpers import get_service, run_in_thread
from scenewise.recording.excerpts import (
    ExcerptFileError,
    create_excerpt,
    make_download_name,
    stream_excerpt,
)
from scenewise.storage.events import StoredEvent

WRITE_TIMEOUT = 60.0  # seconds for a client to accept one chunk


async def send_excerpt(request: web.Request, event: StoredEvent, h264: bool) -> web.StreamResponse:
    """Serve the excerpt of `event` from a file, or stream it if no file can be written.

    With `h264`, video in any other codec is converted. A streamed excerpt ignores `Range`.
    """
    service, loop = get_service(request), asyncio.get_running_loop()
    name = quote(
        make_download_name(service.settings.name, event, service.settings.time_zone), safe=""
    )
    headers = {"Content-Disposition": f"inline; filename*=UTF-8''{name}"}
    try:
        path = await run_in_thread(create_excerpt, service.store, event, h264)
    except ExcerptFileError:
        response = web.StreamResponse(headers=headers | {"Content-Type": "video/mp4"})
    else:
        return web.FileResponse(path, headers=headers)
    if request.method == "HEAD":
        return response

    async def write_chunk(chunk: bytes) -> None:
        await response.prepare(request)  # not earlier, so that an error still gets its status
        await asyncio.wait_for(response.write(chunk), WRITE_TIMEOUT)

    def write_from_thread(chunk: bytes) -> None:
        asyncio.run_coroutine_threadsafe(write_chunk(chunk), loop).result()

    try:
        await run_in_thread(stream_excerpt, service.store, event, h264, write_from_thread)
    except (InputError, ConnectionError, asyncio.TimeoutError):
        if not response.prepared:
            raise
        if request.transport:  # without the final chunk, the client reports a failed download
            request.transport.abort()
    return response
