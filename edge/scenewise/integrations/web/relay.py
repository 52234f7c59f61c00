"""Passing frames and changes from the service's threads to the requests that wait for them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic, time_ns
from typing import NamedTuple

from scenewise.analysis.classification.explanation import Explanation
from scenewise.analysis.pipeline import FrameResult, Pipeline
from scenewise.core.frame import Array
from scenewise.integrations.web.images import encode_live_image
from scenewise.mqtt.message import EventMessage
from scenewise.service.runtime import Service

DEBUG_SECONDS = 3.0  # how long debug overlays are collected after the last request
STALL_SECONDS = 8.0  # longer than the timeout after which a source is reported offline


class Signal:
    """A thread-safe notification for coroutines, with no cost while there are no subscribers."""

    def __init__(self) -> None:
        self._subscribers: set[Callable[[], object]] = set()

    def send(self) -> None:
        """Wake all subscribers."""
        for wake in self._subscribers.copy():
            with suppress(RuntimeError):  # the server has just stopped
                wake()

    @contextmanager
    def subscribe(self) -> Iterator[asyncio.Event]:
        """Yield an event that each `send` sets."""
        event = asyncio.Event()
        self._subscribers.add(
            wake := partial(asyncio.get_running_loop().call_soon_threadsafe, event.set)
        )
        try:
            yield event
        finally:
            self._subscribers.discard(wake)


class DebugOverlay(NamedTuple):
    explanations: Sequence[Explanation]
    changed: Array
    moving: Array


@dataclass
class Snapshot:
    serial: int
    result: FrameResult
    debug_overlay: DebugOverlay | None
    _jpeg: bytes = b""

    def get_jpeg(self) -> bytes:
        """Return the frame as a JPEG, encoded once for all clients."""
        self._jpeg = self._jpeg or encode_live_image(self.result.frame)
        return self._jpeg


def _build_debug_overlay(pipeline: Pipeline) -> DebugOverlay | None:
    if not (foreground := pipeline.foreground):
        return None
    return DebugOverlay(pipeline.explain_tracks(), foreground.mask.copy(), foreground.moving.copy())


class Relay:
    def __init__(self, service: Service) -> None:
        self.new_frame, self.new_state = Signal(), Signal()
        self.event_changes = time_ns() // 10**6  # increases across restarts too
        self.events: Counter[str] = Counter()  # by label, since the start
        self._service, self._debug_deadline = service, 0.0
        self._snapshot: Snapshot | None = None
        self._analysed_at = monotonic()
        service.on_frame(self._handle_frame)
        service.on_change(self._notify_change)
        service.event_writer.count_callbacks.add(self._notify_change)
        service.on_image(self._notify_change)
        service.on_stored(self._count_event)

    @property
    def latest(self) -> Snapshot | None:
        """The current snapshot, or None if it is stale or invalidated, as by a new mask."""
        snapshot = self._snapshot
        is_current = (
            snapshot and snapshot.result is self._service.latest_result and not self.is_stalled
        )
        return snapshot if is_current else None

    @property
    def is_stalled(self) -> bool:
        """Whether the frame loop is hung, which makes `camera_state` stale."""
        has_frames = self._snapshot and self._service.camera_state not in ("starting", "offline")
        return bool(has_frames) and monotonic() > self._analysed_at + STALL_SECONDS

    def request_debug_overlay(self) -> None:
        """Collect debug overlays for the next DEBUG_SECONDS."""
        self._debug_deadline = monotonic() + DEBUG_SECONDS

    def _handle_frame(self, result: FrameResult) -> None:
        overlay, self._analysed_at = None, monotonic()
        if self._analysed_at < self._debug_deadline:
            overlay = self._service.owner.execute(_build_debug_overlay)
        serial = self._snapshot.serial + 1 if self._snapshot else 1
        self._snapshot = Snapshot(serial, result, overlay)
        self.new_frame.send()

    def _count_event(self, message: EventMessage, _image: bytes | None) -> None:
        self.events[message.label] += message.type == "new"
        if message.is_urgent:
            self._notify_change()

    def _notify_change(self, *_: object) -> None:
        self.event_changes += 1
        self.new_state.send()
