"""Privacy masks, painted on a copy of the frame: a decoder may still need the original."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from scenewise.config.areas import Mask
from scenewise.core.frame import Array, Frame, Planes

BLACK = (16, 128, 128)  # Y, U and V


def apply_masks(frame: Frame, masks: tuple[Mask, ...]) -> Frame:
    """Return `frame` with `masks` painted black, lazily when its planes are first read."""
    if not masks:
        return frame

    def load_planes() -> Planes:
        y, u, v = (
            paint_masks(plane, masks, value)
            for plane, value in zip(frame.planes, BLACK, strict=True)
        )
        return y, u, v

    return replace(frame, load_planes=load_planes)


def paint_masks(image: Array, masks: tuple[Mask, ...], value: int = 0) -> Array:
    """Return a copy of `image` with `masks` filled: `value` in channel 0, and 0 in any other."""
    painted = image.copy()
    for polygon in _scale_polygons(masks, *image.shape[:2]):
        cv2.fillPoly(painted, [polygon], (value,))  # separately, or overlaps would cancel
        cv2.polylines(painted, [polygon], True, (value,), 2)  # covers rounding errors
    return painted


@lru_cache(maxsize=4)
def _scale_polygons(masks: tuple[Mask, ...], height: int, width: int) -> list[Array]:
    return [np.multiply(mask.points, (width, height)).astype(np.int32) for mask in masks]
