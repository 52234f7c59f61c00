"""Object crops: their geometry, encoding and decoding."""

import cv2
import numpy as np

from scenewise.core.box import Box
from scenewise.core.errors import InputError
from scenewise.core.frame import Array, Frame

MARGIN = 1.2  # side of the crop square, relative to the longer side of the box
CROP_SIDE = 192  # pixels; the size of crops stored for lessons
CROP_QUALITY = 92  # JPEG quality of those crops
MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 16, 800  # pixels
LARGE_FILE_BYTES = 1_000_000  # larger files are decoded at a quarter of their resolution


def encode_image(image: Array, suffix: str = ".jpg", quality: int = 85) -> bytes:
    """Encode the RGBA `image` in the format of the extension `suffix`, a JPEG with `quality`."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGBA2BGR), options)[1].tobytes()


def decode_image(encoded_image: bytes) -> Array:
    """Decode `encoded_image` to RGBA of at most `MAX_IMAGE_SIDE` pixels; raise `InputError`."""
    content = np.frombuffer(encoded_image, np.uint8)
    flags = (
        cv2.IMREAD_REDUCED_COLOR_4 if len(encoded_image) > LARGE_FILE_BYTES else cv2.IMREAD_COLOR
    )
    try:
        image = cv2.imdecode(content, flags) if encoded_image else None
    except cv2.error:
        raise InputError("this picture is too large; the limit is 16 million pixels") from None
    if image is None or min(image.shape[:2]) < MIN_IMAGE_SIDE:
        raise InputError(f"this is no JPEG, PNG or WebP picture of {MIN_IMAGE_SIDE} pixels or more")
    if (scale := MAX_IMAGE_SIDE / max(image.shape)) < 1:
        size = [max(2, round(side * scale)) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGBA)


def get_crop_square(box: Box) -> Box:
    """Return the square that is centred on `box` and includes the margin."""
    return Box.from_centre(*box.centre, box.longer_side * MARGIN, box.longer_side * MARGIN)


def crop_object(box: Box, frame: Frame) -> Array:
    """Return the RGBA crop of `box` in `frame`, `CROP_SIDE` pixels square."""
    return frame.crop_and_resize(get_crop_square(box), CROP_SIDE, CROP_SIDE)


def encode_object_crop(frame: Frame, box: Box) -> bytes:
    """Return the JPEG crop of `box` in `frame`, as it is stored with an event."""
    return encode_image(crop_object(box, frame), quality=CROP_QUALITY)
