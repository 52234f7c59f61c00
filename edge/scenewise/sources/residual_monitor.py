"""Detects motion between two keyframes by decoding only a few of the packets between them.

Without its reference frames, an H.264 or H.265 packet decodes to grey plus its residual: what the
encoder could not predict. That is weak in a still scene, and strong on a moving object.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import av
import cv2
import numpy as np

from scenewise.core.frame import Array, Frame
from scenewise.sources.base import IDLE_GRID_SIZE, IdleGate

RESIDUAL_CODECS = ("h264", "hevc")
MAX_SAMPLE_INTERVAL = 0.35  # seconds; an alert needs three analysed frames, which span 0.4 s
# A camera with a slow shutter repeats frames. Their packets have no residual, and are smaller than
# MIN_SIZE_RATIO times the largest within REPEAT_SECONDS.
MIN_SIZE_RATIO, REPEAT_SECONDS = 0.5, 0.11
# A cell is moving if its mean residual exceeds MIN_RESIDUAL + NOISE_FACTOR * its noise, in levels.
MIN_RESIDUAL, NOISE_FACTOR, NOISE_WEIGHT = 2.0, 2.0, 0.2
_NOISE_KERNEL = np.ones((5, 9), np.uint8)


class ResidualMonitor:
    """Learns the residual that sensor noise leaves in each cell of the idle scene."""

    def __init__(self, decode_residual: Callable[["av.Packet[Any]"], Frame | None]) -> None:
        """`decode_residual` decodes a packet without reference frames, or returns None."""
        self._decode_residual = decode_residual
        self._noise: Array | None = None

    def detect_motion(self, packets: Sequence["av.Packet[Any]"], gate: IdleGate) -> bool:
        """Return whether anything may have moved in `packets`, from one keyframe to the next.

        Cells that `gate` ignores do not count. Noise that could hide an object counts as motion.
        """
        levels = np.zeros(IDLE_GRID_SIZE[::-1], np.float32)
        for packet in select_samples(packets):
            if not (residual := self._decode_residual(packet)):
                return True
            levels = cv2.max(levels, _measure_residual(residual, gate.ignored_cells))
        if self._noise is None:
            self._noise = np.full_like(levels, np.median(levels))
        tolerance = np.minimum(MIN_RESIDUAL + NOISE_FACTOR * self._noise, gate.min_change)
        # Clipped to the tolerance, so that a visit hardly raises the noise estimate.
        noise = cv2.min(cv2.dilate(levels, _NOISE_KERNEL), tolerance)
        self._noise += NOISE_WEIGHT * (noise - self._noise)
        return bool((levels > tolerance).any())


def select_samples(packets: Sequence["av.Packet[Any]"]) -> list["av.Packet[Any]"]:
    """Return evenly spaced packets from between the first and the last of `packets`."""
    times = np.array([float((packet.pts or 0) * packet.time_base) for packet in packets])
    sizes = np.array([packet.size for packet in packets[1:-1]])
    interval_count = max(1, math.ceil((times[-1] - times[0]) / MAX_SAMPLE_INTERVAL))
    samples = []
    for target in np.linspace(times[0], times[-1], interval_count + 1)[1:-1] if len(sizes) else ():
        distances = np.abs(times[1:-1] - target)
        min_size = MIN_SIZE_RATIO * sizes[distances <= REPEAT_SECONDS].max(initial=0)
        samples.append(packets[1 + int(np.where(sizes >= min_size, distances, np.inf).argmin())])
    return samples


def _measure_residual(residual: Frame, ignored_cells: Array) -> Array:
    """Return the mean absolute `residual` around each cell, without `ignored_cells`."""
    width, height = IDLE_GRID_SIZE
    image = cv2.resize(residual.planes[0], (4 * width, 4 * height))
    image = cv2.absdiff(image, np.full_like(image, round(cv2.mean(image)[0])))
    image = cv2.resize(image, (2 * width, 2 * height)).astype(np.float32)
    levels = cv2.resize(image, IDLE_GRID_SIZE)
    levels[ignored_cells] = 0
    return cv2.blur(levels, (3, 3))
