"""Contrast stretching, which normalises dim or hazy crops for the networks."""

import cv2

from scenewise.core.frame import Array

TARGET_DEVIATION = 36.0  # standard deviation of the green channel, in 8-bit levels
MIN_GAIN = 1.1  # below it, the image is left unchanged
MAX_GAIN = 4.0  # a higher gain only amplifies noise
MID_GREY = 110.0


def stretch_contrast(image: Array) -> None:
    """Raise the contrast of the RGB or RGBA `image` towards TARGET_DEVIATION, in place."""
    means, deviations = cv2.meanStdDev(image)
    gain = min(TARGET_DEVIATION / (deviations.item(1) + 1e-3), MAX_GAIN)
    if gain > MIN_GAIN:
        mean = means.item(1)
        target_mean = max(mean, min(mean * gain, MID_GREY))
        cv2.addWeighted(image, gain, image, 0, target_mean - mean * gain, image)
