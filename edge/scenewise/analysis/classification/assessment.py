"""The evidence on one track, and the decision that follows from it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from scenewise.analysis.classification.decision import (
    BLOB,
    DecisionModel,
    compute_sigmoid,
    predict_probability,
)
from scenewise.analysis.classification.evidence import (
    MOVEMENT_FEATURES,
    Evidence,
    extract_movement_features,
)
from scenewise.analysis.classification.parameters import ClassificationParameters
from scenewise.analysis.motion.foreground import Foreground
from scenewise.analysis.track import (
    MIN_OBJECT_SCORE,
    STATIC,
    TENTATIVE,
    ClassificationResult,
    Decision,
    SceneDetection,
    Track,
)
from scenewise.core.frame import Frame
from scenewise.core.object_classes import ANIMAL, CLUTTER, OBJECT_CLASSES, PERSON, VEHICLE

UNKNOWN = ClassificationResult(PERSON)
NOVELTY_INDEX = MOVEMENT_FEATURES.index("novelty")
CLASS_COUNT = len(OBJECT_CLASSES)


class FrameContext(NamedTuple):
    """The inputs that all tracks of one frame share."""

    frame: Frame
    foreground: Foreground
    is_night: bool
    model: DecisionModel
    threshold: float  # the alert threshold at the configured sensitivity
    has_verifier: bool


@dataclass(slots=True)
class Assessment:
    parameters: ClassificationParameters
    evidence: Evidence = field(default_factory=Evidence)
    result: ClassificationResult = UNKNOWN
    class_probabilities: list[float] = field(default_factory=lambda: [0.0] * CLASS_COUNT)
    detector_probability: float = 0.0  # of a person or vehicle, by the detector alone
    follows_animal: bool = False  # it appeared where an animal was lost, and is no taller
    is_on_parked: bool = False  # the vehicle that the networks see in its box is a parked one
    verified_at: float = -math.inf  # frame time of the last verifier call

    def is_speculative(self, track: Track) -> bool:
        """Return whether nothing yet indicates that `track` is a person or a vehicle."""
        probability = max(self.detector_probability, *self.class_probabilities[:ANIMAL])
        return probability < self.parameters.plausible_probability and not track.is_confirmed

    def update_evidence(self, track: Track, tracks: list[Track]) -> None:
        """Record this frame's search for `track`, and its relation to the other `tracks`."""
        parameters = self.parameters
        if track.was_searched:
            self.evidence.add_search(track)
        if track.detection and track.hits <= parameters.new_track_hits:
            self.follows_animal |= any(
                _has_replaced_animal(track, other, parameters) for other in tracks
            )
        if _needs_evaluation(track):
            self.is_on_parked = (
                track.state is TENTATIVE
                and bool(track.hits or self.evidence.verifier_output)
                and any(_is_on_parked_vehicle(track, other, parameters) for other in tracks)
            )

    def update_decision(self, track: Track, context: FrameContext, may_verify: bool) -> None:
        """Evaluate `track` if it was detected or is a moving candidate; otherwise set WAIT.

        `context` and `may_verify` are as for `evaluate`.
        """
        if track.is_guided and track.scene_detection:
            self._combine_with_scene_detection(track, track.scene_detection, context)
        elif _needs_evaluation(track):
            self.evaluate(track, context, may_verify)
        elif self.result.decision is not Decision.WAIT:
            self.result = replace(self.result, decision=Decision.WAIT)

    def _combine_with_scene_detection(
        self, track: Track, detection: SceneDetection, context: FrameContext
    ) -> None:
        """Either source suffices. The tracklet has travelled, so movement needs no estimate."""
        if track.detection:
            self._update_probabilities(track, context)
        object_class = detection.object_class
        probability = 1 - (1 - detection.probability) * (1 - self.class_probabilities[object_class])
        can_alert = probability >= context.threshold and not track.is_confirmed
        self.result = ClassificationResult(
            object_class, probability, max(self.evidence.peak_scores), 1.0,
            Decision.CONFIRM if can_alert else Decision.WAIT,
            pseudo_label=self._get_pseudo_label(object_class),
        )  # fmt: skip

    def evaluate(
        self, track: Track, context: FrameContext, may_verify: bool
    ) -> ClassificationResult:
        """Compute, store and return the result for `track` in the frame of `context`.

        Unless `may_verify`, the movement of an unclassified blob cannot matter, and is skipped.
        """
        evidence, frame, parameters = self.evidence, context.frame, self.parameters
        is_classified = evidence.scores.weight or evidence.verifier_output
        if not (
            is_classified
            or track.scene_detection
            or (may_verify and _has_drifted(track, frame, parameters))
        ):
            self.result = UNKNOWN
            return UNKNOWN
        self._update_probabilities(track, context)
        object_class, probability, is_confident = self._select_class(track, context)
        movement, decision = self.result.movement_probability * track.is_confirmed, Decision.WAIT
        is_plausible = probability > parameters.plausible_probability
        if (is_plausible or may_verify) and _is_confirmable(track, frame, parameters):
            weights = context.model.movement[object_class if track.hits or is_plausible else BLOB]
            features = extract_movement_features(
                track, context.foreground, frame.bounds, frame.time
            )
            movement = predict_probability(weights, features)
            can_alert = is_confident and probability * movement >= context.threshold
            if can_alert and self._has_arrived(track, object_class, features, frame.time):
                decision = Decision.CONFIRM
            elif _is_probably_real(track, probability, parameters):
                decision = Decision.REAL
        self.result = ClassificationResult(
            object_class, probability, max(evidence.peak_scores), movement, decision,
            pseudo_label=self._get_pseudo_label(object_class),
        )  # fmt: skip
        return self.result

    def _has_arrived(
        self, track: Track, object_class: int, movement_features: list[float], time: float
    ) -> bool:
        """Whether `track` is moving, differs from the background and has a current observation."""
        # ANIMAL requires two hits, because foliage causes single false positives.
        is_detected = track.hits > (object_class == ANIMAL) and not track.misses
        # An older observation may since have been displaced by a moving patch of light.
        is_current = is_detected or self.verified_at == time
        # Camera shake moves a background object, but leaves its novelty low.
        is_novel = movement_features[NOVELTY_INDEX] > self.parameters.min_novelty
        return track.is_moving and is_current and is_novel

    def _select_class(self, track: Track, context: FrameContext) -> tuple[int, float, bool]:
        """Return the class, its probability, and whether that reaches the confidence threshold."""
        probabilities, parameters = self.class_probabilities, self.parameters
        confident_classes = {
            index
            for index, probability in enumerate(probabilities)
            if probability > parameters.probable_probability
            and probability >= self._get_confidence_threshold(index, track, context)
        }
        if ANIMAL in confident_classes and self._may_be_entering_head(track, context):
            confident_classes.remove(ANIMAL)
        selected = probabilities.index(max(probabilities))
        if PERSON in confident_classes:  # takes precedence over what the person rides or carries
            selected = PERSON
        # A confirmed track keeps its class, except that ANIMAL yields to a confident class.
        previous_class = self.result.object_class
        if track.is_confirmed and (previous_class != ANIMAL or selected not in confident_classes):
            selected = previous_class
        return selected, probabilities[selected], selected in confident_classes

    def _may_be_entering_head(self, track: Track, context: FrameContext) -> bool:
        """The detector takes a head at the frame edge for an animal, so the verifier must agree."""
        margin = track.box.longer_side / 10
        return (
            context.has_verifier
            and self.verified_at != context.frame.time
            and any(track.box.expand(margin, margin).find_touched_edges(context.frame.bounds))
        )

    def _update_probabilities(self, track: Track, context: FrameContext) -> None:
        evidence, model, detected, verified = self.evidence, context.model, [], []
        for index in range(CLASS_COUNT if track.hits or evidence.verifier_output else 0):
            features = evidence.extract_detector_features(index, track, context.is_night)
            detected.append(
                predict_probability(model.detected[index], features) if track.hits else 0.0
            )
            if evidence.verifier_output:
                features += evidence.extract_verifier_features(index)
                fitted = predict_probability(model.verified[index], features)
                verified.append(max(fitted, self._get_verifier_probability(index)))
        self.class_probabilities = verified or detected or [0.0] * CLASS_COUNT
        if self.is_on_parked:
            self.class_probabilities[VEHICLE] = 0.0
        self.detector_probability = max(detected[:ANIMAL], default=0.0)

    def _get_verifier_probability(self, object_class: int) -> float:
        """Return the probability of `object_class` by the verifier alone.

        The training clips rarely defeat the detector as night and blur do, so the fitted model
        underrates objects that only the verifier sees.
        """
        evidence, parameters = self.evidence, self.parameters
        if object_class == ANIMAL or evidence.overlaps[object_class] <= parameters.min_verifier_iou:
            return 0.0
        return compute_sigmoid(evidence.logits.values[object_class] - parameters.confident_logit)

    def _get_confidence_threshold(
        self, object_class: int, track: Track, context: FrameContext
    ) -> float:
        """Return the probability that `object_class` needs in order to alert.

        It starts high, because a verifier call is cheaper than a false alert, and falls with each
        call. It stays high for small objects and for former animals: a cat or a deer seen end-on
        has a person's outline.
        """
        evidence, parameters = self.evidence, self.parameters
        final = parameters.verified_probability + context.threshold - parameters.alert_threshold
        rival_score = _get_rival_maximum(evidence.peak_scores, object_class)
        was_animal = object_class != ANIMAL and (
            evidence.has_looked_like_animal or self.follows_animal
        )
        was_animal |= object_class == PERSON and _may_be_end_on_animal(track, parameters)
        is_hard = context.is_night or was_animal or rival_score > MIN_OBJECT_SCORE
        initial = 1 - (1 - parameters.confident_probabilities[object_class]) / (2 if is_hard else 1)
        stays_high = was_animal or track.box.longer_side < parameters.small_object_side
        call_count = 0 if stays_high else evidence.verifier_call_count
        weight = 0.5**call_count if context.has_verifier else 0.0
        return weight * initial + (1 - weight) * min(final, initial)

    def _get_pseudo_label(self, object_class: int) -> int | None:
        """Return the training label. It depends only on the networks' outputs."""
        evidence, parameters = self.evidence, self.parameters
        probabilities, logits = self.class_probabilities, evidence.logits.values
        if evidence.verifier_output and max(logits) < -parameters.confident_logit:
            return CLUTTER if max(probabilities) < parameters.plausible_probability / 3 else None
        is_certain = (
            probabilities[object_class] > parameters.pseudo_label_probability
            and _get_rival_maximum(probabilities, object_class) < parameters.plausible_probability
            and (
                not evidence.verifier_output
                or logits[object_class] > parameters.confident_logit / 2
            )
        )
        return object_class if is_certain else None


