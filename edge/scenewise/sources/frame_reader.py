"""Reads frames on a background thread, and reopens the source whenever it fails."""

import logging
import threading
import time
from contextlib import closing

from scenewise.config.settings import is_file
from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.sources.base import FRAME_TIMEOUT_SECONDS, CapturedFrame, CaptureRequest
from scenewise.sources.errors import LoginRejectedError, describe_stall, redact_source
from scenewise.sources.factory import capture_frames
from scenewise.sources.login_backoff import LoginBackoff

log = logging.getLogger(__name__)

THREAD_NAME = "frame reader"
RETRY_SECONDS = 2.0
HANG_TIMEOUT_SECONDS = 35.0  # for one read; longer than the timeout of any source


class FrameReader:
    """Buffers only the newest live frame, so a slow consumer causes dropped frames."""

    def __init__(self, request: CaptureRequest, is_quiet: bool = False) -> None:
        self._request, self._is_quiet = request, is_quiet
        self.frame_counts, self.stream_info = request.frame_counts, request.stream_info
        self.backoff = LoginBackoff(request.settings, request.stop_event)
        self.time_origin: float | None = None
        self.error_message = ""  # why there are no frames; empty while there are
        self.last_error: InputError | None = None  # of the latest failed attempt
        self.has_ended = False  # only a file ends
        # of the last frame read; increases each time the source is reopened
        self.session_number = 0
        source = request.settings.source
        self._name = redact_source(source) if source else "the attached camera"
        self._pending: tuple[int, CapturedFrame] | None = None
        self._condition = threading.Condition()
        self._last_frame_time: float | None = None  # monotonic; None while the source is closed
        self._session_count, self._is_woken = 0, False
        self._thread = SupervisedThread(self._run_reader, THREAD_NAME)

    def start(self, origin: float | None = None) -> None:
        """Start reading. Frame times count from `origin` (monotonic seconds) or the first frame."""
        self.time_origin = origin
        self._thread.start()

    def stop(self, timeout: float = 0.0) -> bool:
        """Return whether the thread ended within `timeout` seconds. A driver may block it."""
        self._request.stop_event.set()
        with self._condition:
            self._condition.notify_all()
        if self._thread.is_alive():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def wake(self) -> None:
        """Make the current or next `read_frame` call return immediately."""
        with self._condition:
            self._is_woken = True
            self._condition.notify_all()

    def read_frame(self, timeout: float) -> CapturedFrame | None:
        """Return the next frame, or None after `timeout` seconds.

        Raise InputError if the driver has blocked for HANG_TIMEOUT_SECONDS.
        """
        with self._condition:
            if not (self._pending or self.has_ended or self._is_woken):
                self._condition.wait(timeout)
            self._is_woken = False
            if self._pending:
                (self.session_number, captured), self._pending = self._pending, None
                self._condition.notify_all()
                return captured
            frame_age = (
                0.0 if self._last_frame_time is None else time.monotonic() - self._last_frame_time
            )
            if frame_age > FRAME_TIMEOUT_SECONDS and not self.error_message:
                self._report_error(describe_stall(self._name))
        if frame_age > HANG_TIMEOUT_SECONDS:
            raise InputError(f"the driver of {self._name} hangs; only a restart can free it")
        return None

    def _run_reader(self) -> None:
        request = self._request
        while not request.stop_event.is_set():
            try:
                self._read_session()
                if not request.settings.repeat or request.stop_event.wait(0.1):
                    break
                continue
            except LoginRejectedError as error:
                self.last_error = error.with_traceback(None)
                self._report_error(str(error), f"trying again in {self.backoff.get_delay():.0f} s")
                self.backoff.wait_for_retry()
                continue
            except InputError as error:
                self.last_error = error.with_traceback(None)
                message = str(error)
            except Exception as error:  # from a driver library; its text may contain the URL
                message = f"reading {self._name} failed ({type(error).__name__})"
            finally:
                self._last_frame_time = None
            if is_file(request.settings.source):
                self.error_message = message
                break
            if not request.stop_event.is_set():
                self._report_error(message)
            request.stop_event.wait(RETRY_SECONDS)
        with self._condition:
            self._condition.wait_for(lambda: not self._pending or request.stop_event.is_set())
            self.has_ended = True
            self._condition.notify_all()

    def _read_session(self) -> None:
        stop_event, time_offset = self._request.stop_event, None
        with closing(capture_frames(self._request)) as frames:
            for captured in frames:
                if time_offset is None:
                    now, self._session_count = time.monotonic(), self._session_count + 1
                    self.time_origin = now if self.time_origin is None else self.time_origin
                    time_offset = now - self.time_origin
                    self.backoff.reset()
                captured.frame.time += time_offset
                with self._condition:
                    if not captured.is_live:
                        self._condition.wait_for(lambda: not self._pending or stop_event.is_set())
                    if stop_event.is_set():
                        return
                    is_first_frame = self._last_frame_time is None
                    if (
                        captured.is_live
                        and (is_first_frame or self.error_message)
                        and not self._is_quiet
                    ):
                        log.info("reading %s", self._name)
                        self.frame_counts["openings"] += is_first_frame
                    self.frame_counts["dropped"] += self._pending is not None
                    self._pending = self._session_count, captured
                    self._last_frame_time, self.error_message = time.monotonic(), ""
                    self._condition.notify_all()

    def _report_error(self, message: str, retry_note: str = "trying again") -> None:
        with self._condition:
            if message != self.error_message and not self._is_quiet:
                log.warning("%s (%s)", message, retry_note)
            self.error_message, self._pending = message, None
            self.wake()
