"""The motion stage's output for one frame, and measurements on it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from scenewise.analysis.motion.parameters import MotionParameters
from scenewise.core.box import Box
from scenewise.core.frame import Array

Cells = tuple[slice, slice]

_JOIN_KERNEL = np.ones((5, 3), np.uint8)
_MAX_SHAKE_CELLS = 2  # camera shake that novelty ignores


@dataclass
class Foreground:
    """Maps of the frame with a cell for each `scale` pixels. Masks are 0 or 255."""

    scale: float
    image: Array  # current brightness
    previous: Array  # brightness in the previous analysed frame
    background: Array  # brightness of the background model
    mask: Array  # differs from the background
    moving: Array  # foreground whose gradients have just changed
    noise: Array  # each background cell's mean deviation, in levels
    is_still: bool  # `moving` is empty
    parameters: MotionParameters = field(default_factory=MotionParameters)
    camera_shift: tuple[float, float] = (0.0, 0.0)  # pixels that the whole image has just moved

    def get_cells(self, box: Box) -> Cells:
        """Return the slices of the maps that cover `box` (frame pixels)."""
        return get_cell_slices(box, self.scale, self.mask.shape)

    def measure_ratio(self, box: Box) -> float:
        """Return the foreground fraction of `box`."""
        return _compute_ratio(self.mask[self.get_cells(box)])

    def measure_activity(self, box: Box) -> float:
        """Return the moving fraction of `box`."""
        return 0.0 if self.is_still else _compute_ratio(self.moving[self.get_cells(box)])

    def measure_noise(self, box: Box) -> float:
        """Return the mean background deviation in `box`, in levels."""
        return float(cv2.mean(self.noise[self.get_cells(box)])[0])

    def measure_axis(self, box: Box) -> tuple[float, float]:
        """Return the major axis of the foreground in `box`, and its ratio to the minor axis.

        The axis is in degrees, clockwise from the horizontal.
        """
        moments = cv2.moments(self.mask[self.get_cells(box)], binaryImage=True)
        total = moments["mu20"] + moments["mu02"]
        x, y = moments["mu20"] - moments["mu02"], 2 * moments["mu11"]
        spread = math.hypot(x, y)
        elongation = math.sqrt((total + spread) / max(total - spread, 1))
        return math.degrees(math.atan2(y, x)) / 2, elongation

    def find_reached_edges(self, box: Box, touched: Sequence[bool]) -> list[bool]:
        """Return, for each frame edge `touched` by `box`, whether foreground reaches it."""
        cells = self.mask[self.get_cells(box)]
        borders = (cells[:, :2], cells[:2], cells[:, -2:], cells[-2:])
        return [
            is_touched and _compute_ratio(border) > self.parameters.min_edge_ratio
            for is_touched, border in zip(touched, borders, strict=True)
        ]

    def measure_novelty(self, box: Box) -> float:
        """Return 1 minus the correlation of `box` with the background, ignoring light and shake."""
        rows, columns = self.get_cells(box.expand(self.scale, self.scale))
        search_area = self.background[
            max(rows.start - _MAX_SHAKE_CELLS, 0) : rows.stop + _MAX_SHAKE_CELLS,
            max(columns.start - _MAX_SHAKE_CELLS, 0) : columns.stop + _MAX_SHAKE_CELLS,
        ]
        correlation = cv2.matchTemplate(
            search_area, self.image[rows, columns], cv2.TM_CCOEFF_NORMED
        )
        return 1 - max(float(correlation.max()), 0.0)

    def find_blobs(self, explained: Iterable[Box] = ()) -> list[Box]:
        """Return the moving regions outside the `explained` boxes, the most active first."""
        if self.is_still:
            return []
        mask = self.mask.copy()
        for box in explained:
            mask[self.get_cells(box)] = 0
        moving = cv2.bitwise_and(mask, self.moving)
        if cv2.countNonZero(moving) < self.parameters.min_blob_cells / 2:
            return []
        joined = cv2.dilate(mask, _JOIN_KERNEL)
        contours, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        blobs = []
        for x, y, w, h in map(cv2.boundingRect, contours):
            if (w - 2) * (h - 4) >= self.parameters.min_blob_cells:
                count = cv2.countNonZero(moving[y : y + h, x : x + w])
                if count >= self.parameters.min_blob_cells / 2:
                    blobs.append((Box(x + 1, y + 2, x + w - 1, y + h - 2).scale(self.scale), count))
        return [
            box for box, _ in sorted(blobs, key=lambda blob: -blob[1])[: self.parameters.max_blobs]
        ]


def get_cell_slices(box: Box, scale: float, shape: tuple[int, ...]) -> Cells:
    """Return the slices that cover `box`, at least one cell each.

    The map has `shape`, and `scale` frame pixels per cell.
    """
    rows, columns = shape
    x0, y0 = int(box[0] / scale + 0.5), int(box[1] / scale + 0.5)
    x1, y1 = int(box[2] / scale + 0.5), int(box[3] / scale + 0.5)
    if not (0 <= x0 < x1 <= columns and 0 <= y0 < y1 <= rows):
        x0, y0 = min(max(x0, 0), columns - 1), min(max(y0, 0), rows - 1)
        x1, y1 = max(x1, x0 + 1), max(y1, y0 + 1)
    return slice(y0, y1), slice(x0, x1)


def _compute_ratio(cells: Array) -> float:
    return float(cv2.countNonZero(cells) / cells.size)
