"""Types shared by all sources. A source yields CapturedFrames, and raises InputError on failure."""

import threading
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple

from scenewise.config.settings import Settings
from scenewise.core.frame import Array, Frame
from scenewise.core.packets import AudioPacket, VideoPacket

FRAME_TIMEOUT_SECONDS = 5.0  # without a frame, before a camera counts as offline
DEFAULT_CAPTURE_SIZE = (640, 480)  # for an attached camera, unless `size` is set
IDLE_GRID_SIZE = (160, 90)  # cells across and down, in which idle mode looks for changes


class CapturedFrame(NamedTuple):
    frame: Frame  # its time counts from the opening of the source
    high_resolution_frame: Frame | None = None  # the same frame at a larger size, for images
    is_live: bool = True  # false: queued until read, never replaced by a newer frame


CapturedFrames = Generator[CapturedFrame, None, None]
PacketCallback = Callable[[VideoPacket | AudioPacket], None]


class IdleGate(NamedTuple):
    """What a source needs to decide whether the scene is still idle."""

    is_unchanged: Callable[[Frame], bool]  # compares a frame with the idle scene
    ignored_cells: Array  # true under masks and a timestamp overlay; of IDLE_GRID_SIZE
    min_change: float  # the smallest luma difference that may be an object


@dataclass
class StreamInfo:
    """Stream properties that a source has measured."""

    keyframe_seconds: float | None = None  # lower bound of the interval; None if intra-only


@dataclass
class CaptureRequest:
    """The settings, callbacks and counters that a source works with."""

    settings: Settings
    stop_event: threading.Event = field(default_factory=threading.Event)
    on_packet: PacketCallback | None = None  # receives the compressed packets
    codecs: tuple[str, ...] = ("h264",)  # for which `on_packet` is called
    get_idle_gate: Callable[[], IdleGate | None] = lambda: None  # None unless the scene is idle
    frame_counts: Counter[str] = field(default_factory=Counter)  # "received", "dropped", ...
    stream_info: StreamInfo = field(default_factory=StreamInfo)


def parse_camera_index(source: str) -> int:
    """Return the index in a `source` such as `picamera:1` or `jetson:1`. The default is 0."""
    return int(source.partition(":")[2] or 0)


def is_recording_enabled(settings: Settings) -> bool:
    """Return whether `settings` enable clips."""
    return settings.clips and settings.media_days > 0


def can_copy_stream(settings: Settings) -> bool:
    """Return whether `settings` allow clips without re-encoding, which masks rule out."""
    return is_recording_enabled(settings) and not settings.masks
