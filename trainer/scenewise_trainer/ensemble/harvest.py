"""Collect labelled examples from video with ground truth, using the camera's pipeline stages."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scenewise.analysis.classification.decision import BLOB
from scenewise.analysis.classification.evidence import Evidence, extract_movement_features
from scenewise.analysis.detection.detector import detect_in_regions
from scenewise.analysis.detection.network_detector import NetworkDetector
from scenewise.analysis.detection.parameters import MIN_DETECTION_SCORE
from scenewise.analysis.detection.scheduler import RegionScheduler
from scenewise.analysis.detection.verifier import MIN_VERIFIABLE_SIDE, Verifier
from scenewise.analysis.lighting import classify_lighting
from scenewise.analysis.motion.background import BackgroundModel
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import REMOVED, ClassificationResult, Detection, Track
from scenewise.analysis.tracking.tracker import Tracker
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, IGNORE, OBJECT_CLASSES, OTHER, PERSON
from scenewise.learning.model.examples import (
    CLUTTER_COLUMN,
    COLUMN_OF_CLASS,
    Inputs,
    add_detection_inputs,
    extract_inputs,
)
from scenewise_trainer.datasets.videos import GroundTruth, GroundTruthObject
from scenewise_trainer.verifier.crops import Crop

DETECTOR_RUNS = 30  # a second
VERIFY_AGES = (0.39, 0.99, 2.2)  # a track's ages, in seconds
MAX_VERIFIER_CALLS = 4  # of the verifier, for each five seconds
MAX_TRACK_AGE = 3.0  # seconds; most tracks are classified by then
# The detector selected the cutouts, so it scores them optimistically. Some clips scale its
# scores by these factors, so that the decision model learns to rely on the verifier alone.
SCORE_SCALES = (1.0, 1.0, 0.6, 1.0, 0.0)
POSITIVE_IOU, NEGATIVE_IOU = 0.4, 0.15  # intersection over union


class Row(NamedTuple):
    """For one of the decision's regressions."""

    features: list[float]
    is_true: bool


@dataclass
class TrainingData:
    examples: list[tuple[Inputs, int, Box]] = field(default_factory=list)  # for the ensembles
    rows: dict[tuple[str, int], list[Row]] = field(default_factory=lambda: defaultdict(list))
    photos: list[tuple[Inputs, int, Box]] = field(default_factory=list)


