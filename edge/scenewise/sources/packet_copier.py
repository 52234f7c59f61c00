"""Timestamp normalisation, and conversion of packets to the form that clips need."""

import re
import time
from fractions import Fraction
from typing import Any

import av
from av.bitstream import BitStreamFilterContext

from scenewise.core.packets import AudioPacket, VideoPacket

MAX_GAP_SECONDS = 10.0  # a larger timestamp step is a discontinuity
MAX_SKEW = 2.0  # seconds between audio and video, beyond which their clocks are unrelated
SKEW_FRAME_COUNT = 5  # consecutive video frames that must show such a skew
AUDIO_CODECS = ("aac", "pcm_alaw", "pcm_mulaw")
MAX_HEADER_BYTES = 16384  # searched for parameter sets at the start of a packet
START_CODE = b"\0\0\0\1"
_PAYLOAD = rb".*?)(?=\0*\0\0\x01|\Z)"
# Parameter sets, by the first byte of their NAL units; the low five bits of it in an SPS and in a
# PPS; and the size of a NAL unit header in bytes.
_PARAMETER_SETS = {
    "h264": (re.compile(rb"\0\0\x01([\x27\x47\x67\x28\x48\x68]" + _PAYLOAD, re.S), 7, 8, 1),
    "hevc": (re.compile(rb"\0\0\x01([\x40\x42\x44]" + _PAYLOAD, re.S), 2, 4, 2),
}


class Timeline:
    """Strictly increasing seconds from 0, from timestamps that may be missing or be reset."""

    def __init__(self, rate: Fraction) -> None:
        self._period = float(1 / rate)
        self._time = -self._period
        self._timestamp: float | None = None

    def advance(self, timestamp: float | None) -> float:
        """Return the time of the next frame, whose stream `timestamp` is in seconds or None."""
        previous, self._timestamp = self._timestamp, timestamp
        step = self._period if timestamp is None or previous is None else timestamp - previous
        self._time += step if 0 < step <= MAX_GAP_SECONDS else self._period
        return round(self._time, 6)


def copy_packet(packet: "av.Packet[Any]") -> "av.Packet[Any]":
    """Return a copy of `packet` that owns its buffer."""
    if not packet.size:
        return packet
    copy: av.Packet[Any] = av.Packet(packet.size)
    copy.update(packet)  # type: ignore[arg-type]
    copy.stream, copy.time_base = packet.stream, packet.time_base
    copy.pts, copy.dts = packet.pts, packet.dts
    copy.is_keyframe, copy.is_corrupt = packet.is_keyframe, packet.is_corrupt
    return copy


