"""Selection of an event's best view: the object untruncated, large and sharp."""

import math

import cv2
import numpy as np

from scenewise.analysis.events.lifecycle import ObjectObservation
from scenewise.analysis.pipeline import FrameResult
from scenewise.core.frame import Frame, resize_into

MIN_SCORE_GAIN = 1.25  # the factor over the best score that justifies a new image
EDGE_MARGIN = 0.02  # of the frame; a box this close to an edge is probably truncated
TRUNCATION_FACTOR = 0.3  # multiplies the score for each such edge
SAMPLE_SIDE = 64  # pixels; the size at which sharpness is measured
CONTRAST_FLOOR = 8  # grey levels; stops noise in dark images from scoring as sharpness


class BestViewSelector:
    """Tracks each event's best score. Only the frame loop may use it."""

    def __init__(self) -> None:
        self._best_scores: dict[int, float] = {}

    def find_improved_views(self, result: FrameResult) -> list[ObjectObservation]:
        """Return the observations in `result` that improve on their event's best view.

        An event's first view is excluded, since its alert has that image.
        """
        improved = []
        for update in result.updates:
            if update.type != "update":
                self._best_scores.pop(update.observation.event_id, None)
        for observation in result.observations:
            score, best_score = (
                score_view(observation, result.frame),
                self._best_scores.get(observation.event_id),
            )
            if best_score is None or score > MIN_SCORE_GAIN * best_score:
                self._best_scores[observation.event_id] = score
                if best_score is not None:
                    improved.append(observation)
        return improved


def score_view(observation: ObjectObservation, frame: Frame) -> float:
    """Return the quality of `observation` in `frame`; higher is better."""
    x0, y0, x1, y1 = map(round, observation.box.clip(frame.bounds))
    if x1 - x0 < 2 or y1 - y0 < 2:
        return 0.0
    width, height = frame.width, frame.height
    margins = (x0 / width, y0 / height, 1 - x1 / width, 1 - y1 / height)
    sample = np.empty((SAMPLE_SIDE, SAMPLE_SIDE), np.uint8)
    resize_into(frame.planes[0][y0:y1, x0:x1], sample)
    edges, contrast = (
        cv2.meanStdDev(image)[1].item() for image in (cv2.Laplacian(sample, cv2.CV_16S), sample)
    )
    sharpness = edges / (contrast + CONTRAST_FLOOR)
    completeness = TRUNCATION_FACTOR ** sum(margin < EDGE_MARGIN for margin in margins)
    return completeness * observation.score * math.sqrt(observation.box.area * sharpness)
