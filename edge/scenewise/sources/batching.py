"""Batched reading of an idle stream. A wake-up per packet costs as much CPU as the keyframes."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av

MAX_BATCH_SECONDS = 1.2
MAX_PAUSE_SECONDS, PAUSE_STEP_SECONDS = 0.8, 0.2
MAX_UNREAD_BYTES = 48_000  # well below the socket buffer size, so the camera never blocks


def batch_packets(
    packets: Iterable["av.Packet[Any]"], video: av.VideoStream, can_defer: Callable[[], object]
) -> Iterator["av.Packet[Any]"]:
    """Yield `packets`. While `can_defer()` is true, batch them up to each keyframe of `video`."""
    batch, start_time = [], time.monotonic()
    for packet in packets:
        batch.append(packet)
        seconds = time.monotonic() - start_time
        is_keyframe = packet.is_keyframe and packet.stream is video
        if is_keyframe or seconds > MAX_BATCH_SECONDS or not can_defer():
            start_time += seconds
            yield from batch
            if is_keyframe and len(batch) > 1:
                buffer_fraction = MAX_UNREAD_BYTES / max(sum(item.size for item in batch[:-1]), 1)
                _sleep_while_idle(
                    MAX_PAUSE_SECONDS * min(seconds, 1) * min(buffer_fraction, 1), can_defer
                )
            batch = []
    yield from batch


def _sleep_while_idle(seconds: float, can_defer: Callable[[], object]) -> None:
    """Poll `can_defer`, because analysis of the last keyframe may end idle mode."""
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0 and can_defer():
        time.sleep(min(remaining, PAUSE_STEP_SECONDS))
