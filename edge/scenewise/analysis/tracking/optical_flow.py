"""Sparse Lucas-Kanade optical flow: the shift of each box since the previous frame."""

from functools import reduce
from statistics import median

import cv2
import numpy as np

from scenewise.analysis.motion.foreground import Foreground
from scenewise.core.box import Box

Shift = tuple[float, float]

POINTS = ((0.0, -0.27), (-0.2, -0.1), (0.2, -0.1), (-0.15, 0.2), (0.15, 0.2))  # in box sides
WINDOW_SIZE = (8, 8)  # a multiple of the SIMD vector width
PYRAMID_LEVELS = 3
MIN_SEARCH_MARGIN = 18  # cells
TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.08)

# Maps (box, crop origin, predicted shift) to each point's previous and predicted coordinates.
_POINT_TRANSFORM = np.array(
    [
        [
            row
            for u, v in POINTS
            for row in (
                (0.5 - u, 0, 0.5 + u, 0, -1, 0, shift_weight, 0),
                (0, 0.5 - v, 0, 0.5 + v, 0, -1, 0, shift_weight),
            )
        ]
        for shift_weight in (0, 1)
    ],
    np.float32,
).transpose(0, 2, 1)


def measure_flow(
    foreground: Foreground, boxes: list[Box], predicted_shifts: list[Shift]
) -> list[Shift | None]:
    """Return the shift of each of `boxes` in `foreground`, or None if too few points agree.

    `predicted_shifts` initialise the search. Shifts are in frame pixels.
    """
    scale = foreground.scale
    # Most of the cost is in the pyramids, so build them only around the boxes.
    search_boxes = (
        box.expand(*[max(0.8 * box.longer_side, MIN_SEARCH_MARGIN * scale)] * 2) for box in boxes
    )
    rows, columns = cells = foreground.get_cells(reduce(Box.union, search_boxes))
    corner = (columns.start * scale, rows.start * scale)
    inputs = [(*box, *corner, *shift) for box, shift in zip(boxes, predicted_shifts, strict=True)]
    before, predicted = (np.array(inputs, np.float32) @ _POINT_TRANSFORM / scale).reshape(2, -1, 2)
    after, status, _ = cv2.calcOpticalFlowPyrLK(
        foreground.previous[cells], foreground.image[cells], before, predicted, None, None,
        WINDOW_SIZE, PYRAMID_LEVELS, TERMINATION_CRITERIA, cv2.OPTFLOW_USE_INITIAL_FLOW,
    )  # fmt: skip
    shifts = ((after - before) * scale).reshape(len(boxes), -1, 2).tolist()
    flags = status.reshape(len(boxes), -1).tolist()
    return [
        _compute_consensus_shift(
            [shift for shift, flag in zip(box_shifts, box_flags, strict=True) if flag], box, scale
        )
        for box_shifts, box_flags, box in zip(shifts, flags, boxes, strict=True)
    ]


def _compute_consensus_shift(shifts: list[list[float]], box: Box, scale: float) -> Shift | None:
    if len(shifts) < 2:
        return None
    dx, dy = median([x for x, _ in shifts]), median([y for _, y in shifts])
    tolerance = 0.1 * box.longer_side + scale
    inlier_count = sum(abs(x - dx) + abs(y - dy) < tolerance for x, y in shifts)
    return (dx, dy) if 2 * inlier_count > len(shifts) else None
