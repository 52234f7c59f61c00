"""Muxing of camera packets into MP4, and H.264 encoding for sources without packets."""

import io
from collections import deque
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from scenewise.core.frame import Array, Frame, resize_into, split_i420
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.recording.clip_metadata import ClipMetadata
from scenewise.recording.nal_units import HevcSampleWriter
from scenewise.storage.media import AppendOnlyFile

TICKS_PER_SECOND = 90_000
MAX_ENCODED_SIDE = 800  # pixels; a larger frame is halved until it fits
# Fragments of at most 1 s keep the file playable while it grows and after a kill.
FRAGMENT_OPTIONS = {
    "movflags": "empty_moov+default_base_moof+frag_keyframe",
    "frag_duration": "1000000",
    "max_interleave_delta": "500000",  # otherwise video waits for stalled audio
    "flush_packets": "1",
}
X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "27", "g": "10"}
HEVC_TAG = "hvc1"  # required by Apple's players
AAC = {"aac_coder": "fast"}  # the default one of PyAV 19 can loop for ever on a pure tone
FLUSH_SECONDS = 3.0  # the video that a power loss can cost; the kernel default is 30
MAX_AUDIO_DRIFT_SECONDS = 0.3
AUDIO_BITS_PER_SAMPLE = 3


class Mp4Writer:
    """Writes a fragmented MP4. Arrival times synchronise streams with different clocks."""

    def __init__(
        self,
        file: AppendOnlyFile,
        keyframe: VideoPacket,
        arrival_time: float,
        lead: float,
        audio_packet: AudioPacket | None,
    ) -> None:
        """Start `file` with `keyframe`, `lead` seconds before the first event.

        `audio_packet` supplies the audio format.
        """
        self.file, self._keyframe, self._start_arrival_time, self._tick = (
            file,
            keyframe,
            arrival_time,
            -1,
        )
        self._buffer, self._synced_seconds = _OutputBuffer(), 0.0
        self._hevc_writer = HevcSampleWriter(keyframe.data) if keyframe.codec == "hevc" else None
        template = (
            (_mux_hevc_frame(keyframe), "mp4")
            if self._hevc_writer
            else (keyframe.data, keyframe.codec)
        )
        with av.open(io.BytesIO(template[0]), "r", template[1], {"threads": "1"}) as template_file:
            self._mp4 = av.open(self._buffer, "w", "mp4", container_options=FRAGMENT_OPTIONS)
            self._video = self._mp4.add_stream_from_template(
                template_file.streams.video[0], opaque=True
            )
        self._video.time_base = Fraction(1, TICKS_PER_SECOND)
        if keyframe.codec == "hevc":
            self._video.codec_context.codec_tag = HEVC_TAG
            self._video.codec_context.bit_rate = 0  # the template states that of one keyframe
        metadata = ClipMetadata(round(lead, 2), keyframe.quarter_turns, keyframe.is_mirrored)
        metadata.write(self._mp4, self._video)
        self._audio_track = _AudioTrack(self._mp4, audio_packet) if audio_packet else None

    @property
    def seconds(self) -> float:
        return self._tick / TICKS_PER_SECOND

    def add(self, video_packet: VideoPacket) -> None:
        """Mux `video_packet` and the queued audio up to its time."""
        writer = self._hevc_writer
        packet = av.Packet(writer.convert_frame(video_packet.data) if writer else video_packet.data)
        tick = max(
            self._tick + 1, round((video_packet.time - self._keyframe.time) * TICKS_PER_SECOND)
        )
        packet.stream, packet.time_base = self._video, Fraction(1, TICKS_PER_SECOND)
        packet.dts, packet.pts = (
            tick,
            tick + round(video_packet.presentation_delay * TICKS_PER_SECOND),
        )
        packet.is_keyframe, self._tick = video_packet.is_keyframe, tick
        self._mp4.mux(packet)
        if self._audio_track:
            self._audio_track.write_until(self.seconds)
        if self._buffer:
            self._flush_buffer(is_durable=self.seconds >= self._synced_seconds + FLUSH_SECONDS)

    def add_audio(self, audio_packet: AudioPacket, arrival_time: float) -> None:
        """Queue `audio_packet`, received at `arrival_time` (seconds)."""
        if self._audio_track:
            has_same_clock = audio_packet.session is self._keyframe.session
            time = (
                audio_packet.time - self._keyframe.time
                if has_same_clock
                else arrival_time - self._start_arrival_time
            )
            self._audio_track.queue.append((time, audio_packet))

    def close(self) -> None:
        if self._audio_track:
            self._audio_track.finish()
        self._mp4.close()
        self._flush_buffer(is_durable=True)

    def _flush_buffer(self, is_durable: bool) -> None:
        content = bytes(self._buffer)
        self._buffer.clear()
        self.file.append(content, is_durable)
        if is_durable:
            self._synced_seconds = self.seconds


