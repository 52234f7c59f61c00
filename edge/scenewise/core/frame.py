"""A video frame in the decoder's YUV format. Only the regions that are used are converted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from scenewise.core.box import Box

Array = NDArray[Any]
Planes = tuple[Array, Array, Array]  # limited-range Y, and U and V at half its size

PADDING_COLOUR = (114, 114, 114, 255)  # for pixels outside the frame
MAX_HALVING_RATIO = 5.5  # source to target; larger sources are subsampled, to bound CPU time


@dataclass(slots=True)
class Frame:
    number: int
    time: float  # seconds since the first frame
    width: int
    height: int
    load_planes: Callable[[], Planes]  # lazy, because most frames are never analysed
    bounds: Box = field(init=False)
    _planes: Planes | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        self.bounds = _get_bounds(self.width, self.height)

    @classmethod
    def from_rgb(cls, number: int, time: float, image: Array) -> "Frame":
        """Return a frame with `number` and `time` (seconds) from `image`, cropped to even sides."""
        height, width = (side // 2 * 2 for side in image.shape[:2])
        packed = cv2.cvtColor(image[:height, :width], cv2.COLOR_RGB2YUV_I420)
        return cls(number, time, width, height, lambda: split_i420(packed))

    @property
    def planes(self) -> Planes:
        self._planes = self._planes or self.load_planes()
        return self._planes

    def crop_and_resize(self, box: Box, width: int, height: int) -> Array:
        """Return the pixels of `box` as RGBA, resized to `width` x `height` (both even)."""
        x_scale, y_scale = width / box.width, height / box.height
        visible = box.clip(self.bounds)
        inner_width, inner_height = width, height
        if visible is not box:
            inner_width = min(width, max(2, round(visible.width * x_scale / 2) * 2))
            inner_height = min(height, max(2, round(visible.height * y_scale / 2) * 2))
        x0, y0, x1, y1 = map(round, visible)
        if x0 >= x1 or y0 >= y1:
            x0, y0 = min(x0, self.width - 1), min(y0, self.height - 1)
            x1, y1 = max(x1, x0 + 1), max(y1, y0 + 1)

        packed = np.empty((inner_height * 3 // 2, inner_width), np.uint8)
        (y, u, v), (luma, blue, red) = self.planes, split_i420(packed)
        resize_into(y[y0:y1, x0:x1], luma)
        chroma_slices = slice(y0 // 2, (y1 + 1) // 2), slice(x0 // 2, (x1 + 1) // 2)
        size = inner_width // 2, inner_height // 2
        cv2.resize(u[chroma_slices], size, blue, 0, 0, cv2.INTER_NEAREST)
        cv2.resize(v[chroma_slices], size, red, 0, 0, cv2.INTER_NEAREST)
        image = cv2.cvtColor(packed, cv2.COLOR_YUV2RGBA_I420)
        if (inner_width, inner_height) == (width, height):
            return image
        left = min(round(max(visible.x0 - box.x0, 0) * x_scale), width - inner_width)
        top = min(round(max(visible.y0 - box.y0, 0) * y_scale), height - inner_height)
        margins = (top, height - inner_height - top, left, width - inner_width - left)
        return cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=PADDING_COLOUR)


@lru_cache(maxsize=4)
def _get_bounds(width: int, height: int) -> Box:
    return Box(0, 0, width, height)


def resize_into(source: Array, target: Array) -> None:
    """Resize `source` into `target` with little aliasing. Halving is OpenCV's fastest resize."""
    height, width = target.shape
    while MAX_HALVING_RATIO * width >= source.shape[1] >= 2 * width and len(source) >= 2 * height:
        rows, columns = len(source) // 2, source.shape[1] // 2
        source = cv2.resize(source[: 2 * rows, : 2 * columns], (columns, rows))
    cv2.resize(source, (width, height), target)


def split_i420(i420: Array) -> Planes:
    """Return views of the Y, U and V planes of the packed image `i420`."""
    height, width = i420.shape[0] * 2 // 3, i420.shape[1]
    chroma = i420[height:].reshape(2, height // 2, width // 2)
    return i420[:height], chroma[0], chroma[1]
