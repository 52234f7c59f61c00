"""JPEG encoding of event images."""

import cv2
import numpy as np

from scenewise.analysis.privacy_masks import paint_masks
from scenewise.config.areas import Mask
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

IMAGE_QUALITY = 80
MAX_IMAGE_SIDE = 1280
OUTLINE_BGR = (110, 230, 80)


def encode_event_image(frame: Frame, box: Box, analysed_frame: Frame) -> bytes:
    """Return `frame` as a JPEG with `box`, in pixels of `analysed_frame`, outlined."""
    return encode_outlined_image(
        render_bgr(frame, MAX_IMAGE_SIDE), box, (analysed_frame.width, analysed_frame.height)
    )


def encode_outlined_image(image: Array, box: Box, frame_size: tuple[int, int]) -> bytes:
    """Draw `box`, in pixels of `frame_size`, on the BGR `image`, and return a JPEG."""
    scales = (image.shape[1] / frame_size[0], image.shape[0] / frame_size[1]) * 2
    x0, y0, x1, y1 = (round(corner * scale) for corner, scale in zip(box, scales, strict=True))
    cv2.rectangle(image, (x0 - 3, y0 - 3), (x1 + 3, y1 + 3), OUTLINE_BGR, 2)
    return encode_jpeg(image, IMAGE_QUALITY)


def mask_jpeg(jpeg: bytes, masks: tuple[Mask, ...]) -> bytes:
    """Apply `masks` to `jpeg`, which may predate them. Empty if it cannot be decoded."""
    if not (jpeg and masks):
        return jpeg
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    return b"" if image is None else encode_jpeg(paint_masks(image, masks), IMAGE_QUALITY)


def render_bgr(frame: Frame, max_side: int) -> Array:
    """Return `frame` as BGR, downscaled to at most `max_side` pixels."""
    scale = min(1.0, max_side / frame.bounds.longer_side)
    width, height = (max(2, int(side * scale) // 2 * 2) for side in (frame.width, frame.height))
    return cv2.cvtColor(frame.crop_and_resize(frame.bounds, width, height), cv2.COLOR_RGBA2BGR)


def encode_jpeg(image: Array, quality: int) -> bytes:
    """Encode the BGR `image` with `quality` from 0 to 100."""
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()