class ExampleCollector:
    def __init__(self, detector: NetworkDetector, verifier: Verifier) -> None:
        self._detector, self._verifier, self.data = detector, verifier, TrainingData()
        self._score_scales = cycle(SCORE_SCALES)

    def process_video(self, frames: Iterable[Frame], truth: GroundTruth) -> None:
        """Collect examples from `frames`, labelled by `truth`. No track is ever confirmed."""
        tracker, scheduler = Tracker(), RegionScheduler(self._detector.geometry, DETECTOR_RUNS)
        evidence: dict[int, Evidence] = defaultdict(Evidence)
        background, self._call_count = None, 0
        score_scale = self._score_scale = next(self._score_scales)
        self._verification_counts: dict[int, int] = defaultdict(int)
        self._first_boxes: dict[tuple[int, str], Box] = {}
        for frame in frames:
            background = background or BackgroundModel(frame)
            foreground = background.update(frame)
            regions = scheduler.plan_regions(frame, foreground, tracker.predict(frame, foreground))
            detections = detect_in_regions(self._detector, frame, foreground, regions)
            detections = [
                _scale_scores(detection, score_scale)
                for detection in detections
                if detection.score * score_scale > MIN_DETECTION_SCORE
            ]
            results = {}
            for track in tracker.update(frame, foreground, regions, detections):
                track_evidence, age = evidence[track.id], frame.time - track.created_at
                if track.was_searched:
                    track_evidence.add_search(track)
                object_class = max(
                    range(len(OBJECT_CLASSES)), key=track_evidence.scores.values.__getitem__
                )
                results[track.id] = ClassificationResult(object_class)
                is_candidate = track.is_moving and (track.hits or age >= VERIFY_AGES[0])
                if is_candidate and age < MAX_TRACK_AGE and track.state is not REMOVED:
                    self._record_track(
                        track,
                        track_evidence,
                        object_class,
                        frame,
                        foreground,
                        truth.get(frame.number, []),
                    )
            tracker.apply_classifications(results, frame)

    def add_photos(self, crops: Iterable[Crop]) -> None:
        """Add those of `crops` that contain exactly one class, or none."""
        for image, labels, _ in crops:
            object_classes = np.flatnonzero(labels == 1).tolist()
            if len(object_classes) == 1 or not labels.any():
                label = COLUMN_OF_CLASS[object_classes[0]] if object_classes else CLUTTER_COLUMN
                inputs = self._detector.complete_inputs({"window": image})
                self.data.photos.append((inputs, label, Box(0, 0, *image.shape[:2])))

    def _record_track(
        self,
        track: Track,
        evidence: Evidence,
        object_class: int,
        frame: Frame,
        foreground: Foreground,
        objects: list[GroundTruthObject],
    ) -> None:
        rows, box = self.data.rows, track.box.clip(frame.bounds)
        features = extract_movement_features(track, foreground, frame.bounds, frame.time)
        has_moved = self._has_moved(track, box, objects)
        verification_count = self._verification_counts[track.id]
        is_due = (
            verification_count < len(VERIFY_AGES)
            and frame.time - track.created_at >= VERIFY_AGES[verification_count]
        )
        should_verify = (
            has_moved or features[1] > 0.45 or track.score > 0.4
        ) and box.longer_side >= MIN_VERIFIABLE_SIDE
        if (
            is_due
            and should_verify
            and self._call_count < MAX_VERIFIER_CALLS * (1 + frame.time // 5)
        ):
            evidence.add_verifier_output(self._verifier.verify(frame, box), box)
            self._verification_counts[track.id], self._call_count = (
                verification_count + 1,
                self._call_count + 1,
            )
            self._add_example(track, box, frame, foreground, objects)
        elif track.detection and track.hits in (2, 5):
            self._add_example(track, box, frame, foreground, objects)
        if evidence.verifier_output and max(evidence.verifier_output.logits) > 0:
            object_class = evidence.verifier_output.logits.index(
                max(evidence.verifier_output.logits)
            )
        elif not track.hits:
            object_class = BLOB
        # Subsample static people, who are common in photos and rare in camera scenes.
        is_static_person = (
            object_class == PERSON and has_moved is False and _match_class(PERSON, box, objects)
        )
        if has_moved is not None and not (is_static_person and track.id % 4):
            rows["movement", object_class].append(Row(features, has_moved))
        is_night = classify_lighting(frame, foreground.image.mean()) == "night"
        for object_class in range(len(OBJECT_CLASSES)):
            if (is_match := _match_class(object_class, box, objects)) is not None:
                features = evidence.extract_detector_features(object_class, track, is_night)
                if track.hits and self._score_scale == 1:
                    rows["detected", object_class].append(Row(features, is_match))
                if evidence.verifier_output:
                    rows["verified", object_class].append(
                        Row(features + evidence.extract_verifier_features(object_class), is_match)
                    )

    def _has_moved(self, track: Track, box: Box, objects: list[GroundTruthObject]) -> bool | None:
        """Return whether the object under `box` has moved, or None if that is ambiguous."""
        movers = [
            target for target in objects if target.object_id and box.intersection_area(target.box)
        ]
        mover = max(movers, key=lambda target: box.iou(target.box), default=None)
        static_iou = max(
            (box.iou(target.box) for target in objects if not target.object_id), default=0
        )
        if not mover or static_iou > max(POSITIVE_IOU, box.iou(mover.box)):
            return False
        first_box = self._first_boxes.setdefault((track.id, mover.object_id), mover.box)
        displacement = math.dist(first_box.centre, mover.box.centre) / math.sqrt(mover.box.area)
        return True if box.iou(mover.box) > max(static_iou, 0.25) and displacement > 0.06 else None

    def _add_example(
        self,
        track: Track,
        box: Box,
        frame: Frame,
        foreground: Foreground,
        objects: list[GroundTruthObject],
    ) -> None:
        object_classes = [
            _match_class(object_class, box, objects) for object_class in range(len(OBJECT_CLASSES))
        ]
        is_static = any(
            not target.object_id and box.iou(target.box) > NEGATIVE_IOU for target in objects
        )
        if (
            is_static
            or 0 < self._score_scale < 1
            or (True not in object_classes and None in object_classes[:ANIMAL])
        ):
            return
        detection = track.detection
        inputs = extract_inputs(detection.box if detection else box, frame, foreground)
        if detection:
            inputs = add_detection_inputs(inputs, detection.scores, detection.embedding)
        label = (
            COLUMN_OF_CLASS[object_classes.index(True)]
            if True in object_classes
            else CLUTTER_COLUMN
        )
        self.data.examples.append(
            (inputs if detection else self._detector.complete_inputs(inputs), label, box)
        )


def _scale_scores(detection: Detection, score_scale: float) -> Detection:
    return replace(detection, scores=[score * score_scale for score in detection.scores])


def _match_class(object_class: int, box: Box, objects: list[GroundTruthObject]) -> bool | None:
    """Return whether `box` matches one of `objects` of `object_class`; None if ambiguous."""
    same_class = [
        target
        for target in objects
        if target.object_class in (object_class, IGNORE) and target.box.area
    ]
    if any(
        target.object_class == object_class and box.iou(target.box) > POSITIVE_IOU
        for target in same_class
    ):
        return True
    is_other = any(
        target.object_id and target.object_class <= OTHER and box.iou(target.box) > 0.5
        for target in objects
    )
    if any(
        box.iou(target.box) > NEGATIVE_IOU
        or (box.fraction_inside(target.box) > 0.5 and not is_other)
        for target in same_class
    ):
        return None
    is_on_mover = any(target.object_id and box.intersection_area(target.box) for target in objects)
    # backgrounds have unlabelled animals
    return False if object_class != ANIMAL or is_on_mover else None
