"""Polling of a URL that returns one JPEG image for each request."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import av
from av.container import InputContainer

from scenewise.sources.base import FRAME_TIMEOUT_SECONDS
from scenewise.sources.packet_copier import copy_packet

MAX_POLL_RATE = 5  # requests per second; analysis would skip more frames
_IMAGE_FORMATS = ("image2", "jpeg_pipe")
_LOGIN_ERRORS = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)


def is_snapshot(container: InputContainer) -> bool:
    """Return whether FFmpeg has opened `container` as a still image."""
    return container.format.name in _IMAGE_FORMATS


def poll_snapshots(
    first: InputContainer, connect: Callable[[], InputContainer], rate: int
) -> Iterator["av.Packet[Any]"]:
    """Yield the image in `first`, then one for each call of `connect`, at most `rate` a second.

    All packets belong to the video stream of `first`. A rejected login raises at once; any other
    error raises after FRAME_TIMEOUT_SECONDS without an image, because busy cameras drop requests.
    """
    stream, period = first.streams.video[0], 1 / min(rate, MAX_POLL_RATE)
    request_time = image_time = time.monotonic()
    yield from (packet for packet in first.demux() if packet.size)
    while True:
        time.sleep(max(request_time + period - time.monotonic(), 0))
        request_time = time.monotonic()
        try:
            with connect() as container:
                for packet in container.demux() if is_snapshot(container) else ():
                    if packet.size:
                        image, image_time = copy_packet(packet), time.monotonic()
                        image.stream, image.pts, image.dts = stream, None, None
                        yield image
        except av.error.FFmpegError as error:
            is_overdue = time.monotonic() - image_time >= FRAME_TIMEOUT_SECONDS
            if is_overdue or isinstance(error, _LOGIN_ERRORS):
                raise
        else:
            if time.monotonic() - image_time >= FRAME_TIMEOUT_SECONDS:
                return
