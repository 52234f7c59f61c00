"""Detects an idle scene, for which most frames need no decoding."""

import math
from functools import lru_cache, partial

import cv2
import numpy as np

from scenewise.analysis.privacy_masks import apply_masks
from scenewise.config.areas import Mask
from scenewise.core.frame import Array, Frame
from scenewise.sources.base import IDLE_GRID_SIZE, IdleGate

MIN_SAMPLE_SECONDS = 0.85
# A cell has changed if its luma differs by more than MIN_CHANGE + NOISE_FACTOR * its noise.
MIN_CHANGE = (4, 8)  # in a dark image, and in a bright one
LUMA_PER_CHANGE_LEVEL = 12  # between those limits, it is the mean luma divided by this
NOISE_FACTOR, NOISE_WEIGHT = 3, 0.2
MIN_CHANGED_CELLS = 3
# A tolerance above MAX_TOLERANCE levels could hide an object. Idle mode allows that in at most
# MAX_NOISY_FRACTION of the image, the size of a timestamp overlay.
MAX_TOLERANCE, MAX_NOISY_FRACTION = 32, 0.03
_NOISE_KERNEL = np.ones((3, 5), np.uint8)
_TIMESTAMP_KERNEL = np.ones((1, 9), np.uint8)  # includes the adjacent digit


class IdleMonitor:
    """The scene is idle if the pipeline tracks nothing and two consecutive samples match."""

    def __init__(self) -> None:
        self.gate: IdleGate | None = None  # None unless idle; callable from any thread
        self._sample: Array | None = None
        self._time = -math.inf
        self._noise = np.zeros(IDLE_GRID_SIZE[::-1], np.float32)

    def update(self, frame: Frame, is_analysis_idle: bool, masks: tuple[Mask, ...]) -> None:
        """Update `gate` from `frame`, ignoring `masks`. It is None unless `is_analysis_idle`."""
        if not is_analysis_idle:
            self.reset()
        elif frame.time - self._time >= MIN_SAMPLE_SECONDS:
            before, sample = self._sample, _downsample_frame(frame)
            self._sample, self._time = sample, frame.time
            if before is not None:
                difference, tolerance = (
                    _compute_difference(before, sample),
                    self._compute_tolerance(sample, masks),
                )
                self._noise += NOISE_WEIGHT * (
                    difference * _get_unmasked_cells(masks) - self._noise
                )
                if tolerance is not None and _is_within_tolerance(difference, tolerance):
                    self.gate = IdleGate(
                        partial(_is_unchanged, sample, tolerance),
                        np.isinf(cv2.dilate(tolerance, _NOISE_KERNEL)),
                        _compute_min_change(sample),
                    )
                else:
                    self.gate = None

    def reset(self) -> None:
        """Leave idle mode and discard the reference sample."""
        self.gate, self._sample, self._time = None, None, -math.inf

    def _compute_tolerance(self, sample: Array, masks: tuple[Mask, ...]) -> Array | None:
        noise = cv2.dilate(self._noise, _NOISE_KERNEL)
        tolerance = _compute_min_change(sample) + NOISE_FACTOR * noise
        noisy = cv2.dilate((tolerance > MAX_TOLERANCE).view(np.uint8), _TIMESTAMP_KERNEL).view(bool)
        if np.count_nonzero(noisy) > MAX_NOISY_FRACTION * noisy.size:
            return None
        tolerance[noisy | ~_get_unmasked_cells(masks)] = math.inf
        return tolerance


def _compute_min_change(sample: Array) -> float:
    return min(max(cv2.mean(sample)[0] / LUMA_PER_CHANGE_LEVEL, MIN_CHANGE[0]), MIN_CHANGE[1])


def _is_unchanged(before: Array, tolerance: Array, frame: Frame) -> bool:
    return _is_within_tolerance(_compute_difference(before, _downsample_frame(frame)), tolerance)


def _is_within_tolerance(difference: Array, tolerance: Array) -> bool:
    return bool(np.count_nonzero(difference > tolerance) < MIN_CHANGED_CELLS)


def _downsample_frame(frame: Frame) -> Array:
    """Return luma at IDLE_GRID_SIZE. Each cell averages 16 pixels, to suppress sensor noise."""
    width, height = IDLE_GRID_SIZE
    return cv2.resize(cv2.resize(frame.planes[0], (2 * width, 2 * height)), IDLE_GRID_SIZE)


def _compute_difference(before: Array, after: Array) -> Array:
    """Return the absolute difference per cell, without the global exposure change."""
    difference = after.astype(np.float32) - before
    return np.abs(difference - cv2.mean(difference)[0])


@lru_cache(maxsize=1)
def _get_unmasked_cells(masks: tuple[Mask, ...]) -> Array:
    white = Frame.from_rgb(0, 0, np.full((*IDLE_GRID_SIZE[::-1], 3), 255, np.uint8))
    return apply_masks(white, masks).planes[0] > 128