def _get_rival_maximum(values: list[float], object_class: int) -> float:
    """Return the larger of the `values` of the two classes other than `object_class`."""
    return max(values[object_class - 1], values[object_class - 2])


def _needs_evaluation(track: Track) -> bool:
    return bool(track.detection) or (track.is_moving and track.in_view and not track.is_confirmed)


def _has_replaced_animal(track: Track, other: Track, parameters: ClassificationParameters) -> bool:
    if not other.is_confirmed or other.object_class != ANIMAL or other.detection:
        return False
    vicinity = other.box.expand(other.box.longer_side, other.box.longer_side / 2)
    return (
        track.box.intersection_area(vicinity) > 0
        and track.box.height < parameters.max_animal_height_ratio * other.box.height
    )


def _may_be_end_on_animal(track: Track, parameters: ClassificationParameters) -> bool:
    """Whether `track` is narrow, and moves along its length faster than a walker.

    A camera steep enough to give a walker that vertical speed also foreshortens them.
    """
    box = track.box
    return (
        parameters.end_on_aspect_ratio * box.width < box.height < parameters.max_end_on_height
        and abs(track.velocity[1]) > parameters.end_on_speed * box.height
    )


def _is_on_parked_vehicle(track: Track, other: Track, parameters: ClassificationParameters) -> bool:
    return (
        other.state is STATIC
        and other.object_class == VEHICLE
        and not other.misses
        and other.created_at < track.created_at
        and track.box.fraction_inside(other.box) > parameters.parked_overlap
    )


def _has_drifted(track: Track, frame: Frame, parameters: ClassificationParameters) -> bool:
    """A cheap filter that excludes most blobs from evaluation."""
    if frame.time - track.created_at < parameters.first_verify_seconds:
        return False
    return math.hypot(*track.drift) > parameters.min_blob_drift * math.sqrt(track.box.area)


def _is_confirmable(track: Track, frame: Frame, parameters: ClassificationParameters) -> bool:
    """Exclude confirmed tracks, parked vehicles, and ambiguous slivers at the frame edge."""
    box, is_vehicle = track.box, track.object_class == VEHICLE
    if track.is_confirmed or (track.state is STATIC and is_vehicle):
        return False
    min_width = max(
        box.longer_side / parameters.sliver_aspect_ratio,
        0 if is_vehicle else parameters.sliver_width,
    )
    return min(box.width, box.height) >= min_width or not any(box.find_touched_edges(frame.bounds))


def _is_probably_real(
    track: Track, probability: float, parameters: ClassificationParameters
) -> bool:
    return (
        track.is_moving
        and probability > parameters.probable_probability
        and track.foreground_ratio > parameters.min_real_foreground_ratio
    )
