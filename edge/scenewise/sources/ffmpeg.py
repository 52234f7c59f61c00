"""The sources that FFmpeg reads: files, network streams and V4L2 devices."""

import time

from scenewise.sources.base import CapturedFrame, CapturedFrames, CaptureRequest
from scenewise.sources.live_stream import capture_live_frames
from scenewise.sources.video import Video

MAX_LAG_SECONDS = 1.0  # playback lag above which frames of a file are dropped


def capture_ffmpeg_frames(source: str, request: CaptureRequest) -> CapturedFrames:
    """Yield the frames of `source` for `request`. A file is played in real time."""
    with open_video(source, request) as video:
        if request.on_packet:
            video.copy_packets_to(request.on_packet, request.codecs)
        yield from (capture_live_frames if video.is_live else _play_in_real_time)(video, request)


def open_video(source: str, request: CaptureRequest) -> Video:
    """Open `source`, with audio if `request` records clips with sound."""
    return Video(source, request.settings, bool(request.on_packet) and request.settings.clip_sound)


def _play_in_real_time(video: Video, request: CaptureRequest) -> CapturedFrames:
    start_time, last_output_time = time.monotonic(), 0.0
    for frame in video:
        request.frame_counts["received"] += 1
        delay = start_time + frame.time - time.monotonic()
        if request.stop_event.wait(max(delay, 0)):
            return
        # Output some frames even if decoding alone is slower than real time.
        if delay > -MAX_LAG_SECONDS or frame.time - last_output_time >= MAX_LAG_SECONDS:
            last_output_time = frame.time
            yield CapturedFrame(frame, is_live=False)
        else:
            request.frame_counts["dropped"] += 1
