"""Frame skipping: a few thousand samples decide whether a frame has unexpected changes."""

from collections.abc import Iterable

import cv2
import numpy as np

from scenewise.analysis.motion.background import estimate_contrast_factor
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.motion.parameters import MotionParameters
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

GRID_SIZE = (80, 60)
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


class MotionGate:
    def __init__(
        self,
        frame: Frame,
        foreground: Foreground,
        seconds: float,
        expected: Iterable[Box],
        parameters: MotionParameters,
    ) -> None:
        """Gate the frames of the next `seconds` against the analysed `frame`, with `parameters`.

        Changes are tolerated where `foreground` is moving, and in the `expected` boxes.
        """
        self._parameters = parameters
        self._time, self._until = frame.time, frame.time + min(seconds, parameters.max_skip_seconds)
        self._sample = _sample_brightness(frame)
        change = 1.2 * parameters.min_change * estimate_contrast_factor(self._sample)
        self._tolerance: Array = np.full_like(self._sample, round(change))
        self._min_changed_count = parameters.gate_pixels
        if seconds < parameters.max_skip_seconds:
            self._min_changed_count = 3 * parameters.gate_pixels
            moving = foreground.moving.copy()
            for box in expected:
                moving[foreground.get_cells(box)] = 255
            noise_tolerance = cv2.convertScaleAbs(
                _resize_to_grid(foreground.noise), None, parameters.deviations, change
            )
            self._tolerance = cv2.max(
                cv2.dilate(_resize_to_grid(moving), _DILATION_KERNEL), noise_tolerance
            )

    def can_skip(self, frame: Frame) -> bool:
        """Return whether `frame` has no unexpected change, and the skip interval has not ended."""
        next_at, self._time = 2 * frame.time - self._time, frame.time
        if next_at > self._until + self._parameters.skip_tolerance_seconds:
            return False
        changed = cv2.compare(
            cv2.absdiff(_sample_brightness(frame), self._sample), self._tolerance, cv2.CMP_GT
        )
        return cv2.countNonZero(changed) < self._min_changed_count


def _sample_brightness(frame: Frame) -> Array:
    return cv2.resize(frame.planes[0], GRID_SIZE)


def _resize_to_grid(cells: Array) -> Array:
    return cv2.resize(cells, GRID_SIZE, None, 0, 0, cv2.INTER_NEAREST)
