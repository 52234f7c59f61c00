"""The service's camera input: its replaceable readers and its state."""

import threading
import time
from collections import Counter

from scenewise.config.settings import Settings
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.sources.base import (
    CapturedFrame,
    CaptureRequest,
    IdleGate,
    PacketCallback,
    can_copy_stream,
)
from scenewise.sources.darkness_detector import DarknessDetector
from scenewise.sources.frame_reader import FrameReader
from scenewise.sources.idle_monitor import IdleMonitor
from scenewise.sources.main_stream import MainStreamReader

STREAM_KEYS = (
    *("source_user", "source_password", "source_password_file", "source_fingerprint"),
    *("rotation", "flip", "clip_sound"),
)
SOURCE_KEYS = (
    *("source", *STREAM_KEYS, "size", "rate", "repeat", "keyframes_only_seconds"),
    *("keeps_sensor_shape", "long_exposure", "focus_metres", "autofocus", "noir"),
)
AWAKE_SECONDS = 3.0
POLL_SECONDS = 1.2  # frame timeout; longer than the keyframe interval


class CameraInput:
    """Owned by the frame loop.

    Other threads may read its properties and counters, and call `wake` or `retry_login`.
    """

    def __init__(
        self,
        settings: Settings,
        on_packet: PacketCallback | None = None,
        on_main_packet: PacketCallback | None = None,
        codecs: tuple[str, ...] = ("h264",),
    ) -> None:
        self.frame_counts: Counter[str] = Counter()
        self.darkness = DarknessDetector()
        self.is_initial_source = True  # the source that the service was started with
        self._idle_monitor = IdleMonitor()
        self._on_packet, self._on_main_packet, self.codecs = on_packet, on_main_packet, codecs
        self._settings, self._awake_until = settings, 0.0
        self._retired: list[FrameReader | MainStreamReader] = []
        self._session: tuple[FrameReader, int] | None = None
        self._main: MainStreamReader | None = None
        self._main_stream_key: list[object] | None = None
        self.reader = FrameReader(self._create_request(on_packet))

    @property
    def main_stream_error(self) -> str:
        return main.error_message if (main := self._main) else ""

    @property
    def is_main_stream_receiving(self) -> bool:
        return main.is_receiving if (main := self._main) else False

    def record_analysis(self, captured: CapturedFrame, is_idle: bool) -> None:
        """Record that `captured` was analysed. `is_idle` is true if the pipeline tracks nothing."""
        self.frame_counts["analysed"] += 1
        self.darkness.update(captured.frame)
        self._idle_monitor.update(captured.frame, is_idle, self._settings.masks)

    def keep_awake(self) -> None:
        """Disable idle mode for AWAKE_SECONDS, for the live view."""
        self._awake_until = time.monotonic() + AWAKE_SECONDS

    def wake(self) -> None:
        """Make the current or next `read_frame` call return immediately."""
        self.reader.wake()

    def retry_login(self) -> None:
        """End the login backoff of both streams, so that each makes an attempt now."""
        for reader in (self.reader, self._main):
            if reader:
                reader.backoff.reset()

    def apply_settings(self, settings: Settings) -> None:
        """Reopen each stream whose entries in `settings` have changed."""
        previous, self._settings = self._settings, settings
        if settings is previous and self._main_stream_key is not None:
            return
        if _build_reader_key(settings) != _build_reader_key(previous):
            old, self.reader, self.is_initial_source = (
                self.reader,
                FrameReader(self._create_request(self._on_packet)),
                False,
            )
            self._retire_reader(old)
            self.reader.start(old.time_origin)
        source = settings.record_source if can_copy_stream(settings) else None
        main_stream_key: list[object] = [source, *(getattr(settings, key) for key in STREAM_KEYS)]
        if main_stream_key != self._main_stream_key:
            if self._main:
                self._retire_reader(self._main)
            self._main, self._main_stream_key = None, main_stream_key
            if source and self._on_main_packet:
                self._main = MainStreamReader(source, self._create_request(self._on_main_packet))

    def read_frame(self) -> tuple[CapturedFrame | None, bool]:
        """Return the next frame (None on timeout), and whether the previous session has ended."""
        reader, previous = self.reader, self._session
        if reader.has_ended:
            time.sleep(POLL_SECONDS / 4)  # `wake` cannot interrupt this
        if captured := None if reader.has_ended else reader.read_frame(POLL_SECONDS):
            self._session = reader, reader.session_number
        elif reader.error_message or reader.has_ended or (previous and previous[0] is not reader):
            self._session = None
        if previous != self._session:
            self._idle_monitor.reset()
        return captured, previous is not None and previous != self._session

    def get_state(self, view_status: str) -> str:
        """Return the camera state for health. `view_status` is the tamper detector's result."""
        if not self._session:
            return "offline" if self.reader.error_message or self.reader.has_ended else "starting"
        if view_status != "clear":
            return view_status
        return "too dark" if self.darkness.is_too_dark else "ok"

    def close(self, timeout: float) -> bool:
        """Stop all readers, waiting `timeout` seconds for each. Return whether all stopped."""
        readers = [self.reader, *self._retired, *filter(None, [self._main])]
        for reader in readers:
            reader.stop()
        return all(reader.stop(timeout) for reader in readers)

    def _retire_reader(self, old: FrameReader | MainStreamReader) -> None:
        self._retired = [reader for reader in (*self._retired, old) if not reader.stop()]

    def _create_request(self, on_packet: PacketCallback | None) -> CaptureRequest:
        stop_event = threading.Event()

        def forward_until_stopped(packet: VideoPacket | AudioPacket) -> None:
            if on_packet and not stop_event.is_set():
                on_packet(packet)

        def get_idle_gate() -> IdleGate | None:
            is_awake = stop_event.is_set() or time.monotonic() <= self._awake_until
            return None if is_awake else self._idle_monitor.gate

        return CaptureRequest(
            self._settings,
            stop_event,
            on_packet and forward_until_stopped,
            self.codecs,
            get_idle_gate,
            self.frame_counts,
        )


def _build_reader_key(settings: Settings) -> list[object]:
    """Return the values in `settings` whose change requires a new FrameReader."""
    may_be_pi = (settings.source or "picamera").startswith("picamera")  # it encodes only on request
    return [
        may_be_pi and can_copy_stream(settings),
        *(getattr(settings, key) for key in SOURCE_KEYS),
    ]
