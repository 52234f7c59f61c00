"""Shrinks images to the broker's payload limit."""

import math

import cv2
import numpy as np

MIN_SIDE = 64  # pixels
JPEG_QUALITY = 70


def shrink_jpeg_to_fit(jpeg: bytes, max_bytes: int) -> bytes:
    """Return `jpeg` within `max_bytes`, or b"" if that needs a side below MIN_SIDE."""
    if len(jpeg) <= max_bytes:
        return jpeg
    image, scale = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR), 1.0
    while image is not None and min(image.shape[:2]) * scale >= MIN_SIDE:
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", resized, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
        if len(jpeg) <= max_bytes:
            return jpeg
        scale *= 0.95 * math.sqrt(max(max_bytes, 0) / len(jpeg))
    return b""
