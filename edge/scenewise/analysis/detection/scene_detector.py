"""Running the learned cascades on each frame, and verifying the tracklets that they give."""

import math
from collections.abc import Mapping

from scenewise.analysis.detection.verifier import Verifier
from scenewise.analysis.track import SceneDetection, SceneDetections
from scenewise.core.box import Box
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ObjectClass
from scenewise.core.token_bucket import TokenBucket
from scenewise.learning.scene_detector.class_model import ClassModel
from scenewise.learning.scene_detector.features import MotionFeatures
from scenewise.learning.scene_detector.parameters import SceneDetectorParameters
from scenewise.learning.scene_detector.tracklets import Tracklet, TrackletLinker
from scenewise.learning.scene_detector.verifier_reference import VerifierScore, average_scores

ClassModels = Mapping[ObjectClass, ClassModel]

SAME_OBJECT_IOU = 0.3
MIN_VISIBLE_FRACTION = 0.25  # the filter can carry a fast tracklet's box out of the frame


class SceneDetector:
    def __init__(self, parameters: SceneDetectorParameters) -> None:
        self._parameters = parameters
        self.verifier_call_count = 0
        self.reset()

    def reset(self) -> None:
        """Drop the background and all tracklets, because the video has broken off."""
        self.features: MotionFeatures | None = None
        self._linkers: dict[ClassModel, TrackletLinker] = {}
        self._calls = TokenBucket(self._parameters.verification.burst_seconds)

    @property
    def tracklets(self) -> list[Tracklet]:
        return [tracklet for linker in self._linkers.values() for tracklet in linker.tracklets]

    @property
    def needs_every_frame(self) -> bool:
        """Whether a tracklet is travelling, so that no frame may be skipped."""
        min_speed = self._parameters.tracklets.min_speed
        return any(t.evidence > 0 and t.speed > min_speed for t in self.tracklets)

    def add_frame(self, frame: Frame) -> MotionFeatures:
        """Advance the features to `frame`."""
        if self.features is None:
            self.features = MotionFeatures(frame)
        else:
            self.features.update(frame)
        return self.features

    def detect_objects(
        self, frame: Frame, models: ClassModels, verifier: Verifier, budget_fraction: float,
        is_training: bool,
    ) -> SceneDetections:  # fmt: skip
        """Return the verified objects of the trusted `models` in `frame`.

        `budget_fraction` scales the `verifier`'s budget under CPU load. If `is_training`, untrusted
        models run too, and each accepted tracklet is verified a second time.
        """
        features = self.add_frame(frame)
        for model in models.values():
            model.reference.set_verifier(verifier.checksum)
        self._linkers = {
            model: self._linkers.get(model) or TrackletLinker(key, self._parameters.tracklets)
            for key, model in models.items()
            if model.is_trusted or (is_training and self._is_evaluation_due(model, frame.time))
        }
        for model, linker in self._linkers.items():
            peaks = model.live.detect_objects(features) if model.live else []
            boxes = [(Box.from_centre(*peak[:4]).scale(features.scale), peak[4]) for peak in peaks]
            linker.update(boxes, frame.time)
        current = [
            t
            for t in self.tracklets
            if t.is_mature
            and t.time == frame.time
            and t.box.fraction_inside(frame.bounds) > MIN_VISIBLE_FRACTION
        ]
        self._calls.refill(
            budget_fraction * self._parameters.verification.calls_per_second, frame.time
        )
        due = [
            t
            for t in current
            if self._is_call_due(t, frame, is_training)
            and self._is_strong(t, models[t.object_class])
        ]
        if due and self._calls.tokens >= 1:  # one call a frame, so that no frame takes long
            first = min(due, key=lambda t: (t.is_accepted, len(t.verifier_scores)))
            self._verify_tracklet(first, models[first.object_class], verifier, frame)
        accepted = [t for t in current if t.is_accepted and models[t.object_class].is_trusted]
        detections = [
            SceneDetection(
                t.id, t.object_class, t.box, t.velocity, t.origin, t.start_time,
                models[t.object_class].precision.value,
                self._can_start_track(t, models[t.object_class]),
            )
            for t in accepted
            if not _is_hidden_person(t, accepted)
        ]  # fmt: skip
        return SceneDetections(detections, self._list_covered_boxes(frame.time))

    def _is_evaluation_due(self, model: ClassModel, time: float) -> bool:
        """A redundant model runs only now and then, to notice if the networks begin to miss."""
        active_seconds, period = self._parameters.training.redundant_duty_cycle
        return model.live is not None and (not model.is_redundant or time % period < active_seconds)

    def _can_start_track(self, tracklet: Tracklet, model: ClassModel) -> bool:
        """An old tracklet without a track has usually drifted from another one's object."""
        elapsed = tracklet.time - tracklet.accepted_at
        return elapsed < self._parameters.tracklets.start_seconds and self._is_strong(
            tracklet, model
        )

    def _is_strong(self, tracklet: Tracklet, model: ClassModel) -> bool:
        """Whether `tracklet` is good enough to verify, and to start a track."""
        parameters, is_decisive = self._parameters.tracklets, model.reference.is_decisive
        logit = min(tracklet.logit, tracklet.evidence / tracklet.hit_count)
        if is_decisive:
            logit -= parameters.young_logit_penalty * (1 - model.training.fill_fraction)
        return (
            logit > parameters.strong_logits[is_decisive]
            and tracklet.travel > parameters.strong_travels[is_decisive]
            and tracklet.straightness > parameters.min_straightness
        )

    def _list_covered_boxes(self, time: float) -> list[Box]:
        """Return the strong tracklets of proven models that the verifier has not rejected."""
        parameters = self._parameters.tracklets
        return [
            tracklet.box
            for model, linker in self._linkers.items()
            if model.is_proven
            for tracklet in linker.tracklets
            if tracklet.time == time and tracklet.logit > parameters.covering_logit
            if tracklet.is_accepted
            or not (
                tracklet.verifier_scores or time - tracklet.start_time > parameters.max_deferral
            )
        ]

    def _is_call_due(self, tracklet: Tracklet, frame: Frame, is_training: bool) -> bool:
        parameters, call_count = self._parameters.verification, len(tracklet.verifier_scores)
        elapsed = frame.time - tracklet.verified_at
        if not tracklet.is_accepted:
            return call_count < parameters.max_call_count and elapsed > parameters.retry_seconds
        is_audit_due = is_training and call_count == 1 and elapsed > parameters.audit_seconds
        is_whole = not any(tracklet.box.find_touched_edges(frame.bounds))
        return is_audit_due and is_whole and self._calls.tokens >= 2

    def _verify_tracklet(
        self, tracklet: Tracklet, model: ClassModel, verifier: Verifier, frame: Frame
    ) -> None:
        self._calls.tokens -= 1
        self.verifier_call_count += 1
        box = tracklet.box.clip(frame.bounds)
        output = verifier.verify(frame, box)
        rivals = list(output.logits)
        logit = rivals.pop(tracklet.object_class)
        overlap = output.boxes[tracklet.object_class].iou(box)
        novelty = model.reference.measure_novelty(output.embedding)
        score = VerifierScore(logit, logit - max(rivals), overlap, novelty)
        tracklet.verifier_scores.append(score)
        tracklet.embeddings.append(output.embedding)
        tracklet.verified_at = frame.time
        if tracklet.is_accepted:
            model.precision.add_outcome(model.reference.accepts_logits(score))
        else:  # averaged with the last rejection, or enough attempts would accept anything
            mean = average_scores(tracklet.verifier_scores[-2:])
            tracklet.accepted_at = frame.time if model.reference.accepts_score(mean) else math.inf


def _is_hidden_person(tracklet: Tracklet, accepted: list[Tracklet]) -> bool:
    """From overhead a person can pass for an animal, which by default raises no alert."""
    return tracklet.object_class == ObjectClass.ANIMAL and any(
        other.object_class == ObjectClass.PERSON and other.box.iou(tracklet.box) > SAME_OBJECT_IOU
        for other in accepted
    )
