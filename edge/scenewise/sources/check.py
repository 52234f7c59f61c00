"""Tests a source with a second reader, independently of the one in use."""

import threading
import time
from typing import Any

from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.sources.base import CaptureRequest
from scenewise.sources.frame_reader import FrameReader
from scenewise.sources.main_stream import MainStreamReader

OPEN_TIMEOUT_SECONDS = 25.0
KEYFRAME_TIMEOUT_SECONDS = 65.0  # applies once packets have been received
SAMPLE_SECONDS = 1.5


def check_source(settings: Settings) -> dict[str, Any]:
    """Return the size, rate, CPU load and keyframe interval of the source in `settings`.

    Raise InputError if it delivers no frame.
    """
    request = CaptureRequest(settings)
    reader, frame_counts, start_time = (
        FrameReader(request, is_quiet=True),
        request.frame_counts,
        time.monotonic(),
    )
    reader.start()
    try:
        while not (first := reader.read_frame(0.1)):
            timeout = KEYFRAME_TIMEOUT_SECONDS if frame_counts["received"] else OPEN_TIMEOUT_SECONDS
            if reader.error_message or reader.has_ended or time.monotonic() > start_time + timeout:
                if reader.last_error:
                    raise reader.last_error
                raise InputError(
                    reader.error_message
                    or "the camera answers, but sends no picture. "
                    "In its menu, set the I-frame interval to the frame rate."
                )
        start_time, initial_count, initial_cpu_time = (
            time.monotonic(),
            frame_counts["received"],
            time.process_time(),
        )
        seconds, stream_seconds = 0.0, 0.0  # The local and the stream clock diverge during a stall.
        while min(seconds, stream_seconds) < SAMPLE_SECONDS and seconds < OPEN_TIMEOUT_SECONDS:
            if latest := reader.read_frame(0.1):
                stream_seconds = latest.frame.time - first.frame.time
            seconds = time.monotonic() - start_time
            if reader.has_ended or reader.error_message:
                break
        return {
            "width": first.frame.width,
            "height": first.frame.height,
            "rate": round((frame_counts["received"] - initial_count) / seconds),
            "load": round((time.process_time() - initial_cpu_time) / seconds, 3),  # CPU cores
            "keyframe_seconds": request.stream_info.keyframe_seconds,
        }
    finally:
        reader.stop(2)


def check_main_stream(settings: Settings, codecs: tuple[str, ...]) -> str:
    """Return why `record_source` in `settings` cannot be copied in one of `codecs`, or ""."""
    request = CaptureRequest(settings, threading.Event(), lambda _packet: None, codecs)
    reader = MainStreamReader(settings.record_source or "", request)
    deadline = time.monotonic() + OPEN_TIMEOUT_SECONDS
    try:
        while not reader.is_receiving:
            if reader.error_message or time.monotonic() > deadline:
                return reader.error_message or "it sends no picture"
            time.sleep(0.1)
        return ""
    finally:
        reader.stop(2)
