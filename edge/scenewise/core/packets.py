"""Compressed video and audio packets, as passed from a source to the clip recorder."""

from typing import NamedTuple


class VideoPacket(NamedTuple):
    """A frame in Annex B format. A keyframe includes the parameter sets."""

    data: bytes
    time: float  # decoding timestamp, in seconds
    is_keyframe: bool
    presentation_delay: float = 0.0  # PTS minus DTS, in seconds
    quarter_turns: int = 0  # anticlockwise rotation to apply for display
    is_mirrored: bool = False  # horizontal flip, applied after the rotation
    session: object = None  # identity token; changes with the connection or the resolution
    codec: str = "h264"  # or hevc
    arrival_time: float = 0.0  # monotonic seconds, comparable between streams


class AudioPacket(NamedTuple):
    data: bytes
    time: float  # seconds, on the video timeline of the same session
    codec: str  # aac (with no ADTS header), pcm_alaw or pcm_mulaw
    sample_rate: int
    channels: int
    config: bytes  # AudioSpecificConfig, for AAC
    session: object
    arrival_time: float
