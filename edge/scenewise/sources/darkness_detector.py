"""Detects when the image is too dark for analysis."""

import numpy as np

from scenewise.core.frame import Frame

DARK_LEVEL, LIT_LEVEL = 26, 32  # luma thresholds, with hysteresis; black is 16
DEBOUNCE_SECONDS = 5
MIN_LIT_FRACTION = 0.02  # of the image; more than a timestamp overlay covers
SAMPLE_ROWS = 48


class DarknessDetector:
    def __init__(self) -> None:
        self.is_too_dark = False
        self._next_sample_time, self._mismatch_count = 0.0, 0

    def update(self, frame: Frame) -> None:
        """Update `is_too_dark` from `frame`, sampling at most once per second."""
        if frame.time < self._next_sample_time:
            return
        self._next_sample_time, step = frame.time + 1, max(1, frame.height // SAMPLE_ROWS)
        levels = frame.planes[0][::step, ::step]
        lit_count = np.count_nonzero(levels > (LIT_LEVEL if self.is_too_dark else DARK_LEVEL))
        is_dark = bool(lit_count < MIN_LIT_FRACTION * levels.size)
        self._mismatch_count = self._mismatch_count + 1 if is_dark != self.is_too_dark else 0
        if self._mismatch_count >= DEBOUNCE_SECONDS:
            self.is_too_dark, self._mismatch_count = is_dark, 0
