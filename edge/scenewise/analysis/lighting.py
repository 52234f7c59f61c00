"""Classification of frames as day or night, which are learned separately."""

import cv2

from scenewise.core.frame import Frame

LIGHTINGS = ("day", "night")
NIGHT_MAX_CHROMA = 1.5  # standard deviation of U and V, in 8-bit levels
NIGHT_MAX_BRIGHTNESS = 40.0  # mean luma, in 8-bit levels


def classify_lighting(frame: Frame, brightness: float) -> str:
    """Return "night" if `frame` is monochrome or its mean `brightness` is low, else "day"."""
    chroma = max(
        cv2.meanStdDev(plane[:: len(plane) // 12, :: len(plane) // 12])[1].item()
        for plane in frame.planes[1:]
    )
    return "night" if chroma < NIGHT_MAX_CHROMA or brightness < NIGHT_MAX_BRIGHTNESS else "day"
