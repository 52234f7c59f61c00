"""Motion features of a frame, and windows of them at any position and size.

Positions and sizes are in pixels of the feature grid, which has the same area for any frame.
`export/detector.py` repeats these operations in ONNX.
"""

import math
from functools import cache

import cv2
import numpy as np

from scenewise.core.frame import Array, Frame, resize_into

GRID_AREA = 320 * 240
CHANNEL_COUNT = 4  # darker and brighter than the background, edges of that, and frame difference
CELL_COUNT = 8  # across a window
WINDOW_LENGTH = CELL_COUNT * CELL_COUNT * CHANNEL_COUNT

BACKGROUND_RATE = 3.5  # levels a second by which the running median follows the image
# Above this mean difference in levels, the light has changed and the median follows faster.
LIGHT_CHANGE_LEVEL, LIGHT_CHANGE_SPEEDUP = 12.0, 8.0
MOTION_KERNEL_SIDE = 5
# A square root, so that a faint object and a distinct one give similar windows.
COMPANDING_TABLE = (14 * np.sqrt(np.arange(256))).round().astype(np.uint8)

_EDGE_KERNEL = np.ones((3, 3), np.uint8)
_MOTION_KERNEL = np.ones((MOTION_KERNEL_SIDE, MOTION_KERNEL_SIDE), np.uint8)


def get_grid_shape(width: int, height: int) -> tuple[int, int]:
    """Return the rows and columns of the feature grid for a frame of `width` by `height`."""
    scale = math.sqrt(width * height / GRID_AREA)
    return round(height / scale), round(width / scale)


@cache
def get_cell_edges(cell_count: int) -> Array:
    """Return the edges of `cell_count` cells, in window sides from the window's centre."""
    return np.linspace(-0.5, 0.5, cell_count + 1, dtype=np.float32)


class MotionFeatures:
    """The features of the latest frame. They are computed once, and only if they are used."""

    def __init__(self, frame: Frame) -> None:
        self.shape = get_grid_shape(frame.width, frame.height)
        self.scale = frame.width / self.shape[1]  # frame pixels in a grid pixel
        self._image = self._previous_image = self._resize_luma(frame)
        self._background = self._image.astype(np.float32)
        self._time = frame.time
        self._maps: tuple[Array, Array] | None = None

    def update(self, frame: Frame) -> None:
        """Advance to `frame`, and move the background towards it."""
        self._previous_image, self._image = self._image, self._resize_luma(frame)
        difference = cv2.subtract(self._image, self._background, dtype=cv2.CV_32F)
        step = BACKGROUND_RATE * (frame.time - self._time)
        if cv2.norm(difference, cv2.NORM_L1) > LIGHT_CHANGE_LEVEL * difference.size:
            step *= LIGHT_CHANGE_SPEEDUP
        self._background += difference.clip(-step, step, out=difference)
        self._time, self._maps = frame.time, None

    @property
    def motion_map(self) -> Array:
        """For each grid pixel, how much its surroundings are both foreground and moving."""
        return self._get_maps()[1]

    def extract_windows(self, centres: Array, sides: Array, cell_count: int = CELL_COUNT) -> Array:
        """Return a row of cell means (by row, column and channel) for each square window.

        `centres` holds x and y, and `sides` the side of each window. A window has `cell_count`
        cells across. Features beyond the frame are 0.
        """
        row_count, column_count = self.shape
        offsets = sides[:, None] * get_cell_edges(cell_count)
        xs = np.rint(centres[:, :1] + offsets).astype(np.int32)
        ys = np.rint(centres[:, 1:] + offsets).astype(np.int32)
        rows = np.minimum(np.maximum(ys, 0), row_count) * (column_count + 1)
        corners = rows[:, :, None] + np.minimum(np.maximum(xs, 0), column_count)[:, None]
        sums = self._get_maps()[0].take(corners, axis=0)
        sums = sums[:, 1:] - sums[:, :-1]
        sums = sums[:, :, 1:] - sums[:, :, :-1]
        widths = np.maximum(xs[:, 1:] - xs[:, :-1], 1, dtype=np.float32).repeat(CHANNEL_COUNT, 1)
        heights = np.maximum(ys[:, 1:] - ys[:, :-1], 1, dtype=np.float32)
        means = sums.astype(np.float32).reshape(len(sides), cell_count, widths.shape[1])
        means /= heights[:, :, None] * widths[:, None]
        return means.reshape(len(sides), cell_count * widths.shape[1])

    def _resize_luma(self, frame: Frame) -> Array:
        resize_into(frame.planes[0], image := np.empty(self.shape, np.uint8))
        return image

    def _get_maps(self) -> tuple[Array, Array]:
        """Return the integral image of the channels, with a row for each pixel, and the motion."""
        if self._maps is None:
            image, background = self._image, cv2.convertScaleAbs(self._background)
            darker, brighter = cv2.subtract(background, image), cv2.subtract(image, background)
            signed = cv2.addWeighted(image, 0.5, background, -0.5, 128)
            edges = cv2.morphologyEx(signed, cv2.MORPH_GRADIENT, _EDGE_KERNEL)
            change = cv2.absdiff(image, self._previous_image)
            channels = cv2.LUT(cv2.merge([darker, brighter, edges, change]), COMPANDING_TABLE)
            motion = cv2.min(cv2.max(darker, brighter), cv2.dilate(change, _MOTION_KERNEL))
            self._maps = (
                cv2.integral(channels).reshape(-1, CHANNEL_COUNT),
                cv2.blur(cv2.LUT(motion, COMPANDING_TABLE), _MOTION_KERNEL.shape),
            )
        return self._maps
