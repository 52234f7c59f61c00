"""Image encoding for the web UI."""

from pathlib import Path

import cv2
import numpy as np

from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.recording.images import encode_jpeg, render_bgr
from scenewise.storage.events import StoredEvent

MAX_LIVE_SIDE = 960
JPEG_QUALITY = 72
THUMBNAIL_SIZE = (400, 300)
CHANGED_BGRA, MOVING_BGRA = (255, 140, 90, 110), (163, 79, 255, 150)  # blue, green, red, opacity


def encode_live_image(frame: Frame, max_side: int = MAX_LIVE_SIDE) -> bytes:
    """Return `frame` as a JPEG of at most `max_side` pixels per side."""
    return encode_jpeg(render_bgr(frame, max_side), JPEG_QUALITY)


def encode_motion_overlay(changed: Array, moving: Array) -> bytes:
    """Return a translucent PNG of the `changed` and `moving` masks."""
    tint = np.zeros((*changed.shape, 4), np.uint8)
    tint[changed > 0], tint[moving > 0] = CHANGED_BGRA, MOVING_BGRA
    return cv2.imencode(".png", tint)[1].tobytes()


def create_thumbnail(image_path: Path, event: StoredEvent) -> bytes | None:
    """Return a JPEG crop of `image_path` around `event`, or None if the file is unreadable."""
    image = cv2.imread(str(image_path))
    if image is None:
        return None
    height, width = image.shape[:2]
    scale = width / (event.frame_size[0] or width)
    x, y, w, h = (value * scale for value in event.box)
    crop = _compute_crop(Box(x, y, x + w, y + h), width, height)
    x0, y0, x1, y1 = map(round, crop)
    return encode_jpeg(
        cv2.resize(image[y0:y1, x0:x1], THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), JPEG_QUALITY
    )


def _compute_crop(box: Box, width: int, height: int) -> Box:
    ratio = THUMBNAIL_SIZE[0] / THUMBNAIL_SIZE[1]
    target_width = max(1.5 * box.width, 1.5 * box.height * ratio, width / 4)
    crop_width = min(target_width, width, height * ratio)
    crop_height = crop_width / ratio
    x = min(max((box.x0 + box.x1 - crop_width) / 2, 0), width - crop_width)
    y = min(max((box.y0 + box.y1 - crop_height) / 2, 0), height - crop_height)
    return Box(x, y, x + crop_width, y + crop_height)
