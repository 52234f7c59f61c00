"""The analysis pipeline. It is deterministic: it reads no clock and opens no socket."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scenewise.analysis.classification.classifier import Classifier
from scenewise.analysis.classification.custom_labels import CustomLabeller
from scenewise.analysis.classification.explanation import Explanation, explain_track
from scenewise.analysis.detection.detector import Detector, detect_in_regions
from scenewise.analysis.detection.parameters import DetectionParameters, SchedulerParameters
from scenewise.analysis.detection.scene_detector import SceneDetector
from scenewise.analysis.detection.scheduler import RegionScheduler
from scenewise.analysis.events.lifecycle import EventManager, EventUpdate, ObjectObservation
from scenewise.analysis.events.trajectory import Crossing
from scenewise.analysis.motion.background import BackgroundModel
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.motion.gate import MotionGate
from scenewise.analysis.motion.parameters import MotionParameters
from scenewise.analysis.privacy_masks import apply_masks
from scenewise.analysis.track import (
    NO_SCENE_DETECTIONS,
    ClassificationResults,
    RegionRequest,
    SceneDetections,
    Track,
)
from scenewise.analysis.tracking.parameters import TrackingParameters
from scenewise.analysis.tracking.tracker import Tracker
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import OBJECT_CLASSES, VEHICLE
from scenewise.learning.custom_labels.classifier import CustomClassifier
from scenewise.learning.learner import Learner

PERIOD = 0.2  # seconds between analysed frames
PERIOD_TOLERANCE = 1.02  # allows for timestamp jitter


@dataclass(frozen=True, slots=True)
class PipelineParameters:
    """The parameters of the stages that the pipeline constructs."""

    motion: MotionParameters = field(default_factory=MotionParameters)
    scheduler: SchedulerParameters = field(default_factory=SchedulerParameters)
    detection: DetectionParameters = field(default_factory=DetectionParameters)
    tracking: TrackingParameters = field(default_factory=TrackingParameters)


class FrameResult(NamedTuple):
    frame: Frame  # with privacy masks applied
    observations: list[ObjectObservation]
    updates: list[EventUpdate]
    ignored_crossings: tuple[Crossing, ...] = ()  # in ignored areas: counted, without an event


class Pipeline:
    def __init__(
        self,
        detector: Detector,
        classifier: Classifier,
        learner: Learner,
        labels: Collection[str],
        budget: float,
        frozen: bool,
        parameters: PipelineParameters | None = None,
    ) -> None:
        """Connect `detector`, `classifier` and `learner`, to raise events for `labels`.

        `budget` is in detector runs per second. A `frozen` pipeline does not learn. `parameters`
        configures the other stages.
        """
        self.detector, self.learner, self.frozen = detector, learner, frozen
        self.parameters = parameters or PipelineParameters()
        self.scheduler = RegionScheduler(detector.geometry, budget, self.parameters.scheduler)
        self.tracker = Tracker(self.parameters.tracking)
        self.scene_detector = SceneDetector(learner.parameters.scene_detector)
        self.classifier = classifier
        self.configured_budget = budget  # `scheduler.budget` is lower only under CPU load
        self.custom_labeller = CustomLabeller()
        self.events = EventManager(labels)
        self.detector_runs = 0
        self.foreground: Foreground | None = None
        self._results: ClassificationResults = {}
        self._gate: MotionGate | None = None
        self._background: BackgroundModel | None = None
        self._last_analysed: Frame | None = None
        self._offered_at = 0.0

    def process_frame(self, frame: Frame) -> FrameResult | None:
        """Process `frame`. Call it for every frame; it returns None for those above the rate."""
        if not self._is_due(frame):
            return None
        frame = apply_masks(frame, self.events.areas.masks)
        resized = self._last_analysed is not None and self._last_analysed.bounds != frame.bounds
        ended = self.interrupt() if resized else []
        self._last_analysed = frame
        if self._gate and self._gate.can_skip(frame):
            if self.foreground and not self.foreground.is_still:  # keeps the frame difference short
                self.scene_detector.add_frame(frame)
            return FrameResult(frame, self.events.predict_observations(frame), [])
        result = self._analyse_frame(frame)
        return result._replace(updates=ended + result.updates)

    def _analyse_frame(self, frame: Frame) -> FrameResult:
        foreground = self._detect_motion(frame)
        tracks = self.tracker.predict(frame, foreground, self._detect_in_scene(frame))
        regions = self.scheduler.plan_regions(
            frame, foreground, tracks, lambda: self._get_parking_areas(frame)
        )
        detections = detect_in_regions(
            self.detector, frame, foreground, regions, self.parameters.detection
        )
        tracks = self.tracker.update(frame, foreground, regions, detections)
        tracks, results, requests = self._classify_tracks(tracks, frame, foreground)
        update = self.events.update(tracks, results, frame, foreground)
        if not self.frozen:
            self.learner.update(tracks, results)
            self._train_scene_detector(frame, foreground, tracks, results, update.updates)
        self._gate = self._create_gate(tracks, requests + update.requests, frame, foreground)
        self.foreground, self._results = foreground, results
        self.detector_runs += len(regions)
        return FrameResult(frame, update.observations, update.updates, update.ignored_crossings)

    def _detect_motion(self, frame: Frame) -> Foreground:
        self._background = self._background or BackgroundModel(frame, self.parameters.motion)
        foreground = self._background.update(frame, self.tracker.get_occupied_boxes())
        if any(foreground.camera_shift):
            self.scene_detector.reset()
            self.learner.scene_trainer.interrupt()
        self.learner.check_tamper(frame, foreground.image)
        return foreground

    def _detect_in_scene(self, frame: Frame) -> SceneDetections:
        """The paper preset has no verifier, and therefore no scene detector."""
        if not (verifier := self.classifier.verifier):
            return NO_SCENE_DETECTIONS
        return self.scene_detector.detect_objects(
            frame,
            self.learner.scene_trainer.models,
            verifier,
            self._budget_fraction,
            not self.frozen,
        )

    def _train_scene_detector(
        self, frame: Frame, foreground: Foreground, tracks: list[Track],
        results: ClassificationResults, updates: list[EventUpdate],
    ) -> None:  # fmt: skip
        trainer, features = self.learner.scene_trainer, self.scene_detector.features
        if features and self.view_status != "covered":
            tracklets = self.scene_detector.tracklets
            trainer.update(frame, foreground, features, tracklets, tracks, results)
            if not any(update.type == "new" for update in updates):  # an alert must not wait
                trainer.run_fit_step()

    @property
    def _budget_fraction(self) -> float:
        return min(self.scheduler.budget / self.configured_budget, 1)

    @property
    def verifier_call_count(self) -> int:
        return self.classifier.verifier_call_count + self.scene_detector.verifier_call_count

    def _get_parking_areas(self, frame: Frame) -> list[Box]:
        """Return boxes around the zones that count vehicles, shifted up for vehicle height."""
        label, size = OBJECT_CLASSES[VEHICLE], (frame.width, frame.height)
        zones = [zone for zone in self.events.areas.zones if zone.accepts_label(label, label)]
        outlines = [np.multiply(zone.points, size) for zone in zones]
        boxes = [
            Box(*outline.min(axis=0).tolist(), *outline.max(axis=0).tolist())
            for outline in outlines
        ]
        return [
            b.expand(b.longer_side / 6, b.longer_side / 6).translate(0, -b.longer_side / 8)
            for b in boxes
        ]

    def _classify_tracks(
        self, tracks: list[Track], frame: Frame, foreground: Foreground
    ) -> tuple[list[Track], ClassificationResults, list[RegionRequest]]:
        intervals = None if self.frozen else self.learner.sample_intervals
        is_night = self.learner.lighting == "night"
        results = self.classifier.update(
            tracks, frame, foreground, is_night, intervals, self._budget_fraction
        )
        tracks, requests = self.tracker.apply_classifications(results, frame)
        results = self.custom_labeller.update(tracks, results, frame, self.events.active_track_ids)
        return tracks, results, requests

    def _create_gate(
        self, tracks: list[Track], requests: list[RegionRequest], frame: Frame,
        foreground: Foreground,
    ) -> MotionGate | None:  # fmt: skip
        self.scheduler.record_results(tracks, requests, frame.time)
        if self.scene_detector.needs_every_frame:
            return None
        if seconds := self.scheduler.get_skip_interval(frame, foreground, tracks):
            return MotionGate(
                frame,
                foreground,
                seconds,
                self.tracker.predict_swept_boxes(seconds),
                self.parameters.motion,
            )
        return None

    @property
    def view_status(self) -> str:
        """`clear`, `covered` or `moved`."""
        return self.learner.tamper_monitor.status

    @property
    def is_idle(self) -> bool:
        """Whether no track needs another frame until something moves."""
        is_searching = self.scene_detector.needs_every_frame
        return not is_searching and self.scheduler.is_idle(self.tracker.tracks)

    def get_alert_labels(self) -> list[str]:
        """Return the labels that can alert, including custom labels."""
        custom = self.custom_labeller.classifier
        return [*self.events.labels, *(custom.custom_labels if custom else ())]

    def explain_tracks(self) -> list[Explanation]:
        """Return an explanation for each visible track."""
        pairs = ((t, self._results[t.id]) for t in self.tracker.tracks if t.in_view)
        return [explain_track(*pair, self.events.get_suppression_reason(*pair)) for pair in pairs]

    def set_custom_classifier(self, classifier: CustomClassifier | None) -> None:
        """Apply the custom labels of `classifier` from now on; None disables them."""
        self.custom_labeller.set_classifier(classifier, self.events.active_track_ids)

    def switch_models(self, detector: Detector, classifier: Classifier, learner: Learner) -> None:
        """Switch to another starter's `detector`, `classifier` and `learner`, keeping tracks."""
        self.detector, self.learner = detector, learner
        self.classifier.model, self.classifier.verifier = classifier.model, classifier.verifier
        self.scheduler.reset(detector.geometry)

    def interrupt(self) -> list[EventUpdate]:
        """End all events and reset all but the learned state, when the video ends or breaks off."""
        last, self._last_analysed, self._background, self._gate = (
            self._last_analysed,
            None,
            None,
            None,
        )
        self.tracker.reset()
        self.scene_detector.reset()
        self.classifier.reset()
        self.scheduler.reset(self.detector.geometry)
        self.learner.interrupt()
        return self.events.end_all(last) if last else []

    def _is_due(self, frame: Frame) -> bool:
        """Whether waiting for the frame after `frame` would exceed PERIOD."""
        next_at, self._offered_at = 2 * frame.time - self._offered_at, frame.time
        return (
            self._last_analysed is None
            or next_at - self._last_analysed.time > PERIOD * PERIOD_TOLERANCE
        )
