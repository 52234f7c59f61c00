"""The camera's main stream, `record_source`: read for clips, and never decoded."""

import logging
import math
import time

import av

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.sources.base import FRAME_TIMEOUT_SECONDS, CaptureRequest
from scenewise.sources.errors import LoginRejectedError, describe_disconnect, describe_stall
from scenewise.sources.factory import orient_request
from scenewise.sources.ffmpeg import open_video
from scenewise.sources.frame_reader import RETRY_SECONDS
from scenewise.sources.login_backoff import LoginBackoff

log = logging.getLogger(__name__)


class MainStreamReader:
    """Passes packets to `request.on_packet` on a background thread, and reconnects on failure."""

    def __init__(self, source: str, request: CaptureRequest) -> None:
        self._source, self._request = source, orient_request(request)
        self.error_message, self._last_packet_time = "", -math.inf
        self.backoff = LoginBackoff(request.settings, request.stop_event)
        self._thread = SupervisedThread(self._run_reader, "main stream")
        self._thread.start()

    @property
    def is_receiving(self) -> bool:
        return time.monotonic() - self._last_packet_time < FRAME_TIMEOUT_SECONDS

    def stop(self, timeout: float = 0.0) -> bool:
        """Stop reading. Return whether the thread ended within `timeout` seconds."""
        self._request.stop_event.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run_reader(self) -> None:
        while not self._request.stop_event.is_set():
            is_rejected = False
            try:
                message = self._read_session()
            except InputError as error:
                message, is_rejected = str(error), isinstance(error, LoginRejectedError)
            except Exception as error:  # its text may contain the URL
                message = f"reading record_source failed ({type(error).__name__})"
            self._last_packet_time = -math.inf
            if message != self.error_message and not self._request.stop_event.is_set():
                delay = self.backoff.get_delay() if is_rejected else RETRY_SECONDS
                log.warning("record_source: %s (trying again in %.0f s)", message, delay)
            self.error_message = message
            if is_rejected:
                self.backoff.wait_for_retry()
            else:
                self._request.stop_event.wait(RETRY_SECONDS)

    def _read_session(self) -> str:
        """Read until the stream ends, and return the error message."""
        request = self._request
        with open_video(self._source, request) as video:
            self.backoff.reset()
            if not video.is_live:
                return f"{video.name} is no live stream. Give the address of the camera's main one."
            if not (request.on_packet and video.copy_packets_to(request.on_packet, request.codecs)):
                return f"{video.name} cannot be copied. Choose H.264 or H.265 in the camera's menu."
            last_video_time = time.monotonic()
            try:
                for packet in video.read_packets(request.get_idle_gate):
                    now = time.monotonic()
                    if (
                        request.stop_event.is_set()
                        or now - last_video_time >= FRAME_TIMEOUT_SECONDS
                    ):
                        return describe_stall(video.name)
                    if video.is_video_packet(packet):
                        self._last_packet_time, last_video_time, self.error_message = now, now, ""
            except av.error.FFmpegError as error:
                return describe_disconnect(video.name, error)
            return describe_disconnect(video.name)
