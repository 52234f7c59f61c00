"""Extraction of an excerpt from a clip. It runs as a child process, to release its memory."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av

from scenewise.recording.clip_metadata import MAX_SKEW_SECONDS, PREROLL_SECONDS, ClipMetadata

BROWSER_FORMATS = (("h264", "yuv420p"), ("h264", "yuvj420p"))  # codec and pixel format
MAX_CONVERTED_SIDE = 1280  # pixels
STDOUT = "-"  # as a target
X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "g": "50"}


def cut_clip(clip: str, target: str, offset: float, seconds: float, must_be_h264: bool) -> None:
    """Write the part of `clip` for an event at `offset` seconds that lasts `seconds`.

    `offset` is relative to the clip's first event. `target` is a path, or `STDOUT` for a fragmented
    MP4, which needs no seekable output. `must_be_h264` transcodes other formats.
    """
    url, flags = f"file:{target}", "faststart"
    if target == STDOUT:
        url, flags = "pipe:1", "delay_moov+default_base_moof+frag_keyframe"
    with (
        av.open(f"file:{clip}") as source,
        av.open(url, "w", "mp4", container_options={"movflags": flags}) as output,
    ):
        metadata, video = ClipMetadata.from_container(source), source.streams.video[0]
        event_start = (PREROLL_SECONDS if metadata.lead is None else metadata.lead) + offset
        start = find_keyframe_before(clip, event_start - PREROLL_SECONDS)
        end = math.inf if metadata.lead is None else event_start + seconds + MAX_SKEW_SECONDS
        is_browser_format = (
            video.codec_context.name,
            video.codec_context.pix_fmt,
        ) in BROWSER_FORMATS
        is_hevc = video.codec_context.name == "hevc"
        converter = (
            _Converter(video, output, metadata) if must_be_h264 and not is_browser_format else None
        )
        copied_streams = [
            stream for stream in source.streams if not (converter and stream is video)
        ]
        output_streams = {
            stream.index: output.add_stream_from_template(stream, opaque=True)
            for stream in copied_streams
        }
        if isinstance(copy := output_streams.get(video.index), av.VideoStream) and is_hevc:
            copy.codec_context.codec_tag = "hvc1"
        for packet in read_packets(source):
            if start <= get_packet_time(packet) <= end:
                shift = round(start / packet.time_base)
                packet.dts, packet.pts = (packet.dts or 0) - shift, (packet.pts or 0) - shift
                if converter and packet.stream is video:
                    converter.add(packet)
                else:
                    packet.stream = output_streams[packet.stream_index]
                    output.mux(packet)
        if converter:
            converter.add(None)


class _Converter:
    def __init__(
        self, video: av.VideoStream, output: av.container.OutputContainer, metadata: ClipMetadata
    ) -> None:
        self._video, self._output = video, output
        video.codec_context.thread_count = 1
        width = video.codec_context.width * float(video.sample_aspect_ratio or 1)
        scale = min(1.0, MAX_CONVERTED_SIDE / max(width, video.codec_context.height))
        self._stream = stream = output.add_stream("libx264", video.average_rate, dict(X264_OPTIONS))
        codec = stream.codec_context
        codec.width, codec.height = (
            round(side * scale / 2) * 2 for side in (width, video.codec_context.height)
        )
        codec.pix_fmt, codec.thread_count = "yuv420p", 1
        if video.time_base:
            codec.time_base = video.time_base
        metadata.apply_orientation(stream)

    def add(self, packet: "av.Packet[Any] | None") -> None:
        """Transcode `packet`. None flushes the encoder."""
        with suppress(av.error.InvalidDataError):  # the network lost part of that frame
            for frame in self._video.codec_context.decode(packet):
                frame.pict_type = av.video.frame.PictureType.NONE
                self._output.mux(self._stream.encode(frame))
        if packet is None:
            self._output.mux(self._stream.encode())


def find_keyframe_before(clip: str, seconds: float) -> float:
    """Return the time of the last keyframe of `clip` up to `seconds`, or of its first."""
    with av.open(f"file:{clip}") as source:
        packets = (
            packet for packet in read_packets(source) if packet.stream in source.streams.video
        )
        keyframe_times = [get_packet_time(packet) for packet in packets if packet.is_keyframe]
    if not keyframe_times:
        sys.exit("the clip has no keyframe yet")
    return max((time for time in keyframe_times if time <= seconds), default=keyframe_times[0])


def read_packets(clip: av.container.InputContainer) -> Iterator["av.Packet[Any]"]:
    """Yield the valid packets of `clip`."""
    with suppress(av.error.InvalidDataError):  # the clip is still growing, or is truncated
        yield from (packet for packet in clip.demux() if packet.size and not packet.is_corrupt)


def get_packet_time(packet: "av.Packet[Any]") -> float:
    """Return the decoding time of `packet` in seconds."""
    return float((packet.dts or 0) * packet.time_base)


if __name__ == "__main__":
    os.nice(10)  # analysis has priority
    cut_clip(sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]), sys.argv[5] == "1")
