"""Vectorised operations on boxes stored as rows `x0, y0, x1, y1`."""

import numpy as np

from scenewise.core.frame import Array

EMPTY_BOXES: Array = np.zeros((0, 4))


def get_sizes(boxes: Array) -> Array:
    """Return the width and height of each of `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def get_centres(boxes: Array) -> Array:
    """Return the centre of each of `boxes`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_areas(boxes: Array) -> Array:
    """Return the area of each of `boxes`."""
    sides = get_sizes(boxes)
    return sides[..., 0] * sides[..., 1]


def make_boxes(centres: Array, sizes: Array) -> Array:
    """Return boxes with the given `centres` and `sizes`."""
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def clip_boxes(boxes: Array, bounds: Array) -> Array:
    """Return `boxes` clipped to the box `bounds`."""
    return np.minimum(np.maximum(boxes, bounds[[0, 1, 0, 1]]), bounds[[2, 3, 2, 3]])


def transform_boxes(boxes: Array, linear: Array, shift: Array | float) -> Array:
    """Map `boxes` by `linear` and `shift`, bounding each box's inscribed ellipse."""
    return make_boxes(
        get_centres(boxes) @ linear.T + shift, np.sqrt(get_sizes(boxes) ** 2 @ (linear**2).T)
    )
