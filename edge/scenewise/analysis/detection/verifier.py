"""The verifier: a larger network than the detector, run on ambiguous tracks."""

import io
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from scenewise.analysis.detection.runtimes import open_session
from scenewise.core.box import Box
from scenewise.core.contrast import stretch_contrast
from scenewise.core.frame import Array, Frame

MARGIN = 1.3  # the crop's side, relative to the object's longer side
MIN_VERIFIABLE_SIDE = 12  # pixels: the verifier cannot classify a smaller object


class VerifierOutput(NamedTuple):
    """A logit and a box for each of OBJECT_CLASSES. The classes are not mutually exclusive."""

    logits: list[float]
    boxes: list[Box]
    embedding: Array = np.ones(1, np.float32)  # the class token


class Verifier:
    def __init__(self, model: bytes | Path) -> None:
        self.checksum = _compute_checksum(model)
        self.session = open_session(model)
        self.input_side: int = self.session.get_inputs()[0].shape[1]

    def verify(self, frame: Frame, box: Box, angle: float = 0.0) -> VerifierOutput:
        """Classify the object at `box` in `frame`, rotated by `angle` degrees anticlockwise.

        The returned boxes are in frame pixels.
        """
        square = Box.from_centre(*box.centre, box.longer_side * MARGIN, box.longer_side * MARGIN)
        image = crop_for_verifier(frame, square, self.input_side)
        if angle:
            matrix = cv2.getRotationMatrix2D(((self.input_side - 1) / 2,) * 2, angle, 1)
            image = cv2.warpAffine(image, matrix, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)
        logits, boxes, tokens = self.session.run(
            ["logits", "boxes", "tokens"], {"image": image[None]}
        )
        unit_boxes = (Box(*corners) for corners in boxes[0].tolist())
        scaled_boxes = (_unrotate_box(box, angle).scale(square.width) for box in unit_boxes)
        frame_boxes = [box.translate(*square[:2]).clip(frame.bounds) for box in scaled_boxes]
        return VerifierOutput(logits[0].tolist(), frame_boxes, tokens[0, 0].copy())


def _unrotate_box(box: Box, angle: float) -> Box:
    """Bound the ellipse in `box`, after undoing a rotation of the unit square by `angle`."""
    if not angle:
        return box
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = box.centre[0] - 0.5, box.centre[1] - 0.5
    return Box.from_centre(
        0.5 + x * cos - y * sin,
        0.5 + x * sin + y * cos,
        math.hypot(box.width * cos, box.height * sin),
        math.hypot(box.width * sin, box.height * cos),
    )


def _compute_checksum(model: bytes | Path) -> int:
    """In pieces, since a whole model would raise the peak memory by its size."""
    checksum = 0
    with io.BytesIO(model) if isinstance(model, bytes) else model.open("rb") as file:
        while piece := file.read(1 << 18):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def crop_for_verifier(frame: Frame, square: Box, side: int) -> Array:
    """Return `square` of `frame` as RGBA of `side` pixels. Contrast stretching ignores padding."""
    image = frame.crop_and_resize(square, side, side)
    visible_box = (
        square.clip(frame.bounds).translate(-square.x0, -square.y0).scale(side / square.width)
    )
    x0, y0, x1, y1 = map(round, visible_box)
    if x1 > x0 and y1 > y0:
        stretch_contrast(image[y0:y1, x0:x1])
    return image