def _mux_hevc_frame(keyframe: VideoPacket) -> bytes:
    """Return an MP4 file of `key` alone. With it as a template, FFmpeg copies samples unchanged."""
    content = io.BytesIO()
    with (
        av.open(io.BytesIO(keyframe.data), "r", keyframe.codec, {"threads": "1"}) as annex_b,
        av.open(content, "w", "mp4") as mp4,
    ):
        stream = mp4.add_stream_from_template(annex_b.streams.video[0], opaque=True)
        stream.codec_context.codec_tag = HEVC_TAG
        packet = av.Packet(keyframe.data)
        packet.stream, packet.time_base = stream, Fraction(1, TICKS_PER_SECOND)
        packet.dts, packet.pts, packet.duration, packet.is_keyframe = 0, 0, TICKS_PER_SECOND, True
        mp4.mux(packet)
    return content.getvalue()


class _OutputBuffer(bytearray):
    """Receives FFmpeg's output, so that FFmpeg never blocks on a disk."""

    def write(self, content: bytes) -> int:
        self.extend(content)
        return len(content)


class _AudioTrack:
    """Transcodes to AAC, which every browser plays. Lost packets become silence."""

    def __init__(self, mp4: av.container.OutputContainer, template: AudioPacket) -> None:
        self.queue: deque[tuple[float, AudioPacket]] = deque(maxlen=2000)
        self._mp4, self._sample_count, layout = (
            mp4,
            0,
            "mono" if template.channels == 1 else "stereo",
        )
        decoder = av.CodecContext.create(template.codec, "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.sample_rate, decoder.layout, self._decoder = template.sample_rate, layout, decoder
        decoder.extradata = template.config or None
        rate = (
            template.sample_rate
            if template.sample_rate in (av.Codec("aac", "w").audio_rates or ())
            else 48_000
        )
        self._stream = mp4.add_stream(
            "aac", rate, dict(AAC), layout=layout, bit_rate=AUDIO_BITS_PER_SAMPLE * rate
        )
        self._rate, self._layout = rate, av.AudioLayout(layout)
        self._resampler = av.AudioResampler("fltp", layout, rate)

    def write_until(self, seconds: float) -> None:
        """Encode the queued audio up to the clip time `seconds`."""
        while self.queue and self.queue[0][0] <= seconds:
            time, audio_packet = self.queue.popleft()
            gap = time - self._sample_count / self._rate
            if time < 0 or gap < -MAX_AUDIO_DRIFT_SECONDS:
                continue
            if gap > (MAX_AUDIO_DRIFT_SECONDS if self._sample_count else 0.01):
                self._write_silence(round(gap * self._rate))
            # An audio error must not end the video.
            with suppress(av.error.FFmpegError, ValueError):
                for frame in self._decoder.decode(av.Packet(audio_packet.data)):
                    for converted in self._resampler.resample(frame):
                        self._encode(converted)

    def finish(self) -> None:
        if self._sample_count:
            self._mp4.mux(self._stream.encode())

    def _write_silence(self, sample_count: int) -> None:
        layout, rate = self._layout, self._rate
        for start in range(0, sample_count, rate):
            zeros = np.zeros((layout.nb_channels, min(rate, sample_count - start)), np.float32)
            frame = av.AudioFrame.from_ndarray(zeros, "fltp", layout.name)
            frame.sample_rate = rate
            self._encode(frame)

    def _encode(self, frame: av.AudioFrame) -> None:
        frame.pts, frame.time_base = self._sample_count, Fraction(1, self._rate)
        self._sample_count += frame.samples
        self._mp4.mux(self._stream.encode(frame))


def downscale_frame(frame: Frame) -> Array:
    """Return `frame` as I420, halved until it fits `MAX_ENCODED_SIDE`."""
    halvings = ((max(frame.width, frame.height) - 1) // MAX_ENCODED_SIDE).bit_length()
    width, height = (max(2, (side >> halvings) // 2 * 2) for side in (frame.width, frame.height))
    image = np.empty((height * 3 // 2, width), np.uint8)
    for plane, target in zip(frame.planes, split_i420(image), strict=True):
        resize_into(plane, target)
    return image


class H264Encoder:
    """The output of successive instances can be concatenated in one file."""

    def __init__(self, template: Array) -> None:
        self._codec = codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = (
            template.shape[1],
            len(template) * 2 // 3,
            "yuv420p",
        )
        codec.time_base, codec.framerate = Fraction(1, TICKS_PER_SECOND), Fraction(5)
        codec.thread_count, codec.options = 1, dict(X264_OPTIONS)

    def encode(self, image: Array, time: float) -> list[VideoPacket]:
        """Return the packets of the I420 `image` at `time` (seconds)."""
        frame = av.VideoFrame.from_numpy_buffer(image, "yuv420p")
        frame.pts = round(time * TICKS_PER_SECOND)
        return [
            VideoPacket(bytes(packet), time, packet.is_keyframe)
            for packet in self._codec.encode(frame)
        ]
