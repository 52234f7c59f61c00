"""Augmentations that simulate low-quality cameras and outdoor conditions."""

import cv2
import numpy as np
from numpy.random import Generator

from scenewise.core.box import Box
from scenewise.core.frame import Array

_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]


def degrade_image(image: Array, rng: Generator) -> Array:
    """Return a copy of the RGB `image` with random shade, colour, blur, noise and compression."""
    height, width = image.shape[:2]
    if rng.random() < 0.2:
        image = _add_shadows(image, rng)
    image = _jitter_colour(image, rng)
    if rng.random() < 0.3:
        image = _distort_exposure(image, rng)
    if rng.random() < 0.3 and max(width, height) >= 64:
        scale = rng.uniform(0.35, 0.8)
        small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        image = cv2.resize(_compress_jpeg(small, rng), (width, height))
    elif rng.random() < 0.25:
        image = _compress_jpeg(image, rng)
    if rng.random() < 0.12 and max(width, height) >= 48:
        image = cv2.blur(image, (int(rng.integers(1, 6)), int(rng.integers(1, 4))))
    if rng.random() < 0.2:
        level = rng.uniform(0.04, 0.25) * image[::4, ::4].std()
        noise = rng.standard_normal((height, width, 1), np.float32) * level
        image = (image + noise).clip(0, 255).astype(np.uint8)
    return image


def add_debris(image: Array, objects: Array, rng: Generator) -> Array:
    """Return `image` with blobs (leaves, drops, insects) outside the boxes `objects`."""
    sides = np.array(image.shape[1::-1])
    mask = np.zeros(image.shape[:2], np.uint8)
    radius, blob_count = np.exp(rng.uniform(1, 3)), rng.choice([1, 1, 2, 4, 12, 40])
    for _ in range(rng.integers(1, 4)):
        for x, y in rng.normal(rng.uniform(0, sides), radius * blob_count**0.4, (blob_count, 2)):
            size = 2 * radius * rng.uniform([0.2, 0.7], [1, 1.5]) / blob_count**0.2
            cv2.ellipse(mask, ((x, y), size.tolist(), rng.uniform(0, 180)), (255,), -1)
    for x0, y0, x1, y1 in objects.astype(int):
        mask[y0:y1, x0:x1] = 0
    alpha = cv2.blur(mask, [int(rng.choice([2, 2, 5, 9]))] * 2) / np.float32(255)
    shade = rng.choice([20, 60, 130, 230, 255]) + rng.normal(0, 25, 3)
    mottled = shade + rng.normal(0, rng.uniform(0, 40), (12, 12, 1))
    paint = cv2.resize(mottled.clip(0, 255).astype(np.uint8), sides.tolist())
    return cv2.blendLinear(paint, image, alpha, 1 - alpha)


def apply_infrared_lighting(image: Array, subjects: Array, rng: Generator) -> Array:
    """Return `image` in grey, with the boxes `subjects` brighter than the background."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    inside = np.zeros(grey.shape, np.uint8)
    for x0, y0, x1, y1 in subjects.tolist():
        cv2.ellipse(
            inside,
            (((x0 + x1) / 2, (y0 + y1) / 2), (0.6 * (x1 - x0), 0.7 * (y1 - y0)), 0),
            (1,),
            -1,
        )
    subject_mean, image_mean = cv2.mean(grey, inside)[0], cv2.mean(grey)[0]
    if subject_mean < image_mean:
        grey, subject_mean, image_mean = 255 - grey, 255 - subject_mean, 255 - image_mean
    gain = min(rng.uniform(50, 130) / max(subject_mean - image_mean, 1), 2.0)
    lit = (grey - np.float32(image_mean)) * gain + rng.uniform(40, 120)
    return cv2.cvtColor(lit.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)


def add_glints(image: Array, box: Box, rng: Generator) -> Array:
    """Return `image` darkened, with one or two highlights (eyes, a torch) in `box`."""
    glow = np.zeros(image.shape[:2], np.float32)
    x, y = np.array(box[:2]) + rng.uniform(0.15, [0.85, 0.7]) * [box.width, box.height]
    spacing = rng.uniform(0.06, 0.16) * min(box.width, box.height)
    for side in (-1, 1) if rng.random() < 0.6 else (0,):
        centre = int(x + side * spacing), int(y + rng.normal(0, spacing / 6))
        cv2.circle(
            glow, centre, round(spacing * rng.uniform(0.3, 0.7 if side else 1.5)), (400,), -1
        )
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) * np.float32(rng.uniform(0.4, 0.85))
    lit = grey + cv2.GaussianBlur(glow, (0, 0), 0.4 + spacing / 5)
    return cv2.cvtColor(lit.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)


def apply_false_colour(image: Array, rng: Generator) -> Array:
    """Return the grey `image` in random colours, so that its content generalises to daylight."""
    levels = _LEVELS[::-1] if rng.random() < 0.4 else _LEVELS
    casts = cv2.resize(rng.normal(0, 0.12, (1, 4, 3)), (256, 1))
    return cv2.LUT(image, ((levels + casts) * 255).clip(0, 255).astype(np.uint8))


def _add_shadows(image: Array, rng: Generator) -> Array:
    """Return `image` with random dark and bright polygons."""
    light = np.ones(image.shape[:2], np.float32)
    for _ in range(rng.integers(1, 4)):
        corners = rng.uniform(0, image.shape[1::-1]) + rng.normal(0, rng.uniform(5, 45, 2), (6, 2))
        level = rng.choice([0.35, 0.5, 0.65, 1.5])
        cv2.fillConvexPoly(light, cv2.convexHull(corners.astype(np.int32)), (float(level),))
    return (image * cv2.blur(light, (3, 3))[..., None]).clip(0, 255).astype(np.uint8)


def _jitter_colour(image: Array, rng: Generator) -> Array:
    infrared = rng.random() < 0.3
    if infrared:  # any mix of the channels, since infrared brightness is not visible brightness
        mix = np.tile(rng.dirichlet([1.5] * 3), (3, 1))
    else:
        saturation = rng.uniform(0.3, 1.4)
        mix = saturation * np.eye(3) + (1 - saturation) / 3
        if rng.random() < 0.15:
            mix = mix[rng.permutation(3)]
    gain = rng.uniform(0.25, 0.6) if rng.random() < 0.1 else rng.uniform(0.75, 1.15)
    tint = 1 if infrared else rng.uniform(0.9, 1.1, 3)
    haze = rng.uniform(-0.06, 0.14)
    curve = haze + (1 - haze) * _LEVELS ** np.exp(rng.normal(0, 0.2)) * np.ones(3)
    table = (curve * gain * tint * 255).clip(0, 255).astype(np.uint8)
    return cv2.LUT(cv2.transform(image, mix), table[None])


def _distort_exposure(image: Array, rng: Generator) -> Array:
    """Return `image` underexposed, hazy or overexposed."""
    mean, deviation = (statistic.item(1) for statistic in cv2.meanStdDev(image))
    low_gain = min(1.0, rng.uniform(8, 22) / (deviation + 1))
    gain, level = [
        (low_gain, rng.uniform(8, 35)),
        (low_gain, rng.uniform(50, 150)),
        (rng.uniform(1.3, 2.2), rng.uniform(130, 215)),
    ][rng.integers(3)]
    return cv2.addWeighted(image, gain, image, 0, level - gain * mean)


def _compress_jpeg(image: Array, rng: Generator) -> Array:
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 90))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
