"""Extraction of an event's best view from a main-stream clip, in a child process.

The streams' clocks differ, so it selects the frame whose box correlates best with the view.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av
import cv2
import msgspec
import numpy as np

from scenewise.core.box import Box
from scenewise.core.frame import Array
from scenewise.recording.clip_cutter import find_keyframe_before, get_packet_time, read_packets
from scenewise.recording.clip_metadata import MAX_SKEW_SECONDS, ClipMetadata
from scenewise.recording.images import encode_outlined_image

MAX_IMAGE_SIDE = 1920
SAMPLE_SIDE = 48  # pixels a side
MIN_CORRELATION = 0.8  # below this, the main stream does not show the view


class FrameQuery(NamedTuple):
    seconds: float  # after the clip's first event began
    box: tuple[float, float, float, float]
    frame_size: tuple[int, int]
    sample: bytes


class FrameMatch(NamedTuple):
    jpeg: bytes
    size: tuple[int, int]


def sample_box(grey: Array, box: Box) -> bytes:
    """Return the pixels of `box` in the image `grey`, resized to `SAMPLE_SIDE` squared."""
    x0, y0, x1, y1 = (max(0, round(corner)) for corner in box)
    region = grey[min(y0, len(grey) - 1) : y1 + 1, min(x0, grey.shape[1] - 1) : x1 + 1]
    return cv2.resize(region, (SAMPLE_SIDE, SAMPLE_SIDE), interpolation=cv2.INTER_AREA).tobytes()


def find_matching_frame(clip: str, query: FrameQuery) -> FrameMatch | None:
    """Return the frame of `clip` that matches `query`, or None if none is larger."""
    box = Box(*query.box)

    def compute_correlation(frame: av.VideoFrame) -> float:
        sample = sample_box(_render_upright(frame, metadata, query.frame_size, "gray"), box)
        pair = (
            np.frombuffer(pixels, np.uint8).reshape(SAMPLE_SIDE, -1)
            for pixels in (sample, query.sample)
        )
        return cv2.matchTemplate(next(pair), next(pair), cv2.TM_CCOEFF_NORMED).item()

    with av.open(f"file:{clip}") as source:
        metadata, video = ClipMetadata.from_container(source), source.streams.video[0]
        codec = video.codec_context
        size = codec.width * float(video.sample_aspect_ratio or 1), float(codec.height)
        if metadata.lead is None or max(size) <= max(query.frame_size):
            return None
        view_time = metadata.lead + query.seconds
        frames = _decode_frames(
            clip, source, view_time - MAX_SKEW_SECONDS, view_time + MAX_SKEW_SECONDS
        )
        best = max(frames, key=compute_correlation, default=None)
    if best is None or compute_correlation(best) < MIN_CORRELATION:
        return None
    scale = min(1.0, MAX_IMAGE_SIDE / max(size))
    width, height = (round(side * scale) for side in (size[::-1] if metadata.turns % 2 else size))
    image = _render_upright(best, metadata, (width, height), "bgr24")
    return FrameMatch(encode_outlined_image(image, box, query.frame_size), (width, height))


def _decode_frames(
    clip: str, source: av.container.InputContainer, start_time: float, end_time: float
) -> Iterator[av.VideoFrame]:
    start, video = find_keyframe_before(clip, start_time), source.streams.video[0]
    video.codec_context.thread_count = 1
    for packet in read_packets(source):
        if packet.stream is video and start <= get_packet_time(packet) <= end_time:
            with suppress(av.error.InvalidDataError):
                frames = video.codec_context.decode(packet)
                yield from (frame for frame in frames if get_packet_time(packet) >= start_time)


def _render_upright(
    frame: av.VideoFrame, metadata: ClipMetadata, size: tuple[int, int], pixel_format: str
) -> Array:
    width, height = size[::-1] if metadata.turns % 2 else size
    scaled = frame.to_ndarray(width=width, height=height, format=pixel_format, interpolation="AREA")
    rotated = np.rot90(scaled, metadata.turns)
    return np.ascontiguousarray(rotated[:, ::-1] if metadata.is_mirrored else rotated)


if __name__ == "__main__":
    os.nice(10)  # analysis has priority
    cv2.setNumThreads(1)
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=FrameQuery)
    sys.stdout.buffer.write(msgspec.msgpack.encode(find_matching_frame(sys.argv[1], request)))
