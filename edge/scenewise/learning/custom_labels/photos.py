"""Cropping a photo to its subject, with the same geometry as the camera's crops."""

import cv2

from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame
from scenewise.learning.model.crops import crop_object

SEARCH_SIDES = (96, 192)  # detector input sides in pixels, for a large and a small subject
MIN_SCORE = 0.3


def crop_subject(photo: Array, detector: NetworkDetector | None) -> Array:
    """Crop the RGBA `photo` to the detection with the highest score times size.

    Use the whole photo if `detector` is None or finds nothing.
    """
    frame = Frame.from_rgb(0, 0, cv2.cvtColor(photo, cv2.COLOR_RGBA2RGB))
    bounds = frame.bounds
    square = Box.from_centre(*bounds.centre, bounds.longer_side, bounds.longer_side)
    candidates = [
        (detection.score, detection.box.scale(bounds.longer_side / side).translate(*square[:2]))
        for side in (SEARCH_SIDES if detector else ())
        for detection in detector.detect_objects(frame.crop_and_resize(square, side, side))  # type: ignore[union-attr]
        if detection.score > MIN_SCORE
    ]
    _, box = max(
        candidates,
        key=lambda candidate: candidate[0] * candidate[1].longer_side,
        default=(0, bounds),
    )
    return crop_object(box, frame)
