"""A buffer of a stream's last seconds, with which a clip begins."""

import math
from collections import deque
from collections.abc import Iterator

from scenewise.core.packets import AudioPacket, VideoPacket

MAX_VIDEO_BYTES = 12_000_000
MAX_AUDIO_SECONDS = 15.0


class PreRoll:
    def __init__(self, seconds: float) -> None:
        self.last_arrival_time = -math.inf  # of the latest video packet
        self.audio_packets: deque[tuple[AudioPacket, float]] = deque()  # each with its arrival
        self._seconds, self._byte_count = seconds, 0
        self._groups: deque[list[VideoPacket]] = deque()  # groups of pictures (GOPs)

    def __iter__(self) -> Iterator[VideoPacket]:
        return (packet for group in self._groups for packet in group)

    @property
    def latest(self) -> VideoPacket | None:
        return self._groups[-1][-1] if self._groups else None

    def estimate_arrival_time(self, packet: VideoPacket) -> float:
        """Estimate it for `packet` from the latest one, since a stream starts with a burst."""
        return self.last_arrival_time - ((self.latest or packet).time - packet.time)

    def add(self, packet: VideoPacket, arrival_time: float) -> None:
        """Buffer the video `packet`, received at `arrival_time`, and drop expired GOPs."""
        groups, self.last_arrival_time = self._groups, arrival_time
        if packet.is_keyframe:
            groups.append([])
        if groups:
            groups[-1].append(packet)
            self._byte_count += len(packet.data)
        while self._byte_count > MAX_VIDEO_BYTES or (
            len(groups) > 1 and packet.time - groups[1][0].time >= self._seconds
        ):
            self._byte_count -= sum(len(dropped.data) for dropped in groups.popleft())

    def add_audio(self, packet: AudioPacket, arrival_time: float) -> None:
        """Buffer the audio `packet`, received at `arrival_time`, and drop expired audio."""
        packets = self.audio_packets
        packets.append((packet, arrival_time))
        while (
            arrival_time - packets[0][1] > MAX_AUDIO_SECONDS
            or packets[0][0].session is not packet.session
        ):
            packets.popleft()

    def clear_video(self) -> None:
        self._groups.clear()
        self._byte_count = 0
