"""Estimating how far a panning or knocked camera has shifted the whole image."""

import cv2
import numpy as np

from scenewise.core.frame import Array

DFT_SIZE = (128, 96)  # an odd side would bias `phaseCorrelate` by half a cell
_WINDOW = cv2.createHanningWindow(DFT_SIZE, cv2.CV_32F)


def estimate_camera_shift(
    background: Array, image: Array, tolerance: Array, max_residual_ratio: float
) -> tuple[int, int] | None:
    """Return the shift from `background` to `image` in whole cells, or None if there is none.

    A large object also gives a correlation peak, so the shift must reduce the cells that differ by
    more than their `tolerance` to `max_residual_ratio` of their number.
    """
    first, second = (cv2.resize(grey, DFT_SIZE).astype(np.float32) for grey in (background, image))
    (x, y), _ = cv2.phaseCorrelate(first, second, _WINDOW)
    dx, dy = round(x * image.shape[1] / DFT_SIZE[0]), round(y * image.shape[0] / DFT_SIZE[1])
    if not (dx or dy):
        return None
    shifted = translate_image(background, dx, dy, background)
    covered = translate_image(np.ones_like(image), dx, dy, np.zeros_like(image))
    before, after = (
        np.count_nonzero((cv2.absdiff(image, model) > tolerance) & covered)
        for model in (background, shifted)
    )
    return (dx, dy) if after < max_residual_ratio * before else None


def translate_image(image: Array, dx: float, dy: float, fill: Array) -> Array:
    """Return `image` shifted by `dx` and `dy` cells, with `fill` where it leaves a gap."""
    matrix, output = np.array([[1.0, 0, dx], [0, 1, dy]]), fill.astype(image.dtype)
    return cv2.warpAffine(
        image, matrix, image.shape[::-1], output, cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT
    )
