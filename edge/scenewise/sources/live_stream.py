"""Live stream decoding with bounded latency, however slow the CPU is."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing

import av

from scenewise.core.errors import InputError
from scenewise.core.threads import SupervisedThread
from scenewise.sources.base import FRAME_TIMEOUT_SECONDS, CapturedFrames, CaptureRequest
from scenewise.sources.decoder import Decoder, ReceivedPacket
from scenewise.sources.errors import describe_disconnect, describe_stall
from scenewise.sources.video import Video

THREAD_NAME = "packet receiver"
DECODE_TIMEOUT_SECONDS = 20.0  # from a keyframe without decoder output, before reopening
KEYFRAME_TIMEOUT_SECONDS = 300.0  # without any keyframe; "smart" codecs send one per minute
MAX_LAG_SECONDS = 0.3  # queueing delay above which a new keyframe discards the queue
MAX_QUEUED_PACKETS = 1000  # bounds memory if the stream has no keyframes


def capture_live_frames(video: Video, request: CaptureRequest) -> CapturedFrames:
    """Yield the frames of the live `video` for `request`. Raise InputError when it fails."""
    # first keyframe since the last frame
    decoder, keyframe_time = Decoder(video, request), math.inf
    with closing(_PacketReceiver(video, request, decoder.can_defer)) as receiver:
        for received in receiver:
            if received.packet.is_keyframe:
                keyframe_time = min(keyframe_time, received.time)
            for captured in decoder.decode_frames(received):
                keyframe_time = math.inf
                yield captured
                if not captured.is_live and receiver.has_skipped:  # abandon the deferred packets
                    break
            if received.time > min(
                keyframe_time + DECODE_TIMEOUT_SECONDS,
                max(decoder.last_output_time, 0) + KEYFRAME_TIMEOUT_SECONDS,
            ):
                raise InputError(
                    f"{video.name} sends no picture that can be decoded",
                    fix="In its menu, choose H.264 and turn off any encryption of the video.",
                )


class _PacketReceiver:
    """Queues packets on a background thread, and skips to a keyframe if decoding lags."""

    def __init__(
        self, video: Video, request: CaptureRequest, can_defer: Callable[[], bool]
    ) -> None:
        self._video, self._request, self._can_defer = video, request, can_defer
        self._queue: deque[ReceivedPacket] = deque(maxlen=MAX_QUEUED_PACKETS)
        self._condition = threading.Condition()
        self._is_closed, self._end_reason = False, ""
        self.has_skipped = False  # since the last packet that was yielded
        self._thread = SupervisedThread(self._receive_packets, THREAD_NAME, restart=False)
        self._thread.start()

    def __iter__(self) -> Iterator[ReceivedPacket]:
        while not self._request.stop_event.is_set():
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._end_reason)
                if not self._queue:
                    raise InputError(self._end_reason)
                received, self.has_skipped = self._queue.popleft(), False
            yield received

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()  # it must end before the video is closed

    def _receive_packets(self) -> None:
        name, frame_counts, start_time = (
            self._video.name,
            self._request.frame_counts,
            time.monotonic(),
        )
        end_reason, number, arrival_time = describe_disconnect(name), -1, 0.0
        try:
            for packet in self._video.read_packets(self._can_defer):
                now, is_video = time.monotonic() - start_time, self._video.is_video_packet(packet)
                # On a read timeout, FFmpeg flushes its buffered frame, which is stale.
                is_stale = is_video and number >= 0 and now - arrival_time >= FRAME_TIMEOUT_SECONDS
                is_audio_only = now - arrival_time > DECODE_TIMEOUT_SECONDS
                if self._is_closed or is_stale or is_audio_only:
                    end_reason = describe_stall(name)
                    break
                if not is_video:
                    continue
                number, arrival_time = number + 1, now
                frame_counts["received"] += 1
                with self._condition:
                    is_late = self._queue and now - self._queue[0].time > MAX_LAG_SECONDS
                    if packet.is_keyframe and is_late:
                        frame_counts["dropped"] += len(self._queue)
                        self._queue.clear()
                        self.has_skipped = True
                    self._queue.append(ReceivedPacket(packet, number, arrival_time))
                    self._condition.notify()
        except av.error.FFmpegError as error:
            end_reason = describe_disconnect(name, error)
        finally:
            with self._condition:
                self._end_reason = end_reason
                self._condition.notify()