class PacketCopier:
    """Converts the packets of an H.264 or H.265 stream and of its audio."""

    def __init__(self, stream: av.VideoStream, rate: Fraction) -> None:
        self._codec, self._timeline = stream.codec_context.name, Timeline(rate)
        self._vps_and_sps: list[bytes] = []
        self._pps_by_id: dict[int, bytes] = {}
        self._sps: set[bytes] = set()
        self._session = object()
        self._time: float | None = None  # of the last frame
        self._offset = self._skew = 0.0  # video timestamp to timeline; extra offset for audio
        self._audio_time: float | None = None  # of the last audio packet
        self._skewed_frame_count = 0  # video frames since audio was last within MAX_SKEW
        # MP4 and Matroska store parameter sets in extradata, and the filter inserts them. RTSP may
        # send them only in the SDP, already in Annex B format.
        headers, self._filter = stream.codec_context.extradata or b"", None
        if headers.startswith(b"\x01"):
            self._filter = BitStreamFilterContext(f"{self._codec}_mp4toannexb", stream)
        else:
            self._update_parameter_sets(headers)

    def copy_video(self, packet: "av.Packet[Any]") -> VideoPacket | None:
        """Return `packet` in Annex B format, or None if it is malformed."""
        data, pts = bytes(packet), packet.pts
        dts = pts if packet.dts is None else packet.dts
        timestamp = None if dts is None else float(dts * packet.time_base)
        self._time = packet_time = self._timeline.advance(timestamp)
        self._offset = packet_time - (timestamp or 0)
        self._skewed_frame_count += 1
        delay = 0 if pts is None or dts is None else (pts - dts) * packet.time_base
        if self._filter:
            try:  # the filter consumes its input packet
                data = b"".join(map(bytes, self._filter.filter(copy_packet(packet))))
            except av.error.FFmpegError:
                return None
        if not self._update_parameter_sets(data) and packet.is_keyframe:
            parameter_sets = (*self._vps_and_sps, *self._pps_by_id.values())
            data = b"".join(START_CODE + unit for unit in parameter_sets) + data
        video_packet = VideoPacket(
            data, packet_time, packet.is_keyframe, max(0.0, float(delay)), codec=self._codec
        )
        return video_packet._replace(session=self._session, arrival_time=time.monotonic())

    def copy_audio(self, packet: "av.Packet[Any]") -> AudioPacket | None:
        """Return `packet` on the video timeline, or None if it cannot be stored in a clip."""
        codec = packet.stream and packet.stream.codec_context
        if not (isinstance(codec, av.AudioCodecContext) and codec.name in AUDIO_CODECS):
            return None
        config = codec.extradata or b""
        if self._time is None or packet.pts is None or (codec.name == "aac" and not config):
            return None
        packet_time = float(packet.pts * packet.time_base) + self._offset
        self._audio_time = self._synchronise_audio(packet_time, self._time)
        audio_format = codec.name, codec.sample_rate, codec.layout.nb_channels, config
        return AudioPacket(
            bytes(packet), self._audio_time, *audio_format, self._session, time.monotonic()
        )

    def _synchronise_audio(self, packet_time: float, video_time: float) -> float:
        """Return the audio `packet_time` on the video's clock, whose last frame is at `video_time`.

        While video is lost, `video_time` is stale. So continuous audio is shifted only if the
        skew persists for `SKEW_FRAME_COUNT` frames.
        """
        shifted, previous = packet_time + self._skew, self._audio_time
        if abs(shifted - video_time) > MAX_SKEW:
            is_continuous = (
                previous is not None and -MAX_SKEW < shifted - previous < MAX_GAP_SECONDS
            )
            if is_continuous and self._skewed_frame_count < SKEW_FRAME_COUNT:
                return shifted
            self._skew = video_time - packet_time
        self._skewed_frame_count = 0
        return packet_time + self._skew

    def _update_parameter_sets(self, data: bytes) -> bool:
        """Store the parameter sets in `data`, and return whether it has an SPS.

        A changed SPS may change the resolution, so it starts a new session.
        """
        pattern, sps_bits, pps_bits, header_size = _PARAMETER_SETS[self._codec]
        parameter_sets = pattern.findall(data, 0, MAX_HEADER_BYTES)
        if sps := {unit for unit in parameter_sets if unit[0] & 31 == sps_bits}:
            if sps != self._sps:
                self._session, self._pps_by_id = object(), {}
            self._vps_and_sps, self._sps = (
                [unit for unit in parameter_sets if unit[0] & 31 != pps_bits],
                sps,
            )
        for pps in (
            unit for unit in parameter_sets if unit[0] & 31 == pps_bits
        ):  # any frame may carry one
            self._pps_by_id[_read_pps_id(pps[header_size:])] = pps
        return bool(sps)


def _read_pps_id(payload: bytes) -> int:
    """Decode the Exp-Golomb number with which `payload` begins. A valid one is at most 255."""
    bits = int.from_bytes(payload[:3].ljust(3, b"\0"), "big")
    leading_zero_count = min(24 - bits.bit_length(), 8)
    return (bits >> (23 - 2 * leading_zero_count)) - 1
