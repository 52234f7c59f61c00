"""Sources of false motion. Each function draws in place on `image`, around `box`."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.frame import Array

Nuisance = Callable[[Array, Box, Generator], None]
_SHIFT = 3  # fractional bits of drawing coordinates


def draw_insect(image: Array, box: Box, rng: Generator) -> None:
    """Draw a motion-blurred streak, with a bulge per wingbeat, around `box` in `image`."""
    mask, along = _create_mask(image), np.linspace(-0.5, 0.5, 24)
    length, thickness = rng.choice([0.15, 0.6, 1.0]), rng.uniform(0.03, 0.14) * box.longer_side
    path = np.stack([along * length, rng.normal(0, 0.5) * length * along**2], axis=1)
    path = path @ _sample_rotation(rng) * box.longer_side + box.centre
    _draw_line(mask, path, thickness)
    wings = rng.uniform(1, 3) * thickness / length**0.5, rng.uniform(0.6, 1.8) * thickness
    for x, y in path[rng.integers(6) :: rng.choice([4, 8, 12, 30])].tolist():
        cv2.ellipse(mask, ((x, y), wings, rng.uniform(0, 180)), (int(rng.uniform(90, 255)),), -1)
    _paint_mask(image, mask, rng.uniform(0.01, 0.09) * box.longer_side, rng)


def draw_spider(image: Array, box: Box, rng: Generator) -> None:
    """Draw an out-of-focus spider around `box` in `image`."""
    mask, side = _create_mask(image), box.longer_side
    body = (rng.uniform([0.12, 0.25], [0.35, 0.6]) * side).tolist()
    cv2.ellipse(mask, (box.centre, body, rng.uniform(0, 180)), (255,), -1)
    for _ in range(rng.integers(2, 9)):
        leg = np.array([[0, 0], [0.3, rng.normal(0, 0.1)], [0.5, rng.normal(0, 0.2)]])
        _draw_line(
            mask, leg @ _sample_rotation(rng) * side + box.centre, rng.uniform(0.02, 0.06) * side
        )
    _paint_mask(image, mask, rng.uniform(0.01, 0.1) * side, rng)


def draw_web(image: Array, box: Box, rng: Generator) -> None:
    """Draw strands of web around `box` in `image`."""
    mask, along, rotation = _create_mask(image), np.linspace(-1, 1, 12), _sample_rotation(rng)
    for _ in range(rng.choice([1, 1, 2, 6])):
        offset, slope, sag = rng.normal(0, [0.12, 0.4, 0.15])
        strand = np.stack([along, offset + slope * along + sag * along**2], axis=1)
        _draw_line(
            mask,
            strand @ rotation * box.longer_side + box.centre,
            rng.uniform(0.02, 0.2) * box.longer_side,
        )
    _paint_mask(image, mask, rng.uniform(0.01, 0.12) * box.longer_side, rng)


def draw_rain(image: Array, box: Box, rng: Generator) -> None:
    """Draw rain streaks around `box` in `image`."""
    mask, fall = _create_mask(image), np.array([rng.normal(0, 0.3), 1]) * rng.uniform(0.05, 0.5)
    for x, y in rng.normal(box.centre, box.longer_side / 2, (rng.choice([2, 6, 30]), 2)):
        _draw_line(
            mask,
            np.array([x, y]) + np.outer([-1, 1], fall) * box.longer_side,
            0.04 * box.longer_side,
        )
    _paint_mask(image, mask, rng.uniform(0.01, 0.05) * box.longer_side, rng)


def draw_drops(image: Array, box: Box, rng: Generator) -> None:
    """Draw out-of-focus discs (water, dust, snow) around `box` in `image`."""
    mask = _create_mask(image)
    for index in range(rng.choice([1, 1, 2, 5])):
        x, y = rng.normal(box.centre, box.longer_side / 3 * bool(index))
        size = (rng.uniform(0.3, 1) * box.longer_side * rng.uniform(0.7, 1, 2)).tolist()
        cv2.ellipse(mask, ((x, y), size, 0), (int(rng.uniform(80, 255)),), -1)
    _paint_mask(image, mask, rng.uniform(0.02, 0.2) * box.longer_side, rng)


def draw_beam(image: Array, box: Box, rng: Generator) -> None:
    """Brighten an ellipse around `box` in `image`, as a headlamp does."""
    mask = _create_mask(image)
    size = (rng.uniform([0.25, 0.7], [0.8, 1.6]) * box.longer_side).tolist()
    cv2.ellipse(mask, (box.centre, size, rng.uniform(0, 180)), (255,), -1)
    lit = cv2.addWeighted(image, rng.uniform(1.4, 3), image, 0, rng.uniform(0, 60))
    blend(image, lit, _blur_mask(mask, rng.uniform(0.03, 0.3) * box.longer_side))


def draw_shadow(image: Array, box: Box, rng: Generator) -> None:
    """Darken random ellipses around `box` in `image`."""
    mask, blob_count = _create_mask(image), rng.choice([1, 3, 12])
    for x, y in rng.normal(box.centre, box.longer_side / 5 * (blob_count > 1), (blob_count, 2)):
        size = (rng.uniform([0.2, 0.5], [0.5, 1.1]) * box.longer_side / blob_count**0.4).tolist()
        cv2.ellipse(mask, ((x, y), size, rng.uniform(0, 180)), (255,), -1)
    dark = cv2.convertScaleAbs(image, alpha=rng.uniform(0.3, 0.7))
    blend(image, dark, _blur_mask(mask, rng.uniform(0.01, 0.1) * box.longer_side))


NUISANCES: tuple[Nuisance, ...] = (
    draw_insect,
    draw_insect,
    draw_insect,
    draw_spider,
    draw_web,
    draw_rain,
    draw_drops,
    draw_beam,
    draw_shadow,
)


def choose_nuisance(rng: Generator) -> Nuisance:
    """Return a drawing function chosen by `rng`."""
    return NUISANCES[rng.integers(len(NUISANCES))]


def blend(image: Array, overlay: Array, alpha: Array) -> None:
    """Blend `overlay` into `image` in place, with per-pixel `alpha` from 0 to 1."""
    image[:] = cv2.blendLinear(overlay, image, alpha, 1 - alpha)


def _create_mask(image: Array) -> Array:
    return np.zeros(image.shape[:2], np.uint8)


def _sample_rotation(rng: Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _draw_line(mask: Array, points: Array, width: float) -> None:
    fixed = (points * 2**_SHIFT).astype(np.int32)
    cv2.polylines(mask, [fixed], False, (255,), max(1, round(width)), cv2.LINE_AA, _SHIFT)


def _blur_mask(mask: Array, blur: float) -> Array:
    kernel = [max(2, round(blur))] * 2
    return cv2.blur(cv2.blur(mask, kernel), kernel) / np.float32(255)


def _paint_mask(image: Array, mask: Array, blur: float, rng: Generator) -> None:
    """Fill `mask` with a bright (infrared) or, less often, dark (daylight) grey."""
    shade = rng.uniform(170, 255) if rng.random() < 0.75 else rng.uniform(0, 90)
    alpha = np.minimum(_blur_mask(mask, blur) * np.float32(rng.uniform(0.5, 1.6)), 1)
    blend(image, np.full_like(image, int(shade)), alpha)
