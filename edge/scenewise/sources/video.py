"""A video file or stream, decoded by PyAV."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from scenewise.config.settings import Settings, is_device, is_stream
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame, Planes, resize_into
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.sources.base import DEFAULT_CAPTURE_SIZE
from scenewise.sources.batching import batch_packets
from scenewise.sources.containers import StreamConnector, open_device, open_file
from scenewise.sources.errors import redact_source
from scenewise.sources.packet_copier import PacketCopier, Timeline, copy_packet
from scenewise.sources.snapshots import is_snapshot, poll_snapshots

FRAME_SIDE_LIMITS = (32, 8192)  # pixels
FRAME_RATE_LIMITS = (1, 240)
DURATION_TOLERANCE_SECONDS = 0.5  # by which a complete file may be shorter than declared
MIN_STRETCH, MAX_STRETCH = 1.02, 3.0  # range of pixel aspect ratios that are corrected


class Video:
    """Yields frames with square pixels, whose size stays constant if the resolution changes."""

    def __init__(
        self, source: str, settings: Settings | None = None, with_audio: bool = False
    ) -> None:
        """Open `source`. `settings` supply a stream's login, or a device's size and rate."""
        settings = settings or Settings()
        self.name, self._is_device = redact_source(source), is_device(source)
        self._with_audio, self._quarter_turns = with_audio, 0
        self._coded_size = self._display_size = self._output_size = (0, 0)
        self._end_timestamps: dict[int, int] = {}  # by stream index, in that stream's time base
        self._snapshots: Iterator[av.Packet[Any]] | None = None
        with ExitStack() as stack:
            if is_stream(source):
                connector = StreamConnector(source, settings, with_audio)
                container = connector.open_stream(stack)
                if is_snapshot(container):
                    self._snapshots = poll_snapshots(container, connector.connect, settings.rate)
            elif self._is_device:
                container = open_device(
                    source, settings.size or DEFAULT_CAPTURE_SIZE, settings.rate
                )
            else:
                container = open_file(source)
            self._container = stack.enter_context(container)
            self.duration_seconds = (container.duration or 0) / av.time_base
            # Some cameras declare a duration over RTSP.
            is_camera = bool(self._is_device or self._snapshots) or container.format.name == "rtsp"
            self.is_live = is_camera or (is_stream(source) and self.duration_seconds <= 0)
            self._select_video_stream()
            self._stack = stack.pop_all()
        self._copier: PacketCopier | None = None
        self._on_packet: Callable[[VideoPacket | AudioPacket], None] = lambda _: None

    def _select_video_stream(self) -> None:
        if not self._container.streams.video:
            raise InputError(f"{self.name} holds no video")
        self.stream = stream = self._container.streams.video[0]
        if stream.codec_context is None:
            raise InputError(f"{self.name} is in a format that cannot be decoded")
        stream.codec_context.thread_count = 1  # more threads only add CPU time
        rate = stream.average_rate or stream.guessed_rate or Fraction(25)
        self.rate = Fraction(rate.numerator, rate.denominator)  # PyAV 19 has its own rational type
        if not self.is_live and not FRAME_RATE_LIMITS[0] <= self.rate <= FRAME_RATE_LIMITS[1]:
            raise InputError(
                f"{self.name} has {float(self.rate):g} frames a second; "
                f"the limits are {FRAME_RATE_LIMITS[0]} and {FRAME_RATE_LIMITS[1]}"
            )
        if stream.codec_context.width:
            self._check_size(stream.codec_context.width, stream.codec_context.height)

    def _check_size(self, width: int, height: int) -> None:
        if min(width, height) < FRAME_SIDE_LIMITS[0] or max(width, height) > FRAME_SIDE_LIMITS[1]:
            raise InputError(
                f"{self.name} is {width}x{height}; sides must be {FRAME_SIDE_LIMITS[0]} to "
                f"{FRAME_SIDE_LIMITS[1]} pixels"
            )

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> Iterator[Frame]:
        timeline, number = Timeline(self.rate), -1
        for number, av_frame in enumerate(self._decode_frames()):
            yield self.convert_frame(av_frame, number, timeline.advance(av_frame.time))
        if number < 0:
            raise InputError(f"{self.name} holds no frames")

    def copy_packets_to(
        self, on_packet: Callable[[VideoPacket | AudioPacket], None], codecs: tuple[str, ...]
    ) -> bool:
        """Pass each packet to `on_packet` if the codec is in `codecs`. Return whether it is."""
        if self.stream.codec_context.name in codecs:
            self._copier, self._on_packet = PacketCopier(self.stream, self.rate), on_packet
        return self._copier is not None

    def convert_frame(self, av_frame: av.VideoFrame, number: int, time: float) -> Frame:
        """Wrap `av_frame` as a Frame with `number` and `time` (seconds). Pixels convert lazily."""
        if (av_frame.width, av_frame.height) != self._coded_size:
            self._update_geometry(av_frame)
        width, height = self._output_size[::-1] if self._quarter_turns % 2 else self._output_size
        size = None if self._output_size == self._coded_size else self._output_size
        return Frame(
            number,
            time,
            width,
            height,
            partial(_extract_planes, av_frame, size, self._quarter_turns),
        )

    def apply_current_size(self) -> None:
        """Output frames at the video's current size. A size change ends all open events."""
        self._output_size = self._display_size

    def _update_geometry(self, av_frame: av.VideoFrame) -> None:
        width, height = self._coded_size = av_frame.width, av_frame.height
        self._check_size(width, height)
        self._quarter_turns = round(av_frame.rotation / 90) % 4
        # A file's container overrides the codec's value; for a live stream the decoder is current.
        declared = None if self.is_live else self.stream.sample_aspect_ratio
        stretch = float(declared or self.stream.codec_context.sample_aspect_ratio or 1)
        if MIN_STRETCH < max(stretch, 1 / stretch) <= MAX_STRETCH:
            width = round(width * stretch / 2) * 2
        self._display_size = width, height
        if not any(self._output_size) or (width < height) != (
            self._output_size[0] < self._output_size[1]
        ):
            self.apply_current_size()

    def read_packets(self, can_defer: Callable[[], object] = bool) -> Iterator["av.Packet[Any]"]:
        """Yield the packets of all streams, batched while `can_defer()` is true.

        Raise InputError if a file ends before its declared duration.
        """
        copier, packets = self._copier, self._snapshots or self._container.demux()
        # A device's packets reference a few driver buffers, which are freed on close: copy them.
        for packet in (
            map(copy_packet, packets)
            if self._is_device
            else batch_packets(packets, self.stream, can_defer)
        ):
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                index, end = packet.stream_index, timestamp + (packet.duration or 0)
                self._end_timestamps[index] = max(self._end_timestamps.get(index, 0), end)
            video_packet = (
                copier.copy_video(packet) if copier and self.is_video_packet(packet) else None
            )
            yield packet
            if video_packet:  # the rotation is known only after decoding
                self._on_packet(
                    video_packet._replace(quarter_turns=self._quarter_turns)
                    if self._quarter_turns
                    else video_packet
                )
            elif (
                copier
                and self._is_audio_packet(packet)
                and (audio_packet := copier.copy_audio(packet))
            ):
                self._on_packet(audio_packet)
        declared = self.duration_seconds
        if self._container.format.name == "avi":  # FFmpeg reports the truncated duration
            declared = float(self.stream.frames * (self.stream.time_base or 0))
        if not self.is_live and self._end_time < declared - max(
            DURATION_TOLERANCE_SECONDS, 1.5 / self.rate
        ):
            raise InputError(
                f"{self.name} is cut short: it ends at {self._end_time:.1f} of {declared:.1f} s"
            )

    @property
    def _end_time(self) -> float:
        time_bases = {stream.index: stream.time_base or 0 for stream in self._container.streams}
        return float(
            max((end * time_bases.get(i, 0) for i, end in self._end_timestamps.items()), default=0)
        )

    def is_video_packet(self, packet: "av.Packet[Any]") -> bool:
        """Return whether `packet` is a non-empty packet of the selected video stream."""
        return packet.stream is self.stream and packet.size > 0

    def _is_audio_packet(self, packet: "av.Packet[Any]") -> bool:
        tracks = self._container.streams.audio
        return self._with_audio and packet.stream in tracks[:1] and packet.size > 0

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self.read_packets():
                if packet.stream is self.stream:
                    yield from self.stream.decode(packet)
        except av.error.FFmpegError:
            raise InputError(
                f"cannot read {self.name} past {self._end_time:.1f} s: it is damaged or cut short"
            ) from None


def _extract_planes(
    av_frame: av.VideoFrame, size: tuple[int, int] | None, quarter_turns: int
) -> Planes:
    if av_frame.format.name != "yuv420p":
        av_frame = av_frame.reformat(format="yuv420p", dst_color_range=ColorRange.MPEG)
    planes = [_view_as_array(plane) for plane in av_frame.planes]
    if size:
        width, height = size
        chroma_shapes = [((height + 1) // 2, (width + 1) // 2)] * 2
        targets = [np.empty(shape, np.uint8) for shape in ((height, width), *chroma_shapes)]
        for plane, target in zip(planes, targets, strict=True):
            resize_into(plane, target)
        planes = targets
    y, u, v = (
        np.ascontiguousarray(np.rot90(p, quarter_turns)) if quarter_turns else p for p in planes
    )
    return y, u, v


def _view_as_array(plane: av.video.plane.VideoPlane) -> Array:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))  # type: ignore[arg-type]
