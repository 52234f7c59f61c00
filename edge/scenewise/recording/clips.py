"""Recording of a clip for each event, from the pre-roll to the event's end.

The main stream is recorded if it is connected. The analysed stream is then recorded too, as a
fallback that replaces the main recording if the main stream fails.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import av

from scenewise.core.frame import Array, Frame
from scenewise.core.packets import AudioPacket, VideoPacket
from scenewise.core.threads import SupervisedThread
from scenewise.recording.clip_metadata import MAX_SKEW_SECONDS, PREROLL_SECONDS
from scenewise.recording.mp4_writer import H264Encoder, Mp4Writer, downscale_frame
from scenewise.recording.preroll import PreRoll
from scenewise.storage.events import CLIP_SHARING_SECONDS, make_fallback_clip_name
from scenewise.storage.media import MediaStore

log = logging.getLogger(__name__)

MAX_EVENT_SECONDS = 300.0  # a clip ends this long after the start of its latest event
MAIN_STREAM_TIMEOUT_SECONDS = 3.0  # after which the main stream counts as down
MAX_FRAME_INTERVAL = 1.0  # seconds; a longer gap in the fallback is not counted as video
START_TIMEOUT_SECONDS = 1.5  # the longest that an alert waits for its clip's file
PLAYABLE_SECONDS = 1.2  # a clip of this duration has a complete fragment
MAX_QUEUED_TASKS = 2000  # while the disk stalls
MAX_QUEUED_FRAMES = 15
POLL_SECONDS, IDLE_POLL_SECONDS = 0.5, 2.0


@dataclass(eq=False)
class _Clip:
    name: str
    start_time: float
    latest_event_time: float  # at which its latest event began
    events: set[str] = field(default_factory=set)
    end_time: float = math.inf  # of its last event
    started: threading.Event = field(default_factory=threading.Event)
    # For each stream; None until there is a keyframe.
    recordings: dict[PreRoll, Mp4Writer | None] = field(default_factory=dict)
    # Seconds that the fallback has recorded since the last main frame.
    fallback_surplus: float = 0.0
    is_main_interrupted: bool = False  # later main packets cannot follow in its file
    is_missing_main: bool = False  # the main stream is connected, but is not being recorded

    def can_share(self, now: float) -> bool:
        """Return whether an event that begins at `now` (seconds) may use this clip."""
        is_recent = now - self.start_time < CLIP_SHARING_SECONDS
        return bool(self.events) and is_recent and not self.is_missing_main


class ClipRecorder:
    """Methods queue tasks for a worker thread. Only `wait_for_start` and `close` block."""

    def __init__(self, media: MediaStore, now: Callable[[], float]) -> None:
        self._media, self._get_time = media, now
        self._tasks: deque[Callable[[], object]] = deque()
        self._frames: deque[tuple[Array, float, float]] = deque(maxlen=MAX_QUEUED_FRAMES)
        self._may_copy, self._is_copying = True, False
        self._copy_lock = threading.Lock()  # no packet that passed `_may_copy` may follow a cut
        self._shareable_clip: _Clip | None = None
        self._timed_out_clip: _Clip | None = None
        self._wake, self._is_closed = threading.Event(), False
        # Only the worker thread uses these.
        self._clips: list[_Clip] = []
        self._source, self._main = (
            PreRoll(PREROLL_SECONDS),
            PreRoll(PREROLL_SECONDS + MAX_SKEW_SECONDS),
        )
        self._raw_frames: deque[tuple[Array, float, float]] = deque()  # image, time, arrival time
        self._encoder: H264Encoder | None = None
        self._shape: tuple[int, ...] = ()  # of the last encoded image
        self._last_error = ""
        self._thread = SupervisedThread(self._run_worker, "clips")
        self._thread.start()

    def add_packet(self, packet: VideoPacket | AudioPacket) -> None:
        """Queue `packet` of the analysed stream. Video is ignored if copying is disabled."""
        self._enqueue_packet(self._source, packet)

    def add_main_packet(self, packet: VideoPacket | AudioPacket) -> None:
        """Queue `packet` of the main stream."""
        self._enqueue_packet(self._main, packet)

    def add_frame(self, frame: Frame) -> None:
        """Queue the analysed `frame` for encoding, unless packets are being copied."""
        if not self._is_copying:
            # A copy, because the decoder reuses its buffers.
            self._frames.append((downscale_frame(frame), frame.time, self._get_time()))
            self._enqueue_task(partial(self._buffer_frames, self._frames))

    def begin(self, event_id: str) -> str | None:
        """Start or share a clip for `event_id`. Return its name, or None if the disk is full."""
        clip, now = self._shareable_clip, self._get_time()
        if not (clip and clip.can_share(now)):
            if not self._media.has_space_for_clips():
                return None
            clip = self._shareable_clip = _Clip(
                self._media.make_name(now, f"{event_id}.mp4"), now, now, {event_id}
            )
            self._tasks.append(partial(self._open_clip, clip))
            self._wake.set()
        clip.events.add(event_id)
        clip.latest_event_time = now
        return clip.name

    def wait_for_start(self) -> None:
        """Wait until the latest clip's file exists. A stalled disk delays only one alert."""
        clip, is_stalled = (
            self._shareable_clip,
            self._timed_out_clip and not self._timed_out_clip.started.is_set(),
        )
        if clip and not is_stalled and not clip.started.wait(START_TIMEOUT_SECONDS):
            self._timed_out_clip = clip

    def end(self, event_id: str) -> None:
        """Mark `event_id` as ended. A clip ends with its last event."""
        self._tasks.append(partial(self._remove_event, event_id, self._get_time()))

    def finish(self, name: str | None) -> threading.Event:
        """End the clip `name` now. The returned event is set once its files are written."""
        self._tasks.append(partial(self._finish_clip_by_name, name))
        return self.flush()

    def interrupt(self) -> None:
        """Handle a source disconnection, after which the video format may differ."""
        self._is_copying, self._shareable_clip = False, None
        self._tasks.append(self._discard_frames)

    def reset(self, can_copy: bool) -> None:
        """End all clips and discard the pre-roll. `can_copy` allows copying later packets."""
        with self._copy_lock:
            self._may_copy, self._is_copying, self._shareable_clip = can_copy, False, None
            self._frames = deque(maxlen=MAX_QUEUED_FRAMES)
            self._tasks.append(self._reset)

    def flush(self) -> threading.Event:
        """Return an event that is set once all queued tasks are done."""
        done = threading.Event()
        self._tasks.append(done.set)
        self._wake.set()
        return done

    def close(self, timeout: float) -> bool:
        """End all clips. Return whether the worker stopped within `timeout` seconds."""
        self.reset(can_copy=False)
        self._is_closed = True
        self._wake.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _enqueue_packet(self, stream: PreRoll, packet: VideoPacket | AudioPacket) -> None:
        with self._copy_lock:
            if isinstance(packet, AudioPacket):
                self._enqueue_task(partial(self._add_audio, stream, packet, self._get_time()))
            elif self._may_copy:
                self._is_copying |= stream is self._source
                self._enqueue_task(partial(self._add_video, stream, packet, self._get_time()))

    def _enqueue_task(self, task: Callable[[], object]) -> None:
        if len(self._tasks) < MAX_QUEUED_TASKS:
            self._tasks.append(task)

    def _run_worker(self) -> None:
        while self._tasks or not self._is_closed:
            self._wake.wait(POLL_SECONDS if self._clips else IDLE_POLL_SECONDS)
            self._wake.clear()
            self._tasks.append(partial(self._finish_due_clips, self._get_time()))
            while self._tasks:
                try:
                    self._tasks.popleft()()
                except Exception as error:  # later clips may still succeed
                    self._log_error(error)
                    self._reset()

    def _open_clip(self, clip: _Clip) -> None:
        self._clips.append(clip)
        if self._raw_frames and self._raw_frames[0][0].shape != self._shape:
            self._source.clear_video()
        has_main = (
            self._main.latest
            and clip.start_time - self._main.last_arrival_time < MAIN_STREAM_TIMEOUT_SECONDS
        )
        clip.recordings = dict.fromkeys([self._main, self._source] if has_main else [self._source])
        for stream in clip.recordings:
            for packet in stream:
                self._write_packet(clip, stream, packet)
        clip.fallback_surplus = (
            max(0.0, self._source.last_arrival_time - self._main.last_arrival_time)
            if has_main
            else 0
        )
        self._encode_frames()
        clip.started.set()

    def _remove_event(self, event_id: str, arrival_time: float) -> None:
        for clip in self._clips:
            if event_id in clip.events:
                clip.events.remove(event_id)
                clip.end_time = math.inf if clip.events else arrival_time
        self._finish_due_clips(arrival_time)

    def _finish_clip_by_name(self, name: str | None) -> None:
        for clip in [clip for clip in self._clips if clip.name == name]:
            self._finish_clip(clip)

    def _finish_due_clips(self, now: float) -> None:
        for clip in list(self._clips):
            postroll_seconds = MAX_SKEW_SECONDS if self._main in clip.recordings else 0.0
            if not clip.events and now >= clip.end_time + postroll_seconds:
                self._finish_clip(clip)

    def _buffer_frames(self, frames: deque[tuple[Array, float, float]]) -> None:
        if self._is_copying:
            frames.clear()
            self._raw_frames.clear()
        while frames:
            self._raw_frames.append(frames.popleft())
        self._encode_frames()
        while (
            self._raw_frames and self._raw_frames[-1][1] - self._raw_frames[0][1] > PREROLL_SECONDS
        ):
            self._raw_frames.popleft()
            self._source.clear_video()  # its packets are no longer contiguous with these frames

    def _encode_frames(self) -> None:
        while self._raw_frames and self._clips and not self._is_copying:
            image, time, arrival_time = self._raw_frames.popleft()
            self._encoder, self._shape = self._encoder or H264Encoder(image), image.shape
            for packet in self._encoder.encode(image, time):
                self._add_video(self._source, packet, arrival_time)

    def _add_video(self, stream: PreRoll, packet: VideoPacket, arrival_time: float) -> None:
        if stream.latest and stream.latest.session is not packet.session:
            self._handle_discontinuity(stream)
        previous_arrival = stream.last_arrival_time
        stream.add(packet, arrival_time)
        if stream is self._source and self._is_copying:
            self._raw_frames.clear()
        for clip in self._clips if stream is self._main else ():
            clip.is_missing_main = clip.is_main_interrupted or stream not in clip.recordings
        for clip in [clip for clip in self._clips if stream in clip.recordings]:
            if stream is self._source:
                self._write_packet(clip, stream, packet)
                self._count_fallback_frame(clip, previous_arrival, arrival_time)
            elif not clip.is_main_interrupted:
                self._write_packet(clip, stream, packet)
                clip.fallback_surplus = 0.0
            if packet.is_keyframe and arrival_time - clip.latest_event_time > MAX_EVENT_SECONDS:
                self._finish_clip(clip)

    def _count_fallback_frame(
        self, clip: _Clip, previous_arrival: float, arrival_time: float
    ) -> None:
        """Replace the main recording once it lacks MAIN_STREAM_TIMEOUT_SECONDS of video.

        Elapsed time is no criterion: if both streams stop, the fallback has no more video either.
        """
        main, fallback = clip.recordings.get(self._main), clip.recordings[self._source]
        if not (main and fallback):
            return
        if not clip.is_main_interrupted:
            previous_arrival = max(previous_arrival, self._main.last_arrival_time)
        clip.fallback_surplus += min(max(0.0, arrival_time - previous_arrival), MAX_FRAME_INTERVAL)
        if clip.fallback_surplus > MAIN_STREAM_TIMEOUT_SECONDS:
            del clip.recordings[self._main]
            main.close()
            fallback.file.replace(main.file)

    def _add_audio(self, stream: PreRoll, audio_packet: AudioPacket, arrival_time: float) -> None:
        stream.add_audio(audio_packet, arrival_time)
        for clip in self._clips:
            if recording := clip.recordings.get(stream):
                recording.add_audio(audio_packet, arrival_time)

    def _write_packet(self, clip: _Clip, stream: PreRoll, packet: VideoPacket) -> None:
        is_fallback = stream is self._source and self._main in clip.recordings
        if packet.is_keyframe and not clip.recordings[stream]:
            file = self._media.create(
                make_fallback_clip_name(clip.name) if is_fallback else clip.name
            )
            arrival_time, sample = (
                stream.estimate_arrival_time(packet),
                stream.audio_packets[-1][0] if stream.audio_packets else None,
            )
            writer = clip.recordings[stream] = Mp4Writer(
                file, packet, arrival_time, clip.start_time - arrival_time, sample
            )
            for audio_packet, audio_arrival_time in stream.audio_packets:
                writer.add_audio(audio_packet, audio_arrival_time)
        if recording := clip.recordings[stream]:
            recording.add(packet)
            if recording.seconds >= PLAYABLE_SECONDS:
                clip.started.set()

    def _handle_discontinuity(self, stream: PreRoll) -> None:
        """Handle that later packets of `stream` cannot be appended to its current files."""
        stream.clear_video()
        for clip in [clip for clip in self._clips if stream in clip.recordings]:
            is_last_stream = len(clip.recordings) == 1 or (
                stream is self._source and clip.is_main_interrupted
            )
            if is_last_stream or (
                stream is self._main and stream.last_arrival_time >= clip.end_time
            ):
                self._finish_clip(clip)
            elif stream is self._main:
                clip.is_main_interrupted = True
            elif fallback := clip.recordings.pop(stream):
                fallback.close()
                fallback.file.erase()

    def _finish_clip(self, clip: _Clip) -> None:
        self._clips.remove(clip)
        clip.events.clear()
        clip.started.set()
        if not self._clips:
            self._encoder = None
        for stream, recording in clip.recordings.items():
            if recording:
                recording.close()
                if stream is self._source and self._main in clip.recordings:
                    recording.file.erase()
        clip.recordings = {}

    def _reset(self) -> None:
        for clip in list(self._clips):
            with suppress(OSError, ValueError, av.error.FFmpegError):
                self._finish_clip(clip)
        self._raw_frames.clear()
        for stream in (self._source, self._main):
            stream.clear_video()
            stream.audio_packets.clear()

    def _discard_frames(self) -> None:
        self._raw_frames.clear()
        if self._source.latest and self._source.latest.session is None:  # encoded by this recorder
            self._encoder = None
            self._handle_discontinuity(self._source)

    def _log_error(self, error: Exception) -> None:
        if (message := str(getattr(error, "strerror", None) or repr(error))) != self._last_error:
            log.warning("a clip was cut short: %s", message)
        self._last_error = message
