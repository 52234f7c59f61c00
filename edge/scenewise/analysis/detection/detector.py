"""Running a detector on regions, and mapping its output to detections in the frame."""

from typing import Protocol

import cv2
import numpy as np

from scenewise.analysis.detection.parameters import DetectionParameters
from scenewise.analysis.detection.region_geometry import RegionGeometry
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import Detection, Region
from scenewise.core.box import Box
from scenewise.core.frame import Array, Frame

NMS_IOU = 0.6
_CORNERS_TO_SIZE = np.eye(4) - np.eye(4, k=2)


class Detector(Protocol):
    geometry: RegionGeometry

    def detect(self, image: Array, region: Region, foreground: Foreground) -> list[Detection]:
        """Return the objects in the RGBA `image` of `region`, with boxes in image pixels.

        `foreground` is for detectors that propose their candidates from motion.
        """


def suppress_non_maxima(corners: Array, scores: Array) -> list[int]:
    """Return the row indices of `corners` that survive non-maximum suppression by `scores`."""
    rectangles = corners @ _CORNERS_TO_SIZE
    return list(cv2.dnn.NMSBoxes(rectangles, scores, 0.0, NMS_IOU))  # type: ignore[arg-type]


def detect_in_regions(
    detector: Detector,
    frame: Frame,
    foreground: Foreground,
    regions: list[Region],
    parameters: DetectionParameters | None = None,
) -> list[Detection]:
    """Run `detector` on the `regions` of `frame`, and return detections in frame pixels.

    They are filtered by score and `foreground`, and deduplicated, according to `parameters`.
    """
    parameters = parameters or DetectionParameters()
    margin = parameters.truncation_margin
    detections = []
    for region in regions:
        image = frame.crop_and_resize(region.window, region.width, region.height)
        window, zoom = region.window, region.zoom
        image_bounds = Box(0, 0, region.width, region.height)
        for detection in detector.detect(image, region, foreground):
            x0, y0, x1, y1 = image_box = detection.box.clip(image_bounds)
            detection.box = (
                image_box.scale(1 / zoom).translate(window.x0, window.y0).clip(frame.bounds)
            )
            if min(detection.box.width, detection.box.height) * zoom < parameters.min_side:
                continue
            detection.foreground_ratio = foreground.measure_ratio(detection.box)
            if detection.score < parameters.min_score + parameters.no_foreground_penalty * max(
                0.0, 1 - detection.foreground_ratio / parameters.full_foreground_ratio
            ):
                continue
            detection.colours = _measure_colours(image, image_box)
            detection.is_truncated = (
                (x0 < margin and window.x0 > 1)
                or (y0 < margin and window.y0 > 1)
                or (x1 > region.width - margin and window.x1 < frame.width - 1)
                or (y1 > region.height - margin and window.y1 < frame.height - 1)
            )
            detections.append(detection)
    return _remove_duplicates(detections, parameters)


def _measure_colours(image: Array, box: Box) -> tuple[float, ...]:
    x0, y0, x1, y1 = box
    inner = image[:, int(0.75 * x0 + 0.25 * x1) : int(0.25 * x0 + 0.75 * x1) + 1]
    top, waist, knee = int(0.85 * y0 + 0.15 * y1), int((y0 + y1) / 2), int(0.15 * y0 + 0.85 * y1)
    return (*cv2.mean(inner[top : waist + 1])[:3], *cv2.mean(inner[waist : knee + 1])[:3])


def _remove_duplicates(
    detections: list[Detection], parameters: DetectionParameters
) -> list[Detection]:
    """Keep one detection per object: regions overlap, and parts are detected separately."""
    if len(detections) < 2:
        return detections
    unique: list[Detection] = []
    for detection in sorted(
        detections, key=lambda d: d.is_truncated - d.score - d.foreground_ratio / 3
    ):
        if not any(_is_duplicate(detection, better, parameters) for better in unique):
            unique.append(detection)
    return unique


def _is_duplicate(detection: Detection, better: Detection, parameters: DetectionParameters) -> bool:
    box, other = detection.box, better.box
    return bool(box.intersection_area(other)) and (
        box.iou(other) > parameters.same_object_iou
        or (detection.is_truncated and box.fraction_inside(other) > parameters.truncated_overlap)
        or (
            detection.object_class == better.object_class
            and box.intersection_over_smaller(other) > parameters.same_class_overlap
        )
    )
