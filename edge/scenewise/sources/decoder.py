"""Live stream decoding that tolerates packet loss, and skips most frames in idle mode."""

import math
from typing import Any, NamedTuple

import av
from av.codec.context import Flags2
from av.video.frame import PictureType

from scenewise.core.frame import Frame
from scenewise.sources.base import CapturedFrame, CapturedFrames, CaptureRequest, IdleGate
from scenewise.sources.packet_copier import Timeline
from scenewise.sources.residual_monitor import RESIDUAL_CODECS, ResidualMonitor
from scenewise.sources.video import Video

INTRA_ONLY_CODECS = ("mjpeg", "rawvideo")
MIN_GAP = 0.16  # seconds between decoded intra-only frames; analysis would skip more
KEYFRAME_JITTER_FACTOR = 1.15  # tolerance on the camera's configured keyframe interval
# Deferring costs extra if the packets are decoded after all, as in heavy noise. After motion in
# this many consecutive keyframe intervals, idle mode is suspended for this many seconds.
MAX_MOTION_COUNT, SUSPENSION_SECONDS = 6, 60.0


class ReceivedPacket(NamedTuple):
    packet: "av.Packet[Any]"
    number: int
    time: float  # seconds since the stream was opened


class Decoder:
    """In idle mode, defers the packets since the last keyframe.

    They are decoded before the next keyframe if it shows a change, or if the residuals of a few of
    them show that an object came and went.
    """

    def __init__(self, video: Video, request: CaptureRequest) -> None:
        self._video, self._request = video, request
        self._codec = video.stream.codec_context
        self._is_intra_only = self._codec.name in INTRA_ONLY_CODECS
        self._max_keyframe_interval = (
            request.settings.keyframes_only_seconds * KEYFRAME_JITTER_FACTOR
        )
        self._timeline = Timeline(video.rate)
        self._residual_monitor = ResidualMonitor(self._decode_residual)
        self._motion_count = 0  # of consecutive keyframe intervals
        self._suspended_until = -math.inf if self._codec.name in RESIDUAL_CODECS else math.inf
        self._deferred: list[ReceivedPacket] = []  # starts with a keyframe that was already output
        self._keyframe: ReceivedPacket | None = None  # the most recent
        # of the last keyframe; of the last frame
        self._is_keyframe_intact = self._is_corrupt = False
        self._skip_next_keyframe = False  # true if that keyframe was already output
        self.last_output_time = -math.inf  # arrival time of the last frame that was output

    def can_defer(self) -> bool:
        """Return whether a non-keyframe packet would be deferred. Thread-safe."""
        return bool(self._deferred and self._request.get_idle_gate())

    def decode_frames(self, received: ReceivedPacket) -> CapturedFrames:
        """Yield the frames that become available with the packet `received`.

        If the generator is closed early, the next packet must be a keyframe.
        """
        gate, is_keyframe = self._request.get_idle_gate(), received.packet.is_keyframe
        if gate:
            self._video.apply_current_size()
        if self._is_intra_only:
            if received.time - self.last_output_time >= MIN_GAP:
                yield from self._convert_frames(received, self._decode_packet(received))
            return
        since_keyframe = _measure_interval(self._keyframe, received) if self._keyframe else 0.0
        if received.packet.pts is None or not 0 < since_keyframe <= self._max_keyframe_interval:
            gate = None
        if received.time < self._suspended_until:
            gate = None
        if is_keyframe:
            self._keyframe = received
        stream_info = self._request.stream_info
        stream_info.keyframe_seconds = max(
            since_keyframe, 0 if is_keyframe else stream_info.keyframe_seconds or 0
        )
        if gate and is_keyframe and self._is_keyframe_intact:
            if self._deferred and self._detect_motion(received, gate):
                yield from self._decode_deferred()
            yield from self._skip_to_keyframe(received, gate)
        elif gate and self._deferred:
            self._deferred.append(received)
        else:
            self._motion_count = 0
            yield from self._decode_deferred()
            yield from self._convert_frames(received, self._decode_packet(received))

    def _detect_motion(self, keyframe: ReceivedPacket, gate: IdleGate) -> bool:
        packets = [received.packet for received in (*self._deferred, keyframe)]
        has_motion = self._residual_monitor.detect_motion(packets, gate)
        self._motion_count = self._motion_count + 1 if has_motion else 0
        if self._motion_count >= MAX_MOTION_COUNT:
            self._suspended_until = keyframe.time + SUSPENSION_SECONDS
        return has_motion

    def _decode_residual(self, packet: "av.Packet[Any]") -> Frame | None:
        """Decode `packet` without reference frames. The decoder then needs a keyframe."""
        flags = self._codec.flags2
        self._codec.flush_buffers()
        self._codec.flags2 = flags | Flags2.show_all
        try:
            av_frames = self._codec.decode(packet) or self._codec.decode(None)
        except av.error.FFmpegError:
            return None
        finally:
            self._codec.flags2 = flags
            self._codec.flush_buffers()
        return self._video.convert_frame(av_frames[0], 0, 0) if av_frames else None

    def _skip_to_keyframe(self, keyframe: ReceivedPacket, gate: IdleGate) -> CapturedFrames:
        av_frames = self._decode_packet(keyframe)
        is_drained = not (av_frames and av_frames[-1].pts == keyframe.packet.pts)
        if is_drained:  # with B-frames, the decoder buffers its last frames
            av_frames += self._decode_packet(keyframe, drain=True)
        is_intact = bool(av_frames) and _is_intact_keyframe(av_frames[-1])
        if self._deferred and not (
            is_intact and gate.is_unchanged(self._video.convert_frame(av_frames[-1], 0, 0))
        ):
            yield from self._decode_deferred()
            yield from self._convert_frames(keyframe, self._decode_packet(keyframe), is_live=False)
            return
        self._request.frame_counts["skipped"] += len(self._deferred[1:])
        self._deferred = [keyframe] if is_intact or is_drained else []
        yield from self._convert_frames(keyframe, av_frames)

    def _decode_deferred(self) -> CapturedFrames:
        deferred, self._deferred = self._deferred, []
        if deferred:
            self._codec.flush_buffers()
            self._skip_next_keyframe = True
        for received in deferred:
            yield from self._convert_frames(received, self._decode_packet(received), is_live=False)

    def _decode_packet(self, received: ReceivedPacket, drain: bool = False) -> list[av.VideoFrame]:
        try:
            av_frames = self._codec.decode(None if drain else received.packet)
        except av.error.FFmpegError:
            self._request.frame_counts["corrupt"] += 1
            av_frames = []
        if drain:
            self._codec.flush_buffers()
        for av_frame in av_frames:
            av_frame.time_base = received.packet.time_base
            if self._keyframe and av_frame.pts == self._keyframe.packet.pts:
                self._is_keyframe_intact = _is_intact_keyframe(av_frame)
        return av_frames

    def _convert_frames(
        self, received: ReceivedPacket, av_frames: list[av.VideoFrame], is_live: bool = True
    ) -> CapturedFrames:
        """Yield `av_frames`, dropping only the first of consecutive corrupt frames.

        FFmpeg's error concealment suffices for detection, and an intact keyframe may never arrive.
        """
        for av_frame in av_frames:
            if av_frame.key_frame and self._skip_next_keyframe:
                self._skip_next_keyframe = False
                continue
            was_corrupt = self._is_corrupt
            self._is_corrupt = av_frame.is_corrupt or received.packet.is_corrupt
            self._request.frame_counts["corrupt"] += self._is_corrupt
            if self._is_corrupt and not (was_corrupt and self._keyframe):
                continue
            self.last_output_time = received.time
            # MJPEG over HTTP has no timestamps, and FFmpeg assumes 25 fps.
            frame_time = (
                received.time if self._is_intra_only else self._timeline.advance(av_frame.time)
            )
            yield CapturedFrame(
                self._video.convert_frame(av_frame, received.number, frame_time), is_live=is_live
            )


def _is_intact_keyframe(av_frame: av.VideoFrame) -> bool:
    return (
        bool(av_frame.key_frame) and av_frame.pict_type == PictureType.I and not av_frame.is_corrupt
    )


def _measure_interval(first: ReceivedPacket, second: ReceivedPacket) -> float:
    """Return the seconds from `first` to `second`, by PTS if present: arrival times have jitter."""
    if first.packet.pts is None or second.packet.pts is None:
        return second.time - first.time
    return float((second.packet.pts - first.packet.pts) * second.packet.time_base)
